//! API servers for tests: `keelson up`, or `keelson apiserver` on members of a store.

use std::path::{Path, PathBuf};
use std::process::Command;

use keelson_net::pki::Authority;
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{KEELSON, Member, Port, Process, until};
use crate::http::Http;

/// One `keelson up` in a folder of its own.
pub struct Up {
    pub process: Process,
    pub port: u16,
    pub admin: Http,
    pub folder: TempDir,
}

pub fn launch(directory: &Path, flags: &[&str]) -> Process {
    Process::start(
        Command::new(KEELSON)
            .args(["up", "--port=0", "--data-dir"])
            .arg(directory)
            .arg("--")
            .args(flags),
    )
}

/// Gives the process and the port that its kubeconfig names. `flags` are the API server's.
pub async fn up(directory: &Path, flags: &[&str]) -> (Process, u16) {
    let process = launch(directory, flags);
    process.says(&format!("export KUBECONFIG={}/kubeconfig", directory.display())).await;
    let kubeconfig = std::fs::read_to_string(directory.join("kubeconfig")).unwrap();
    let port = kubeconfig
        .split("https://127.0.0.1:")
        .nth(1)
        .unwrap()
        .split('\'')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    (process, port)
}

impl Up {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_in(tempfile::tempdir().unwrap(), flags).await
    }

    async fn start_in(folder: TempDir, flags: &[&str]) -> Self {
        let (process, port) = up(folder.path(), flags).await;
        Self {
            process,
            port,
            admin: Http::secure(port, &folder.path().join("pki"), Some("admin")),
            folder,
        }
    }

    /// Kills it, and starts it again on the same data.
    pub async fn restart(self, flags: &[&str]) -> Self {
        drop(self.process);
        Self::start_in(self.folder, flags).await
    }

    pub fn pki(&self) -> PathBuf {
        self.folder.path().join("pki")
    }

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

/// One `keelson apiserver`, with an administrator's client. Servers that share `pki` share their certificates.
pub async fn apiserver(members: &[Member], pki: &Path, flags: &[&str]) -> (Process, Http, Port) {
    serve(Command::new(KEELSON).arg("apiserver"), members, pki, flags).await
}

/// The same, but the real kube-apiserver. `None` unless `KEELSON_UPSTREAM` names the folder of upstream's programs.
pub async fn kube_apiserver(members: &[Member], pki: &Path, flags: &[&str]) -> Option<(Process, Http, Port)> {
    let mut command = Command::new(Path::new(&std::env::var_os("KEELSON_UPSTREAM")?).join("kube-apiserver"));
    command.args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]);
    command.arg("--service-account-signing-key-file").arg(pki.join("ca.key"));
    command.arg("--service-account-key-file").arg(pki.join("ca.crt"));
    Some(serve(command.arg("--service-account-issuer=https://localhost"), members, pki, flags).await)
}

/// One `keelson apiserver` that answers, but may not be ready.
pub async fn unready_apiserver(members: &[Member], pki: &Path, flags: &[&str]) -> (Process, Http, Port) {
    serve_until("/livez", Command::new(KEELSON).arg("apiserver"), members, pki, flags).await
}

pub async fn serve(command: &mut Command, members: &[Member], pki: &Path, flags: &[&str]) -> (Process, Http, Port) {
    serve_until("/readyz", command, members, pki, flags).await
}

async fn serve_until(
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
    command
        .arg("--etcd-servers")
        .arg(members.iter().map(|member| member.port.url()).collect::<Vec<_>>().join(","));
    command
        .arg("--tls-cert-file")
        .arg(serving.cert_path)
        .arg("--tls-private-key-file")
        .arg(serving.key_path);
    let process = Process::start(command.arg("--client-ca-file").arg(authority.cert_path()).args(flags));
    let api = Http::secure(port.number(), pki, Some("admin"));
    until("the API server", async || {
        api.send("GET", probe, &[], &Value::Null).await.filter(|it| it.status == 200)
    })
    .await;
    (process, api, port)
}

impl Http {
    /// A POST that must succeed.
    pub async fn create(&self, collection: &str, object: Value) -> Value {
        let (status, answer) = self.json("POST", collection, &object).await;
        assert_eq!(status, 201, "{answer}");
        answer
    }

    pub async fn merge(&self, path: &str, patch: Value) -> (u16, Value) {
        let headers = [("content-type", "application/merge-patch+json")];
        let answer = self.send("PATCH", path, &headers, &patch).await.expect("the server answers");
        (answer.status, serde_json::from_str(&answer.text().await).unwrap())
    }

    pub async fn delete(&self, path: &str) -> (u16, Value) {
        self.json("DELETE", path, &Value::Null).await
    }
}

pub fn names(list: &Value) -> Vec<&str> {
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap())
        .collect()
}

pub fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}
