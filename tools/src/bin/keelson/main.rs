//! The `keelson` binary. Started under the name `etcd` or `kube-apiserver`, it acts as `keelson store` or
//! `keelson apiserver`.

mod allocator;
mod controllers;
#[cfg(test)]
mod flag_reference;
mod logging;
mod process;
mod store;
mod systemd;
mod up;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use clap_complete::Shell;
use keelson_net::command_line;
use tokio::runtime::Builder;

use self::process::{block_on, stop_signal};

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

fn main() -> ExitCode {
    let command = command();
    let arguments = arguments(&command);
    let matches = command.get_matches_from(arguments);

    process::raise_open_file_limit();
    up::stop_with_parent();

    let result = match matches.subcommand() {
        Some(("up", matches)) => block_on(Builder::new_multi_thread(), up::run(matches)),
        // The store starts threads of its own. This runtime only waits for it.
        Some(("store", matches)) => block_on(Builder::new_current_thread(), store::run(matches)),
        Some(("apiserver", matches)) => block_on(Builder::new_multi_thread(), run_apiserver(matches)),
        Some(("controllers", matches)) => block_on(Builder::new_multi_thread(), controllers::run(matches)),
        Some(("completion", matches)) => print_completion(matches),
        _ => unreachable!("clap requires one of the subcommands"),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keelson: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn command() -> Command {
    let up = up::Flags::augment_args(Command::new("up"))
        .about("Runs the store and the API server in one process, with no configuration");
    let apiserver = keelson_apiserver::Flags::augment_args(Command::new("apiserver"))
        .about("Runs the Kubernetes API server over any etcd v3 store");
    let completion = Command::new("completion")
        .about("Prints a shell's completion script")
        .arg(Arg::new("shell").required(true).value_parser(value_parser!(Shell)));

    Command::new("keelson")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .propagate_version(true)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(up)
        .subcommand(keelson_settings::command())
        .subcommand(apiserver)
        .subcommand(controllers::command())
        .subcommand(completion)
}

/// This process's command line, with the forms that only Go programs accept rewritten for clap.
fn arguments(command: &Command) -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let program = arguments.first().and_then(|path| Path::new(path).file_name()?.to_str());
    match program {
        Some("etcd") => arguments.insert(1, "store".into()),
        Some("kube-apiserver") => arguments.insert(1, "apiserver".into()),
        _ => {}
    }

    let Some(subcommand) = arguments.get(1).and_then(|name| command.find_subcommand(name)) else {
        return arguments;
    };
    match subcommand.get_name() {
        "store" => arguments.into_iter().map(keelson_settings::with_two_dashes).collect(),
        "apiserver" | "controllers" => command_line::normalise(subcommand, arguments),
        _ => arguments,
    }
}

async fn run_apiserver(matches: &ArgMatches) -> Result<()> {
    logging::start_on_stderr("info")?;
    let flags = keelson_apiserver::Flags::from_arg_matches(matches)?;
    keelson_apiserver::run(flags, systemd::notify_ready, stop_signal()?).await?;
    Ok(())
}

fn print_completion(matches: &ArgMatches) -> Result<()> {
    let shell = *matches.get_one::<Shell>("shell").expect("clap requires the shell");
    // clap_complete panics if a write fails, as it does on a closed pipe. So it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "keelson", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(())
}
