//! How the harness gets its programs, tried against a release server on loopback.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tempfile::TempDir;
use ureq::Agent;

use crate::support::process::output_of;
use crate::support::tools::releases::{
    Releases, architecture, etcd_release, helm_release, prometheus_release, sha256_hex,
};
use crate::support::tools::{PROGRAMS, Sources};

type Files = HashMap<String, Vec<u8>>;

/// A program that prints its own name.
fn script(program: &str) -> Vec<u8> {
    format!("#!/bin/sh\necho {program}\n").into_bytes()
}

fn publish_archive(files: &mut Files, sums_path: &str, release: &str, directory: &str, programs: &[&str]) {
    let workshop = tempfile::tempdir().unwrap();
    fs::create_dir(workshop.path().join(directory)).unwrap();
    for program in programs {
        fs::write(workshop.path().join(directory).join(program), script(program)).unwrap();
    }
    let archive = Command::new("tar").args(["-czf", "-", directory]).current_dir(&workshop).output().unwrap().stdout;
    let sums = format!("{}  other.zip\n{}  {release}.tar.gz\n", sha256_hex(b"other"), sha256_hex(&archive));
    files.insert(sums_path.into(), sums.into_bytes());
    files.insert(format!("{}/{release}.tar.gz", sums_path.rsplit_once('/').unwrap().0), archive);
}

/// The control plane's releases, laid out as the projects publish them.
fn published_files() -> Files {
    let mut files = Files::new();
    for program in PROGRAMS.into_iter().filter(|program| *program != "etcd") {
        let path = format!("/kubernetes/bin/linux/{}/{program}", architecture().unwrap());
        files.insert(format!("{path}.sha256"), sha256_hex(&script(program)).into_bytes());
        files.insert(path, script(program));
    }

    let release = etcd_release().unwrap();
    publish_archive(&mut files, "/etcd/SHA256SUMS", &release, &release, &["etcd"]);
    files
}

/// An empty machine, and a server that it can download from.
struct Machine {
    sources: Sources,
    requests: Arc<Mutex<Vec<String>>>,
    home: TempDir,
}

impl Machine {
    fn served(files: Files) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::default();
        let log = Arc::clone(&requests);
        thread::spawn(move || serve(&listener, &files, &log));
        let releases = Releases {
            kubernetes_url: format!("{url}/kubernetes"),
            etcd_url: format!("{url}/etcd"),
            helm_url: format!("{url}/helm"),
            prometheus_url: format!("{url}/prometheus"),
            agent: Agent::config_builder().proxy(None).build().into(),
        };
        let home = tempfile::tempdir().unwrap();
        Self {
            sources: Sources { search_path: Vec::new(), cache: home.path().join("cache"), releases },
            requests,
            home,
        }
    }

    fn add_to_search_path(&mut self, directory: &str, programs: &[&str]) {
        let directory = self.home.path().join(directory);
        fs::create_dir(&directory).unwrap();
        for program in programs {
            fs::write(directory.join(program), "").unwrap();
        }
        self.sources.search_path.push(directory);
    }
}

fn serve(listener: &TcpListener, files: &Files, log: &Mutex<Vec<String>>) {
    for mut connection in listener.incoming().flatten() {
        let head: Vec<_> =
            BufReader::new(&connection).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap();
        log.lock().push(path.to_owned());
        let (status, body) = files.get(path).map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
        write!(connection, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).unwrap();
        connection.write_all(body).unwrap();
    }
}

#[test]
fn concurrent_users_download_each_release_once() {
    let machine = Machine::served(published_files());

    let all_tools = thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| machine.sources.tools().unwrap())).map(|user| user.join().unwrap())
    });

    assert_eq!(machine.requests.lock().len(), published_files().len());
    for tools in all_tools {
        let paths = [tools.etcd, tools.apiserver, tools.controller_manager, tools.kubectl];
        for (path, program) in paths.iter().zip(PROGRAMS) {
            assert_eq!(output_of(Command::new("sh").arg(path)).unwrap().trim(), program);
        }
    }
}

#[test]
fn helm_and_prometheus_are_downloaded_where_no_package_manager_has_them() {
    let (mut files, helm, prometheus) = (Files::new(), helm_release().unwrap(), prometheus_release().unwrap());
    let platform = format!("linux-{}", architecture().unwrap());
    publish_archive(&mut files, &format!("/helm/{helm}.tar.gz.sha256sum"), &helm, &platform, &["helm"]);
    publish_archive(&mut files, "/prometheus/sha256sums.txt", &prometheus, &prometheus, &["prometheus", "promtool"]);
    let machine = Machine::served(files);

    for program in ["helm", "prometheus", "promtool"] {
        let path = machine.sources.program(program).unwrap();
        assert_eq!(output_of(Command::new("sh").arg(path)).unwrap().trim(), program);
    }
}

#[test]
fn a_download_that_differs_from_its_checksum_is_never_installed() {
    for ending in ["/kubectl", ".tar.gz"] {
        let mut files = published_files();
        files.iter_mut().find(|(path, _)| path.ends_with(ending)).unwrap().1.push(b'!');
        let mut machine = Machine::served(files);

        for _attempt in 0..2 {
            let error = format!("{:#}", machine.sources.tools().unwrap_err());
            assert!(error.contains("checksum") && error.contains(ending), "{error}");
        }

        machine.sources.releases = Machine::served(published_files()).sources.releases;
        assert!(machine.sources.tools().unwrap().etcd.is_file(), "a failed install must not block the next");
    }
}

#[test]
fn programs_on_the_search_path_come_first_and_nothing_is_installed() {
    let mut machine = Machine::served(Files::new());
    machine.add_to_search_path("assets", &["etcd", "kube-apiserver"]);
    machine.add_to_search_path("path", &PROGRAMS);

    let tools = machine.sources.tools().unwrap();

    assert!(tools.etcd.ends_with("assets/etcd"), "{tools:?}");
    assert!(tools.controller_manager.ends_with("path/kube-controller-manager"), "{tools:?}");
    assert!(!machine.sources.cache.exists());
}
