//! Reads and replays against a store that never changes.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use keelson_api::mvcc::KeyValue;
use keelson_api::{Error, pb};

use crate::cache::{Cause, Filter, Selectors, Unreadable};
use crate::store_history::{KeyState, PastChange};
use crate::{Catalog, ListOptions, Replay, Reply, Resource, Revision, Settings, Storage, Store, VersionMatch};

/// The revision of the store and of each of its keys.
const REVISION: i64 = 2;

/// Answers reads from keys in order, and refuses everything else.
struct FixedStore(Vec<KeyValue>);

impl Store for FixedStore {
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse> {
        let is_asked_for = |stored: &&KeyValue| {
            stored.key == request.key || (request.key < stored.key && stored.key < request.range_end)
        };
        let kvs = self.0.iter().filter(is_asked_for).cloned().collect();
        let header = Some(pb::ResponseHeader { revision: REVISION, ..Default::default() });
        Box::pin(async move { Ok(pb::RangeResponse { header, kvs, ..Default::default() }) })
    }

    fn txn(&self, _: pb::TxnRequest) -> Reply<'_, pb::TxnResponse> {
        Box::pin(async { Err(Error::NotCapable) })
    }

    fn compact(&self, _: pb::CompactionRequest) -> Reply<'_, pb::CompactionResponse> {
        Box::pin(async { Err(Error::NotCapable) })
    }

    fn lease_grant(&self, _: pb::LeaseGrantRequest) -> Reply<'_, pb::LeaseGrantResponse> {
        Box::pin(async { Err(Error::NotCapable) })
    }

    fn status(&self) -> Reply<'_, pb::StatusResponse> {
        Box::pin(async { Ok(pb::StatusResponse::default()) })
    }

    fn watch(
        &self,
        _: BoxStream<'static, pb::WatchRequest>,
    ) -> Reply<'_, BoxStream<'static, Result<pb::WatchResponse, Error>>> {
        Box::pin(async { Err(Error::NotCapable) })
    }
}

fn config_map(key: &str, value: &'static str) -> KeyValue {
    let key = format!("/registry/configmaps/{key}").into();
    KeyValue { key, value: value.into(), mod_revision: REVISION, ..Default::default() }
}

/// The ConfigMaps of a store that holds `others` and then a readable `n/a`, with the cache filled.
async fn config_maps(mut others: Vec<KeyValue>) -> Arc<Resource> {
    others.push(config_map("n/a", r#"{"metadata": {"namespace": "n", "name": "a"}}"#));
    let storage = Storage::open(Arc::new(FixedStore(others)), "/registry").await.unwrap();
    let resource = Catalog::new(Settings::new(storage)).resource("v1", "configmaps").unwrap();
    resource.ready().await.unwrap();
    resource
}

#[tokio::test]
async fn an_undecodable_value_is_named_and_never_taken_for_absent() {
    let resource = config_maps(vec![config_map("n/0", "junk")]).await;
    let error = resource.get("n", "0", VersionMatch::NotOlderThan(Revision::ZERO)).await.err().unwrap();
    assert!(error.to_string().contains("/registry/configmaps/n/0"), "{error}");
    assert!(resource.cached("n", "0").is_err() && resource.all_cached("n").is_err());
    assert_eq!(resource.all_readable("n").len(), 1);
    assert!(resource.all_cached("m").unwrap().is_empty());
    for (fields, is_listed) in [("", false), ("metadata.name=a", true)] {
        let filter = Filter::new(&resource.kind, Selectors { namespace: "n", fields, ..Selectors::default() }).unwrap();
        assert_eq!(resource.list(&ListOptions::latest(filter)).await.is_ok(), is_listed, "{fields}");
    }
}

#[tokio::test]
async fn a_replay_passes_over_an_undecodable_value_only_if_another_has_replaced_it() {
    let resource = config_maps(Vec::new()).await;
    // The cache has `n/a` at revision 2, as if its encryption key had arrived while the replay was decoding.
    for (revision, expected_progress) in [(1, 2), (2, 1)] {
        let stored = KeyValue { mod_revision: revision, ..config_map("n/a", "") };
        let unreadable = Unreadable::new(&stored, Cause::Decoding("no key fits".to_owned()));
        let new = KeyState::Unreadable(Arc::new(unreadable));
        let change = PastChange { key: "n/a".into(), revision: Revision::new(revision), old: KeyState::Absent, new };
        let mut replay = Replay::new(Arc::clone(&resource), Arc::new(Filter::in_namespace("n")), Revision::ZERO);
        assert!(replay.advance(vec![change], Revision::new(REVISION)).is_empty());
        assert_eq!(replay.revision().get(), expected_progress, "a value of revision {revision}");
    }
}

#[tokio::test]
async fn json_of_another_version_is_converted_only_if_its_fields_have_the_right_types() {
    let autoscaler = |name: &str, spec: &str| KeyValue {
        key: format!("/registry/horizontalpodautoscalers/n/{name}").into(),
        value: format!(r#"{{"apiVersion": "autoscaling/v1", "metadata": {{"name": "{name}"}}, "spec": {spec}}}"#)
            .into(),
        mod_revision: REVISION,
        ..Default::default()
    };
    let values = vec![autoscaler("bad", r#""text""#), autoscaler("good", r#"{"targetCPUUtilizationPercentage": 7}"#)];
    let storage = Storage::open(Arc::new(FixedStore(values)), "/registry").await.unwrap();
    let catalog = Catalog::new(Settings::new(storage));
    let resource = catalog.resource("autoscaling/v2", "horizontalpodautoscalers").unwrap();
    resource.ready().await.unwrap();

    assert!(resource.cached("n", "bad").is_err());
    let good = resource.cached("n", "good").unwrap().unwrap();
    assert_eq!(good.shared()["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], 7);
}
