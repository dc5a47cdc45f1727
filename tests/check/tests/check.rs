//! Each test starts from a valid history, changes it in one way, and expects the checker to name the violated rule.

use std::time::Duration;

use keelson_api::mvcc::{Event, KeyValue};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::pb::{request_op, response_op};
use keelson_api::{Error, pb};
use keelson_check::{Call, Exchange, Hash, History, Outcome, Request, Response, Rule, check};

fn seconds(time: u64) -> Duration {
    Duration::from_secs(time)
}

fn header(revision: i64) -> Option<pb::ResponseHeader> {
    Some(pb::ResponseHeader { revision, ..Default::default() })
}

/// A call that takes one second. Its start doubles as its server's number, so that calls go to different servers.
fn call(began: u64, request: Request, outcome: Outcome) -> Call {
    Call { server: began, began: seconds(began), ended: seconds(began + 1), request, outcome }
}

/// A key whose value is the revision that put it, which makes every value unique.
fn kv(key: &'static str, create_revision: i64, mod_revision: i64, version: i64, lease: i64) -> KeyValue {
    KeyValue {
        key: key.into(),
        create_revision,
        mod_revision,
        version,
        value: mod_revision.to_string().into(),
        lease,
    }
}

fn put(began: u64, key: &'static str, revision: i64, lease: i64) -> Call {
    let request = pb::PutRequest { key: key.into(), value: revision.to_string().into(), lease, ..Default::default() };
    let response = response_op::Response::ResponsePut(pb::PutResponse { header: header(revision), prev_kv: None });
    call(
        began,
        Request::Kv(request_op::Request::RequestPut(request)),
        Outcome::Answered(Response::Kv(response)),
    )
}

fn get(began: u64, request: pb::RangeRequest, revision: i64, found: KeyValue) -> Call {
    let request = request_op::Request::RequestRange(pb::RangeRequest { key: found.key.clone(), ..request });
    let response = pb::RangeResponse { header: header(revision), kvs: vec![found], count: 1, more: false };
    call(
        began,
        Request::Kv(request),
        Outcome::Answered(Response::Kv(response_op::Response::ResponseRange(response))),
    )
}

fn unknown(call: Call) -> Call {
    Call { outcome: Outcome::Unknown, ..call }
}

fn refused(call: Call, error: Error) -> Call {
    Call { outcome: error.into(), ..call }
}

/// A grant or a renewal that is answered with a TTL of 30 seconds.
fn lease_call(began: u64, request: Request) -> Call {
    call(began, request, Outcome::Answered(Response::Lease { seconds: 30 }))
}

fn done(began: u64, request: Request) -> Call {
    call(began, request, Outcome::Answered(Response::Done))
}

