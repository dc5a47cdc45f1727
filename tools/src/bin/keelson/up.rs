//! `keelson up`: the store and the API server in one process, with all their files in one directory.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args, FromArgMatches};
use keelson_apiserver::Server;
use keelson_engine::disk::{Directory, Io};
use keelson_pki::{Authority, kubeconfig, write_private};
use keelson_server::Store;
use keelson_settings::Settings;
use tokio::net::TcpListener;

use crate::in_process::InProcess;
use crate::{logging, stop_signal, stop_unless_signalled};

const HOSTS: &[&str] = &["localhost", "127.0.0.1"];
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
/// Certificates are reissued when they have 90 days left, so this is often enough.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);
/// Files that a start may write anew, under names that other tools use too.
const REPLACED: &[&str] = &["kubeconfig", "pki/apiserver.crt", "pki/apiserver.key", "pki/admin.crt", "pki/admin.key"];
/// Either shows an earlier run. Both are made before any of `REPLACED`.
const OURS: &[&str] = &["pki/store-ca.key", "store/manifest"];

#[derive(Args)]
pub struct Flags {
    /// Where the data, the certificates and the kubeconfig are kept
    #[arg(long, value_name = "DIR", default_value = "keelson-data")]
    data_dir: PathBuf,
    /// The API server's port on 127.0.0.1. 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 6443)]
    port: u16,
    /// The store's size at which writes that add data are refused
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 30, value_parser = clap::value_parser!(u64).range(1..=i64::MAX as u64))]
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
    let mut stop = std::pin::pin!(stop_signal()?);
    let directory = &std::path::absolute(&flags.data_dir)?;
    let _lock = lock(directory)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, flags.port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {}; choose another with --port", flags.port))?;
    let url = format!("https://{}", listener.local_addr()?);

    let mut store = tokio::select! {
        store = Store::start(store_settings(directory, flags.quota_backend_bytes)?) => store?,
        () = &mut stop => return Ok(()),
    };
    write_private(&directory.join("store-url"), &format!("{}\n", store.client_urls().join(",")))?;

    let config_path = directory.join("kubeconfig");
    let (files, admin_config) = credentials(directory, &url)?;
    let config = api_flags(files, flags.controllers, flags.apiserver)?;
    let in_process = Arc::new(InProcess(store.session()));
    let server = tokio::select! {
        server = Server::start(config, listener, in_process) => server?,
        fault = store.fault() => return Err(fault.into()),
        () = &mut stop => return stop_unless_signalled(store).await,
    };
    write_private(&config_path, &admin_config)?;
    let quoted = for_shell(&config_path);
    // Nobody need be reading.
    let _ = writeln!(
        std::io::stdout(),
        "Keelson is ready at {url}. Stop it with Ctrl-C. Try:\n\n  export KUBECONFIG={quoted}\n  kubectl get namespaces\n"
    );

    tokio::select! {
        fault = store.fault() => return Err(fault.into()),
        () = stop => server.stop().await,
        never = renew(directory, &url) => match never {},
    }
    stop_unless_signalled(store).await
}

