//! `keelson up`: the store and the API server in one process, with all their files in one directory.

use std::ffi::OsString;
use std::io::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
const API_FLAGS: [&str; 1] = ["--keelson-controllers"];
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

    let authority = Authority::open(&directory.join("pki"), "ca", "keelson")?;
    let (serving, admin) =
        (authority.server("apiserver", HOSTS)?, authority.client("admin", "admin", &["system:masters"])?);
    let files = [
        ("--tls-cert-file", &*serving.cert_path),
        ("--tls-private-key-file", &serving.key_path),
        ("--client-ca-file", authority.cert_path()),
    ];
    let files = files.into_iter().flat_map(|(flag, path)| [flag.into(), path.into()]);
    let config = keelson_apiserver::Flags::parse(files.chain(API_FLAGS.map(Into::into)).chain(flags.apiserver))?;
    let in_process = Arc::new(InProcess(store.session()));
    let server = tokio::select! {
        server = Server::start(config, listener, in_process) => server?,
        fault = store.fault() => return Err(fault.into()),
        () = &mut stop => return stop_unless_signalled(store).await,
    };
    let config_path = directory.join("kubeconfig");
    write_private(&config_path, &kubeconfig(&url, &authority, &admin))?;
    let quoted = for_shell(&config_path);
    // Nobody need be reading.
    let _ = writeln!(
        std::io::stdout(),
        "Keelson is ready at {url}. Stop it with Ctrl-C. Try:\n\n  export KUBECONFIG={quoted}\n  kubectl get namespaces\n"
    );

    tokio::select! {
        fault = store.fault() => return Err(fault.into()),
        () = stop => server.stop().await,
    }
    stop_unless_signalled(store).await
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
    let authority = Authority::open(&directory.join("pki"), "store-ca", "keelson-store")?;
    let serving = authority.server("store", HOSTS)?;
    authority.client("store-client", "root", &[])?;
    let mut settings = Settings::from_flags([])?;
    settings.data_dir = directory.join("store");
    settings.listen_peer.clear();
    settings.listen_client = vec!["https://127.0.0.1:0".parse()?];
    settings.advertise_client = settings.listen_client.iter().map(ToString::to_string).collect();
    settings.client_tls.identity = Some((serving.cert_path, serving.key_path));
    settings.client_tls.trusted_ca = Some(authority.cert_path().into());
    settings.client_tls.client_cert_auth = true;
    (settings.quota_bytes, settings.auto_recover_space) = (quota_bytes, true);
    Ok(settings)
}

fn for_shell(path: &Path) -> String {
    let text = path.to_string_lossy();
    let plain = text.chars().all(|each| each.is_alphanumeric() || "/._-".contains(each));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
