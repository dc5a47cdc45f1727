//! Loads for a store, which they start themselves on loopback with etcd's flags.

pub mod growth;
pub mod overload;
pub mod soak;
pub mod watchers;

use std::net::TcpListener;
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

const PREFIX: &str = "/registry/pods/";
const PREFIX_END: &str = "/registry/pods0";
const QUOTA_BYTES: u64 = 64 << 30;
/// Filling puts this many keys in one transaction, with a few of those in flight.
const FILL_KEYS: u64 = 100;
const FILL_CALLS: usize = 16;
const CALLERS_PER_CONNECTION: usize = 64;

#[derive(clap::Args)]
struct Target {
    /// Takes etcd's flags, as `keelson store` and `etcd` do
    #[arg(long, value_name = "COMMAND")]
    store: String,
}

struct Member {
    process: Process,
    address: String,
    directory: PathBuf,
    client: Client,
}

/// The members are killed before their files are removed.
struct Cluster {
    members: Vec<Member>,
    _files: TempDir,
}

impl Target {
    async fn start(&self, size: usize) -> Result<Cluster> {
        let listeners = (0..2 * size).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
        let addresses = listeners.into_iter().map(|it| it.local_addr()).collect::<Result<Vec<_>, _>>()?;
        let initial = Vec::from_iter((0..size).map(|n| format!("m{n}=http://{}", addresses[size + n]))).join(",");
        let mut cluster = Cluster { members: Vec::new(), _files: tempfile::tempdir()? };
        for n in 0..size {
            let address = addresses[n].to_string();
            let peer = addresses[size + n];
            let directory = cluster._files.path().join(format!("m{n}"));
            let flags = vec![
                format!("--name=m{n}"),
                format!("--data-dir={}", directory.display()),
                format!("--initial-cluster={initial}"),
                format!("--listen-client-urls=http://{address}"),
                format!("--advertise-client-urls=http://{address}"),
                format!("--listen-peer-urls=http://{peer}"),
                format!("--initial-advertise-peer-urls=http://{peer}"),
                format!("--quota-backend-bytes={QUOTA_BYTES}"),
                "--log-level=error".to_owned(),
            ];
            let process = Process::start(&self.store, flags)?;
            let client = connect(&address)?;
            cluster.members.push(Member { process, address, directory, client });
        }
        for member in &mut cluster.members {
            member.until_it_holds(0).await?;
        }
        Ok(cluster)
    }
}

impl Member {
    async fn until_it_holds(&mut self, keys: u64) -> Result<()> {
        let request = pb::RangeRequest { count_only: true, ..from_key(PREFIX.into()) };
        let probe = async || {
            let count = self.client.call(&methods::RANGE, request.clone()).await?.count;
            ensure!(count as u64 == keys, "it has {count} keys of {keys}");
            Ok(())
        };
        self.process.until(probe).await
    }

    fn heap_mib(&self) -> Result<u64> {
        heap_mib(self.process.id())
    }

    async fn fill(&self, keys: Range<u64>, value: &Bytes) -> Result<()> {
        let put = |n| pb::RequestOp { request: Some(RequestPut(put_request(n, value))) };
        let send = async |first: u64| {
            let success = (first..keys.end.min(first + FILL_KEYS)).map(put).collect();
            self.client
                .call(&methods::TXN, pb::TxnRequest { success, ..Default::default() })
                .await
                .map(drop)
        };
        let firsts = stream::iter(keys.clone().step_by(FILL_KEYS as usize));
        Ok(firsts.map(Ok).try_for_each_concurrent(FILL_CALLS, send).await?)
    }

    /// Each caller puts a key of its own in a closed loop.
    async fn hammer(&self, callers: usize, value: &Bytes, period: Duration) -> Result<Timings> {
        let end = Instant::now() + period;
        let mut tasks = JoinSet::new();
        for first in (0..callers).step_by(CALLERS_PER_CONNECTION) {
            let client = connect(&self.address)?;
            for caller in first..callers.min(first + CALLERS_PER_CONNECTION) {
                let client = client.clone();
                let value = value.clone();
                let mut timings = Timings::default();
                tasks.spawn(async move {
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

fn connect(address: &str) -> Result<Client> {
    Ok(Client::new(Options {
        endpoints: vec![address.to_owned()],
        retry_for: Duration::ZERO,
        ..Options::default()
    })?)
}

/// Keys arrive in no order, as a cluster's do.
fn key(n: u64) -> Bytes {
    format!("{PREFIX}namespace-{:03}/pod-{:016x}", n % 500, n.wrapping_mul(0x9e37_79b9_7f4a_7c15)).into()
}

fn noise(bytes: usize) -> Bytes {
    std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect()
}

fn from_key(key: Bytes) -> pb::RangeRequest {
    pb::RangeRequest { key, range_end: PREFIX_END.into(), ..Default::default() }
}

fn put_request(n: u64, value: &Bytes) -> pb::PutRequest {
    pb::PutRequest { key: key(n), value: value.clone(), ..Default::default() }
}

/// Gives the revision.
async fn put(client: &Client, n: u64, value: &Bytes) -> Result<i64> {
    Ok(client.call(&methods::PUT, put_request(n, value)).await?.header.unwrap_or_default().revision)
}
