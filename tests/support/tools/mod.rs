//! Finds the programs that the tests run, and installs them once if the machine lacks any.

mod debian;
pub mod releases;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::process::output_of;
use releases::Releases;

pub const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];

/// Programs that are installed together, into one directory of the cache.
struct Bundle {
    directory: &'static str,
    programs: &'static [&'static str],
    install: fn(&Sources, &Path) -> Result<()>,
}

const CONTROL_PLANE: Bundle =
    Bundle { directory: "kubernetes-1.34", programs: &PROGRAMS, install: Sources::install_control_plane };
const HELM: Bundle = Bundle { directory: "helm-4", programs: &["helm"], install: Sources::install_helm };
const PROMETHEUS: Bundle =
    Bundle { directory: "prometheus", programs: &["prometheus", "promtool"], install: Sources::install_prometheus };
const BUBBLEWRAP: Bundle =
    Bundle { directory: "bubblewrap", programs: &["bwrap"], install: Sources::install_bubblewrap };

/// A command that runs one of the programs above.
pub fn command(program: &str) -> Result<Command> {
    Sources::from_environment()?.program(program).map(Command::new)
}

#[derive(Debug)]
pub struct Tools {
    pub etcd: PathBuf,
    pub apiserver: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
}

/// Where programs may come from, in order of preference.
pub struct Sources {
    pub search_path: Vec<PathBuf>,
    pub cache: PathBuf,
    pub releases: Releases,
}

impl Sources {
    pub fn from_environment() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mut search_path: Vec<_> = variable("KUBEBUILDER_ASSETS").map(PathBuf::from).into_iter().collect();
        search_path.extend(env::split_paths(&variable("PATH").unwrap_or_default()));
        let caches = variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("no cache directory: set XDG_CACHE_HOME or HOME")?;
        Ok(Self { search_path, cache: caches.join("offshoot"), releases: Releases::official() })
    }

    /// Looks for each program separately, because envtest's assets have no controller manager.
    pub fn tools(&self) -> Result<Tools> {
        let [etcd, apiserver, controller_manager, kubectl] = PROGRAMS;
        Ok(Tools {
            etcd: self.program(etcd)?,
            apiserver: self.program(apiserver)?,
            controller_manager: self.program(controller_manager)?,
            kubectl: self.program(kubectl)?,
        })
    }

    pub fn program(&self, program: &str) -> Result<PathBuf> {
        if let Some(found) = self.search(program) {
            return Ok(found);
        }
        let bundle =
            [CONTROL_PLANE, HELM, PROMETHEUS, BUBBLEWRAP].into_iter().find(|bundle| bundle.programs.contains(&program));
        Ok(self.installed(&bundle.with_context(|| format!("no way to install {program} is known"))?)?.join(program))
    }

    fn search(&self, program: &str) -> Option<PathBuf> {
        self.search_path.iter().map(|directory| directory.join(program)).find(|path| path.is_file())
    }

    fn conda_installer(&self) -> Option<PathBuf> {
        ["micromamba", "mamba", "conda"].into_iter().find_map(|installer| self.search(installer))
    }

    /// The bundle's `bin` directory in the cache. It appears by a rename, so it is either whole or absent.
    fn installed(&self, bundle: &Bundle) -> Result<PathBuf> {
        let (prefix, programs) = (self.cache.join(bundle.directory), bundle.programs.join(", "));
        fs::create_dir_all(&self.cache).with_context(|| format!("creating {}", self.cache.display()))?;
        let lock = File::create(self.cache.join("install.lock"))?;
        lock.lock()?;
        if !prefix.exists() {
            eprintln!("Installing {programs} into {}, once.", prefix.display());
            let staging = self.cache.join("staging");
            if staging.exists() {
                fs::remove_dir_all(&staging)?;
            }
            (bundle.install)(self, &staging).with_context(|| {
                format!("installing failed; put {programs} on PATH or in KUBEBUILDER_ASSETS instead")
            })?;
            for program in bundle.programs {
                ensure!(staging.join("bin").join(program).is_file(), "the installation has no {program}");
            }
            fs::rename(&staging, &prefix)?;
        }
        Ok(prefix.join("bin"))
    }

    fn install_control_plane(&self, prefix: &Path) -> Result<()> {
        let packages = ["etcd", "kubernetes-server=1.34", "kubernetes-client=1.34"];
        match self.conda_installer() {
            Some(installer) => install_from_conda_forge(&installer, prefix, &packages),
            None => self.releases.download_into(&prefix.join("bin")),
        }
    }

    fn install_helm(&self, prefix: &Path) -> Result<()> {
        match self.conda_installer() {
            Some(installer) => install_from_conda_forge(&installer, prefix, &["kubernetes-helm=4"]),
            None => self.releases.download_helm(&prefix.join("bin")),
        }
    }

    fn install_prometheus(&self, prefix: &Path) -> Result<()> {
        match self.search("apt-get") {
            Some(apt_get) => {
                debian::unpack_programs(&apt_get, &[("prometheus", "prometheus"), ("promtool", "promtool")], prefix)
            }
            None => self.releases.download_prometheus(&prefix.join("bin")),
        }
    }

    fn install_bubblewrap(&self, prefix: &Path) -> Result<()> {
        match self.search("apt-get") {
            Some(apt_get) => debian::unpack_programs(&apt_get, &[("bwrap", "bubblewrap")], prefix),
            None => install_from_conda_forge(
                &self.conda_installer().context("there is no package manager")?,
                prefix,
                &["bubblewrap"],
            ),
        }
    }
}

fn install_from_conda_forge(installer: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    output_of(command.arg(prefix).args(packages)).map(drop)
}
