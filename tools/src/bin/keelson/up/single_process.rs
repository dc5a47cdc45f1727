//! The store and the API server together in this process.

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Result;
use keelson_apiserver::Server;
use keelson_listen::TcpListener;
use keelson_settings::{IdentityFiles, Settings};
use keelson_store::Store;

use super::apiserver_arguments::ApiserverArguments;
use super::data_dir::DataDir;
use super::in_process::InProcessStore;
use super::snapshot::{self, SnapshotStore};
use super::{Flags, announce_ready};
use crate::store::shut_down;

/// Serves the API on `listener` until `stop` completes or the store fails.
pub async fn run(
    data_dir: &DataDir,
    flags: &Flags,
    listener: TcpListener,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<()> {
    let mut settings = store_settings(data_dir, flags.quota_backend_bytes)?;
    let files = data_dir.issue_apiserver_files()?;
    let arguments = ApiserverArguments::new(flags).with_files(&files);

    let mut restored = None;
    let apiserver_flags;
    if let Some(file) = &flags.from_snapshot {
        apiserver_flags = keelson_apiserver::Flags::parse(arguments.build())?.read_only();
        restored = snapshot::restore(file, flags, data_dir.store_path(), stop.as_mut()).await?;
        if restored.is_none() {
            return Ok(());
        }
        // Only the API server reads the restored copy, and nothing may compact it.
        settings.listen_client.clear();
        settings.advertise_client.clear();
        settings.quota_bytes = i64::MAX as u64;
        settings.auto_recover_space = false;
    } else {
        apiserver_flags = keelson_apiserver::Flags::parse(arguments.with_controllers().build())?;
    }

    let mut store = tokio::select! {
        store = Store::start(settings) => store?,
        () = &mut stop => return Ok(()),
    };
    let backend: Arc<dyn keelson_apiserver::Store> = match &restored {
        Some(restored) => Arc::new(SnapshotStore { session: store.session(), revision: restored.shown_revision.0 }),
        None => {
            data_dir.write_store_urls(store.client_urls())?;
            Arc::new(InProcessStore(store.session()))
        }
    };
    let server = tokio::select! {
        server = Server::start(apiserver_flags, listener, backend) => server?,
        fault = store.fault() => return Err(fault.into()),
        () = &mut stop => return shut_down(store).await,
    };

    data_dir.write_kubeconfig(&files)?;
    let preface = restored.map(|restored| restored.describe()).unwrap_or_default();
    announce_ready(data_dir, &preface);

    tokio::select! {
        fault = store.fault() => return Err(fault.into()),
        () = stop => server.stop().await,
        never = data_dir.keep_renewing_certificates() => match never {},
    }
    shut_down(store).await
}

/// The settings of a lone member. It has no peer port, and serves keelctl on a free loopback port.
fn store_settings(data_dir: &DataDir, quota_bytes: u64) -> Result<Settings> {
    let files = data_dir.issue_store_files()?;
    let mut settings = Settings::from_flags([])?;
    settings.data_dir = data_dir.store_path();
    settings.listen_peer.clear();
    settings.listen_client = vec!["https://127.0.0.1:0".parse()?];
    settings.advertise_client = settings.listen_client.iter().map(ToString::to_string).collect();
    settings.client_tls.identity = Some(IdentityFiles { cert: files.serving.cert_path, key: files.serving.key_path });
    settings.client_tls.trusted_ca = Some(files.authority);
    settings.client_tls.client_cert_auth = true;
    settings.quota_bytes = quota_bytes;
    settings.auto_recover_space = true;
    Ok(settings)
}
