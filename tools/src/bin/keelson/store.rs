//! `keelson store`: one member of the store, until it is signalled or fails.

use anyhow::{Result, bail};
use clap::ArgMatches;
use keelson_settings::Settings;
use keelson_store::Store;

use crate::process::stop_signal;
use crate::{logging, systemd};

pub async fn run(matches: &ArgMatches) -> Result<()> {
    let settings = Settings::from_matches(matches, |name| std::env::var(name).ok())?;
    logging::start(&settings.log_level, settings.log_json, &settings.log_outputs)?;

    let mut stop = std::pin::pin!(stop_signal()?);
    let mut store = tokio::select! {
        store = Store::start(settings) => store?,
        () = &mut stop => return Ok(()),
    };
    systemd::notify_ready();

    tokio::select! {
        fault = store.fault() => {
            tracing::error!(%fault, "stopping");
            // A supervisor that restarts on failure must not bring a removed member back again and again.
            if fault.is_removal() { Ok(()) } else { Err(fault.into()) }
        }
        () = stop => shut_down(store).await,
    }
}

/// Stops the store cleanly, unless a second signal comes first.
///
/// A clean stop waits for the disk, which may be stuck. Cutting it short loses nothing, since the log has every write.
pub async fn shut_down(store: Store) -> Result<()> {
    let second_signal = stop_signal()?;
    tokio::select! {
        stopped = store.stop() => Ok(stopped?),
        () = second_signal => bail!("stopped at a second signal, without a last checkpoint"),
    }
}
