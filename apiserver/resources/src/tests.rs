//! The commit loop against a store of single keys. The store refuses watches, so each test decides how stale the cache is.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::mvcc::KeyValue;
use keelson_api::pb::compare::TargetUnion;
use keelson_api::pb::{request_op::Request, response_op::Response};
use keelson_api::{Error, pb};
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::user::User;
use keelson_model::{patch, text};
use keelson_registry::{Authorizer, Caller, DeleteOptions, FieldValidation, Hooks, Registry, Target, Write};
use keelson_storage::{Catalog, Reply, Resource, Revision, Settings, Storage, Store, VersionMatch};
use parking_lot::Mutex;
use serde_json::{Value, json};

use futures_util::future::BoxFuture;

use crate::namespaces::NamespaceLifecycle;

#[derive(Default)]
struct Keys(Mutex<(i64, BTreeMap<Bytes, KeyValue>)>);

fn header(revision: i64) -> Option<pb::ResponseHeader> {
    Some(pb::ResponseHeader { revision, ..Default::default() })
}

impl Store for Keys {
    fn range(&self, request: pb::RangeRequest) -> Reply<'_, pb::RangeResponse> {
        let (revision, keys) = &*self.0.lock();
        let end = if request.range_end.is_empty() {
            [&request.key[..], b"\0"].concat().into()
        } else {
            request.range_end
        };
        let kvs = keys.range(request.key..end).map(|(_, stored)| stored.clone()).collect();
        let response = pb::RangeResponse { header: header(*revision), kvs, ..Default::default() };
        Box::pin(async { Ok(response) })
    }

    fn txn(&self, mut request: pb::TxnRequest) -> Reply<'_, pb::TxnResponse> {
        let (revision, keys) = &mut *self.0.lock();
        let succeeded = request.compare.iter().all(|compare| {
            let actual = keys.get(&compare.key).map_or(0, |stored| stored.mod_revision);
            compare.target_union == Some(TargetUnion::ModRevision(actual))
        });
        *revision += i64::from(succeeded);
        let mut kvs = Vec::new();
        match if succeeded {
            request.success.remove(0)
        } else {
            request.failure.remove(0)
        }
        .request
        .unwrap()
        {
            Request::RequestPut(pb::PutRequest { key, value, .. }) => {
                keys.insert(key.clone(), KeyValue { key, value, mod_revision: *revision, ..Default::default() });
            }
            Request::RequestDeleteRange(delete) => drop(keys.remove(&delete.key)),
            Request::RequestRange(range) => kvs.extend(keys.get(&range.key).cloned()),
            Request::RequestTxn(_) => unreachable!("the server nests no transactions"),
        }
        let response = Some(Response::ResponseRange(pb::RangeResponse { kvs, ..Default::default() }));
        let response =
            pb::TxnResponse { header: header(*revision), succeeded, responses: vec![pb::ResponseOp { response }] };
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

struct Plane {
    registry: Registry,
    keys: Arc<Keys>,
}

impl Plane {
    /// The cache knows the namespace `n`, and the ConfigMap `n/a` with `k: old` at revision 2.
    async fn new() -> Self {
        let keys = Arc::new(Keys::default());
        let storage = Storage::open(Arc::clone(&keys) as Arc<dyn Store>, "/registry").await.unwrap();
        let hooks = Hooks {
            authorizer: Arc::new(DenyAll),
            admission: Vec::new(),
            commit_hooks: Vec::new(),
            namespaces: Arc::new(NamespaceLifecycle),
        };
        let catalog = Arc::new(Catalog::new(Settings::new(storage)));
        let plane = Self { registry: Registry::new(catalog, hooks), keys };
        plane.create("n", json!({})).await.unwrap();
        plane.create("n/a", json!({"data": {"k": "old"}})).await.unwrap();
        plane.registry.catalog().fill().await.unwrap();
        plane
    }

