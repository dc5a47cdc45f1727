//! Loads for a store, which they start themselves on loopback with etcd's flags.

pub mod growth;
pub mod overload;
pub mod soak;
pub mod watchers;

use std::net::{SocketAddr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::{Client, Options};
use keelson_api::pb::request_op::Request::RequestPut;
use keelson_api::{methods, pb};
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::process::{Process, heap_mib};
use crate::timings::Timings;

/// Every key of the loads is in the range from `PREFIX` to `PREFIX_END`.
const PREFIX: &str = "/registry/pods/";
const PREFIX_END: &str = "/registry/pods0";
const QUOTA_BYTES: u64 = 64 << 30;
const NAMESPACES: u64 = 500;
const FILL_KEYS_PER_TXN: u64 = 100;
const FILL_TXNS_IN_FLIGHT: usize = 16;
const CALLERS_PER_CONNECTION: usize = 64;

// The flags that say which store to run. clap would show a doc comment here as the help of each load.
#[derive(clap::Args)]
struct Target {
    /// Takes etcd's flags, as `keelson store` and `etcd` do
    #[arg(long, value_name = "COMMAND")]
    store: String,
}

/// One running member, with a client for it.
struct Member {
    process: Process,
    /// Where it serves clients.
    address: String,
    directory: PathBuf,
    client: Client,
}

/// Dropping a cluster kills its members, and then removes their files.
struct Cluster {
    members: Vec<Member>,
    _files: TempDir,
}

impl Target {
    /// Starts a new cluster of `size` members, and waits until each of them serves reads.
    async fn start(&self, size: usize) -> Result<Cluster> {
        let addresses = free_addresses(2 * size)?;
        let (client_addresses, peer_addresses) = addresses.split_at(size);
        let peers = peer_addresses.iter().enumerate().map(|(number, address)| format!("m{number}=http://{address}"));
        let initial_cluster = peers.collect::<Vec<_>>().join(",");

        let files = tempfile::tempdir()?;
        let mut members = Vec::new();
        for number in 0..size {
            let address = client_addresses[number].to_string();
            let peer_address = peer_addresses[number];
            let directory = files.path().join(format!("m{number}"));
            let flags = vec![
                format!("--name=m{number}"),
                format!("--data-dir={}", directory.display()),
                format!("--initial-cluster={initial_cluster}"),
                format!("--listen-client-urls=http://{address}"),
                format!("--advertise-client-urls=http://{address}"),
                format!("--listen-peer-urls=http://{peer_address}"),
                format!("--initial-advertise-peer-urls=http://{peer_address}"),
                format!("--quota-backend-bytes={QUOTA_BYTES}"),
                "--log-level=error".to_owned(),
            ];
            let process = Process::start(&self.store, flags)?;
            let client = connect(&address)?;
            members.push(Member { process, address, directory, client });
        }
        for member in &mut members {
            member.wait_for_key_count(0).await?;
        }
        Ok(Cluster { members, _files: files })
    }
}

/// Different addresses on loopback that were free a moment ago.
fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let listeners = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    Ok(listeners.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?)
}

impl Member {
    /// Waits until the member answers, and has exactly this many keys.
    async fn wait_for_key_count(&mut self, expected: u64) -> Result<()> {
        let request = pb::RangeRequest { count_only: true, ..range_from(PREFIX.into()) };
        let probe = async || {
            let count = self.client.call(&methods::RANGE, request.clone()).await?.count;
            ensure!(count as u64 == expected, "it has {count} keys of {expected}");
            Ok(())
        };
        self.process.wait_until_ready(probe).await
    }

    fn heap_mib(&self) -> Result<u64> {
        heap_mib(self.process.id())
    }

    /// Puts the keys with these numbers as quickly as possible.
    async fn fill(&self, numbers: Range<u64>, value: &Bytes) -> Result<()> {
        let put_batch = async |first: u64| {
            let batch = first..numbers.end.min(first + FILL_KEYS_PER_TXN);
            let puts = batch.map(|number| pb::RequestOp { request: Some(RequestPut(put_request(number, value))) });
            let txn = pb::TxnRequest { success: puts.collect(), ..Default::default() };
            self.client.call(&methods::TXN, txn).await?;
            Ok(())
        };
        let batch_starts = numbers.clone().step_by(FILL_KEYS_PER_TXN as usize);
        stream::iter(batch_starts).map(Ok).try_for_each_concurrent(FILL_TXNS_IN_FLIGHT, put_batch).await
    }

    /// Runs a closed loop for `period`: each caller puts a key of its own again as soon as its last put is answered.
    async fn put_continuously(&self, callers: usize, value: &Bytes, period: Duration) -> Result<Timings> {
        let end = Instant::now() + period;
        let mut tasks = JoinSet::new();
        for first in (0..callers).step_by(CALLERS_PER_CONNECTION) {
            let client = connect(&self.address)?;
            for caller in first..callers.min(first + CALLERS_PER_CONNECTION) {
                let client = client.clone();
                let value = value.clone();
                tasks.spawn(async move {
                    let mut timings = Timings::default();
                    while Instant::now() < end {
                        timings.time(put(&client, caller as u64, &value)).await;
                    }
                    timings
                });
            }
        }
        Ok(Timings::from_iter(tasks.join_all().await))
    }
}

/// A client with a connection of its own, which never retries a call.
fn connect(address: &str) -> Result<Client> {
    let options = Options { endpoints: vec![address.to_owned()], retry_for: Duration::ZERO, ..Options::default() };
    Ok(Client::new(options)?)
}

/// The key with this number. Successive numbers give keys that are far apart, as a real cluster's new keys are.
fn key(number: u64) -> Bytes {
    let scrambled = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    format!("{PREFIX}namespace-{:03}/pod-{scrambled:016x}", number % NAMESPACES).into()
}

fn random_value(bytes: usize) -> Bytes {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

/// A request for all the loads' keys from `key` on.
fn range_from(key: Bytes) -> pb::RangeRequest {
    pb::RangeRequest { key, range_end: PREFIX_END.into(), ..Default::default() }
}

fn put_request(number: u64, value: &Bytes) -> pb::PutRequest {
    pb::PutRequest { key: key(number), value: value.clone(), ..Default::default() }
}

/// Puts the key with this number, and returns the revision that the put made.
async fn put(client: &Client, number: u64, value: &Bytes) -> Result<i64> {
    let response = client.call(&methods::PUT, put_request(number, value)).await?;
    Ok(response.header.unwrap_or_default().revision)
}
