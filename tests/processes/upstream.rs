//! Upstream's own programs, which some tests compare Keelson with.
//!
//! `KEELSON_UPSTREAM` names the folder that holds `etcd`, `etcdctl`, `etcdutl`, `kube-apiserver` and
//! `kube-controller-manager`. Without it, those tests pass without making the comparison.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::api::cluster::start_kube_apiserver;
use crate::harness::{Member, Port, Process};
use crate::http::Http;

const VARIABLE: &str = "KEELSON_UPSTREAM";

/// Whether this machine has upstream's programs.
pub fn is_available() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// The folder of upstream's programs. If there is none, this prints that the calling test is skipped.
pub fn programs() -> Option<PathBuf> {
    let Some(folder) = std::env::var_os(VARIABLE) else {
        // Not `eprintln!`, whose output a passing test hides.
        _ = writeln!(std::io::stderr(), "skipped a test: {VARIABLE} does not name a folder of upstream programs");
        return None;
    };
    Some(std::path::absolute(folder).unwrap())
}

/// Runs upstream's programs in one working directory, with an empty environment.
pub struct Upstream<'a> {
    programs: PathBuf,
    folder: &'a Path,
}

impl<'a> Upstream<'a> {
    /// Returns `None`, and the test should end, if this machine lacks the programs.
    pub fn find(folder: &'a Path) -> Option<Self> {
        Some(Self { programs: programs()?, folder })
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(self.programs.join(words.next().unwrap()));
        command.env_clear().current_dir(self.folder).args(words);
        command
    }

    /// Runs a command line that must succeed, and returns its standard output.
    pub fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Starts etcd on the member's ports and data directory, and waits until it is healthy.
    pub async fn start_etcd(&self, member: &Member) -> Process {
        let url = member.port.url();
        let peer = member.peer_port.url();
        let process = Process::start(&mut self.command(&format!(
            "etcd --name {} --data-dir {} --listen-client-urls {url} --advertise-client-urls {url} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}",
            member.name,
            member.data_dir().display()
        )));
        Http::plain(member.port.number()).wait_for_status("/health", 200).await;
        process
    }

    pub async fn start_apiserver(&self, store: &Member) -> (Process, Http, Port) {
        let flags = ["--service-cluster-ip-range=10.96.0.0/16", "--authorization-mode=RBAC"];
        start_kube_apiserver(std::slice::from_ref(store), &self.folder.join("pki"), &flags)
            .await
            .unwrap()
    }
}
