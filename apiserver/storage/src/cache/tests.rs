use std::collections::BTreeMap;
use std::iter;

use serde_json::{Value, json};

use super::*;

fn kind(plural: &str) -> keelson_kinds::Kind {
    keelson_kinds::stored().find(|kind| kind.names.plural == plural).unwrap()
}

fn update(key: &str, revision: Revision, object: Value) -> Update {
    let content = match object {
        Value::Null => Content::Gone,
        _ => {
            let entry = Entry::from_object(&kind("secrets"), key.into(), revision, &object);
            Content::Object(Arc::new(entry.unwrap()))
        }
    };
    Update { key: key.into(), revision, content }
}

fn write(cache: &WatchCache, key: &str, object: Value) {
    let revision = cache.revision().next();
    cache.advance(vec![update(key, revision, object)], revision);
}

fn filter(namespace: &str, labels: &str, fields: &str) -> Arc<Filter> {
    Arc::new(Filter::new(&kind("secrets"), Selectors { namespace, name: "", labels, fields }).unwrap())
}

fn drain(watch: &mut Watch) -> Vec<(EventType, Arc<Entry>)> {
    assert!(watch.catch_up());
    iter::from_fn(|| watch.pop()).map(|event| (event.event_type, event.entry)).collect()
}

#[test]
fn leaving_a_selector_shows_the_last_match_with_the_new_version() {
    let cache = Arc::new(WatchCache::default());
    cache.replace(
        vec![update("n/a", Revision::new(9), json!({"metadata": {"labels": {"k": "in"}}}))],
        Revision::new(9),
    );
    let mut watch = cache.watch(filter("n", "k=in", ""), Start::After(Revision::new(9))).unwrap().unwrap();
    write(&cache, "n/a", json!({"metadata": {"labels": {"k": "out"}}}));
    let [(change, entry)] = &drain(&mut watch)[..] else { panic!("one event") };
    assert_eq!(*change, EventType::Deleted);
    assert_eq!(entry.metadata_json(), br#"{"resourceVersion":"10","labels":{"k":"in"}}"#);
}

#[test]
fn snapshots_and_watches_agree_with_a_plain_map() {
    let seed = 7;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let filters = [("", "", ""), ("a", "", ""), ("", "k=0", ""), ("", "", "type=1"), ("a-b", "", "metadata.name=3")];
    let cache = Arc::new(WatchCache::default());
    let mut states = vec![BTreeMap::new()];
    let mut watches = Vec::new();
    for _ in 0..600 {
        let key = format!("{}/{}", ["a", "a-b"][random.usize(..2)], random.u8(..70));
        let [label, kind] = [(); 2].map(|()| random.u8(..2).to_string());
        let mut state = states[states.len() - 1].clone();
        if random.u8(..4) == 0 {
            write(&cache, &key, Value::Null);
            state.remove(&*key);
        } else {
            write(&cache, &key, json!({"metadata": {"labels": {"k": label}}, "type": kind}));
            state.insert(Arc::<str>::from(&*key), cache.get(&key).unwrap());
        }
        states.push(state);
        if random.u8(..20) == 0 {
            let (namespace, labels, fields) = filters[random.usize(..filters.len())];
            let from = random.usize(..states.len());
            let start = if from.is_multiple_of(2) {
                Start::After(Revision::new(from as i64))
            } else {
                Start::State
            };
            let known = &states[if from.is_multiple_of(2) { from } else { 0 }];
            watches.push((cache.watch(filter(namespace, labels, fields), start).unwrap().unwrap(), known.clone()));
        }
    }
    let versions = |entries: Vec<&Arc<Entry>>| entries.iter().map(|entry| entry.revision).collect::<Vec<_>>();
    for (revision, state) in (0..).map(Revision::new).zip(&states) {
        let snapshot = cache.snapshot_at(revision).unwrap();
        assert_eq!(versions(snapshot.range("", None).collect()), versions(state.values().collect()));
        let wanted = state.values().filter(|entry| entry.namespace() == "a");
        assert_eq!(versions(snapshot.range("a/", Some("a0")).collect()), versions(wanted.collect()));
    }
    assert!(!watches.is_empty());
    for (mut watch, mut known) in watches {
        known.retain(|_, entry| watch.watcher.filter.matches(entry));
        for (change, entry) in drain(&mut watch) {
            let before = match change {
                EventType::Deleted => known.remove(&entry.key),
                _ => known.insert(Arc::clone(&entry.key), entry),
            };
            assert_eq!(before.is_none(), change == EventType::Added);
        }
        let wanted = states[600].values().filter(|entry| watch.watcher.filter.matches(entry));
        assert_eq!(versions(known.values().collect()), versions(wanted.collect()));
    }
}

#[test]
fn a_slow_watcher_is_closed_and_then_older_than_the_history() {
    let cache = Arc::new(WatchCache::default());
    let [mut slow, mut quick] = [(); 2].map(|()| cache.watch(filter("", "", ""), Start::State).unwrap().unwrap());
    let Content::Object(large) = update("n/a", Revision::new(1), json!({"type": "x".repeat(4 << 20)})).content else {
        panic!()
    };
    for revision in (1..=10).map(Revision::new) {
        let content = Content::Object(Arc::clone(&large));
        cache.advance(vec![Update { key: "n/a".into(), revision, content }], revision);
        assert_eq!(drain(&mut quick).len(), 1);
    }
    assert!(!slow.catch_up());
    assert_eq!((slow.revision().get(), quick.revision().get()), (0, 10));
    assert!(cache.watch(filter("", "", ""), Start::After(Revision::new(0))).unwrap().is_none());
    assert!(cache.snapshot_at(Revision::new(0)).is_none() && cache.snapshot_at(Revision::new(11)).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_read_asks_for_progress_and_gives_up_in_the_end() {
    let cache = WatchCache::default();
    let store = async {
        cache.wants_progress.notified().await;
        cache.advance(Vec::new(), Revision::new(5));
    };
    assert!(tokio::join!(cache.wait_for_revision(Revision::new(5)), store).0);
    assert!(!cache.wait_for_revision(Revision::new(6)).await);
}

#[test]
fn an_unreadable_value_fails_only_the_watchers_that_might_want_it() {
    let cache = Arc::new(WatchCache::default());
    let watch = |filter, start| cache.watch(filter, start).map(Option::unwrap);
    let mut covering = watch(filter("n", "k=v", ""), Start::State).unwrap();
    let mut elsewhere = watch(filter("m", "", ""), Start::State).unwrap();
    let mut by_name = watch(filter("n", "", "metadata.name=b"), Start::State).unwrap();
    let object = json!({"metadata": {"labels": {"k": "v"}}});
    write(&cache, "n/a", object.clone());
    let stored = keelson_api::mvcc::KeyValue { key: "/secrets/n/a".into(), mod_revision: 2, ..Default::default() };
    let content = Content::Unreadable(Arc::new(Unreadable::new(&stored, Cause::Decoding("no key".into()))));
    cache.advance(vec![Update { key: "n/a".into(), revision: Revision::new(2), content }], Revision::new(2));

    assert!(!covering.catch_up());
    assert_eq!(Vec::from_iter(covering.ready().iter().map(|event| event.event_type)), [EventType::Added]);
    assert!(covering.take_failure().unwrap().message.contains("/secrets/n/a"));
    assert!(drain(&mut elsewhere).is_empty() && drain(&mut by_name).is_empty());
    assert!(cache.lookup("n/a").is_err() && watch(filter("", "", ""), Start::State).is_err());
    let mut skipping = watch(filter("", "", ""), Start::ReadableState).unwrap();

    let entry = |revision| Arc::new(Entry::from_object(&kind("secrets"), "n/a".into(), revision, &object).unwrap());
    cache.recover(vec![entry(Revision::new(1))]);
    assert!(cache.lookup("n/a").is_err(), "an earlier version is no substitute");
    cache.recover(vec![entry(Revision::new(2))]);
    assert_eq!(cache.lookup("n/a").unwrap().unwrap().revision.get(), 2);
    assert!(!skipping.catch_up());
    assert!(cache.snapshot_at(Revision::new(1)).is_none(), "the history has no event for the change");
}
