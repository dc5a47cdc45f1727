//! Fills one member to each size in turn, and at each size times one caller's puts, gets and pages, and a restart.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use keelson_api::client::Client;
use keelson_api::{methods, pb};

use super::{Target, key, put, random_value, range_from};
use crate::timings::Timings;

const PAGE_KEYS: i64 = 500;
/// Each kind of call is repeated for this long.
const PERIOD: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Growth {
    #[command(flatten)]
    target: Target,
    /// The numbers of keys, rising
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000")]
    #[arg(value_parser = clap::value_parser!(u64).range(1000..))]
    keys: Vec<u64>,
    #[arg(long, default_value_t = 256)]
    value_bytes: usize,
}

impl Growth {
    pub async fn run(self) -> Result<()> {
        let mut cluster = self.target.start(1).await?;
        let member = &mut cluster.members[0];
        let value = random_value(self.value_bytes);
        let mut key_count = 0;
        for target_count in self.keys {
            let began = Instant::now();
            member.fill(key_count..target_count, &value).await?;
            key_count = key_count.max(target_count);
            let value_mib = (key_count * value.len() as u64) >> 20;
            println!("{key_count} keys, {value_mib} MiB of values, filled in {:.1?}", began.elapsed());

            let caller = Caller { client: &member.client, key_count, value: &value };
            caller.measure_puts().await;
            caller.measure_reads("get", |key| pb::RangeRequest { key, ..Default::default() }).await;
            caller
                .measure_reads("page", |key| pb::RangeRequest { limit: PAGE_KEYS, ..range_from(key) })
                .await;
            println!("  heap: {} MiB", member.heap_mib()?);

            let began = member.process.restart()?;
            member.wait_for_key_count(key_count).await?;
            println!("  restart after kill -9: {:.2?}, then {} MiB of heap", began.elapsed(), member.heap_mib()?);
        }
        Ok(())
    }
}

/// Makes one call at a time, to random keys of a member that is filled.
struct Caller<'a> {
    client: &'a Client,
    key_count: u64,
    /// The value that every key has.
    value: &'a Bytes,
}

impl Caller<'_> {
    async fn measure_puts(&self) {
        let mut timings = Timings::default();
        let end = Instant::now() + PERIOD;
        while Instant::now() < end {
            timings.time(put(self.client, fastrand::u64(..self.key_count), self.value)).await;
        }
        println!("  put: {timings}");
    }

    /// Times reads of random keys, whose values may be cold, and then the same reads again.
    async fn measure_reads(&self, name: &str, request_for: impl Fn(Bytes) -> pb::RangeRequest) {
        let mut keys = Vec::new();
        let mut first_reads = Timings::default();
        let end = Instant::now() + PERIOD;
        while Instant::now() < end {
            let key = key(fastrand::u64(..self.key_count));
            keys.push(key.clone());
            first_reads.time(self.read(request_for(key))).await;
        }

        let mut second_reads = Timings::default();
        for key in keys {
            second_reads.time(self.read(request_for(key))).await;
        }
        println!("  {name}: {first_reads}\n  the same again, from memory: {second_reads}");
    }

    async fn read(&self, request: pb::RangeRequest) -> Result<()> {
        let response = self.client.call(&methods::RANGE, request.clone()).await?;
        ensure!(response.kvs.first().is_some_and(|first| first.key == request.key && first.value == self.value));
        ensure!(response.kvs.len() as i64 == response.count.min(PAGE_KEYS), "a page is short");
        Ok(())
    }
}
