//! The graph, fed with events in orders that a cluster gives only by chance.

use std::sync::Arc;

use serde_json::{Value, json};

use super::graph::{FOREGROUND, Graph, Place};
use crate::discovery::Resource;
use crate::informers::Event;
use crate::object::Object;

fn things() -> Arc<Resource> {
    let id = "things".into();
    let kind = "Thing".into();
    let versions = vec!["v1".into()];
    Arc::new(Resource { id, kind, versions, namespaced: true, ..Resource::default() })
}

/// Its name is its UID, and it blocks its owners.
fn thing(name: &str, owners: &[&str], waits: bool) -> Object {
    let owner =
        |name| json!({"apiVersion": "v1", "kind": "Thing", "name": name, "uid": name, "blockOwnerDeletion": true});
    let owners: Value = owners.iter().map(owner).collect();
    let mut metadata = json!({"name": name, "uid": name, "namespace": "n", "ownerReferences": owners});
    if waits {
        (metadata["deletionTimestamp"], metadata["finalizers"]) = ("now".into(), json!([FOREGROUND]));
    }
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

#[test]
fn a_known_owner_vouches_only_for_dependents_that_name_it_rightly() {
    let mut graph = Graph::default();
    let things = things();
    assert_eq!(graph.observe(&things, Event::Present(&thing("first", &["owner"], false))), ["first".into()]);
    assert!(graph.confirm("owner", Place::of(&things, &thing("owner", &[], false).metadata), graph.clock()));
    assert!(graph.observe(&things, Event::Present(&thing("second", &["owner"], false))).is_empty());
    let mut abroad = thing("abroad", &["owner"], false);
    abroad.metadata.namespace = "other".into();
    assert_eq!(graph.observe(&things, Event::Present(&abroad)), ["abroad".into()]);
}

#[test]
fn a_late_read_does_not_revive_a_deleted_owner() {
    let mut graph = Graph::default();
    let things = things();
    let owner = thing("owner", &[], false);
    graph.observe(&things, Event::Present(&thing("dependent", &["owner"], false)));
    assert_eq!(graph.observe(&things, Event::Deleted(&owner)), ["dependent".into()]);
    graph.confirm("owner", Place::of(&things, &owner.metadata), graph.clock());
    assert!(!graph.is_safe("dependent"));
}

#[test]
fn a_new_list_reveals_deletions_that_were_missed() {
    let mut graph = Graph::default();
    let things = things();
    let [dependent, owner, blocker, waiting] =
        [thing("d", &["o"], false), thing("o", &[], false), thing("b", &["w"], false), thing("w", &[], true)];
    for object in [&dependent, &owner, &blocker, &waiting] {
        graph.observe(&things, Event::Present(object));
    }
    assert!(graph.is_safe("d") && graph.is_blocked("w"));
    for event in [Event::Listing, Event::Present(&dependent), Event::Present(&waiting)] {
        assert!(graph.observe(&things, event).is_empty());
    }
    assert_eq!(graph.observe(&things, Event::Listed), ["w".into(), "d".into()]);
    assert!(!graph.is_safe("d") && !graph.is_blocked("w"));
}

#[test]
fn a_cycle_does_not_wait_for_itself_but_a_chain_goes_from_the_bottom() {
    let mut graph = Graph::default();
    let things = things();
    for object in [thing("a", &[], true), thing("b", &["a"], true), thing("c", &["b"], true)] {
        graph.observe(&things, Event::Present(&object));
    }
    assert_eq!(["a", "b", "c"].map(|uid| graph.is_blocked(uid)), [true, true, false]);
    graph.observe(&things, Event::Present(&thing("a", &["c"], true)));
    assert_eq!(["a", "b", "c"].map(|uid| graph.is_blocked(uid)), [false; 3]);
}
