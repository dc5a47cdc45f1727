//! Measures what watchers of other keys cost a write, and how much memory a watcher holds if its client reads nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::{Client, Responses};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{methods, pb};

use super::{NAMESPACES, PREFIX, PREFIX_END, Target, connect, put, random_value};

const PERIOD: Duration = Duration::from_secs(4);
const CALLERS: usize = 256;
const WATCHERS_PER_STREAM: usize = 10;
const VALUE_BYTES: usize = 1024;
/// These values are large, so that the index takes almost none of the heap.
const UNREAD_VALUE_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Watchers {
    #[command(flatten)]
    target: Target,
    /// The numbers of watchers, each tried on a fresh member
    #[arg(long, value_delimiter = ',', default_value = "0,1000,10000")]
    watchers: Vec<usize>,
    /// What is written past the watcher that reads nothing
    #[arg(long, default_value_t = 2048)]
    unread_mib: usize,
}

impl Watchers {
    pub async fn run(self) -> Result<()> {
        for &watcher_count in &self.watchers {
            self.measure_unrelated_watchers(watcher_count).await?;
        }
        self.measure_stalled_watcher().await
    }

    async fn measure_unrelated_watchers(&self, watcher_count: usize) -> Result<()> {
        let cluster = self.target.start(1).await?;
        let member = &cluster.members[0];
        let mut streams = Vec::new();
        for first in (0..watcher_count).step_by(WATCHERS_PER_STREAM) {
            let numbers = first..watcher_count.min(first + WATCHERS_PER_STREAM);
            streams.push(watch(&member.client, numbers.map(unrelated_watcher).collect()).await?);
        }

        println!("{watcher_count} watchers of other keys");
        let single = member.put_continuously(1, &random_value(VALUE_BYTES), PERIOD).await?;
        println!("  one caller: {single}");
        let many = member.put_continuously(CALLERS, &random_value(VALUE_BYTES), PERIOD).await?;
        println!("  {CALLERS} callers: {:.0} puts/s; {many}", many.calls_per_second(PERIOD));
        Ok(())
    }

    async fn measure_stalled_watcher(&self) -> Result<()> {
        let cluster = self.target.start(1).await?;
        let member = &cluster.members[0];
        let all_keys =
            pb::WatchCreateRequest { key: PREFIX.into(), range_end: PREFIX_END.into(), ..Default::default() };
        let mut unread = watch(&connect(&member.address)?, vec![all_keys]).await?;

        let value = random_value(UNREAD_VALUE_BYTES);
        let puts_per_quarter = (self.unread_mib << 20) / value.len() / 4;
        let mut heaps = vec![member.heap_mib()?];
        for _ in 0..4 {
            for _ in 0..puts_per_quarter {
                put(&member.client, 0, &value).await?;
            }
            heaps.push(member.heap_mib()?);
        }
        println!("heap after each quarter of {} MiB that a watcher does not read: {heaps:?} MiB", self.unread_mib);

        let put_count = puts_per_quarter * 4;
        let mut event_count = 0;
        while let Some(response) = unread.try_next().await?
            && !response.canceled
        {
            event_count += response.events.len();
            if event_count >= put_count {
                break;
            }
        }
        println!("it then read {event_count} events of {put_count}");
        Ok(())
    }
}

/// A watcher of a prefix that is never written. It lies among the keys that are, so no simple bound rules it out.
fn unrelated_watcher(number: usize) -> pb::WatchCreateRequest {
    let folder = format!("{PREFIX}namespace-{:03}/other-{number}", number as u64 % NAMESPACES);
    pb::WatchCreateRequest {
        key: format!("{folder}/").into(),
        range_end: format!("{folder}0").into(),
        ..Default::default()
    }
}

/// Opens one stream with these watchers, and returns once every one of them has been created.
async fn watch(client: &Client, watchers: Vec<pb::WatchCreateRequest>) -> Result<Responses<pb::WatchResponse>> {
    let watcher_count = watchers.len();
    let requests = stream::iter(watchers)
        .map(|create| pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) })
        .chain(stream::pending());
    let mut responses = client.stream(&methods::WATCH, requests).await?;
    for _ in 0..watcher_count {
        let response = responses.try_next().await?;
        ensure!(response.is_some_and(|response| response.created && !response.canceled), "a watch was refused");
    }
    Ok(responses)
}
