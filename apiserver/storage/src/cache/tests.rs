use std::collections::BTreeMap;
use std::iter;

use keelson_api::mvcc::KeyValue;
use keelson_kinds::Kind;
use serde_json::{Value, json};

use super::*;

/// What a cache should hold, by key.
type Model = BTreeMap<Arc<str>, Arc<Entry>>;

fn secrets() -> Kind {
    keelson_kinds::stored().find(|kind| kind.names.plural == "secrets").unwrap()
}

fn entry(key: &str, revision: i64, object: &Value) -> Arc<Entry> {
    Arc::new(Entry::from_object(&secrets(), key.into(), Revision::new(revision), object).unwrap())
}

/// Gives the cache one change, at its next revision.
fn apply(cache: &WatchCache, key: &str, content: Content) {
    let revision = cache.revision().next();
    cache.advance(vec![Update { key: key.into(), revision, content }], revision);
}

fn put(cache: &WatchCache, key: &str, object: &Value) {
    apply(cache, key, Content::Object(entry(key, cache.revision().next().get(), object)));
}

fn filter(namespace: &str, labels: &str, fields: &str) -> Arc<Filter> {
    Arc::new(Filter::new(&secrets(), Selectors { namespace, name: "", labels, fields }).unwrap())
}

fn everything() -> Arc<Filter> {
    Arc::new(Filter::everything())
}

fn drain(watch: &mut Watch) -> Vec<WatchEvent> {
    assert!(watch.catch_up());
    iter::from_fn(|| watch.pop()).collect()
}

fn revisions<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>) -> Vec<Revision> {
    entries.map(|entry| entry.revision).collect()
}

