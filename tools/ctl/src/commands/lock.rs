//! `lock` and `elect`, by the convention that [`keelson_api::concurrency`] describes.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::pin::pin;
use std::process::{Command, Stdio};

use bytes::Bytes;
use clap::Args;
use keelson_api::pb::watch_create_request::FilterType;
use keelson_api::{Error, concurrency, methods, mvcc, pb};
use tokio::time::Instant;

use super::lease;
use crate::cli;
use crate::failure::{BAD_ARGUMENTS, FAILED, Result, fail};
use crate::output::{self, Output};
use crate::store::{self, Store};
use crate::watcher::{self, Watcher};

const ELECTION_TTL_SECONDS: i64 = 60;
const LOST: &str = "the lease expired or was revoked, so someone else may have taken over";

#[derive(Args)]
pub struct Lock {
    #[arg(value_parser = cli::bytes())]
    name: Bytes,
    /// Run this with ETCD_LOCK_KEY and ETCD_LOCK_REV set, then release the lock and exit as it did
    command: Vec<OsString>,
    /// Seconds after which the lock of a holder that died is released
    #[arg(long, default_value_t = 10)]
    ttl: i64,
}

impl Lock {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        contend(store, &self.name, Bytes::new(), self.ttl, |won| {
            let Some((program, arguments)) = self.command.split_first() else {
                return out.show(won, |lines| won.kvs.iter().for_each(|kv| lines.key_value(kv))).map(|()| None);
            };
            let mut command = Command::new(program);
            command.args(arguments).stdin(Stdio::null());
            command.env("ETCD_LOCK_KEY", OsStr::from_bytes(&won.kvs[0].key));
            command.env("ETCD_LOCK_REV", store::revision(&won.header).to_string());
            Ok(Some(command))
        })
        .await
    }
}

#[derive(Args)]
pub struct Elect {
    #[arg(value_parser = cli::bytes())]
    name: Bytes,
    /// Stand with this value, and lead until interrupted
    #[arg(value_parser = cli::bytes())]
    proposal: Option<Bytes>,
    /// Print each leader instead of standing
    #[arg(long, short)]
    listen: bool,
}

impl Elect {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let show =
            |leader: &pb::RangeResponse| out.show(leader, |lines| leader.kvs.iter().for_each(|kv| lines.key_value(kv)));
        match (self.proposal, self.listen) {
            (Some(proposal), false) => {
                contend(store, &self.name, proposal, ELECTION_TTL_SECONDS, |won| show(won).map(|()| None)).await
            }
            (None, true) => tokio::select! {
                () = super::interruption()? => Ok(()),
                failed = observe(store, &self.name, show) => failed,
            },
            _ => fail(BAD_ARGUMENTS, "give either a proposal or --listen"),
        }
    }
}

/// Waits for its turn, then holds it: while the command that `won` gives runs, or else until interrupted.
async fn contend(
    store: &Store,
    name: &[u8],
    value: Bytes,
    ttl: i64,
    won: impl FnOnce(&pb::RangeResponse) -> Result<Option<Command>>,
) -> Result {
    let mut interrupted = pin!(super::interruption()?);
    let sent = Instant::now();
    let pb::LeaseGrantResponse { id, ttl, .. } =
        store.call(&methods::LEASE_GRANT, pb::LeaseGrantRequest { ttl, id: 0 }).await?;
    let mut lost = pin!(lease::hold(store, id, ttl, sent));
    let outcome = async {
        let turn = tokio::select! {
            turn = wait_for_turn(store, name, value, id) => turn?,
            () = &mut interrupted => return fail(FAILED, "context canceled"),
            () = &mut lost => return fail(FAILED, LOST),
        };
        // A signal does not release the lock under a command that is still running.
        let Some(command) = won(&turn)? else {
            return tokio::select! {
                () = interrupted => Ok(()),
                () = lost => fail(FAILED, LOST),
            };
        };
        let mut running = pin!(super::execute(command));
        tokio::select! {
            ended = &mut running => ended,
            () = lost => {
                output::warn("The lock was lost while the command was running.");
                running.await.and(fail(FAILED, LOST))
            }
        }
    };
    let outcome = outcome.await;
    // This deletes the key too.
    let revoked = store.call(&methods::LEASE_REVOKE, pb::LeaseRevokeRequest { id }).await;
    outcome.and(revoked.map(drop).map_err(|failure| failure.context("failed to release")))
}

/// Gives this contender's key, read at a revision at which none was ahead of it.
async fn wait_for_turn(store: &Store, name: &[u8], value: Bytes, lease: i64) -> Result<pb::RangeResponse> {
    let key = concurrency::contender_key(name, lease);
    let put = store
        .call(&methods::PUT, pb::PutRequest { key: key.clone(), value, lease, ..Default::default() })
        .await?;
    let ahead = concurrency::last_contenders(name, store::revision(&put.header) - 1, 1);
    loop {
        let found = store.call(&methods::RANGE, ahead.clone()).await?;
        let Some(blocker) = found.kvs.first() else { break };
        let deletions = pb::WatchCreateRequest {
            key: blocker.key.clone(),
            start_revision: store::revision(&found.header) + 1,
            filters: vec![FilterType::Noput.into()],
            ..Default::default()
        };
        let mut watcher = Watcher::start(store, deletions).await?;
        while next_events(&mut watcher).await?.is_some_and(|events| events.is_empty()) {}
    }
    let own = store.call(&methods::RANGE, pb::RangeRequest { key, ..Default::default() }).await?;
    if own.kvs.is_empty() { fail(FAILED, LOST) } else { Ok(own) }
}

/// Shows the leader whenever it, or its value, changes.
async fn observe(store: &Store, name: &[u8], show: impl Fn(&pb::RangeResponse) -> Result) -> Result {
    let mut shown = Vec::new();
    let oldest = concurrency::first_contender(name);
    let mut look = async |revision| {
        let found = store.call(&methods::RANGE, pb::RangeRequest { revision, ..oldest.clone() }).await?;
        if !found.kvs.is_empty() && found.kvs != shown {
            shown.clone_from(&found.kvs);
            show(&pb::RangeResponse { header: found.header, kvs: found.kvs, ..Default::default() })?;
        }
        Result::Ok(store::revision(&found.header))
    };
    loop {
        let changes = concurrency::watch_contenders(name, look(0).await? + 1);
        let mut watcher = Watcher::start(store, changes).await?;
        while let Some(events) = next_events(&mut watcher).await? {
            // Reading at each event's revision misses no leader, however briefly it led.
            for kv in events.into_iter().filter_map(|event| event.kv) {
                match look(kv.mod_revision).await {
                    Err(failure) if failure.is(&Error::Compacted) => look(0).await?,
                    looked => looked?,
                };
            }
        }
    }
}

/// Gives `None` if compaction overtook the watch, after which the keys must be read again.
async fn next_events(watcher: &mut Watcher) -> Result<Option<Vec<mvcc::Event>>> {
    match watcher.next().await? {
        response if response.compact_revision != 0 => Ok(None),
        response if response.canceled => fail(FAILED, watcher::cancel_reason(&response)),
        response => Ok(Some(response.events)),
    }
}
