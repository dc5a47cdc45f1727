//! Writes beside ever more watchers of other keys, and then beside one of their own keys that reads nothing.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use keelson_api::client::{Client, Responses};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{methods, pb};

use super::{PREFIX, PREFIX_END, Target, connect, noise, put};

const PERIOD: Duration = Duration::from_secs(4);
const CALLERS: usize = 256;
const WATCHERS_PER_STREAM: usize = 10;
/// Large, so that the index takes almost none of the heap.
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
        for &watchers in &self.watchers {
            let cluster = self.target.start(1).await?;
            let member = &cluster.members[0];
            let mut streams = Vec::new();
            for first in (0..watchers).step_by(WATCHERS_PER_STREAM) {
                // Among the keys that are written, so that no simple bound rules them out.
                let folder = |n| format!("{PREFIX}namespace-{:03}/other-{n}", n % 500);
                let range = |n| [folder(n) + "/", folder(n) + "0"].map(Bytes::from);
                streams
                    .push(watch(&member.client, (first..watchers.min(first + WATCHERS_PER_STREAM)).map(range)).await?);
            }
            println!("{watchers} watchers of other keys");
            println!("  one caller: {}", member.hammer(1, &noise(1024), PERIOD).await?);
            let many = member.hammer(CALLERS, &noise(1024), PERIOD).await?;
            println!("  {CALLERS} callers: {:.0} puts/s; {many}", many.took.len() as f64 / PERIOD.as_secs_f64());
        }

        let cluster = self.target.start(1).await?;
        let member = &cluster.members[0];
        let value = noise(UNREAD_VALUE_BYTES);
        let mut unread = watch(&connect(&member.address)?, [[PREFIX, PREFIX_END].map(Bytes::from)].into_iter()).await?;
        let mut heaps = vec![member.heap_mib()?];
        let per_quarter = (self.unread_mib << 20) / value.len() / 4;
        for _ in 0..4 {
            for _ in 0..per_quarter {
                put(&member.client, 0, &value).await?;
            }
            heaps.push(member.heap_mib()?);
        }
        println!("heap after each quarter of {} MiB that a watcher does not read: {heaps:?} MiB", self.unread_mib);
        let mut events = 0;
        while let Some(response) = unread.try_next().await?.filter(|response| !response.canceled) {
            events += response.events.len();
            if events >= per_quarter * 4 {
                break;
            }
        }
        println!("it then read {events} events of {}", per_quarter * 4);
        Ok(())
    }
}

/// Returns once every watcher has been created.
async fn watch(client: &Client, ranges: impl Iterator<Item = [Bytes; 2]>) -> Result<Responses<pb::WatchResponse>> {
    let create = |[key, range_end]: [Bytes; 2]| pb::WatchRequest {
        request_union: Some(RequestUnion::CreateRequest(pb::WatchCreateRequest {
            key,
            range_end,
            ..Default::default()
        })),
    };
    let requests = Vec::from_iter(ranges.map(create));
    let mut responses = client.stream(&methods::WATCH, stream::iter(requests.clone()).chain(stream::pending())).await?;
    for _ in requests {
        ensure!(responses.try_next().await?.is_some_and(|it| it.created && !it.canceled), "a watch was refused");
    }
    Ok(responses)
}
