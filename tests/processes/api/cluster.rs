//! API servers for tests: `keelson up`, or `keelson apiserver` on members of a store.

use std::path::{Path, PathBuf};
use std::process::Command;

use keelson_net::pki::Authority;
use tempfile::TempDir;

use crate::harness::{KEELSON, Member, Port, Process};
use crate::http::Http;

/// One `keelson up` in a folder of its own.
pub struct Up {
    pub process: Process,
    pub port: u16,
    /// A client in the group `system:masters`.
    pub admin: Http,
    pub folder: TempDir,
}

/// Runs `keelson up` without waiting for it. `flags` go to its API server.
pub fn launch_up(directory: &Path, flags: &[&str]) -> Process {
    let mut command = Command::new(KEELSON);
    command.args(["up", "--port=0", "--data-dir"]).arg(directory);
    Process::start(command.arg("--").args(flags))
}

/// Runs `keelson up` until it is ready. Returns the process and the port that its kubeconfig names.
pub async fn start_up(directory: &Path, flags: &[&str]) -> (Process, u16) {
    let process = launch_up(directory, flags);
    process.wait_for_output(&format!("export KUBECONFIG={}/kubeconfig", directory.display())).await;
    let kubeconfig = std::fs::read_to_string(directory.join("kubeconfig")).unwrap();
    let (_, after_host) = kubeconfig.split_once("https://127.0.0.1:").unwrap();
    let (port, _) = after_host.split_once('\'').unwrap();
    (process, port.parse().unwrap())
}

impl Up {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), flags).await
    }

    async fn start_in(folder: TempDir, flags: &[&str]) -> Self {
        let (process, port) = start_up(folder.path(), flags).await;
        Self {
            process,
            port,
            admin: Http::secure(port, &folder.path().join("pki"), Some("admin")),
            folder,
        }
    }

    /// Kills the process, and starts another on the same data.
    pub async fn restart(self, flags: &[&str]) -> Self {
        drop(self.process);
        Self::start_in(self.folder, flags).await
    }

    /// The directory of the certificates and keys.
    pub fn pki(&self) -> PathBuf {
        self.folder.path().join("pki")
    }

    /// A client without a certificate.
    pub fn anonymous(&self) -> Http {
        Http::secure(self.port, &self.pki(), None)
    }

    /// A client with a certificate for this user.
    pub fn user(&self, name: &str, groups: &[&str]) -> Http {
        let file = name.replace(':', "-");
        Authority::open(&self.pki(), "ca", "keelson").unwrap().client(&file, name, groups).unwrap();
        Http::secure(self.port, &self.pki(), Some(&file))
    }
}

/// Starts one `keelson apiserver` on `members`, and waits until it is ready. Returns the process, an administrator's
/// client and the port. Servers that share `pki` share their certificates.
pub async fn start_apiserver(members: &[Member], pki: &Path, flags: &[&str]) -> (Process, Http, Port) {
    start_server(Command::new(KEELSON).arg("apiserver"), members, pki, flags).await
}

/// Like [`start_apiserver`], for the real kube-apiserver. Returns `None` if upstream's programs are not available.
pub async fn start_kube_apiserver(members: &[Member], pki: &Path, flags: &[&str]) -> Option<(Process, Http, Port)> {
    let mut command = Command::new(crate::upstream::programs()?.join("kube-apiserver"));
    command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
    command.arg("--service-account-signing-key-file").arg(pki.join("ca.key"));
    command.arg("--service-account-key-file").arg(pki.join("ca.crt"));
    Some(start_server(command.arg("--service-account-issuer=https://localhost"), members, pki, flags).await)
}

/// Like [`start_apiserver`], but waits only until the server is live.
pub async fn start_unready_apiserver(members: &[Member], pki: &Path, flags: &[&str]) -> (Process, Http, Port) {
    start_server_and_probe("/livez", Command::new(KEELSON).arg("apiserver"), members, pki, flags).await
}

/// Like [`start_apiserver`], for a command that the test has prepared.
pub async fn start_server(
    command: &mut Command,
    members: &[Member],
    pki: &Path,
    flags: &[&str],
) -> (Process, Http, Port) {
    start_server_and_probe("/readyz", command, members, pki, flags).await
}

/// Adds the flags for the store, the port and TLS to `command`, runs it, and waits for the path `probe` to succeed.
async fn start_server_and_probe(
    probe: &str,
    command: &mut Command,
    members: &[Member],
    pki: &Path,
    flags: &[&str],
) -> (Process, Http, Port) {
    let authority = Authority::open(pki, "ca", "test").unwrap();
    let port = Port::free();
    let serving = authority.server("apiserver", &["localhost"]).unwrap();
    authority.client("admin", "admin", &["system:masters"]).unwrap();

    command.arg(format!("--secure-port={}", port.number()));
    let endpoints: Vec<_> = members.iter().map(|member| member.port.url()).collect();
    command.arg("--etcd-servers").arg(endpoints.join(","));
    command.arg("--tls-cert-file").arg(serving.cert_path);
    command.arg("--tls-private-key-file").arg(serving.key_path);
    command.arg("--client-ca-file").arg(authority.cert_path());
    let process = Process::start(command.args(flags));

    let api = Http::secure(port.number(), pki, Some("admin"));
    api.wait_for_ok(probe).await;
    (process, api, port)
}
