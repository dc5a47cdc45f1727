//! Loads for a fresh, throwaway API server with the authorizers Node and RBAC. They leave their objects behind.

mod client;
mod cluster;
pub mod envelope;
pub mod storm;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::StatusCode;

use self::client::Server;
use crate::process::Process;

// The flags that say which server to load. clap would show a doc comment here as the help of each load.
#[derive(clap::Args)]
struct Target {
    /// An administrator's kubeconfig
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Runs the server, as `keelson up --data-dir DIR` does. Without it the server must be running
    #[arg(long, value_name = "COMMAND")]
    start: Option<String>,
}

impl Target {
    /// Starts the server if `--start` is given, and returns it once it is ready.
    async fn open(&self) -> Result<(Server, Option<Process>)> {
        let Some(command) = &self.start else {
            return Ok((self.check_ready().await?, None));
        };
        let mut process = Process::start(command, Vec::new())?;
        let server = process.wait_until_ready(async || self.check_ready().await).await?;
        Ok((server, Some(process)))
    }

    /// Reads the kubeconfig, which a starting server may not have written yet, and checks that the server is ready.
    async fn check_ready(&self) -> Result<Server> {
        let server = Server::new(&self.kubeconfig)?;
        let (status, _) = server.connect().await?.get_and_discard("/readyz").await?;
        ensure!(status == StatusCode::OK, "/readyz gives {}", status.as_u16());
        Ok(server)
    }
}
