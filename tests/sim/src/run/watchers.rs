//! Random watchers, and the recorder.
//!
//! The recorder is a watcher of every key that moves from member to member and misses nothing. The checks need it,
//! because its events tell them what every revision did.

use keelson_api::pb;
use keelson_api::pb::watch_create_request::FilterType;
use keelson_api::pb::watch_request::RequestUnion;

use super::clients::{KeyRange, random_range};
use super::{Phase, Run};
use crate::world::{Actor, FAST_PACE};
use crate::{MILLISECOND, one_in, pick, requests};

/// Apart from the recorder's stream.
const MAX_STREAMS: usize = 4;
const MAX_WATCHERS_PER_STREAM: usize = 3;

pub(super) struct Watchers {
    /// The number of the recorder's latest stream, which may have ended.
    recorder: Option<usize>,
    /// The recorder has received every revision up to this one.
    pub recorded_revision: i64,
}

impl Default for Watchers {
    fn default() -> Self {
        // A new store is at revision 1, which has no events.
        Self { recorder: None, recorded_revision: 1 }
    }
}

impl Run {
    /// Takes one step, and sets the timer for the next.
    pub(super) fn run_watchers(&mut self) {
        let delay = self.world.random.u64(..50 * MILLISECOND);
        self.world.set_timer(delay, Actor::Watchers);
        self.run_recorder();
        if self.phase != Phase::Settle {
            self.use_random_stream();
        }
    }

    fn run_recorder(&mut self) {
        if let Some(number) = self.watchers.recorder
            && let Some(stream) = self.world.streams.get(&number)
        {
            self.watchers.recorded_revision = self.watchers.recorded_revision.max(stream.event_revision);
            // Now and then the recorder is away, so that a member may have no watcher at all.
            if one_in(&mut self.world.random, 8) {
                self.world.streams.remove(&number);
            }
        } else if let Some(machine) = self.any_running_machine() {
            self.watchers.recorder = self.world.open_stream(machine, FAST_PACE);
            if let Some(stream) = self.watchers.recorder {
                let request = requests::everything_from(self.watchers.recorded_revision + 1);
                self.world.send_watch_request(stream, requests::create_watch(request));
            }
        }
    }

    /// Does something on one of the streams, or opens a new one. The fewer there are, the likelier a new one is.
    fn use_random_stream(&mut self) {
        let recorder = self.watchers.recorder;
        let open_streams: Vec<_> =
            self.world.streams.keys().copied().filter(|&stream| Some(stream) != recorder).collect();
        let Some(&stream) = open_streams.get(self.world.random.usize(..MAX_STREAMS)) else {
            self.open_random_stream();
            return;
        };
        let watchers = &self.world.streams[&stream].start_revisions;
        match self.world.random.u8(..16) {
            0 => _ = self.world.streams.remove(&stream),
            1..4 => self.world.notify_progress(stream),
            4..10 => self.world.send_watch_request(stream, requests::progress()),
            _ if watchers.len() < MAX_WATCHERS_PER_STREAM => self.create_random_watcher(stream),
            _ => {
                let watch_id = self.world.random.choice(watchers.keys()).copied().unwrap_or(0);
                self.world
                    .send_watch_request(stream, RequestUnion::CancelRequest(pb::WatchCancelRequest { watch_id }));
            }
        }
    }

    fn open_random_stream(&mut self) {
        let pace = pick(&mut self.world.random, &[FAST_PACE, FAST_PACE, 3 * MILLISECOND, 40 * MILLISECOND]);
        if let Some(machine) = self.any_running_machine()
            && let Some(stream) = self.world.open_stream(machine, pace)
        {
            self.create_random_watcher(stream);
        }
    }

    fn create_random_watcher(&mut self, stream: usize) {
        let published = self.world.published(self.world.streams[&stream].machine);
        let compacted = published.map_or(0, |published| published.view.compacted().0.max(0));
        let recent = self.clients.recent_revision();

        let random = &mut self.world.random;
        let KeyRange { key, range_end } = random_range(random);
        let filters = [None, None, None, Some(FilterType::Noput), Some(FilterType::Nodelete)];
        let request = pb::WatchCreateRequest {
            key,
            range_end,
            start_revision: pick(random, &[0, recent, recent, compacted]),
            progress_notify: random.bool(),
            filters: pick(random, &filters).map(i32::from).into_iter().collect(),
            prev_kv: random.bool(),
            fragment: one_in(random, 4),
            watch_id: 0,
        };
        self.world.send_watch_request(stream, requests::create_watch(request));
    }
}
