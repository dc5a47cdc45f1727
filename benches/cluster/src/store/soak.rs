//! Overwrites random keys at a steady rate, and compacts as an API server does, but more often.
//!
//! The load is an open loop. A put is timed from when it was due, so a stall counts for every put that it delays.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use keelson_api::{methods, pb};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};

use super::{Member, Target, put, random_value};
use crate::timings::Timings;

const TICK: Duration = Duration::from_millis(2);
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
/// How many times in a run the sizes on disk and in memory are printed.
const REPORTS: u32 = 10;

#[derive(clap::Args)]
pub struct Soak {
    #[command(flatten)]
    target: Target,
    #[arg(long, default_value_t = 1800)]
    seconds: u64,
    #[arg(long, default_value_t = 300_000, value_parser = clap::value_parser!(u64).range(1..))]
    keys: u64,
    #[arg(long, default_value_t = 2048)]
    value_bytes: usize,
    /// Puts in each 2 ms
    #[arg(long, default_value_t = 4)]
    burst: usize,
    /// The time between compactions, each of which keeps that much history
    #[arg(long, default_value_t = 60)]
    compaction_seconds: u64,
}

struct TimedPut {
    due: Instant,
    /// How long after it was due the put was answered.
    latency: Duration,
}

/// The time from the start of a pass of defragmentation to the end of the checkpoint that frees its segments.
struct Defragmentation {
    began: Instant,
    ended: Instant,
}

impl Soak {
    pub async fn run(self) -> Result<()> {
        let cluster = self.target.start(1).await?;
        let member = &cluster.members[0];
        let value = random_value(self.value_bytes);
        member.fill(0..self.keys, &value).await?;

        let written_before = member.process.bytes_written()?;
        let mut defragmentations = Vec::new();
        let puts = tokio::select! {
            puts = self.overwrite(member, &value) => puts?,
            // These two return only if they fail.
            failure = self.compact_regularly(member, &value) => return failure,
            failure = record_defragmentations(member, &mut defragmentations) => return failure,
        };

        let mut quiet = Timings::default();
        let mut busy = Timings::default();
        for put in &puts {
            if put.overlaps_any(&defragmentations) {
                busy.record(put.latency);
            } else {
                quiet.record(put.latency);
            }
        }
        println!("quiet: {quiet}\nduring {} spells of defragmentation: {busy}", defragmentations.len());
        let written_bytes = member.process.bytes_written()? - written_before;
        let value_bytes = (puts.len() * value.len()) as u64;
        println!("{} MiB written for {} MiB of values", written_bytes >> 20, value_bytes >> 20);
        Ok(())
    }

    /// Starts a burst of puts at each tick, for the whole run.
    async fn overwrite(&self, member: &Member, value: &Bytes) -> Result<Vec<TimedPut>> {
        let began = Instant::now();
        let mut ticks = interval(TICK);
        let mut calls = JoinSet::new();
        let mut puts = Vec::new();
        for report in 1..=REPORTS {
            let report_time = began + Duration::from_secs(self.seconds) * report / REPORTS;
            while let due = ticks.tick().await
                && due < report_time
            {
                for _ in 0..self.burst {
                    let client = member.client.clone();
                    let number = fastrand::u64(..self.keys);
                    let value = value.clone();
                    calls.spawn(async move {
                        put(&client, number, &value).await?;
                        anyhow::Ok(TimedPut { due, latency: due.elapsed() })
                    });
                }
                while let Some(finished) = calls.try_join_next() {
                    puts.push(finished??);
                }
            }
            let heap_mib = member.heap_mib()?;
            let disk_mib = disk_bytes(&member.directory) >> 20;
            println!("{:5} s: {disk_mib} MiB on disk, {heap_mib} MiB of heap", began.elapsed().as_secs());
        }
        Ok(puts)
    }

    async fn compact_regularly(&self, member: &Member, value: &Bytes) -> Result<()> {
        loop {
            // The put serves only to learn the present revision.
            let revision = put(&member.client, 0, value).await?;
            sleep(Duration::from_secs(self.compaction_seconds)).await;
            let request = pb::CompactionRequest { revision, physical: false };
            member.client.call(&methods::COMPACT, request).await?;
        }
    }
}

impl TimedPut {
    /// `defragmentations` must be in order of time.
    fn overlaps_any(&self, defragmentations: &[Defragmentation]) -> bool {
        let earlier_count = defragmentations.partition_point(|defragmentation| defragmentation.ended < self.due);
        defragmentations.get(earlier_count).is_some_and(|next| next.began <= self.due + self.latency)
    }
}

/// Works out from the member's metrics when it defragments, until it is cancelled.
async fn record_defragmentations(member: &Member, defragmentations: &mut Vec<Defragmentation>) -> Result<()> {
    let http = Client::builder(TokioExecutor::new()).build_http();
    let mut previous = BackgroundWork::default();
    let mut unfinished_since = None;
    loop {
        sleep(SAMPLE_PERIOD).await;
        let current = BackgroundWork::scrape(&http, &member.address).await?;
        let now = Instant::now();
        if current.defragment_seconds > previous.defragment_seconds {
            // The metric rises only when a pass ends, so the pass began at most this long ago.
            let age = Duration::from_secs_f64(current.defragment_seconds - previous.defragment_seconds) + SAMPLE_PERIOD;
            unfinished_since.get_or_insert(now - age);
        }
        if current.checkpoint_seconds > previous.checkpoint_seconds
            && let Some(began) = unfinished_since.take()
        {
            defragmentations.push(Defragmentation { began, ended: now });
        }
        previous = current;
    }
}

/// The total time that a member has spent on each kind of background work.
#[derive(Default)]
struct BackgroundWork {
    defragment_seconds: f64,
    checkpoint_seconds: f64,
}

impl BackgroundWork {
    async fn scrape(http: &Client<HttpConnector, Empty<Bytes>>, address: &str) -> Result<Self> {
        let response = http.get(format!("http://{address}/metrics").parse()?).await?;
        let metrics = String::from_utf8(response.into_body().collect().await?.to_bytes().into())?;
        let seconds_of = |work: &str| {
            let name = format!("etcd_disk_backend_{work}_duration_seconds_sum ");
            let sum = metrics.lines().find_map(|line| line.strip_prefix(&name));
            anyhow::Ok(sum.context("the store does not report its background work")?.parse::<f64>()?)
        };
        Ok(Self { defragment_seconds: seconds_of("defrag")?, checkpoint_seconds: seconds_of("commit")? })
    }
}

/// The space that a file or a directory takes on disk. Errors are ignored, since files come and go meanwhile.
fn disk_bytes(path: &Path) -> u64 {
    const BLOCK_BYTES: u64 = 512;
    let mut bytes = path.metadata().map_or(0, |metadata| metadata.blocks() * BLOCK_BYTES);
    if let Ok(entries) = std::fs::read_dir(path) {
        for entry in entries.flatten() {
            bytes += disk_bytes(&entry.path());
        }
    }
    bytes
}
