//! Watches that must miss nothing, and report no progress too early.

use std::sync::Arc;

use futures_util::FutureExt;
use keelson_api::pb::request_op::Request::RequestDeleteRange;
use keelson_api::{Error, pb};
use keelson_check::Request::{self, Compact};
use keelson_engine::Span;
use keelson_member::watch::{Hub, WatchStream};
use keelson_sim::requests::{create_watch, everything_from, progress, put};
use keelson_sim::{MILLISECOND, SECOND, World};

use crate::{FOREVER, cluster};

fn event_revisions(world: &World, stream: usize) -> Vec<i64> {
    let events = world.received(stream).flat_map(|response| &response.events);
    events.map(|event| event.kv.as_ref().unwrap().mod_revision).collect()
}

fn progress_reports(world: &World, stream: usize) -> Vec<i64> {
    let reports = world
        .received(stream)
        .filter(|response| response.events.is_empty() && !response.created && !response.canceled);
    reports.map(|report| report.header.as_ref().unwrap().revision).collect()
}

fn delete(key: &'static str) -> Request {
    Request::Kv(RequestDeleteRange(pb::DeleteRangeRequest { key: key.into(), ..Default::default() }))
}

#[test]
fn progress_waits_for_queued_events_and_for_a_watcher_that_is_behind() {
    let (mut world, member, _) = cluster(1);
    let stream = world.watch(member, everything_from(0));
    world.pass(MILLISECOND);
    world.call_ok(member, put("key", "1"));
    world.send_watch_request(stream, create_watch(everything_from(1)));
    world.send_watch_request(stream, progress());
    world.wait("progress", |world| progress_reports(world, stream) == [2]);
    assert_eq!(event_revisions(&world, stream), [2, 2]);
    world.check_history(member);
}

#[test]
fn progress_that_is_owed_does_not_send_a_new_watcher_back_before_its_start() {
    let (mut world, member, _) = cluster(1);
    let stream = world.open_stream(member, SECOND).unwrap();
    world
        .send_watch_request(stream, create_watch(pb::WatchCreateRequest { key: "other".into(), ..Default::default() }));
    world.send_watch_request(stream, progress());
    world.call_ok(member, put("key", "1"));
    world.send_watch_request(stream, create_watch(everything_from(0)));
    world.wait("progress", |world| !progress_reports(world, stream).is_empty());
    assert_eq!(progress_reports(&world, stream), [2]);
}

#[test]
fn a_stream_that_overflows_gets_every_event_once() {
    let (mut world, member, _) = cluster(1);
    let stream = world.open_stream(member, 5 * SECOND).unwrap();
    world.send_watch_request(stream, create_watch(everything_from(0)));
    for number in 0..24 {
        world.call_ok(member, put("key", vec![number; 512 << 10]));
        world.pass(MILLISECOND);
    }
    assert_eq!(world.watcher_count(member), 0, "the watcher has fallen behind");
    world.set_pace(stream, MILLISECOND);
    world.wait("the first event", |world| !event_revisions(world, stream).is_empty());
    for number in 0..40 {
        world.call_ok(member, put("key", number.to_string()));
    }
    world.pass(SECOND);
    assert_eq!(world.watcher_count(member), 1);
    assert_eq!(event_revisions(&world, stream), Vec::from_iter(2..=65));
}

#[test]
fn a_watch_from_the_compacted_revision_gets_its_deletion() {
    let (mut world, member, _) = cluster(1);
    world.call_ok(member, put("key", "1"));
    let deleted = world.call_ok(member, delete("key"));
    world.call_ok(member, Compact(deleted));
    world.pass(100 * MILLISECOND);
    let [exact, earlier] = [deleted, deleted - 1].map(|start| world.watch(member, everything_from(start)));
    world.pass(10 * MILLISECOND);
    assert_eq!(event_revisions(&world, exact), [deleted]);
    assert_eq!(world.received(earlier).last().unwrap().compact_revision, deleted);
}

#[test]
fn a_watch_from_the_future_gets_no_older_event_or_progress() {
    let (mut world, leader, followers) = cluster(3);
    world.isolate(followers[0], FOREVER);
    let stream = world.watch(followers[0], pb::WatchCreateRequest { progress_notify: true, ..everything_from(5) });
    for number in 2..=6 {
        world.call_ok(leader, put("key", number.to_string()));
        if number == 3 {
            world.mend_links();
        }
        world.pass(100 * MILLISECOND);
        world.notify_progress(stream);
        world.send_watch_request(stream, progress());
        world.pass(10 * MILLISECOND);
    }
    assert_eq!((event_revisions(&world, stream), progress_reports(&world, stream)), (vec![5, 6], vec![5, 6]));
}

#[test]
fn the_previous_value_comes_with_live_and_past_events_while_it_is_retained() {
    let (mut world, member, _) = cluster(1);
    let request = |start| pb::WatchCreateRequest { prev_kv: true, ..everything_from(start) };
    let live = world.watch(member, request(3));
    for write in [put("key", "old"), put("other", "value"), put("key", "new"), delete("key"), Compact(3)] {
        world.call_ok(member, write);
    }
    let past = world.watch(member, request(3));
    world.pass(10 * MILLISECOND);
    for stream in [live, past] {
        let events = world.received(stream).flat_map(|response| &response.events);
        let previous: Vec<_> = events.map(|event| event.prev_kv.as_ref().map(|kv| kv.value.clone())).collect();
        assert_eq!(previous, [None, Some("old".into()), Some("new".into())]);
    }
}

#[test]
fn a_write_wakes_only_its_watchers_and_permission_covers_the_whole_range() {
    let (mut world, member, _) = cluster(1);
    let hub = Arc::new(Hub::new(|| {}));
    let view = world.published(member).unwrap().view.clone();
    let open = |key: &'static str, end: &'static str, allow: fn(Span<'_>) -> bool| {
        let request =
            create_watch(pb::WatchCreateRequest { key: key.into(), range_end: end.into(), ..Default::default() });
        let mut stream = WatchStream::new(hub.clone(), usize::MAX);
        let allow = |span: Span<'_>| {
            if allow(span) { Ok(()) } else { Err(Error::PermissionDenied) }
        };
        stream.handle(pb::WatchRequest { request_union: Some(request) }, &view, allow);
        (!stream.next_response().unwrap().head.canceled).then_some(stream)
    };
    let one_key = |span: Span<'_>| span == Span::One(b"a");
    assert!(open("a", "", one_key).is_some() && open("a", "\0", one_key).is_none());

    let spans = [("m", ""), ("a", "n"), ("a", "\0"), ("l", ""), ("a", "m"), ("m0", "\0")];
    let streams = spans.map(|(key, end)| open(key, end, |_| true).unwrap());
    world.call_ok(member, put("m", "value"));
    hub.dispatch(&world.published(member).unwrap().view).unwrap();
    assert_eq!(
        streams.map(|stream| stream.changed().now_or_never().is_some()),
        [true, true, true, false, false, false]
    );
}