    fn config_maps(&self) -> Arc<Resource> {
        self.registry.catalog().resource("v1", "configmaps").unwrap()
    }

    /// A namespace or a ConfigMap, by the form of `key`.
    fn place<'a>(&self, key: &'a str) -> (Arc<Resource>, &'a str, &'a str) {
        match key.split_once('/') {
            Some((namespace, name)) => (self.config_maps(), namespace, name),
            None => (Arc::clone(self.registry.catalog().namespaces()), "", key),
        }
    }

    /// Gives the answer's revision or the error's code.
    async fn create(&self, key: &str, mut object: Value) -> Result<i64, u16> {
        let (resource, namespace, name) = self.place(key);
        object["metadata"]["name"] = name.into();
        let outcome = self.registry.create(&resource, namespace, object, &Caller::server()).await;
        outcome.map(|entry| entry.revision.get()).map_err(|status| status.code.as_u16())
    }

    async fn write(&self, key: &str, write: Write) -> Result<i64, u16> {
        let (resource, namespace, name) = self.place(key);
        let outcome = self.registry.commit(Target::new(&resource, namespace, name), &write, &Caller::server()).await;
        outcome.map(|committed| committed.entry.revision.get()).map_err(|status| status.code.as_u16())
    }
}

fn merge(patch: Value) -> Write {
    let patch = text::from_json(patch.to_string().as_bytes()).unwrap();
    Write::Patch { kind: patch::PatchType::Merge, patch, strictness: FieldValidation::Strict }
}

#[tokio::test]
async fn a_stale_cache_never_decides_an_outcome() {
    let plane = Plane::new().await;
    let set = |version: &str, value| merge(json!({"metadata": {"resourceVersion": version}, "data": {"k": value}}));
    assert_eq!(plane.write("n/a", set("", "new")).await, Ok(3));
    assert_eq!(plane.write("n/a", set("", "new")).await, Ok(3), "no change to the live object");
    assert_eq!(plane.write("n/a", set("", "old")).await, Ok(4), "no change only to the cached one");
    assert_eq!(plane.write("n/a", set("2", "x")).await, Err(409), "the cached version is stale");
    assert_eq!(plane.write("n/a", set("4", "x")).await, Ok(5), "the live version is not");
    assert_eq!(plane.config_maps().get("n", "a", VersionMatch::Latest).await.unwrap().revision, Revision::new(5));

    assert_eq!(plane.write("n/a", Write::Delete(DeleteOptions::default())).await, Ok(5));
    assert_eq!(plane.write("n/a", set("", "old")).await, Err(404));
    assert_eq!(plane.create("n/a", json!({})).await, Ok(7), "it exists only in the cache");
}

#[tokio::test]
async fn a_create_goes_by_the_live_namespace() {
    let plane = Plane::new().await;
    assert_eq!(plane.create("m/b", json!({})).await, Err(404));
    plane.create("m", json!({})).await.unwrap();
    assert_eq!(plane.create("m/b", json!({})).await, Ok(4));
    plane.write("n", Write::Delete(DeleteOptions::default())).await.unwrap();
    assert_eq!(plane.create("n/b", json!({})).await, Err(403));
}

#[tokio::test]
async fn the_last_finalizer_takes_the_object_with_it() {
    let plane = Plane::new().await;
    let finalizers = |names: Value| merge(json!({"metadata": {"finalizers": names}}));
    let delete = || Write::Delete(DeleteOptions::default());
    plane.write("n/a", finalizers(json!(["a.b/c"]))).await.unwrap();
    assert_eq!([plane.write("n/a", delete()).await, plane.write("n/a", delete()).await], [Ok(4), Ok(4)]);
    assert_eq!(plane.write("n/a", finalizers(json!(["a.b/d"]))).await, Err(422));
    plane.write("n/a", finalizers(Value::Null)).await.unwrap();
    assert_eq!(plane.keys.0.lock().1.keys().collect::<Vec<_>>(), ["/registry/namespaces/n"]);
}
