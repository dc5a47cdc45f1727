//! The registry's commit loop with the namespaces' rules, against a store in memory.
//!
//! That store refuses watches, so the caches stay as they were filled, and every later write makes them stale.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::TargetUnion;
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{Error, pb};
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::patch::PatchType;
use keelson_model::text;
use keelson_model::user::User;
use keelson_registry::{Authorizer, Caller, DeleteOptions, FieldValidation, Hooks, Registry, Target, Write};
use keelson_storage::{Catalog, Reply, Resource, Revision, Settings, Storage, Store, VersionMatch};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::namespaces::NamespaceLifecycle;

/// Keeps no history, and runs only the first operation of a transaction.
#[derive(Default)]
struct MemoryStore(Mutex<Content>);

#[derive(Default)]
struct Content {
    revision: i64,
    keys: BTreeMap<Bytes, KeyValue>,
}

impl Content {
    fn header(&self) -> Option<pb::ResponseHeader> {
        Some(pb::ResponseHeader { revision: self.revision, ..Default::default() })
    }

    fn holds(&self, condition: &pb::Compare) -> bool {
        let mod_revision = self.keys.get(&condition.key).map_or(0, |stored| stored.mod_revision);
        condition.target_union == Some(TargetUnion::ModRevision(mod_revision))
    }
}

impl Store for MemoryStore {
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse> {
        let content = self.0.lock();
        let kvs = if request.range_end.is_empty() {
            Vec::from_iter(content.keys.get(&request.key).cloned())
        } else {
            content.keys.range(request.key..request.range_end).map(|(_, stored)| stored.clone()).collect()
        };
        let response = pb::RangeResponse { header: content.header(), kvs, ..Default::default() };
        Box::pin(async { Ok(response) })
    }

    fn txn(&self, request: pb::TxnRequest) -> Reply<'_, pb::TxnResponse> {
        let mut content = self.0.lock();
        let succeeded = request.compare.iter().all(|condition| content.holds(condition));
        if succeeded {
            content.revision += 1;
        }

        let mut operations = if succeeded { request.success } else { request.failure };
        let mut kvs = Vec::new();
        match operations.remove(0).request.unwrap() {
            Request::RequestPut(pb::PutRequest { key, value, .. }) => {
                let stored = KeyValue { key: key.clone(), value, mod_revision: content.revision, ..Default::default() };
                content.keys.insert(key, stored);
            }
            Request::RequestDeleteRange(delete) => _ = content.keys.remove(&delete.key),
            Request::RequestRange(range) => kvs.extend(content.keys.get(&range.key).cloned()),
            Request::RequestTxn(_) => unreachable!("the server nests no transactions"),
        }

        let response = Some(Response::ResponseRange(pb::RangeResponse { kvs, ..Default::default() }));
        let responses = vec![pb::ResponseOp { response }];
        let response = pb::TxnResponse { header: content.header(), succeeded, responses };
        Box::pin(async { Ok(response) })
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

/// The server's own writes are never authorized.
struct DenyAll;

impl Authorizer for DenyAll {
    fn authorize<'a>(&'a self, _: &'a Catalog, _: &'a User, _: &'a Attributes<'a>) -> BoxFuture<'a, Decision> {
        Box::pin(async { Decision::Deny(String::new()) })
    }
}

/// The revision in a write's answer, or the HTTP code of its error.
type Answer = Result<i64, u16>;

/// A registry on a `MemoryStore`. Its methods take `NAME` for a namespace, and `NAMESPACE/NAME` for a ConfigMap.
struct Cluster {
    registry: Registry,
    store: Arc<MemoryStore>,
}

impl Cluster {
    /// The caches know the namespace `n`, and the ConfigMap `n/a` with `k: old` at revision 2.
    async fn new() -> Self {
        let store = Arc::new(MemoryStore::default());
        let storage = Storage::open(Arc::clone(&store) as Arc<dyn Store>, "/registry").await.unwrap();
        let hooks = Hooks {
            authorizer: Arc::new(DenyAll),
            admission: Vec::new(),
            commit_hooks: Vec::new(),
            namespaces: Arc::new(NamespaceLifecycle),
        };
        let registry = Registry::new(Arc::new(Catalog::new(Settings::new(storage))), hooks);
        let cluster = Self { registry, store };
        cluster.create("n", json!({})).await.unwrap();
        cluster.create("n/a", json!({"data": {"k": "old"}})).await.unwrap();
        cluster.registry.catalog().fill().await.unwrap();
        cluster
    }