/// Makes or renews the certificates. Gives the API server's files by their flags, and the administrator's kubeconfig.
fn credentials(directory: &Path, url: &str) -> Result<([(&'static str, PathBuf); 5], String)> {
    let authority = Authority::open(&directory.join("pki"), "ca", "keelson")?;
    let serving = authority.server("apiserver", HOSTS)?;
    let admin = authority.client("admin", "admin", &["system:masters"])?;
    let files = [
        ("--tls-cert-file", serving.cert_path),
        ("--tls-private-key-file", serving.key_path),
        ("--client-ca-file", authority.cert_path().into()),
        ("--root-ca-file", authority.cert_path().into()),
        ("--service-account-signing-key-file", keelson_pki::signing_key(&directory.join("pki/sa.key"))?),
    ];
    Ok((files, kubeconfig(url, &authority, &admin)))
}

/// The servers notice the new files by themselves. The kubeconfig is replaced only when it has to be.
async fn renew(directory: &Path, url: &str) -> Infallible {
    let certificate = || std::fs::read(directory.join("pki/admin.crt")).ok();
    let once = || -> Result<()> {
        let before = certificate();
        store_credentials(directory)?;
        let (_, config) = credentials(directory, url)?;
        if certificate() != before {
            write_private(&directory.join("kubeconfig"), &config)?;
        }
        Ok(())
    };
    loop {
        tokio::time::sleep(RENEWAL_INTERVAL).await;
        if let Err(error) = once() {
            tracing::warn!("cannot renew the certificates: {error:#}");
        }
    }
}

/// A flag that the user gives takes the place of ours.
fn api_flags(
    files: [(&str, PathBuf); 5],
    controllers: Option<String>,
    given: Vec<OsString>,
) -> Result<keelson_apiserver::Flags> {
    let is_given = |flag: &str| given.iter().any(|word| word.to_string_lossy().split('=').next() == Some(flag));
    let ours = API_FLAGS.map(|(flag, value)| (flag, OsString::from(value))).into_iter();
    let ours = ours
        .chain(files.map(|(flag, path)| (flag, path.into())))
        .chain(controllers.map(|list| ("--controllers", list.into())));
    let wanted = |flag: &str| match flag {
        "--authorization-mode" => !is_given(flag) && !is_given("--authorization-config"),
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
    let words: Vec<_> = words.chain(["--keelson-controllers".into()]).collect();
    Ok(keelson_apiserver::Flags::parse(words.into_iter().chain(given))?)
}

/// Refuses a store's own directory, beside whose data this would start an empty cluster, and one in which it would
/// replace someone else's files.
fn lock(directory: &Path) -> Result<Directory> {
    ensure!(!directory.join("member").exists(), keelson_engine::Error::Etcd { path: directory.into() });
    ensure!(
        !directory.join("manifest").exists(),
        "{} is the data directory of `keelson store`; to serve it here, move it to DIR/store",
        directory.display()
    );
    let has = |name: &&str| directory.join(name).exists();
    if let Some(name) = REPLACED.iter().copied().find(has).filter(|_| !OURS.iter().any(has)) {
        bail!("{} is not Keelson's, and would be replaced; choose another --data-dir", directory.join(name).display());
    }
    Ok(Directory::lock(directory, Io::Pwrite)?)
}

/// A lone member with no peer port. Its clients need a certificate from an authority of its own, so that no user of
/// the API server is one of them.
fn store_settings(directory: &Path, quota_bytes: u64) -> Result<Settings> {
    let (authority, identity) = store_credentials(directory)?;
    let mut settings = Settings::from_flags([])?;
    settings.data_dir = directory.join("store");
    settings.listen_peer.clear();
    settings.listen_client = vec!["https://127.0.0.1:0".parse()?];
    settings.advertise_client = settings.listen_client.iter().map(ToString::to_string).collect();
    settings.client_tls.identity = Some(identity);
    settings.client_tls.trusted_ca = Some(authority);
    settings.client_tls.client_cert_auth = true;
    (settings.quota_bytes, settings.auto_recover_space) = (quota_bytes, true);
    Ok(settings)
}

/// Makes or renews the store's certificates. Gives the files of their authority, and of the store's own with its key.
fn store_credentials(directory: &Path) -> Result<(PathBuf, (PathBuf, PathBuf))> {
    let authority = Authority::open(&directory.join("pki"), "store-ca", "keelson-store")?;
    let serving = authority.server("store", HOSTS)?;
    authority.client("store-client", "root", &[])?;
    Ok((authority.cert_path().into(), (serving.cert_path, serving.key_path)))
}

fn for_shell(path: &Path) -> String {
    let text = path.to_string_lossy();
    let plain = text.chars().all(|each| each.is_alphanumeric() || "/._-".contains(each));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
