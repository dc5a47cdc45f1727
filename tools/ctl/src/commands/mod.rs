//! The verbs. Each family has its arguments, its requests and its output in one module.
//!
//! clap turns the doc comments on verbs and arguments into `--help`, so they are written for the user.

mod auth;
mod doctor;
mod du;
mod endpoint;
mod history;
mod inspect;
mod kv;
mod lease;
mod lock;
mod maintenance;
mod member;
mod snapshot;
mod snapshot_save;
mod txn;
mod watch;

use clap::{CommandFactory, Subcommand};

use crate::cli::{self, Cli};
use crate::failure::Result;
use crate::output::{self, Output};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Verb {
    /// Read a key or a range of keys
    Get(kv::Get),
    /// Write a key
    Put(kv::Put),
    /// Delete a key or a range of keys
    Del(kv::Del),
    /// Run a transaction, read from standard input
    Txn(txn::Txn),
    /// Print changes as they happen
    Watch(watch::Watch),
    /// Print every retained revision of a key
    History(history::History),
    /// Show which prefixes take up the space, live and as history
    Du(du::Du),
    /// Read a cluster, and name each problem with its fix
    Doctor(doctor::Doctor),
    /// Grant, renew, inspect and revoke leases
    #[command(subcommand)]
    Lease(lease::Verb),
    /// Hold a named lock until interrupted, or while a command runs
    Lock(lock::Lock),
    /// Stand in an election, or follow it
    Elect(lock::Elect),
    /// List and change the cluster's members
    #[command(subcommand)]
    Member(member::Verb),
    /// Ask each endpoint about itself
    Endpoint(endpoint::Endpoint),
    /// Hand leadership to another member
    MoveLeader {
        #[arg(value_parser = cli::parse_member_id)]
        member_id: u64,
    },
    /// List and clear alarms
    #[command(subcommand)]
    Alarm(maintenance::Alarm),
    /// Drop the history before a revision
    #[command(visible_alias = "compact")]
    Compaction(maintenance::Compaction),
    /// Give unused space back to the file system
    Defrag(maintenance::Defrag),
    /// Back up the store, and check, restore or export a backup
    #[command(subcommand)]
    Snapshot(snapshot::Verb),
    /// Check the files of a stopped member
    Inspect(inspect::Inspect),
    /// Turn authentication on or off
    #[command(subcommand)]
    Auth(auth::Auth),
    /// Manage users
    #[command(subcommand)]
    User(auth::User),
    /// Manage roles and their permissions
    #[command(subcommand)]
    Role(auth::Role),
    /// Print a shell's completion script
    Completion { shell: clap_complete::Shell },
    /// Print keelctl's version
    Version,
}

pub async fn run(cli: Cli) -> Result {
    let Cli { verb, globals } = cli;
    let out = Output::new(&globals.write_out, globals.hex)?;
    // Made on demand, since making it may ask for a password or read certificates.
    let store = || Store::new(&globals);
    match verb {
        Verb::Get(verb) => verb.run(&store()?, out).await,
        Verb::Put(verb) => verb.run(&store()?, out).await,
        Verb::Del(verb) => verb.run(&store()?, out).await,
        Verb::Txn(verb) => verb.run(&store()?, out).await,
        Verb::Watch(verb) => verb.run(&store()?, out).await,
        Verb::History(verb) => verb.run(&store()?, out).await,
        Verb::Du(verb) => verb.run(&store()?, out).await,
        Verb::Doctor(verb) => verb.run(&globals, out).await,
        Verb::Lease(verb) => verb.run(&store()?, out).await,
        Verb::Lock(verb) => verb.run(&store()?, out).await,
        Verb::Elect(verb) => verb.run(&store()?, out).await,
        Verb::Member(verb) => verb.run(&store()?, out).await,
        Verb::Endpoint(verb) => verb.run(&store()?, out).await,
        Verb::MoveLeader { member_id } => member::move_leader(member_id, &store()?, out).await,
        Verb::Alarm(verb) => verb.run(&store()?, out).await,
        Verb::Compaction(verb) => verb.run(&store()?, out).await,
        Verb::Defrag(verb) => verb.run(&store()?, out).await,
        Verb::Snapshot(verb) => verb.run(&globals, out).await,
        Verb::Inspect(verb) => verb.run(out),
        Verb::Auth(verb) => verb.run(&store()?, out).await,
        Verb::User(verb) => verb.run(&store()?, out).await,
        Verb::Role(verb) => verb.run(&store()?, out).await,
        Verb::Completion { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "keelctl", &mut script);
            output::write(&script)
        }
        Verb::Version => {
            output::write(concat!("keelctl version: ", env!("CARGO_PKG_VERSION"), "\nAPI version: 3.5\n").as_bytes())
        }
    }
}