    fn resource_of(&self, key: &str) -> Arc<Resource> {
        let plural = if key.contains('/') { "configmaps" } else { "namespaces" };
        self.registry.catalog().resource("v1", plural).unwrap()
    }

    async fn create(&self, key: &str, mut object: Value) -> Answer {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        object["metadata"]["name"] = name.into();
        let outcome = self.registry.create(&self.resource_of(key), namespace, object, &Caller::server()).await;
        outcome.map(|entry| entry.revision.get()).map_err(|status| status.code.as_u16())
    }

    async fn write(&self, key: &str, write: Write) -> Answer {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let resource = self.resource_of(key);
        let outcome = self.registry.commit(Target::new(&resource, namespace, name), &write, &Caller::server()).await;
        outcome.map(|committed| committed.entry.revision.get()).map_err(|status| status.code.as_u16())
    }

    async fn delete(&self, key: &str) -> Answer {
        self.write(key, Write::Delete(DeleteOptions::default())).await
    }
}

fn merge_patch(patch: Value) -> Write {
    let patch = text::from_json(patch.to_string().as_bytes()).unwrap();
    Write::Patch { kind: PatchType::Merge, patch, strictness: FieldValidation::Strict }
}

#[tokio::test]
async fn a_stale_cache_never_decides_an_outcome() {
    let cluster = Cluster::new().await;
    let set =
        |version: &str, value| merge_patch(json!({"metadata": {"resourceVersion": version}, "data": {"k": value}}));
    assert_eq!(cluster.write("n/a", set("", "new")).await, Ok(3));
    assert_eq!(cluster.write("n/a", set("", "new")).await, Ok(3), "no change to the live object");
    assert_eq!(cluster.write("n/a", set("", "old")).await, Ok(4), "no change only to the cached one");
    assert_eq!(cluster.write("n/a", set("2", "x")).await, Err(409), "the cached version is stale");
    assert_eq!(cluster.write("n/a", set("4", "x")).await, Ok(5), "the live version is not");
    let latest = cluster.resource_of("n/a").get("n", "a", VersionMatch::Latest).await.unwrap();
    assert_eq!(latest.revision, Revision::new(5));

    assert_eq!(cluster.delete("n/a").await, Ok(5));
    assert_eq!(cluster.write("n/a", set("", "old")).await, Err(404));
    assert_eq!(cluster.create("n/a", json!({})).await, Ok(7), "it exists only in the cache");
}

#[tokio::test]
async fn a_create_goes_by_the_live_namespace() {
    let cluster = Cluster::new().await;
    assert_eq!(cluster.create("m/b", json!({})).await, Err(404));
    cluster.create("m", json!({})).await.unwrap();
    assert_eq!(cluster.create("m/b", json!({})).await, Ok(4));
    cluster.delete("n").await.unwrap();
    assert_eq!(cluster.create("n/b", json!({})).await, Err(403));
}

#[tokio::test]
async fn the_last_finalizer_takes_the_object_with_it() {
    let cluster = Cluster::new().await;
    let set_finalizers = |names: Value| merge_patch(json!({"metadata": {"finalizers": names}}));
    cluster.write("n/a", set_finalizers(json!(["a.b/c"]))).await.unwrap();
    assert_eq!(cluster.delete("n/a").await, Ok(4));
    assert_eq!(cluster.delete("n/a").await, Ok(4), "a second delete changes nothing");
    assert_eq!(cluster.write("n/a", set_finalizers(json!(["a.b/d"]))).await, Err(422));
    cluster.write("n/a", set_finalizers(Value::Null)).await.unwrap();
    assert_eq!(cluster.store.0.lock().keys.keys().collect::<Vec<_>>(), ["/registry/namespaces/n"]);
}
