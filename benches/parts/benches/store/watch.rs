//! From a published batch of 16 puts to the encoded responses of every stream that wants them.

use std::cell::LazyCell;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput};
use keelson_api::pb;
use keelson_api::pb::watch_request::RequestUnion;
use keelson_engine::View;
use keelson_member::watch::{Hub, WatchStream};
use prost::Message;

use crate::member::{PREFIX, PREFIX_END, Store, key};
use crate::{VALUE_BYTES, rounds, scaled, timed};

const BATCH: usize = 16;

pub fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("watch_fan_out");
    let cases = [("streams", 1, 0), ("streams", 100, 0), ("streams", 5000, 0), ("one_stream_beside_idle", 1, 10_000)];
    for (name, busy, idle) in cases {
        let id = BenchmarkId::new(name, busy.max(idle));
        let busy = scaled(busy);
        let idle = scaled(idle);
        let mut setup = LazyCell::new(|| {
            let store = Store::new(BATCH);
            let hub = Arc::new(Hub::new(|| {}));
            let streams = (0..busy).map(|_| watch(&hub, store.view(), PREFIX.into(), PREFIX_END.into()));
            let others = (0..idle).map(|number| watch(&hub, store.view(), key(BATCH + number), Bytes::new()));
            let streams: Vec<_> = streams.chain(others).collect();
            hub.dispatch(store.view()).unwrap();
            (streams, hub, store)
        });
        group.throughput(Throughput::Elements((busy * BATCH) as u64)).bench_function(id, |bencher| {
            let (streams, hub, store) = LazyCell::force_mut(&mut setup);
            let mut wire = Vec::new();
            rounds(bencher, || {
                store.stay_small();
                store.put_all(0..BATCH);
                let (time, ()) = timed(|| {
                    hub.dispatch(store.view()).unwrap();
                    let send = |stream: &mut WatchStream| {
                        let response = stream.next_response().expect("the watcher is live");
                        wire.clear();
                        response.encode().iter().for_each(|piece| wire.extend_from_slice(piece));
                        assert!(wire.len() > 2 * BATCH * VALUE_BYTES);
                    };
                    streams[..busy].iter_mut().for_each(send)
                });
                let last = pb::WatchResponse::decode(&wire[..]).unwrap();
                let revisions = last.events.into_iter().map(|event| event.kv.unwrap().mod_revision);
                assert!(revisions.rev().eq((0..BATCH as i64).map(|back| store.view().revision().minus(back).0)));
                time
            });
            assert!(streams.iter_mut().all(|stream| stream.next_response().is_none()));
        });
    }
}

/// With previous values, as kube-apiserver asks.
fn watch(hub: &Arc<Hub>, view: &View, key: Bytes, range_end: Bytes) -> WatchStream {
    let mut stream = WatchStream::new(hub.clone(), 1 << 20);
    let create = pb::WatchCreateRequest { key, range_end, prev_kv: true, ..Default::default() };
    stream.handle(pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) }, view, |_| Ok(()));
    assert!(stream.next_response().is_some_and(|response| response.head.created && !response.head.canceled));
    stream
}
