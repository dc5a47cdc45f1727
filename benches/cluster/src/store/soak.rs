//! Overwrites random keys at a steady rate, and compacts as an API server does, but more often.
//!
//! The load is open: a put is timed from when it was due, so a stall counts for every put that it delays.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use keelson_api::{methods, pb};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, sleep};

use super::{Member, Target, noise, put};
use crate::timings::Timings;

const TICK: Duration = Duration::from_millis(2);
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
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

impl Soak {
    pub async fn run(self) -> Result<()> {
        let cluster = self.target.start(1).await?;
        let member = &cluster.members[0];
        let value = noise(self.value_bytes);
        let mut spells = Vec::new();
        member.fill(0..self.keys, &value).await?;
        let written = member.process.bytes_written()?;
        let puts = tokio::select! {
            puts = self.overwrite(member, &value) => puts?,
            error = self.compact(member, &value) => return error,
            error = watch_defragmentation(member, &mut spells) => return error,
        };

        let mut quiet = Timings::default();
        let mut busy = Timings::default();
        for &(due, took) in &puts {
            let next = spells.get(spells.partition_point(|(_, end)| *end < due));
            if next.is_some_and(|(start, _)| *start <= due + took) {
                &mut busy
            } else {
                &mut quiet
            }
            .took
            .push(took);
        }
        println!("quiet: {quiet}\nduring {} spells of defragmentation: {busy}", spells.len());
        let written = member.process.bytes_written()? - written;
        let values = (puts.len() * value.len()) as u64;
        println!("{} MiB written for {} MiB of values", written >> 20, values >> 20);
        Ok(())
    }

    /// Gives when each put was due, and how long after that it was answered.
    async fn overwrite(&self, member: &Member, value: &Bytes) -> Result<Vec<(Instant, Duration)>> {
        let began = Instant::now();
        let mut ticks = interval(TICK);
        let mut calls = JoinSet::new();
        let mut puts = Vec::new();
        for report in 1..=REPORTS {
            let end = began + Duration::from_secs(self.seconds) * report / REPORTS;
            while let due = ticks.tick().await
                && due < end
            {
                for _ in 0..self.burst {
                    let client = member.client.clone();
                    let key = fastrand::u64(..self.keys);
                    let value = value.clone();
                    calls.spawn(async move { put(&client, key, &value).await.map(|_| (due, due.elapsed())) });
                }
                while let Some(done) = calls.try_join_next() {
                    puts.push(done??);
                }
            }
            let heap = member.heap_mib()?;
            let disk = disk_bytes(&member.directory) >> 20;
            println!("{:5} s: {disk} MiB on disk, {heap} MiB of heap", began.elapsed().as_secs());
        }
        Ok(puts)
    }

    async fn compact(&self, member: &Member, value: &Bytes) -> Result<()> {
        loop {
            let revision = put(&member.client, 0, value).await?;
            sleep(Duration::from_secs(self.compaction_seconds)).await;
            member
                .client
                .call(&methods::COMPACT, pb::CompactionRequest { revision, physical: false })
                .await?;
        }
    }
}

/// Notes each spell: from the start of a round to the end of the checkpoint that frees its segments.
async fn watch_defragmentation(member: &Member, spells: &mut Vec<(Instant, Instant)>) -> Result<()> {
    let http = Client::builder(TokioExecutor::new()).build_http::<Empty<Bytes>>();
    let mut before = [0.0; 2];
    let mut began = None;
    loop {
        sleep(SAMPLE_PERIOD).await;
        let answer = http.get(format!("http://{}/metrics", member.address).parse()?).await?;
        let text = String::from_utf8(answer.into_body().collect().await?.to_bytes().into())?;
        let seconds = |work: &str| {
            let name = format!("etcd_disk_backend_{work}_duration_seconds_sum ");
            let sum = text.lines().find_map(|line| line.strip_prefix(&name));
            anyhow::Ok(sum.context("the store does not report its background work")?.parse::<f64>()?)
        };
        let copying = seconds("defrag")?;
        let saving = seconds("commit")?;
        let now = Instant::now();
        if copying > before[0] {
            began.get_or_insert(now - Duration::from_secs_f64(copying - before[0]) - SAMPLE_PERIOD);
        }
        if saving > before[1] {
            spells.extend(began.take().map(|began| (began, now)));
        }
        before = [copying, saving];
    }
}

/// Files may come and go meanwhile.
fn disk_bytes(path: &Path) -> u64 {
    let inside = std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_bytes(&entry.path()));
    path.metadata().map_or(0, |metadata| metadata.blocks() * 512) + inside.sum::<u64>()
}
