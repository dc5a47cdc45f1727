//! From a published batch of 16 puts to the encoded responses of every stream that watches them.

use std::cell::LazyCell;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_engine::{Revision, View};
use keelson_member::watch::{Hub, WatchStream};
use prost::Message;

use crate::member::{PREFIX, PREFIX_END, Store, key};
use crate::{VALUE_BYTES, iter_partly_timed, scaled, timed};

const BATCH_PUTS: usize = 16;
const FRAGMENT_BYTES: usize = 1 << 20;

pub fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("watch_fan_out");
    // Each case is a name, the number of streams that get every event, and the number that get none.
    let cases = [("streams", 1, 0), ("streams", 100, 0), ("streams", 5000, 0), ("one_stream_beside_idle", 1, 10_000)];
    for (name, busy_count, idle_count) in cases {
        let id = BenchmarkId::new(name, busy_count.max(idle_count));
        let busy_count = scaled(busy_count);
        let idle_count = scaled(idle_count);
        let mut watched = LazyCell::new(|| WatchedStore::new(busy_count, idle_count));

        group.throughput(Throughput::Elements((busy_count * BATCH_PUTS) as u64));
        group.bench_function(id, |bencher| {
            let watched = LazyCell::force_mut(&mut watched);
            iter_partly_timed(bencher, || {
                watched.store.keep_small();
                watched.store.put_all(0..BATCH_PUTS);
                let (time, ()) = timed(|| watched.dispatch_and_encode());
                watched.assert_last_response_has_the_batch();
                time
            });
            let mut streams = watched.busy.iter_mut().chain(&mut watched.idle);
            assert!(streams.all(|stream| stream.next_response().is_none()));
        });
    }
}

struct WatchedStore {
    /// Each of these watches every key.
    busy: Vec<WatchStream>,
    /// Each of these watches one key that is never written.
    idle: Vec<WatchStream>,
    hub: Arc<Hub>,
    store: Store,
    /// Stands in for a connection's buffer. It holds the last response.
    wire: Vec<u8>,
}

impl WatchedStore {
    fn new(busy_count: usize, idle_count: usize) -> Self {
        let store = Store::new(BATCH_PUTS);
        let view = store.view();
        let hub = Arc::new(Hub::new(|| {}));
        let busy = (0..busy_count).map(|_| open_watch(&hub, view, PREFIX.into(), PREFIX_END.into())).collect();
        let idle = (0..idle_count)
            .map(|number| open_watch(&hub, view, key(BATCH_PUTS + number), Bytes::new()))
            .collect();
        hub.dispatch(view).unwrap();
        Self { busy, idle, hub, store, wire: Vec::new() }
    }

    fn dispatch_and_encode(&mut self) {
        self.hub.dispatch(self.store.view()).unwrap();
        for stream in &mut self.busy {
            let response = stream.next_response().expect("the watcher has not fallen behind");
            self.wire.clear();
            for piece in response.encode() {
                self.wire.extend_from_slice(&piece);
            }
            // Each event has a value and a previous value.
            assert!(self.wire.len() > 2 * BATCH_PUTS * VALUE_BYTES);
        }
    }

    fn assert_last_response_has_the_batch(&self) {
        let response = pb::WatchResponse::decode(&self.wire[..]).unwrap();
        let revisions = response.events.into_iter().map(|event| Revision(event.kv.unwrap().mod_revision));
        let newest = self.store.view().revision();
        assert!(revisions.rev().eq((0..BATCH_PUTS as i64).map(|age| newest.minus(age))));
    }
}

/// A stream with one watcher, which asks for previous values as kube-apiserver does.
fn open_watch(hub: &Arc<Hub>, view: &View, key: Bytes, range_end: Bytes) -> WatchStream {
    let create = pb::WatchCreateRequest { key, range_end, prev_kv: true, ..Default::default() };
    let request = pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) };
    let mut stream = WatchStream::new(hub.clone(), FRAGMENT_BYTES);
    stream.handle(request, view, |_| Ok(()));
    assert!(stream.next_response().is_some_and(|response| response.head.created && !response.head.canceled));
    stream
}
