//! The verbs. Each family has its arguments, its requests and its output in one module.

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
mod save;
mod snapshot;
mod txn;
mod watch;

use std::io::{self, BufRead, BufReader, Read};
use std::process::Command;

use clap::{CommandFactory, Subcommand};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::{self, Cli};
use crate::failure::{Failure, Result, fail};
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
        #[arg(value_parser = cli::member_id)]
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

pub async fn run(Cli { verb, globals }: Cli) -> Result {
    let out = Output::new(&globals.write_out, globals.hex)?;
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

/// From this call on, SIGINT and SIGTERM complete the future instead of ending the process.
fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Standard input, which fails once it has given more than any request could hold.
fn input() -> impl BufRead {
    struct Bounded(io::Take<io::Stdin>);
    impl Read for Bounded {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            match self.0.limit() {
                0 => Err(io::Error::other("the input is 1 GiB or longer")),
                _ => self.0.read(buffer),
            }
        }
    }
    BufReader::new(Bounded(io::stdin().take(1 << 30)))
}

/// Runs a user's command. If it fails, the failure has its exit code.
async fn execute(mut command: Command) -> Result {
    let program = command.get_program().to_owned();
    let status = tokio::task::spawn_blocking(move || command.status()).await.map_err(io::Error::from)?;
    let status = status.map_err(|error| Failure::from(error).context(format!("failed to run {program:?}")))?;
    match status.code() {
        Some(0) => Ok(()),
        Some(code) => fail(code as u8, format!("exit status {code}")),
        None => fail(u8::MAX, status),
    }
}
