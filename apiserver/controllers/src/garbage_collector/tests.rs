//! The graph, fed with events in orders that a cluster gives only by chance.

use std::sync::Arc;

use serde_json::{Value, json};

use super::graph::{FOREGROUND_FINALIZER, Graph, Location};
use crate::discovery::Resource;
use crate::informers::Event;
use crate::object::Object;

fn things() -> Arc<Resource> {
    let id = "things".into();
    let kind = "Thing".into();
    let versions = vec!["v1".into()];
    Arc::new(Resource { id, kind, versions, namespaced: true, ..Resource::default() })
}

/// An object whose UID is its name, and which blocks the deletion of its owners.
fn thing(name: &str, owners: &[&str]) -> Object {
    let owner =
        |name| json!({"apiVersion": "v1", "kind": "Thing", "name": name, "uid": name, "blockOwnerDeletion": true});
    let owners: Value = owners.iter().map(owner).collect();
    let metadata = json!({"name": name, "uid": name, "namespace": "n", "ownerReferences": owners});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

/// The same object while it is being deleted in the foreground.
fn deleting(name: &str, owners: &[&str]) -> Object {
    let mut object = thing(name, owners);
    object.metadata.deletion_timestamp = Some("now".into());
    object.metadata.finalizers = vec![FOREGROUND_FINALIZER.into()];
    object
}

#[test]
fn a_known_owner_vouches_only_for_dependents_that_name_it_rightly() {
    let mut graph = Graph::default();
    let things = things();
    assert_eq!(graph.observe(&things, Event::Applied(&thing("first", &["owner"]))), ["first".into()]);
    assert!(graph.confirm_owner("owner", Location::of(&things, &thing("owner", &[]).metadata), graph.epoch()));
    assert!(graph.observe(&things, Event::Applied(&thing("second", &["owner"]))).is_empty());
    let mut elsewhere = thing("elsewhere", &["owner"]);
    elsewhere.metadata.namespace = "other".into();
    assert_eq!(graph.observe(&things, Event::Applied(&elsewhere)), ["elsewhere".into()]);
}

#[test]
fn a_late_read_does_not_revive_a_deleted_owner() {
    let mut graph = Graph::default();
    let things = things();
    let owner = thing("owner", &[]);
    graph.observe(&things, Event::Applied(&thing("dependent", &["owner"])));
    assert_eq!(graph.observe(&things, Event::Deleted(&owner)), ["dependent".into()]);
    graph.confirm_owner("owner", Location::of(&things, &owner.metadata), graph.epoch());
    assert!(!graph.all_owners_exist("dependent"));
}

#[test]
fn a_new_list_reveals_deletions_that_were_missed() {
    let mut graph = Graph::default();
    let things = things();
    let [dependent, owner, blocker, waiting] =
        [thing("d", &["o"]), thing("o", &[]), thing("b", &["w"]), deleting("w", &[])];
    for object in [&dependent, &owner, &blocker, &waiting] {
        graph.observe(&things, Event::Applied(object));
    }
    assert!(graph.all_owners_exist("d") && graph.is_blocked("w"));
    for event in [Event::ListStarted, Event::Applied(&dependent), Event::Applied(&waiting)] {
        assert!(graph.observe(&things, event).is_empty());
    }
    assert_eq!(graph.observe(&things, Event::ListFinished), ["w".into(), "d".into()]);
    assert!(!graph.all_owners_exist("d") && !graph.is_blocked("w"));
}

#[test]
fn a_cycle_does_not_wait_for_itself_but_a_chain_goes_from_the_bottom() {
    let mut graph = Graph::default();
    let things = things();
    for object in [deleting("a", &[]), deleting("b", &["a"]), deleting("c", &["b"])] {
        graph.observe(&things, Event::Applied(&object));
    }
    assert_eq!(["a", "b", "c"].map(|uid| graph.is_blocked(uid)), [true, true, false]);
    graph.observe(&things, Event::Applied(&deleting("a", &["c"])));
    assert_eq!(["a", "b", "c"].map(|uid| graph.is_blocked(uid)), [false; 3]);
}
