//! Loads for a fresh, throwaway API server with the authorizers Node and RBAC. They leave their objects behind.

mod client;
mod cluster;
mod envelope;
mod storm;

use std::path::PathBuf;

use clap::Parser;

#[derive(Parser)]
struct Arguments {
    /// An administrator's
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    #[command(subcommand)]
    load: Load,
}

#[derive(clap::Subcommand)]
enum Load {
    /// One controller lists every pod in a tight loop, while nodes and leaders renew their leases
    Storm(storm::Storm),
    /// 5,000 nodes with their heartbeats and watches, and 150,000 pods that change
    Envelope(envelope::Envelope),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { kubeconfig, load } = Arguments::parse();
    let server = client::Server::new(&kubeconfig)?;
    match load {
        Load::Storm(storm) => storm.run(server).await,
        Load::Envelope(envelope) => envelope.run(server).await,
    }
}
