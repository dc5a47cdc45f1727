//! `lock` and `elect`, by the convention that [`keelson_api::concurrency`] describes.
//!
//! The two verbs share one queue of contenders: an election is a lock whose holder publishes a value.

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
use crate::failure::{BAD_ARGUMENTS, FAILED, Failure, Result, fail};
use crate::output::{self, Output};
use crate::process::{execute, interruption};
use crate::store::{self, Store};
use crate::watcher::{self, Watcher};

const ELECTION_TTL_SECONDS: i64 = 60;
const LEASE_LOST: &str = "the lease expired or was revoked, so someone else may have taken over";

#[derive(Args)]
pub struct Lock {
    #[arg(value_parser = cli::bytes_parser())]
    name: Bytes,
    /// Run this with ETCD_LOCK_KEY and ETCD_LOCK_REV set, then release the lock and exit as it did
    command: Vec<OsString>,
    /// Seconds after which the lock of a holder that died is released
    #[arg(long, default_value_t = 10)]
    ttl: i64,
}

impl Lock {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let on_acquired = |own_key: &pb::RangeResponse| {
            let Some((program, arguments)) = self.command.split_first() else {
                print_contender(own_key, out)?;
                return Ok(Hold::UntilInterrupted);
            };
            let mut command = Command::new(program);
            command.args(arguments).stdin(Stdio::null());
            command.env("ETCD_LOCK_KEY", OsStr::from_bytes(&own_key.kvs[0].key));
            command.env("ETCD_LOCK_REV", store::revision_of(&own_key.header).to_string());
            Ok(Hold::WhileRunning(Box::new(command)))
        };
        acquire_and_hold(store, &self.name, Bytes::new(), self.ttl, on_acquired).await
    }
}

#[derive(Args)]
pub struct Elect {
    #[arg(value_parser = cli::bytes_parser())]
    name: Bytes,
    /// Stand with this value, and lead until interrupted
    #[arg(value_parser = cli::bytes_parser())]
    proposal: Option<Bytes>,
    /// Print each leader instead of standing
    #[arg(long, short)]
    listen: bool,
}

impl Elect {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match (self.proposal, self.listen) {
            (Some(proposal), false) => {
                let on_elected = |own_key: &pb::RangeResponse| {
                    print_contender(own_key, out)?;
                    Ok(Hold::UntilInterrupted)
                };
                acquire_and_hold(store, &self.name, proposal, ELECTION_TTL_SECONDS, on_elected).await
            }
            (None, true) => tokio::select! {
                () = interruption()? => Ok(()),
                failed = observe(store, &self.name, out) => failed,
            },
            _ => fail(BAD_ARGUMENTS, "give either a proposal or --listen"),
        }
    }
}

fn print_contender(response: &pb::RangeResponse, out: Output) -> Result {
    out.print(response, |lines| lines.push_key_values(&response.kvs))
}

/// For how long a lock, or leadership, is held.
enum Hold {
    UntilInterrupted,
    WhileRunning(Box<Command>),
}

/// Takes a lease, waits for this contender's turn, holds it for as long as `on_acquired` says, and revokes the lease.
async fn acquire_and_hold(
    store: &Store,
    name: &[u8],
    value: Bytes,
    ttl: i64,
    on_acquired: impl FnOnce(&pb::RangeResponse) -> Result<Hold>,
) -> Result {
    let mut interrupted = pin!(interruption()?);
    let sent_at = Instant::now();
    let lease = store.call(&methods::LEASE_GRANT, pb::LeaseGrantRequest { ttl, id: 0 }).await?;
    // The lease is renewed only while this future is polled, so every wait below includes it.
    let mut lease_lost = pin!(lease::renew_until_lost(store, lease.id, lease.ttl, sent_at));

    let holding = async {
        let own_key = tokio::select! {
            own_key = wait_for_turn(store, name, value, lease.id) => own_key?,
            () = &mut interrupted => return fail(FAILED, "context canceled"),
            () = &mut lease_lost => return fail(FAILED, LEASE_LOST),
        };
        match on_acquired(&own_key)? {
            Hold::UntilInterrupted => tokio::select! {
                () = interrupted => Ok(()),
                () = lease_lost => fail(FAILED, LEASE_LOST),
            },
            Hold::WhileRunning(command) => run_under_lock(*command, lease_lost).await,
        }
    };
    let outcome = holding.await;

    // Revoking the lease deletes the key too.
    let revoked = store.call(&methods::LEASE_REVOKE, pb::LeaseRevokeRequest { id: lease.id }).await;
    outcome?;
    revoked.map_err(|failure| failure.context("failed to release"))?;
    Ok(())
}

