//! `keelson up`, `keelson store` and `keelson apiserver`. Under the name `etcd` or `kube-apiserver` it is that command.

mod allocator;
mod controllers;
mod logging;
mod notify;
mod up;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, value_parser};
use clap_complete::Shell;
use keelson_net::command_line;
use keelson_settings::Settings;
use keelson_store::Store;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use self::notify::report_ready;

#[global_allocator]
static ALLOCATOR: allocator::Allocator = allocator::Allocator;

fn command() -> Command {
    let up = up::Flags::augment_args(Command::new("up"));
    let apiserver = keelson_apiserver::Flags::augment_args(Command::new("apiserver"));
    let shell = Arg::new("shell").required(true).value_parser(value_parser!(Shell));
    Command::new("keelson")
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .version(env!("CARGO_PKG_VERSION"))
        .propagate_version(true)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(up.about("Runs the store and the API server in one process, with no configuration"))
        .subcommand(keelson_settings::command())
        .subcommand(apiserver.about("Runs the Kubernetes API server over any etcd v3 store"))
        .subcommand(controllers::command())
        .subcommand(Command::new("completion").about("Prints a shell's completion script").arg(shell))
}

/// The command line, with what only Go programs take put as clap takes it.
fn arguments(command: &Command) -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    match arguments.first().and_then(|program| Path::new(program).file_name()?.to_str()) {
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

fn main() -> ExitCode {
    let command = command();
    let arguments = arguments(&command);
    let matches = command.get_matches_from(arguments);
    raise_file_limit();
    up::stop_with_parent();
    let result = match matches.subcommand() {
        Some(("store", matches)) => run(Builder::new_current_thread(), store(matches)),
        Some(("apiserver", matches)) => run(Builder::new_multi_thread(), apiserver(matches)),
        Some(("controllers", matches)) => run(Builder::new_multi_thread(), controllers::run(matches)),
        Some(("completion", matches)) => completion(matches),
        Some((_, matches)) => run(Builder::new_multi_thread(), up::run(matches)),
        None => unreachable!("a subcommand is required"),
    };
    result.map_or_else(
        |error| {
            eprintln!("keelson: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(mut runtime: Builder, work: impl Future<Output = Result<()>>) -> Result<()> {
    // By default 61 tasks run between looks at the sockets, and the store idles until as many writes are ready.
    runtime.event_interval(16);
    // Each request that evaluates a long expression takes a thread, and there must be one left to replace it as a worker.
    runtime.max_blocking_threads(4096);
    // Unoptimised, the YAML reader needs over 2 MiB for the deepest document that is allowed. Unused pages cost nothing.
    let runtime = runtime.enable_all().thread_stack_size(8 << 20).build()?;
    let result = runtime.block_on(work);
    // Waiting for its threads could mean waiting for a disk that is stuck.
    runtime.shutdown_background();
    result
}

fn completion(matches: &ArgMatches) -> Result<()> {
    let shell = *matches.get_one::<Shell>("shell").expect("the shell is required");
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), "keelson", &mut script);
    Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
}

async fn store(matches: &ArgMatches) -> Result<()> {
    let settings = Settings::from_matches(matches, |name| std::env::var(name).ok())?;
    logging::start(&settings.log_level, settings.log_json, &settings.log_outputs)?;
    let mut stop = std::pin::pin!(stop_signal()?);
    let mut store = tokio::select! {
        store = Store::start(settings) => store?,
        () = &mut stop => return Ok(()),
    };
    report_ready();
    tokio::select! {
        fault = store.fault() => {
            tracing::error!(%fault, "stopping");
            // A supervisor that restarts on failure must not bring a removed member back again and again.
            if fault.is_removal() { Ok(()) } else { Err(fault.into()) }
        }
        () = stop => stop_unless_signalled(store).await,
    }
}

async fn apiserver(matches: &ArgMatches) -> Result<()> {
    logging::start("info", false, &[])?;
    Ok(
        keelson_apiserver::run(keelson_apiserver::Flags::from_arg_matches(matches)?, report_ready, stop_signal()?)
            .await?,
    )
}

/// A clean stop waits for the disk, which may be stuck. The log has everything, so a second signal may cut it short.
async fn stop_unless_signalled(store: Store) -> Result<()> {
    let again = stop_signal()?;
    tokio::select! {
        stopped = store.stop() => Ok(stopped?),
        () = again => anyhow::bail!("stopped at a second signal, without a last checkpoint"),
    }
}

/// Completes at Ctrl-C or SIGTERM, even one that comes before it is polled.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Go programs do this by themselves, so units written for etcd may leave the soft limit at 1024.
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    // macOS has no hard limit, but refuses a soft one above its OPEN_MAX. If that is refused too, the limit stays.
    let raise = |current| setrlimit(Resource::Nofile, Rlimit { current, maximum });
    let _ = raise(maximum).or_else(|_| raise(getrlimit(Resource::Nofile).current.max(Some(10_240))));
}
