//! Finds the API server and our credentials as kubectl does: in a kubeconfig, or else in the Pod.

use std::{
    env, fs,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri, header::USER_AGENT};
use kube::{
    client::{AuthError, ConfigExt, middleware::AuthLayer},
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;

/// Its clones share their credentials, so that a plugin which asks the user runs once.
#[derive(Clone)]
pub struct ApiServer {
    pub(super) config: kube::Config,
    pub(super) tls: Arc<ClientConfig>,
    pub(super) credentials: Option<Arc<AuthLayer>>,
}

impl ApiServer {
    pub async fn find(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let files = kubeconfig.map_or_else(usual_files, |path| vec![path.into()]);
        let config = if files.is_empty() && context.is_none() {
            kube::Config::incluster().context("cannot find a cluster: set KUBECONFIG, or run in a Pod")?
        } else {
            read_kubeconfig(&files, context).await?
        };
        Self::new(config)
    }

    pub fn new(mut config: kube::Config) -> Result<Self> {
        config.headers.push((USER_AGENT, HeaderValue::from_static(concat!("offshoot/", env!("CARGO_PKG_VERSION")))));
        let credentials = config.auth_layer().map_err(|error| explain(error, &config.auth_info))?;
        // kube would run the plugin again, to see whether it gives a certificate instead of the token that it has given.
        let exec = config.auth_info.exec.take().filter(|_| credentials.is_none());
        let identity = client_certificate(&config.auth_info)?;
        let has_plugin = exec.is_some();
        // The credentials are taken care of above. Whom to act as is not, and kube sends that from here.
        let user = std::mem::take(&mut config.auth_info);
        config.auth_info.exec = exec;
        config.auth_info.impersonate = user.impersonate;
        config.auth_info.impersonate_uid = user.impersonate_uid;
        config.auth_info.impersonate_groups = user.impersonate_groups;
        config.auth_info.impersonate_user_extra = user.impersonate_user_extra;
        let mut tls = config.rustls_client_config()?;
        if let Some(identity) = identity.filter(|_| !has_plugin) {
            tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        Ok(Self { config, tls: Arc::new(tls), credentials: credentials.map(Arc::new) })
    }

    pub fn url(&self) -> &Uri {
        &self.config.cluster_url
    }

    pub fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }
}

/// Those in `KUBECONFIG`, or else the one at home. A file that is not there is passed over.
fn usual_files() -> Vec<PathBuf> {
    let mut files: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.retain(|file| file.exists());
    files
}

async fn read_kubeconfig(files: &[PathBuf], context: Option<&str>) -> Result<kube::Config> {
    let merge = |merged: Kubeconfig, file: &PathBuf| {
        Kubeconfig::read_from(file)
            .and_then(|next| merged.merge(next))
            .with_context(|| format!("cannot read {}", file.display()))
    };
    let merged = files.iter().try_fold(Kubeconfig::default(), merge)?;
    let own_proxy = proxy_of(&merged, context).map(str::parse::<Uri>).transpose().context("proxy-url is not a URL")?;
    let chosen = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let mut config = kube::Config::from_custom_kubeconfig(merged, &chosen).await?;
    // The environment's proxy is never for this machine, and NO_PROXY says nothing about the kubeconfig's.
    config.proxy_url = own_proxy.or(config.proxy_url.take().filter(|_| !is_loopback(&config.cluster_url)));
    Ok(config)
}

fn proxy_of<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Option<&'a str> {
    let name = context.or(kubeconfig.current_context.as_deref())?;
    let context = kubeconfig.contexts.iter().find(|context| context.name == name)?.context.as_ref()?;
    let cluster = kubeconfig.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref().filter(|url| !url.is_empty())
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn explain(error: kube::Error, user: &AuthInfo) -> anyhow::Error {
    match (error, user.exec.as_ref().and_then(|exec| exec.command.as_deref())) {
        (kube::Error::Auth(AuthError::AuthExecStart(error)), Some(command)) => {
            anyhow!(
                "cannot run the kubeconfig's credential plugin {command}: {error}; install it, or choose another --context"
            )
        }
        (error, _) => error.into(),
    }
}

/// Unlike kube, this does not parse the certificate, because rustls cannot read one of version 1 and the server can.
fn client_certificate(user: &AuthInfo) -> Result<Option<CertifiedKey>> {
    let pem = |data: Option<&str>, file: &Option<String>| match (data, file) {
        (Some(data), _) => BASE64_STANDARD.decode(data.trim()).map(Some).context("it is not base64"),
        (None, Some(file)) => fs::read(file).map(Some).with_context(|| format!("cannot read {file}")),
        (None, None) => Ok(None),
    };
    let load = || {
        let chain = pem(user.client_certificate_data.as_deref(), &user.client_certificate)?;
        let key = pem(user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?;
        let Some((chain, key)) = chain.zip(key) else { return anyhow::Ok(None) };
        let key = super::tls_provider().key_provider.load_private_key(PrivateKeyDer::from_pem_slice(&key)?)?;
        Ok(Some(CertifiedKey::new(CertificateDer::pem_slice_iter(&chain).collect::<Result<_, _>>()?, key)))
    };
    load().context("cannot use the kubeconfig's client certificate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_certificate_of_version_one_is_offered() {
        let issued = rcgen::generate_simple_self_signed([]).unwrap();
        let (mut der, version_three) = (issued.cert.der().to_vec(), [0xa0, 3, 2, 1, 2]);
        let version = der.windows(5).position(|bytes| bytes == version_three).unwrap() + 4;
        der[version] = 0;
        let mut config = kube::Config::new(Uri::from_static("https://127.0.0.1"));
        config.root_cert = Some(vec![issued.cert.der().to_vec()]);
        config.auth_info.client_certificate_data =
            Some(BASE64_STANDARD.encode(pem::encode(&pem::Pem::new("CERTIFICATE", der))));
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(issued.signing_key.serialize_pem()).into());

        assert!(config.rustls_client_config().is_err(), "kube can do this itself now");
        assert!(ApiServer::new(config).unwrap().tls.client_auth_cert_resolver.has_certs());
    }
}
