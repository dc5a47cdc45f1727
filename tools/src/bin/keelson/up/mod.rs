//! `keelson up`: a whole control plane that needs no configuration, and keeps all its files in one [`DataDir`].
//!
//! It runs in one of two ways:
//! - [`single_process`] runs the store and the API server in this process. The API server calls the store directly
//!   ([`in_process`]), or reads one revision of a backup ([`snapshot`]).
//! - [`cluster`] runs each member and each API server as a [`child`] process, behind one address ([`balancer`]).

mod apiserver_arguments;
mod balancer;
mod child;
mod cluster;
mod data_dir;
mod in_process;
mod ports;
mod single_process;
mod snapshot;

use std::ffi::OsString;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args, FromArgMatches, value_parser};
use keelson_listen::TcpListener;
use keelson_text::shell_quote;

use self::apiserver_arguments::ApiserverArguments;
pub use self::child::stop_with_parent;
use self::cluster::Cluster;
use self::data_dir::DataDir;
use crate::process::stop_signal;
use crate::{logging, systemd};

const DEFAULT_PORT: u16 = 6443;
const MAX_MEMBERS: i64 = 9;
const MAX_APISERVERS: i64 = 16;

#[derive(Args)]
pub struct Flags {
    /// Where the data, the certificates and the kubeconfig are kept. Only their owner can read them
    #[arg(long, value_name = "DIR", default_value = "keelson-data")]
    data_dir: PathBuf,
    /// Keep nothing: use a temporary directory, and remove it at the end
    #[arg(long, conflicts_with = "data_dir")]
    ephemeral: bool,
    /// The API server's port. 0 picks a free one [default: 6443, or 0 with --ephemeral or --from-snapshot]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Run up to 9 members of the store, each as a process. The first run fixes the number [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_MEMBERS))]
    members: Option<u8>,
    /// Run up to 16 API servers, each as a process, behind the one port [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=MAX_APISERVERS))]
    apiservers: Option<u8>,
    /// Serve a snapshot of etcd or Keelson, read-only. The file is not changed, and nothing is kept
    #[arg(long, value_name = "FILE", conflicts_with_all = ["data_dir", "members", "apiservers", "controllers"])]
    from_snapshot: Option<PathBuf>,
    /// Show the snapshot as it was at this revision [default: its last]
    #[arg(long, value_name = "N", requires = "from_snapshot")]
    revision: Option<i64>,
    /// Accept a snapshot that has no checksum, such as a copy of etcd's member/snap/db
    #[arg(long, requires = "from_snapshot")]
    skip_hash_check: bool,
    /// The store's size at which writes that add data are refused
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 30)]
    #[arg(value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    quota_backend_bytes: u64,
    /// The controllers to run: `*` is all, `NAME` adds one and `-NAME` leaves one out [default: *]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    controllers: Option<String>,
    /// Further flags of `keelson apiserver`
    #[arg(last = true, value_name = "APISERVER_FLAG")]
    apiserver: Vec<OsString>,
}

pub async fn run(matches: &ArgMatches) -> Result<()> {
    let flags = Flags::from_arg_matches(matches)?;
    logging::start_on_stderr("warn")?;
    let stop = std::pin::pin!(stop_signal()?);

    // The user's flags are checked before anything is created. They also say where to listen.
    let apiserver_flags = keelson_apiserver::Flags::parse(ApiserverArguments::new(&flags).build())?;
    ensure!(
        !apiserver_flags.names_a_store(),
        "--etcd-servers cannot be used here; `keelson apiserver` runs on another store"
    );
    let is_temporary = flags.ephemeral || flags.from_snapshot.is_some();
    let port = match (flags.port, apiserver_flags.secure_port()) {
        (Some(port), Some(secure_port)) if port != secure_port => {
            bail!("--port and --secure-port differ; give only one")
        }
        (Some(port), _) | (None, Some(port)) => port,
        (None, None) if is_temporary => 0,
        (None, None) => DEFAULT_PORT,
    };

    let mut data_dir = if is_temporary {
        DataDir::temporary()?
    } else {
        DataDir::open(&flags.data_dir)?
    };
    let address = SocketAddr::new(apiserver_flags.bind_address(), port);
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; --port chooses another port"))?;
    data_dir.api_address = SocketAddr::new(address_for_clients(&apiserver_flags), listener.address().port());
    data_dir.api_hosts = apiserver_flags.host_names();

    match Cluster::plan(&data_dir, &flags)? {
        Some(cluster) => cluster.run(apiserver_flags.advertise_address(), listener, stop).await,
        None => single_process::run(&data_dir, &flags, listener, stop).await,
    }
}

/// The address to write in the kubeconfig. Clients cannot connect to a wildcard such as `0.0.0.0`.
fn address_for_clients(flags: &keelson_apiserver::Flags) -> IpAddr {
    match (flags.bind_address(), flags.advertise_address()) {
        (bound, _) if !bound.is_unspecified() => bound,
        (_, Some(advertised)) => advertised,
        (IpAddr::V4(_), None) => Ipv4Addr::LOCALHOST.into(),
        (IpAddr::V6(_), None) => Ipv6Addr::LOCALHOST.into(),
    }
}

/// Tells systemd and the user that the API is being served. `preface` is printed first, and must end its last line.
fn announce_ready(data_dir: &DataDir, preface: &str) {
    systemd::notify_ready();
    let url = data_dir.api_url();
    let path = data_dir.kubeconfig_path();
    let kubeconfig = path.to_string_lossy();
    let kubeconfig = shell_quote(&kubeconfig);
    print_line(&format!(
        "{preface}Keelson is ready at {url}. Stop it with Ctrl-C. Try:\n\n  \
         export KUBECONFIG={kubeconfig}\n  \
         kubectl get namespaces\n"
    ));
}

/// Unlike `println!`, does not panic when standard output has been closed.
fn print_line(line: &str) {
    _ = writeln!(std::io::stdout(), "{line}");
}

/// One argument of the form `--NAME=VALUE`.
fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    OsString::from_iter([format!("--{name}=").into(), value.into()])
}
