//! The build of the controller that is measured.

use std::path::PathBuf;

use crate::fixtures::*;

const OTHER_BUILD: &str = "OFFSHOOT_BENCH_PROGRAM";

pub fn description() -> String {
    let build = if cfg!(debug_assertions) { "debug build, so not representative" } else { "release build" };
    match std::env::var(OTHER_BUILD) {
        Ok(program) => format!("Offshoot from `{program}`, benchmark's {build}"),
        Err(_) => format!("Offshoot {}, {build}", env!("CARGO_PKG_VERSION")),
    }
}

/// A fresh cluster on which the controller may read and write Secrets, and has not started yet.
pub fn stopped() -> Cluster {
    let program = std::env::var_os(OTHER_BUILD).map_or(env!("CARGO_BIN_EXE_offshoot").into(), PathBuf::from);
    let cluster = Cluster::install(program).unwrap();
    cluster.grant(SECRET, READ_AND_WRITE);
    cluster
}

pub fn started() -> Cluster {
    let mut cluster = stopped();
    cluster.start();
    cluster
}
