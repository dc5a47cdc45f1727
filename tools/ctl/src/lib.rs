//! keelctl: etcdctl's verbs, flags, output and exit codes, and a few verbs of its own.
//!
//! `cli` reads the command line, each module of `commands` is a family of verbs, `store` reaches the cluster, and
//! `output` prints. Nothing connects until a verb makes a request, so verbs that only read files need no store.
//!
//! Scripts written for etcdctl parse its output, so the odd spacing and wording of many messages here is deliberate.

mod cli;
mod commands;
mod failure;
mod keys;
mod output;
mod process;
mod quoting;
mod store;
mod up;
mod watcher;

use std::process::ExitCode;

pub use crate::cli::command;
use crate::failure::Result;

/// Runs the verb that this process's command line names, and returns etcdctl's exit code for the outcome.
pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            if !failure.message.is_empty() {
                output::warn(format!("Error: {}", failure.message));
            }
            ExitCode::from(failure.code)
        }
    }
}

fn run() -> Result {
    let Some(cli) = cli::Cli::read(std::env::args_os())? else {
        return Ok(());
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(commands::run(cli));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
