//! Authentication. Unless a test says otherwise its server allows everything, so that only who one is matters.

mod accounts;
mod certificates;
mod issuers;
mod kubeadm;
mod tokens;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::apiserver;
use crate::harness::{Member, Port, Process, until};
use crate::http::Http;

/// A store, and a folder for the files of the API servers on it.
struct Site {
    store: Member,
    folder: TempDir,
}

struct Server {
    process: Process,
    admin: Http,
    /// Has no certificate.
    guest: Http,
    port: Port,
}

impl Site {
    async fn new() -> Self {
        Self { store: Member::alone(&[]).await, folder: TempDir::new().unwrap() }
    }

    fn pki(&self) -> &Path {
        self.folder.path()
    }

    fn write(&self, name: &str, content: &str) -> PathBuf {
        keelson_net::pki::write_private(&self.pki().join(name), content).unwrap();
        self.pki().join(name)
    }

    /// `flags` are separated by spaces, and `DIR` in them is the folder.
    async fn serve(&self, flags: &str) -> Server {
        let mode = if flags.contains("--authorization-mode") {
            ""
        } else {
            "--authorization-mode=AlwaysAllow"
        };
        let flags = format!("{mode} {flags}").replace("DIR", self.pki().to_str().unwrap());
        let flags: Vec<_> = flags.split_whitespace().collect();
        let (process, admin, port) = apiserver(std::slice::from_ref(&self.store), self.pki(), &flags).await;
        Server { process, admin, guest: Http::secure(port.number(), self.pki(), None), port }
    }
}

impl Server {
    async fn holder(&self, token: &str) -> Result<Value, u16> {
        who(&self.guest, &[("authorization", &format!("Bearer {token}"))]).await
    }

    async fn comes_to_refuse(&self, token: &str) {
        until("the token to be refused", async || (self.holder(token).await == Err(401)).then_some(())).await;
    }

    async fn comes_to_accept(&self, token: &str) -> Value {
        until("the token to be accepted", async || self.holder(token).await.ok()).await
    }

    async fn review(&self, token: &str, audiences: &[&str]) -> Value {
        let review = json!({"spec": {"token": token, "audiences": audiences}});
        self.admin.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await["status"].take()
    }
}

/// Whom the server takes a client for, or the code of its refusal, which is 0 if it hangs up.
async fn who(client: &Http, headers: &[(&str, &str)]) -> Result<Value, u16> {
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let answer = client.send("POST", path, headers, &json!({})).await.ok_or(0_u16)?;
    match answer.status {
        201 => Ok(serde_json::from_str::<Value>(&answer.text().await).unwrap()["status"]["userInfo"].take()),
        code => Err(code),
    }
}
