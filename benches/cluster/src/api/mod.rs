//! Loads for a fresh, throwaway API server with the authorizers Node and RBAC. They leave their objects behind.

mod client;
mod cluster;
pub mod envelope;
pub mod storm;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::client::Server;
use crate::process::Process;

#[derive(clap::Args)]
struct Target {
    /// An administrator's
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// Runs the server, as `keelson up --data-dir DIR` does. Without it the server must be running
    #[arg(long, value_name = "COMMAND")]
    start: Option<String>,
}

impl Target {
    async fn open(&self) -> Result<(Server, Option<Process>)> {
        let Some(command) = &self.start else {
            return Ok((self.ready().await?, None));
        };
        let mut process = Process::start(command, Vec::new())?;
        Ok((process.until(async || self.ready().await).await?, Some(process)))
    }

    async fn ready(&self) -> Result<Server> {
        let server = Server::new(&self.kubeconfig)?;
        let (code, _) = server.connect().await?.drain("/readyz").await?;
        ensure!(code == 200, "/readyz gives {code}");
        Ok(server)
    }
}
