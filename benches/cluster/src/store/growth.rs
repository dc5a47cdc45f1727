//! Fills one member to each size in turn, and times one caller's puts, gets and pages there, and a restart.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use keelson_api::{methods, pb};

use super::{Target, from_key, key, noise, put};
use crate::timings::Timings;

const PAGE_KEYS: i64 = 500;
/// Each kind of call is repeated for this long.
const PERIOD: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Growth {
    #[command(flatten)]
    target: Target,
    /// The numbers of keys, rising
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000", value_parser = clap::value_parser!(u64).range(1000..))]
    keys: Vec<u64>,
    #[arg(long, default_value_t = 256)]
    value_bytes: usize,
}

impl Growth {
    pub async fn run(self) -> Result<()> {
        let mut cluster = self.target.start(1).await?;
        let member = &mut cluster.members[0];
        let value = noise(self.value_bytes);
        let mut held = 0;
        for keys in self.keys {
            let began = Instant::now();
            member.fill(held..keys, &value).await?;
            held = held.max(keys);
            println!(
                "{held} keys, {} MiB of values, filled in {:.1?}",
                (held * value.len() as u64) >> 20,
                began.elapsed()
            );

            let client = &member.client;
            let any = || fastrand::u64(..held);
            let read = async |request: pb::RangeRequest| {
                let answer = client.call(&methods::RANGE, request.clone()).await?;
                ensure!(answer.kvs.first().is_some_and(|first| first.key == request.key && first.value == value));
                ensure!(answer.kvs.len() as i64 == answer.count.min(PAGE_KEYS), "a page is short");
                Ok(())
            };
            println!("  put: {}", repeat(async || put(client, any(), &value).await).await);
            for (name, limit) in [("get", 0), ("page", PAGE_KEYS)] {
                let request = |key: Bytes| match limit {
                    0 => pb::RangeRequest { key, ..Default::default() },
                    _ => pb::RangeRequest { limit, ..from_key(key) },
                };
                let asked = RefCell::new(Vec::new());
                let mut again = Timings::default();
                let first = repeat(|| read(request(asked.borrow_mut().push_mut(key(any())).clone()))).await;
                for key in asked.take() {
                    again.time(read(request(key))).await;
                }
                println!("  {name}: {first}\n  the same again, from memory: {again}");
            }
            println!("  heap: {} MiB", member.heap_mib()?);
            let began = member.process.restart()?;
            member.until_it_holds(held).await?;
            println!("  restart after kill -9: {:.2?}, then {} MiB of heap", began.elapsed(), member.heap_mib()?);
        }
        Ok(())
    }
}

async fn repeat<T>(call: impl AsyncFn() -> Result<T>) -> Timings {
    let end = Instant::now() + PERIOD;
    let mut timings = Timings::default();
    while Instant::now() < end {
        timings.time(call()).await;
    }
    timings
}