/// The events of one revision of the valid history. From revision 2 on,
/// "a" is put twice, "b" and "c" are put under a lease, and the lease expires.
fn events(revision: i64) -> Vec<Event> {
    let put = |kv, prev_kv| vec![Event { r#type: 0, kv: Some(kv), prev_kv }];
    let delete = |previous: KeyValue| {
        let kv = KeyValue { key: previous.key.clone(), mod_revision: revision, ..Default::default() };
        Event { r#type: 1, kv: Some(kv), prev_kv: Some(previous) }
    };
    match revision {
        2 => put(kv("a", 2, 2, 1, 0), None),
        3 => put(kv("a", 2, 3, 2, 0), Some(kv("a", 2, 2, 1, 0))),
        4 => put(kv("b", 4, 4, 1, 7), None),
        5 => put(kv("c", 5, 5, 1, 7), None),
        _ => vec![delete(kv("b", 4, 4, 1, 7)), delete(kv("c", 5, 5, 1, 7))],
    }
}

fn response_with(events: Vec<Event>) -> pb::WatchResponse {
    pb::WatchResponse { header: header(6), events, ..Default::default() }
}

fn progress(revision: i64) -> pb::WatchResponse {
    pb::WatchResponse { header: header(revision), watch_id: -1, ..Default::default() }
}

/// A watcher of every key, which gets all its responses at 100 seconds.
fn stream(start_revision: i64, responses: impl IntoIterator<Item = pb::WatchResponse>) -> Vec<(Duration, Exchange)> {
    let key = "\0".into();
    let range_end = "\0".into();
    let create = pb::WatchCreateRequest { key, range_end, start_revision, prev_kv: true, ..Default::default() };
    let sent = Exchange::Sent(pb::WatchRequest { request_union: Some(RequestUnion::CreateRequest(create)) });
    let created = pb::WatchResponse { header: header(6), created: true, ..Default::default() };
    let received = [created].into_iter().chain(responses).map(Exchange::Received);
    [sent].into_iter().chain(received).map(|exchange| (seconds(100), exchange)).collect()
}

fn valid_history() -> History {
    let grant = lease_call(30, Request::Grant(pb::LeaseGrantRequest { id: 7, ttl: 30 }));
    History {
        calls: vec![put(10, "a", 2, 0), put(20, "a", 3, 0), grant, put(40, "b", 4, 7), put(50, "c", 5, 7)],
        streams: vec![stream(1, (2..=6).map(events).map(response_with))],
        ..History::default()
    }
}

/// Checks the valid history after `change`, and expects a violation of exactly this rule, or none.
#[track_caller]
fn expect_after(violated: Option<Rule>, change: impl FnOnce(&mut History)) {
    let mut history = valid_history();
    change(&mut history);
    let violation = check(&history).err();
    assert_eq!(violation.as_ref().map(|violation| violation.rule), violated, "{violation:?}");
}

#[track_caller]
fn expect_with_calls<const N: usize>(violated: Option<Rule>, calls: [Call; N]) {
    expect_after(violated, |history| history.calls.extend(calls));
}

#[track_caller]
fn expect_with_watcher<const N: usize>(violated: Option<Rule>, start: i64, responses: [pb::WatchResponse; N]) {
    expect_after(violated, |history| history.streams.push(stream(start, responses)));
}

#[test]
fn a_read_may_be_stale_only_if_it_is_serializable_or_concurrent() {
    let stale = |began, serializable| {
        get(began, pb::RangeRequest { serializable, ..Default::default() }, 2, kv("a", 2, 2, 1, 0))
    };
    expect_with_calls(None, [stale(20, false), stale(25, true)]);
    expect_with_calls(Some(Rule::RealTime), [stale(25, false)]);
    expect_with_calls(Some(Rule::Revisions), [Call { server: 20, ..stale(25, true) }]);
}

#[test]
fn a_write_is_not_seen_before_it_begins() {
    let early = || get(15, Default::default(), 3, kv("a", 2, 3, 2, 0));
    expect_with_calls(Some(Rule::RealTime), [early()]);
    expect_after(Some(Rule::Cause), |history| {
        history.calls[1] = unknown(put(20, "a", 3, 0));
        history.calls.insert(2, early());
    });
}

#[test]
fn a_response_matches_its_revision() {
    expect_with_calls(Some(Rule::Response), [get(25, Default::default(), 3, kv("a", 2, 2, 1, 0))]);
    expect_with_calls(Some(Rule::Response), [refused(put(25, "a", 0, 0), Error::KeyNotFound)]);
}

#[test]
fn an_acknowledged_write_is_not_lost() {
    expect_with_calls(None, [unknown(put(20, "z", 3, 0))]);
    expect_with_calls(Some(Rule::Durability), [put(20, "z", 3, 0)]);
    expect_with_calls(Some(Rule::Durability), [put(110, "z", 7, 0)]);
    expect_with_calls(Some(Rule::Durability), [put(20, "a", 3, 0)]);
}

#[test]
fn a_write_is_applied_at_most_once_and_a_refused_one_never() {
    expect_after(None, |history| history.calls[1] = unknown(put(20, "a", 3, 0)));
    expect_after(Some(Rule::Cause), |history| history.calls[1].outcome = Outcome::Refused(Error::NoSpace));
    let twice = |history: &mut History| {
        let again = KeyValue { value: "2".into(), ..kv("a", 2, 3, 2, 0) };
        history.calls = vec![unknown(put(10, "a", 2, 0))];
        history.streams = vec![stream(
            1,
            [response_with(events(2)), response_with(vec![Event { kv: Some(again), ..events(3).remove(0) }])],
        )];
    };
    expect_after(Some(Rule::Cause), twice);
    expect_after(None, |history| {
        twice(history);
        history.calls.push(unknown(put(10, "a", 2, 0)));
    });
}

#[test]
fn revisions_do_not_skip_and_versions_follow() {
    expect_after(Some(Rule::Revisions), |history| {
        history.streams = vec![stream(1, [2, 4].map(events).map(response_with))]
    });
    let wrong = Event { kv: Some(kv("a", 2, 2, 5, 0)), ..Default::default() };
    expect_after(Some(Rule::Revisions), |history| history.streams = vec![stream(1, [response_with(vec![wrong])])]);
}

#[test]
fn members_agree_on_hashes() {
    let hash = |compacted, hash| Hash { server: 1, revision: 5, compacted, hash };
    expect_after(None, |history| history.hashes = vec![hash(-1, 1), hash(-1, 1), hash(3, 2)]);
    expect_after(Some(Rule::Hashes), |history| history.hashes = vec![hash(3, 1), hash(3, 2)]);
}

#[test]
fn exactly_what_is_compacted_is_refused() {
    let old = |revision| get(28, pb::RangeRequest { revision, ..Default::default() }, 3, kv("a", 2, 2, 1, 0));
    let compact = |revision| done(25, Request::Compact(revision));
    expect_with_calls(None, [compact(2), old(2)]);
    expect_with_calls(None, [compact(3), refused(old(2), Error::Compacted)]);
    expect_with_calls(Some(Rule::Compaction), [compact(3), old(2)]);
    expect_with_calls(Some(Rule::Compaction), [compact(2), refused(old(2), Error::Compacted)]);
    expect_with_calls(Some(Rule::Compaction), [refused(compact(3), Error::FutureRevision)]);
    for (start, violated) in [(2, None), (3, Some(Rule::Compaction))] {
        expect_after(violated, |history| {
            history.calls.push(compact(3));
            history.streams.push(stream(
                start,
                [pb::WatchResponse { canceled: true, compact_revision: 3, ..response_with(vec![]) }],
            ));
        });
    }
}

#[test]
fn events_come_in_order_once_and_by_whole_revisions() {
    let at_revision = |revision| response_with(events(revision));
    expect_with_watcher(None, 3, [at_revision(3), response_with([events(4), events(5)].concat())]);
    expect_with_watcher(Some(Rule::Events), 3, [at_revision(3), at_revision(5)]);
    expect_with_watcher(Some(Rule::Events), 3, [at_revision(3), at_revision(3)]);
    expect_with_watcher(Some(Rule::Events), 3, [response_with([events(4), events(3)].concat())]);
    expect_with_watcher(Some(Rule::Events), 3, [at_revision(2), at_revision(3)]);
    expect_with_watcher(
        Some(Rule::Events),
        6,
        [response_with(events(6)[..1].into()), response_with(events(6)[1..].into())],
    );
}

#[test]
fn progress_is_neither_ahead_of_an_event_nor_behind_one() {
    expect_with_watcher(None, 3, [response_with(events(3)), progress(3), response_with(events(4))]);
    expect_with_watcher(Some(Rule::Progress), 3, [progress(3), response_with(events(3))]);
    expect_with_watcher(Some(Rule::Progress), 3, [response_with(events(3)), progress(2)]);
    expect_with_watcher(Some(Rule::Progress), 5, [progress(3)]);
}

#[test]
fn the_previous_value_is_given_while_it_is_retained() {
    let without_prev_kv = || response_with(vec![Event { prev_kv: None, ..events(3).remove(0) }]);
    expect_with_watcher(Some(Rule::PrevKv), 3, [without_prev_kv()]);
    expect_after(None, |history| {
        history.calls.push(done(25, Request::Compact(3)));
        history.streams.push(stream(3, [without_prev_kv()]));
    });
}

#[test]
fn a_lease_lasts_its_time_unless_it_is_revoked_or_a_clock_jumps() {
    let renew = |began| lease_call(began, Request::Renew(7));
    expect_with_calls(None, [renew(70)]);
    expect_with_calls(Some(Rule::Lease), [renew(71)]);
    expect_with_calls(None, [renew(71), unknown(done(80, Request::Revoke(7)))]);
    expect_after(None, |history| {
        history.calls.push(renew(71));
        history.clock_jumps.push((seconds(80), seconds(1)));
    });
    expect_with_calls(Some(Rule::Lease), [refused(renew(55), Error::LeaseNotFound)]);
    expect_with_calls(Some(Rule::Lease), [refused(put(55, "z", 0, 7), Error::LeaseNotFound)]);
}

#[test]
fn a_lease_ends_with_all_its_keys_and_for_good() {
    let revoke = || done(60, Request::Revoke(7));
    expect_with_calls(None, [revoke()]);
    expect_with_calls(Some(Rule::Lease), [revoke(), lease_call(65, Request::Renew(7))]);
    expect_with_calls(Some(Rule::RealTime), [revoke(), get(65, Default::default(), 5, kv("b", 4, 4, 1, 7))]);
    let only_one = |revision| {
        if revision == 6 { events(6)[..1].into() } else { events(revision) }
    };
    expect_after(Some(Rule::Lease), |history| {
        history.streams = vec![stream(1, (2..=6).map(only_one).map(response_with))]
    });
    expect_after(Some(Rule::Lease), |history| {
        history.streams = vec![stream(1, (2..=5).map(events).map(response_with))];
        history.calls.push(revoke());
    });
}

#[test]
fn a_sorted_range_is_reported_as_unsupported() {
    let sorted = pb::RangeRequest { sort_order: 2, ..Default::default() };
    expect_with_calls(Some(Rule::Unsupported), [get(25, sorted, 3, kv("a", 2, 3, 2, 0))]);
}
