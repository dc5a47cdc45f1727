//! A load generator for whole servers, at the full size of a cluster.
//!
//! Each subcommand is one load, which prints what it measured. The loads in `api` are for an API server and those in
//! `store` for a store, whether Keelson's or upstream's. All need Linux, because they read `/proc`.

mod api;
mod process;
mod store;
mod timings;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Parser)]
#[command(about)]
enum Load {
    /// One controller lists every pod in a tight loop, while nodes and leaders renew their leases
    Storm(api::storm::Storm),
    /// 5,000 nodes with their heartbeats and watches, and 150,000 pods that change
    Envelope(api::envelope::Envelope),
    /// A store's latency, heap and restart as it grows
    Growth(store::growth::Growth),
    /// What watchers of other keys cost a write, and what one that stops reading holds
    Watchers(store::watchers::Watchers),
    /// Overwrites at a steady rate, with compaction
    Soak(store::soak::Soak),
    /// Three members under ever more callers
    Overload(store::overload::Overload),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Thousands of nodes have a connection each.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    match Load::parse() {
        Load::Storm(load) => load.run().await,
        Load::Envelope(load) => load.run().await,
        Load::Growth(load) => load.run().await,
        Load::Watchers(load) => load.run().await,
        Load::Soak(load) => load.run().await,
        Load::Overload(load) => load.run().await,
    }
}
