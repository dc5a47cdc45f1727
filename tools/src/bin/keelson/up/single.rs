//! The store and the API server in this process.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use keelson_apiserver::Server;
use keelson_listen::TcpListener;
use keelson_net::pki::write_private;
use keelson_settings::Settings;
use keelson_store::Store;

use super::frozen::{self, Frozen};
use super::home::Home;
use super::in_process::InProcess;
use super::{Flags, announce};
use crate::stop_unless_signalled;

pub async fn run(
    home: &Home,
    flags: &Flags,
    listener: TcpListener,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<()> {
    let mut settings = store_settings(home, flags.quota_backend_bytes)?;
    let files = home.api_files()?;
    let words = flags.api_words(&files.by_flag, flags.from_snapshot.is_none());
    let mut api_flags = keelson_apiserver::Flags::parse(words)?;
    let mut shown = None;
    if let Some(file) = &flags.from_snapshot {
        let Some(unpacked) = frozen::unpack(file, flags, home.store(), stop.as_mut()).await? else {
            return Ok(());
        };
        // Only the API server reads this copy, and nothing may compact it.
        (settings.listen_client, settings.advertise_client) = Default::default();
        (settings.quota_bytes, settings.auto_recover_space) = (i64::MAX as u64, false);
        (api_flags, shown) = (api_flags.read_only(), Some(unpacked));
    }

    let mut store = tokio::select! {
        store = Store::start(settings) => store?,
        () = &mut stop => return Ok(()),
    };
    let (access, details): (Arc<dyn keelson_apiserver::Store>, _) = match shown {
        Some(shown) => (Arc::new(Frozen { session: store.session(), revision: shown.revision }), shown.to_string()),
        None => {
            home.note_store(store.client_urls())?;
            (Arc::new(InProcess(store.session())), String::new())
        }
    };
    let server = tokio::select! {
        server = Server::start(api_flags, listener, access) => server?,
        fault = store.fault() => return Err(fault.into()),
        () = &mut stop => return stop_unless_signalled(store).await,
    };
    write_private(&home.kubeconfig(), &files.kubeconfig)?;
    announce(home, &details);

    tokio::select! {
        fault = store.fault() => return Err(fault.into()),
        () = stop => server.stop().await,
        never = home.keep_renewing() => match never {},
    }
    stop_unless_signalled(store).await
}

/// A lone member with no peer port.
fn store_settings(home: &Home, quota_bytes: u64) -> Result<Settings> {
    let files = home.store_files()?;
    let mut settings = Settings::from_flags([])?;
    settings.data_dir = home.store();
    settings.listen_peer.clear();
    settings.listen_client = vec!["https://127.0.0.1:0".parse()?];
    settings.advertise_client = settings.listen_client.iter().map(ToString::to_string).collect();
    settings.client_tls.identity = Some(files.server);
    settings.client_tls.trusted_ca = Some(files.authority);
    settings.client_tls.client_cert_auth = true;
    (settings.quota_bytes, settings.auto_recover_space) = (quota_bytes, true);
    Ok(settings)
}