#[test]
fn leaving_a_selector_shows_the_last_match_with_the_new_version() {
    let cache = Arc::new(WatchCache::default());
    let revision = Revision::new(9);
    let content = Content::Object(entry("n/a", 9, &json!({"metadata": {"labels": {"k": "in"}}})));
    cache.replace(vec![Update { key: "n/a".into(), revision, content }], revision);
    let mut watch = cache.watch(filter("n", "k=in", ""), Start::After(revision)).unwrap().unwrap();

    put(&cache, "n/a", &json!({"metadata": {"labels": {"k": "out"}}}));
    let [event] = &drain(&mut watch)[..] else { panic!("one event") };
    assert_eq!(event.event_type, EventType::Deleted);
    assert_eq!(event.entry.metadata_json(), br#"{"resourceVersion":"10","labels":{"k":"in"}}"#);
}

#[test]
fn snapshots_and_watches_agree_with_a_plain_map() {
    let seed = 7;
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let filters = [
        everything(),
        filter("a", "", ""),
        filter("", "k=0", ""),
        filter("", "", "type=1"),
        filter("a-b", "", "metadata.name=3"),
    ];
    let cache = Arc::new(WatchCache::default());
    let mut model = Model::new();
    let mut model_by_revision = vec![model.clone()];
    // Each with what its client knows at its start.
    let mut watches = Vec::new();

    for _ in 0..600 {
        let key = format!("{}/{}", ["a", "a-b"][random.usize(..2)], random.u8(..70));
        let label = random.u8(..2).to_string();
        let secret_type = random.u8(..2).to_string();
        if random.u8(..4) == 0 {
            apply(&cache, &key, Content::Deleted);
            model.remove(&*key);
        } else {
            put(&cache, &key, &json!({"metadata": {"labels": {"k": label}}, "type": secret_type}));
            model.insert(key.as_str().into(), cache.get(&key).unwrap());
        }
        model_by_revision.push(model.clone());

        if random.u8(..20) == 0 {
            let filter = Arc::clone(&filters[random.usize(..filters.len())]);
            let from = random.usize(..model_by_revision.len());
            let (start, known) = if from.is_multiple_of(2) {
                (Start::After(Revision::new(from as i64)), model_by_revision[from].clone())
            } else {
                (Start::State, Model::new())
            };
            watches.push((cache.watch(filter, start).unwrap().unwrap(), known));
        }
    }

    for (revision, expected) in (0..).zip(&model_by_revision) {
        let snapshot = cache.snapshot_at(Revision::new(revision)).unwrap();
        assert_eq!(revisions(snapshot.objects_in(&KeyRange::ALL)), revisions(expected.values()));
        let in_namespace = expected.values().filter(|entry| entry.namespace() == "a");
        assert_eq!(revisions(snapshot.objects_in(&KeyRange::namespace("a"))), revisions(in_namespace));
    }

    assert!(!watches.is_empty());
    for (mut watch, mut known) in watches {
        let filter = Arc::clone(&watch.watcher.filter);
        known.retain(|_, entry| filter.matches(entry));
        for WatchEvent { event_type, entry } in drain(&mut watch) {
            let before = match event_type {
                EventType::Deleted => known.remove(&entry.key),
                _ => known.insert(Arc::clone(&entry.key), entry),
            };
            assert_eq!(before.is_none(), event_type == EventType::Added);
        }
        assert_eq!(revisions(known.values()), revisions(model.values().filter(|entry| filter.matches(entry))));
    }
}

#[test]
fn a_slow_watcher_is_closed_and_then_older_than_the_history() {
    let cache = Arc::new(WatchCache::default());
    let mut slow = cache.watch(everything(), Start::State).unwrap().unwrap();
    let mut quick = cache.watch(everything(), Start::State).unwrap().unwrap();
    let large = entry("n/a", 1, &json!({"type": "x".repeat(4 << 20)}));
    for _ in 0..10 {
        apply(&cache, "n/a", Content::Object(Arc::clone(&large)));
        assert_eq!(drain(&mut quick).len(), 1);
    }

    assert!(!slow.catch_up());
    assert_eq!(slow.revision(), Revision::ZERO);
    assert_eq!(quick.revision(), Revision::new(10));
    assert!(cache.watch(everything(), Start::After(Revision::ZERO)).unwrap().is_none());
    assert!(cache.snapshot_at(Revision::ZERO).is_none());
    assert!(cache.snapshot_at(Revision::new(11)).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_read_asks_for_progress_and_gives_up_in_the_end() {
    let cache = WatchCache::default();
    let revision = Revision::new(5);
    let reflector = async {
        cache.wants_progress.notified().await;
        cache.advance(Vec::new(), revision);
    };
    let (has_reached, ()) = tokio::join!(cache.wait_for_revision(revision), reflector);
    assert!(has_reached);
    assert!(!cache.wait_for_revision(revision.next()).await);
}

#[test]
fn what_a_store_repeats_or_reports_late_does_not_move_the_cache_back() {
    let cache = WatchCache::default();
    put(&cache, "n/a", &json!({"type": "first"}));
    put(&cache, "n/a", &json!({"type": "second"}));

    let revision = Revision::new(1);
    cache.advance(vec![Update { key: "n/a".into(), revision, content: Content::Deleted }], revision);
    cache.advance(Vec::new(), Revision::ZERO);
    assert_eq!(cache.revision(), Revision::new(2));
    assert_eq!(cache.get("n/a").unwrap().revision, Revision::new(2));
}

#[test]
#[should_panic(expected = "an event of revision 1 follows revision 2")]
fn updates_out_of_order_are_a_bug() {
    let deletion = |number| Update { key: "n/a".into(), revision: Revision::new(number), content: Content::Deleted };
    WatchCache::default().advance(vec![deletion(2), deletion(1)], Revision::new(2));
}

#[test]
fn an_unreadable_value_fails_only_the_watchers_that_might_want_it() {
    let cache = Arc::new(WatchCache::default());
    let watch = |filter, start| cache.watch(filter, start).map(Option::unwrap);
    let mut covering = watch(filter("n", "k=v", ""), Start::State).unwrap();
    let mut elsewhere = watch(filter("m", "", ""), Start::State).unwrap();
    let mut by_name = watch(filter("n", "", "metadata.name=b"), Start::State).unwrap();
    let object = json!({"metadata": {"labels": {"k": "v"}}});
    put(&cache, "n/a", &object);
    let stored = KeyValue { key: "/secrets/n/a".into(), mod_revision: 2, ..Default::default() };
    apply(
        &cache,
        "n/a",
        Content::Unreadable(Arc::new(Unreadable::new(&stored, Cause::Decoding("no key".into())))),
    );

    assert!(!covering.catch_up());
    assert_eq!(Vec::from_iter(covering.ready().iter().map(|event| event.event_type)), [EventType::Added]);
    assert!(covering.take_failure().unwrap().message.contains("/secrets/n/a"));
    assert!(drain(&mut elsewhere).is_empty());
    assert!(drain(&mut by_name).is_empty());
    assert!(cache.lookup("n/a").is_err());
    assert!(watch(everything(), Start::State).is_err());
    let mut skipping = watch(everything(), Start::ReadableState).unwrap();

    cache.recover(vec![entry("n/a", 1, &object)]);
    assert!(cache.lookup("n/a").is_err(), "an earlier version is no substitute");
    cache.recover(vec![entry("n/a", 2, &object)]);
    assert_eq!(cache.lookup("n/a").unwrap().unwrap().revision, Revision::new(2));
    assert!(!skipping.catch_up());
    assert!(cache.snapshot_at(Revision::new(1)).is_none(), "the history has no event for the change");
}
