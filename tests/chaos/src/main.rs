//! Runs one campaign, and prints its counts.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use keelson_chaos::{Failure, Fault, Settings};
use tokio::signal::unix::{SignalKind, signal};

/// A violation can quote whole responses. The folder that a failure keeps has the full text.
const MAX_SHOWN_CHARACTERS: usize = 2000;

/// Kills, freezes and cuts off the members of a cluster on loopback, and checks what its clients see
#[derive(Parser)]
struct Arguments {
    /// A command that takes etcd's flags, as a shell would read it: 'keelson store', or 'etcd'
    #[arg(long, value_name = "COMMAND")]
    store: String,
    /// One more flag for every member. With --snapshot-catchup-entries=N, some member must install a snapshot
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    store_flag: Vec<String>,
    /// The size of the cluster
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(3..=7))]
    members: u8,
    /// How many faults to inflict, one after another
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    faults: u16,
    /// Inflict only these kinds
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    only: Vec<Fault>,
    /// Fixes the faults and their order
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<ExitCode> {
    let Arguments { store, store_flag: store_flags, members, faults, only: kinds, seed } = Arguments::parse();
    // The shell splits the command into words, and then gives way to the store, which gets the remaining arguments.
    let store = ["sh", "-c", &format!("exec {store} \"$@\""), "sh"].map(String::from).into();
    let settings = Settings { store, store_flags, members: members.into(), faults: faults.into(), kinds, seed };

    // A signal drops the campaign, which kills the members and removes their files.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let began = Instant::now();
    let result = tokio::select! {
        result = keelson_chaos::run(&settings) => result,
        _ = interrupt.recv() => return Ok(exit_code_for(SignalKind::interrupt())),
        _ = terminate.recv() => return Ok(exit_code_for(SignalKind::terminate())),
        _ = hang_up.recv() => return Ok(exit_code_for(SignalKind::hangup())),
    };

    match result {
        Ok(counts) => {
            println!("{counts}passed: seed {seed}, {faults} faults on {members} members, in {:.0?}", began.elapsed());
            Ok(ExitCode::SUCCESS)
        }
        Err(Failure { why, counts, kept, .. }) => {
            print!("{counts}");
            eprintln!("failed: {why:.MAX_SHOWN_CHARACTERS$}");
            if let Some(folder) = kept {
                eprintln!("the logs, data and history are in {}", folder.display());
            }
            Ok(ExitCode::FAILURE)
        }
    }
}

/// The status that a shell reports for a process that this signal has ended.
fn exit_code_for(signal: SignalKind) -> ExitCode {
    ExitCode::from(128 + signal.as_raw_value() as u8)
}