/// Runs the command to its end. A signal to keelctl does not release the lock under a command that is still running.
async fn run_under_lock(command: Command, lease_lost: impl Future<Output = ()>) -> Result {
    let mut running = pin!(execute(command));
    tokio::select! {
        ended = &mut running => ended,
        () = lease_lost => {
            output::warn("The lock was lost while the command was running.");
            running.await?;
            fail(FAILED, LEASE_LOST)
        }
    }
}

/// Joins the queue and waits until no contender is ahead. Returns a response that holds this contender's key.
async fn wait_for_turn(store: &Store, name: &[u8], value: Bytes, lease: i64) -> Result<pb::RangeResponse> {
    let key = concurrency::contender_key(name, lease);
    let put = pb::PutRequest { key: key.clone(), value, lease, ..Default::default() };
    let joined_at = store::revision_of(&store.call(&methods::PUT, put).await?.header);

    let read_predecessor = concurrency::last_contenders(name, joined_at - 1, 1);
    loop {
        let response = store.call(&methods::RANGE, read_predecessor.clone()).await?;
        let Some(predecessor) = response.kvs.first() else { break };
        wait_for_deletion(store, predecessor.key.clone(), store::revision_of(&response.header) + 1).await?;
    }

    // The lease may have run out during the wait.
    let own_key = store.call(&methods::RANGE, pb::RangeRequest { key, ..Default::default() }).await?;
    if own_key.kvs.is_empty() {
        return fail(FAILED, LEASE_LOST);
    }
    Ok(own_key)
}

/// Returns once the key is deleted at or after `start_revision`, or once a compaction may have hidden its deletion.
async fn wait_for_deletion(store: &Store, key: Bytes, start_revision: i64) -> Result {
    let filters = vec![FilterType::Noput.into()];
    let deletions = pb::WatchCreateRequest { key, start_revision, filters, ..Default::default() };
    let mut watcher = Watcher::start(store, deletions).await?;
    while let Some(events) = next_events(&mut watcher).await? {
        if !events.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Prints the leader whenever it, or its value, changes. Returns only on a failure.
async fn observe(store: &Store, name: &[u8], out: Output) -> Result {
    const LATEST: i64 = 0;
    let mut printed = Vec::new();
    // Returns the store's current revision.
    let mut print_leader_at = async |revision| {
        let request = pb::RangeRequest { revision, ..concurrency::first_contender(name) };
        let pb::RangeResponse { header, kvs, .. } = store.call(&methods::RANGE, request).await?;
        if !kvs.is_empty() && kvs != printed {
            printed.clone_from(&kvs);
            print_contender(&pb::RangeResponse { header, kvs, ..Default::default() }, out)?;
        }
        Ok::<_, Failure>(store::revision_of(&header))
    };
    loop {
        let revision = print_leader_at(LATEST).await?;
        let mut watcher = Watcher::start(store, concurrency::watch_contenders(name, revision + 1)).await?;
        while let Some(events) = next_events(&mut watcher).await? {
            // Reading at each event's revision misses no leader, however briefly it led.
            for kv in events.into_iter().filter_map(|event| event.kv) {
                match print_leader_at(kv.mod_revision).await {
                    Err(failure) if failure.is_from(&Error::Compacted) => print_leader_at(LATEST).await?,
                    result => result?,
                };
            }
        }
    }
}

/// Returns `None` if a compaction overtook the watch, after which the keys must be read again.
async fn next_events(watcher: &mut Watcher) -> Result<Option<Vec<mvcc::Event>>> {
    let response = watcher.next().await?;
    if response.compact_revision != 0 {
        return Ok(None);
    }
    if response.canceled {
        return fail(FAILED, watcher::cancel_reason(&response));
    }
    Ok(Some(response.events))
}
