//! `keelson up`: a whole control plane with no configuration, and all its files in one directory.
//!
//! `home` is that directory. `single` runs everything in this process, over the store itself (`in_process`) or over
//! a snapshot (`frozen`). `cluster` runs several processes (`children`) behind one address (`balancer`).

mod balancer;
mod children;
mod cluster;
mod frozen;
mod home;
mod in_process;
mod single;

use std::ffi::OsString;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches, value_parser};
use keelson_listen::TcpListener;
use keelson_net::command_line;

pub use self::children::stop_with_parent;
use self::home::Home;
use crate::{logging, report_ready, stop_signal};

const DEFAULT_PORT: u16 = 6443;
/// How the API server differs from kube-apiserver's defaults.
const API_FLAGS: [(&str, &str); 7] = [
    ("--authorization-mode", "Node,RBAC"),
    ("--allow-privileged", "true"),
    ("--enable-admission-plugins", "NodeRestriction"),
    ("--enable-aggregator-routing", "true"),
    ("--enable-bootstrap-token-auth", "true"),
    ("--service-account-issuer", "https://kubernetes.default.svc"),
    ("--service-cluster-ip-range", "10.96.0.0/16"),
];

#[derive(Args)]
pub struct Flags {
    /// Where the data, the certificates and the kubeconfig are kept
    #[arg(long, value_name = "DIR", default_value = "keelson-data")]
    data_dir: PathBuf,
    /// Keep nothing: use a temporary directory, and remove it at the end
    #[arg(long, conflicts_with = "data_dir")]
    ephemeral: bool,
    /// The API server's port. 0 picks a free one [default: 6443, or 0 if nothing is kept]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Run this many members of the store, each as a process. It is fixed by the first run [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=9))]
    members: Option<u8>,
    /// Run this many API servers, each as a process, behind the one port [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=16))]
    apiservers: Option<u8>,
    /// Serve a snapshot of etcd or Keelson, read-only. The file is not changed, and nothing is kept
    #[arg(long, value_name = "FILE", conflicts_with_all = ["data_dir", "members", "apiservers", "controllers"])]
    from_snapshot: Option<PathBuf>,
    /// Show the snapshot as it was at this revision [default: its last]
    #[arg(long, value_name = "N", requires = "from_snapshot")]
    revision: Option<i64>,
    /// Take a snapshot that has no checksum, such as a copy of etcd's member/snap/db
    #[arg(long, requires = "from_snapshot")]
    skip_hash_check: bool,
    /// The store's size at which writes that add data are refused
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 30, value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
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
    logging::start("warn", false, &[])?;
    let stop = std::pin::pin!(stop_signal()?);
    let keeps = !flags.ephemeral && flags.from_snapshot.is_none();
    let api = keelson_apiserver::Flags::parse(flags.api_words(&[], false))?;
    ensure!(
        !api.names_a_store(),
        "--etcd-servers cannot be used here; `keelson apiserver` runs on another store"
    );
    let port = match (flags.port, api.secure_port()) {
        (Some(ours), Some(theirs)) if ours != theirs => bail!("--port and --secure-port differ; give only one"),
        (ours, theirs) => ours.or(theirs).unwrap_or(if keeps { DEFAULT_PORT } else { 0 }),
    };
    let address = SocketAddr::new(api.bind_address(), port);
    let mut home = Home::open(keeps.then_some(&flags.data_dir))?;
    let listener = TcpListener::bind(address);
    let listener = listener.with_context(|| format!("cannot listen on {address}; --port chooses another port"))?;
    home.address = SocketAddr::new(client_address(&api), listener.address().port());
    home.hosts = api.host_names();
    match cluster::Plan::find(&home, &flags)? {
        Some(plan) => plan.run(&home, &flags, api.advertise_address(), listener, stop).await,
        None => single::run(&home, &flags, listener, stop).await,
    }
}

/// An empty flag does not count, since it would leave the server with `AlwaysAllow`.
fn chooses_authorizers(given: &[OsString]) -> bool {
    let command = keelson_apiserver::Flags::augment_args(Command::new("apiserver"));
    let words = command_line::normalise(&command, given.iter().cloned());
    let chooses = |word: &str| word.starts_with("--authorization-mode=") || word.starts_with("--authorization-config=");
    words.iter().any(|word| chooses(&word.to_string_lossy()))
}

/// Where the kubeconfig leads.
fn client_address(api: &keelson_apiserver::Flags) -> IpAddr {
    match (api.bind_address(), api.advertise_address()) {
        (bound, _) if !bound.is_unspecified() => bound,
        (_, Some(advertised)) => advertised,
        (IpAddr::V4(_), None) => Ipv4Addr::LOCALHOST.into(),
        (IpAddr::V6(_), None) => Ipv6Addr::LOCALHOST.into(),
    }
}

impl Flags {
    /// The API server's command line. A flag that the user gives takes the place of ours.
    fn api_words(&self, files: &[(&str, PathBuf)], with_controllers: bool) -> Vec<OsString> {
        let given = &self.apiserver;
        let is_given = |flag: &str| given.iter().any(|word| word.to_string_lossy().split('=').next() == Some(flag));
        let ours = API_FLAGS.map(|(flag, value)| (flag, OsString::from(value))).into_iter();
        let ours = ours
            .chain(files.iter().map(|(flag, path)| (*flag, path.into())))
            .chain(self.controllers.as_ref().map(|list| ("--controllers", list.into())));
        let wanted = |flag: &str| match flag {
            "--authorization-mode" => !chooses_authorizers(given),
            // Asking for another plugin must not turn this one off.
            "--enable-admission-plugins" => {
                !is_given("--admission-control")
                    && !given.iter().any(|word| word.to_string_lossy().contains("NodeRestriction"))
            }
            _ => !is_given(flag),
        };
        let words = ours
            .filter(|(flag, _)| wanted(flag))
            .map(|(flag, value)| OsString::from_iter([flag.as_ref(), "=".as_ref(), &*value]));
        words
            .chain(with_controllers.then(|| "--keelson-controllers".into()))
            .chain(given.iter().cloned())
            .collect()
    }
}

/// `details` are whole lines.
fn announce(home: &Home, details: &str) {
    let url = home.url();
    let kubeconfig = for_shell(&home.kubeconfig());
    report_ready();
    // Nobody need be reading.
    let _ = writeln!(
        std::io::stdout(),
        "{details}Keelson is ready at {url}. Stop it with Ctrl-C. Try:\n\n  export KUBECONFIG={kubeconfig}\n  kubectl get namespaces\n"
    );
}

fn for_shell(path: &Path) -> String {
    let text = path.to_string_lossy();
    let plain = text.chars().all(|each| each.is_alphanumeric() || "/._-".contains(each));
    if plain {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
