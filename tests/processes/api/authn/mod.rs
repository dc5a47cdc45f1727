//! Authentication. Unless a test says otherwise, its server allows everything, so only the caller's identity matters.

mod accounts;
mod certificates;
mod issuers;
mod kubeadm;
mod tokens;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::cluster::start_apiserver;
use crate::harness::{Member, Port, Process, wait_for, wait_until};
use crate::http::Http;

/// A store, and a folder for the files of the API servers on it.
struct Fixture {
    store: Member,
    folder: TempDir,
}

/// One API server, and two clients of it.
struct Server {
    process: Process,
    admin: Http,
    /// A client without a certificate.
    anonymous: Http,
    port: Port,
}

impl Fixture {
    async fn new() -> Self {
        Self { store: Member::alone(&[]).await, folder: TempDir::new().unwrap() }
    }

    fn pki(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a private file in the folder, and returns its path.
    fn write(&self, name: &str, content: &str) -> PathBuf {
        keelson_net::pki::write_private(&self.pki().join(name), content).unwrap();
        self.pki().join(name)
    }

    /// Starts an API server. `flags` are separated by spaces, and `DIR` in them stands for the folder.
    async fn start_server(&self, flags: &str) -> Server {
        let mode = if flags.contains("--authorization-mode") {
            ""
        } else {
            "--authorization-mode=AlwaysAllow"
        };
        let flags = format!("{mode} {flags}").replace("DIR", self.pki().to_str().unwrap());
        let flags: Vec<_> = flags.split_whitespace().collect();
        let (process, admin, port) = start_apiserver(std::slice::from_ref(&self.store), self.pki(), &flags).await;
        Server { process, admin, anonymous: Http::secure(port.number(), self.pki(), None), port }
    }
}

impl Server {
    /// The user that a bearer token stands for, or the status code of its refusal.
    async fn user_of_token(&self, token: &str) -> Result<Value, u16> {
        who_am_i(&self.anonymous, &[("authorization", &format!("Bearer {token}"))]).await
    }

    async fn wait_until_refused(&self, token: &str) {
        wait_until("the token to be refused", async || self.user_of_token(token).await == Err(401)).await;
    }

    /// Returns the user that the token then stands for.
    async fn wait_until_accepted(&self, token: &str) -> Value {
        wait_for("the token to be accepted", async || self.user_of_token(token).await.ok()).await
    }

    /// The status of a TokenReview.
    async fn review_token(&self, token: &str, audiences: &[&str]) -> Value {
        let review = json!({"spec": {"token": token, "audiences": audiences}});
        self.admin.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await["status"].take()
    }
}

/// The user that the server takes a client for, or the status code of its refusal, which is 0 if the server hangs up.
async fn who_am_i(client: &Http, headers: &[(&str, &str)]) -> Result<Value, u16> {
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let answer = client.send("POST", path, headers, &json!({})).await.ok_or(0_u16)?;
    match answer.status {
        201 => Ok(serde_json::from_str::<Value>(&answer.text().await).unwrap()["status"]["userInfo"].take()),
        code => Err(code),
    }
}
