//! Finds the control plane's programs, and installs them once if the machine lacks any.

pub mod releases;

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::process::output_of;
use releases::Releases;

const KUBERNETES_MINOR: &str = "1.34";
pub const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];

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
        let locate = |program| match self.search(program) {
            Some(found) => Ok(found),
            None => self.installed().map(|bin| bin.join(program)),
        };
        Ok(Tools {
            etcd: locate(etcd)?,
            apiserver: locate(apiserver)?,
            controller_manager: locate(controller_manager)?,
            kubectl: locate(kubectl)?,
        })
    }

    fn search(&self, program: &str) -> Option<PathBuf> {
        self.search_path.iter().map(|directory| directory.join(program)).find(|path| path.is_file())
    }

    /// The cache's `bin` directory. It appears by a rename, so it is either whole or absent.
    fn installed(&self) -> Result<PathBuf> {
        let prefix = self.cache.join(format!("kubernetes-{KUBERNETES_MINOR}"));
        fs::create_dir_all(&self.cache).with_context(|| format!("creating {}", self.cache.display()))?;
        let lock = File::create(self.cache.join("install.lock"))?;
        lock.lock()?;
        if !prefix.exists() {
            eprintln!("Installing etcd and Kubernetes {KUBERNETES_MINOR} into {}, once.", prefix.display());
            let staging = self.cache.join("staging");
            if staging.exists() {
                fs::remove_dir_all(&staging)?;
            }
            self.install(&staging).with_context(|| {
                format!("installing failed; put {} on PATH or in KUBEBUILDER_ASSETS instead", PROGRAMS.join(", "))
            })?;
            fs::rename(&staging, &prefix)?;
        }
        Ok(prefix.join("bin"))
    }

    fn install(&self, prefix: &Path) -> Result<()> {
        let bin = prefix.join("bin");
        match ["micromamba", "mamba", "conda"].into_iter().find_map(|installer| self.search(installer)) {
            Some(installer) => install_from_conda_forge(&installer, prefix)?,
            None => self.releases.download_into(&bin)?,
        }
        for program in PROGRAMS {
            ensure!(bin.join(program).is_file(), "the installation has no {program}");
        }
        Ok(())
    }
}

fn install_from_conda_forge(installer: &Path, prefix: &Path) -> Result<()> {
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).arg("etcd");
    command.args(["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_MINOR}")));
    output_of(&mut command).map(drop)
}
