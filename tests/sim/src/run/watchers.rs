//! Random watchers, and the recorder: a watcher of every key that moves from member to member and misses nothing.

use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;

use super::clients::span;
use super::{Run, WATCHERS};
use crate::{MILLISECOND, one_in, pick, shapes};

const MAX_STREAMS: usize = 4;
const MAX_WATCHERS: usize = 3;

pub(super) struct Watchers {
    pub recorder: Option<usize>,
    /// Every revision up to here is in the history.
    pub recorded: i64,
}

impl Default for Watchers {
    fn default() -> Self {
        Self { recorder: None, recorded: 1 }
    }
}

impl Run {
    pub(super) fn tend_watchers(&mut self) {
        let delay = self.world.random.u64(..50 * MILLISECOND);
        self.world.set_timer(delay, WATCHERS);
        self.tend_recorder();
        if self.loaded {
            self.use_a_stream();
        }
    }

    /// Now and then it is away, so that a member has no watcher at all.
    fn tend_recorder(&mut self) {
        let recorder = self.watchers.recorder.and_then(|number| Some((number, self.world.streams.get(&number)?)));
        if let Some((number, stream)) = recorder {
            self.watchers.recorded = self.watchers.recorded.max(stream.newest_event);
            if one_in(&mut self.world.random, 8) {
                self.world.streams.remove(&number);
            }
        } else if let Some(at) = self.any_machine() {
            self.watchers.recorder = self.world.open_stream(at, 100);
            let request = shapes::create(shapes::everything_from(self.watchers.recorded + 1));
            self.watchers.recorder.inspect(|number| self.world.tell_stream(*number, request));
        }
    }

    fn use_a_stream(&mut self) {
        let open: Vec<_> =
            self.world.streams.keys().copied().filter(|it| Some(*it) != self.watchers.recorder).collect();
        let Some(&number) = open.get(self.world.random.usize(..MAX_STREAMS)) else {
            let pace = pick(&mut self.world.random, &[100, 100, 3 * MILLISECOND, 40 * MILLISECOND]);
            if let Some(number) = self.any_machine().and_then(|at| self.world.open_stream(at, pace)) {
                self.create_watcher(number);
            }
            return;
        };
        let watchers = &self.world.streams[&number].watchers;
        match self.world.random.u8(..16) {
            0 => drop(self.world.streams.remove(&number)),
            1..4 => self.world.notify_progress(number),
            4..10 => self.world.tell_stream(number, shapes::progress()),
            _ if watchers.len() < MAX_WATCHERS => self.create_watcher(number),
            _ => {
                let watch_id = self.world.random.choice(watchers.keys()).copied().unwrap_or(0);
                self.world.tell_stream(number, RequestUnion::CancelRequest(pb::WatchCancelRequest { watch_id }));
            }
        }
    }

    fn create_watcher(&mut self, stream: usize) {
        let compacted =
            self.world.published(self.world.streams[&stream].machine).map(|it| it.view.compacted().0.max(0));
        let past = self.clients.past_revision();
        let random = &mut self.world.random;
        let (key, range_end) = span(random);
        let request = pb::WatchCreateRequest {
            key,
            range_end,
            start_revision: pick(random, &[0, past, past, compacted.unwrap_or(0)]),
            progress_notify: random.bool(),
            filters: pick(random, &[None, None, None, Some(0), Some(1)]).into_iter().collect(),
            prev_kv: random.bool(),
            fragment: one_in(random, 4),
            watch_id: 0,
        };
        self.world.tell_stream(stream, shapes::create(request));
    }
}
