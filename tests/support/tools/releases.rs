//! Downloads the projects' own releases, for machines without a package manager that has them.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use ureq::Agent;

use super::{PROGRAMS, output_of};

const KUBERNETES_VERSION: &str = "v1.34.3";
const ETCD_VERSION: &str = "v3.6.5";
const HELM_VERSION: &str = "v4.2.0";
const PROMETHEUS_VERSION: &str = "2.42.0";

pub struct Releases {
    /// Holds `bin/<os>/<arch>/<program>`, each with a `.sha256` beside it.
    pub kubernetes_url: String,
    /// Holds the archives and `SHA256SUMS`.
    pub etcd_url: String,
    /// Holds the archives, each with a `.sha256sum` beside it.
    pub helm_url: String,
    /// Holds the archives and `sha256sums.txt`.
    pub prometheus_url: String,
    pub agent: Agent,
}

impl Releases {
    pub fn official() -> Self {
        super::super::install_tls_provider();
        let config = Agent::config_builder()
            .https_only(true)
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_global(Some(Duration::from_secs(30 * 60)));
        Self {
            kubernetes_url: format!("https://dl.k8s.io/release/{KUBERNETES_VERSION}"),
            etcd_url: format!("https://github.com/etcd-io/etcd/releases/download/{ETCD_VERSION}"),
            helm_url: "https://get.helm.sh".into(),
            prometheus_url: format!("https://github.com/prometheus/prometheus/releases/download/v{PROMETHEUS_VERSION}"),
            agent: config.build().into(),
        }
    }

    pub fn download_into(&self, bin: &Path) -> Result<()> {
        fs::create_dir_all(bin)?;
        for program in PROGRAMS.into_iter().filter(|program| *program != "etcd") {
            let url = format!("{}/bin/linux/{}/{program}", self.kubernetes_url, architecture()?);
            let published = self.text(&format!("{url}.sha256"))?;
            let path = bin.join(program);
            self.download(&url, published.split_whitespace().next().unwrap_or_default(), &path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o755))?;
        }
        self.download_etcd(bin)
    }

    fn download_etcd(&self, bin: &Path) -> Result<()> {
        let release = etcd_release()?;
        self.unpack(&self.etcd_url, &release, "SHA256SUMS", &[format!("{release}/etcd")], bin)
    }

    pub fn download_helm(&self, bin: &Path) -> Result<()> {
        let (release, member) = (helm_release()?, format!("linux-{}/helm", architecture()?));
        self.unpack(&self.helm_url, &release, &format!("{release}.tar.gz.sha256sum"), &[member], bin)
    }

    pub fn download_prometheus(&self, bin: &Path) -> Result<()> {
        let release = prometheus_release()?;
        let members = ["prometheus", "promtool"].map(|program| format!("{release}/{program}"));
        self.unpack(&self.prometheus_url, &release, "sha256sums.txt", &members, bin)
    }

    fn unpack(&self, url: &str, release: &str, sums_file: &str, members: &[String], bin: &Path) -> Result<()> {
        fs::create_dir_all(bin)?;
        let file_name = format!("{release}.tar.gz");
        let sums = self.text(&format!("{url}/{sums_file}"))?;
        let published = sums
            .lines()
            .find(|line| line.ends_with(&file_name))
            .and_then(|line| line.split_whitespace().next())
            .with_context(|| format!("{url} publishes no checksum for {file_name}"))?;
        let archive = bin.join(&file_name);
        self.download(&format!("{url}/{file_name}"), published, &archive)?;

        let mut tar = Command::new("tar");
        tar.args(["--no-same-owner", "--strip-components=1", "-xzf", &file_name]).args(members);
        output_of(tar.current_dir(bin))?;
        Ok(fs::remove_file(archive)?)
    }

    fn download(&self, url: &str, published_checksum: &str, path: &Path) -> Result<()> {
        io::copy(&mut self.open(url)?, &mut File::create(path)?).with_context(|| format!("downloading {url}"))?;
        let checksum = sha256_hex(&fs::read(path)?);
        ensure!(
            checksum == published_checksum,
            "{url} has checksum {checksum}, not the published {published_checksum}"
        );
        Ok(())
    }

    fn text(&self, url: &str) -> Result<String> {
        io::read_to_string(self.open(url)?).with_context(|| format!("downloading {url}"))
    }

    fn open(&self, url: &str) -> Result<impl Read> {
        Ok(self.agent.get(url).call().with_context(|| format!("downloading {url}"))?.into_body().into_reader())
    }
}

/// The name of etcd's archive for this machine, and of the directory inside it.
pub fn etcd_release() -> Result<String> {
    Ok(format!("etcd-{ETCD_VERSION}-linux-{}", architecture()?))
}

pub fn helm_release() -> Result<String> {
    Ok(format!("helm-{HELM_VERSION}-linux-{}", architecture()?))
}

pub fn prometheus_release() -> Result<String> {
    Ok(format!("prometheus-{PROMETHEUS_VERSION}.linux-{}", architecture()?))
}

pub fn architecture() -> Result<&'static str> {
    match (OS, ARCH) {
        ("linux", "x86_64") => Ok("amd64"),
        ("linux", "aarch64") => Ok("arm64"),
        _ => bail!("no Kubernetes server release is known for {OS} on {ARCH}"),
    }
}

pub fn sha256_hex(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}
