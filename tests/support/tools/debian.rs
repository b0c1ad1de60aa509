//! Takes programs out of the distribution's packages without installing those: it needs no root and starts no service.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::output_of;

/// Each program comes from the package that is named beside it, unless an earlier one's package held it too.
pub fn unpack_programs(apt_get: &Path, programs: &[(&str, &str)], prefix: &Path) -> Result<()> {
    let workshop = std::path::absolute(prefix.join("apt"))?;
    let (bin, lists, unpacked) = (prefix.join("bin"), workshop.join("lists"), workshop.join("unpacked"));
    fs::create_dir_all(&bin)?;
    fs::create_dir_all(lists.join("partial"))?;
    // Lists of our own, because the machine's may be missing or stale, and only root can renew them.
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(apt_get);
        command.arg("-o").arg(format!("Dir::State::Lists={}", lists.display()));
        command.arg("-o").arg(format!("Dir::Cache={}", workshop.display()));
        output_of(command.args(arguments).current_dir(&workshop))
    };
    apt(&["update"])?;
    for (program, package) in programs {
        let path = unpacked.join("usr/bin").join(program);
        if !path.exists() {
            apt(&["download", package])?;
            let mut names = fs::read_dir(&workshop)?.flatten().map(|entry| entry.file_name());
            let file = names.find(|name| name.to_string_lossy().starts_with(&format!("{package}_")));
            let file = workshop.join(file.with_context(|| format!("apt-get downloaded no {package}"))?);
            output_of(Command::new("dpkg-deb").arg("--extract").arg(file).arg(&unpacked))?;
        }
        fs::rename(&path, bin.join(program)).with_context(|| format!("the package has no {program}"))?;
    }
    Ok(fs::remove_dir_all(workshop)?)
}
