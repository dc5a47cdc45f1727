//! Conversion between versions by a webhook, whose answer may change anything but an object's identity.

use std::sync::{Arc, Weak};
use std::time::Duration;

use keelson_kinds::common::{self, FieldRef};
use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, Status};
use keelson_registry::HookFuture;
use keelson_resources::services::WebhookClient;
use keelson_storage::{Catalog, Converter};
use serde_json::{Value, json};

use crate::crd::definition::conversion::review_version;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A call ends with the object that takes it past this size, which keeps answers within what the client reads.
const CALL_BYTES: usize = 1 << 20;

pub struct Webhook {
    client: Value,
    /// The `apiVersion` of ConversionReview.
    review: String,
    webhooks: Arc<WebhookClient>,
    catalog: Weak<Catalog>,
}

impl Webhook {
    pub fn new(conversion: &Value, webhooks: Arc<WebhookClient>, catalog: Weak<Catalog>) -> Self {
        let review = format!("apiextensions.k8s.io/{}", review_version(conversion).unwrap_or("v1"));
        Self { client: conversion["webhook"]["clientConfig"].clone(), review, webhooks, catalog }
    }

    /// `Err` completes the sentence "conversion webhook for KIND".
    async fn call(&self, objects: Vec<Value>, api_version: &str) -> Result<Vec<Value>, String> {
        let catalog = self.catalog.upgrade().ok_or("failed: the server is stopping")?;
        let request = json!({"uid": uuid::Uuid::new_v4().to_string(), "desiredAPIVersion": api_version});
        let mut review = json!({"apiVersion": self.review, "kind": "ConversionReview", "request": request});
        review["request"].set("objects", objects);
        let answer = self.webhooks.post(&catalog, &self.client, &review, TIMEOUT).await;
        converted(&review, answer.map_err(|why| format!("failed: {why}"))?)
    }
}

impl Converter for Webhook {
    fn convert<'a>(&'a self, objects: Vec<Value>, api_version: &'a str) -> HookFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let mut done = Vec::with_capacity(objects.len());
            let mut waiting = objects.into_iter();
            while let Some(first) = waiting.next() {
                let subject = format!("{}, Kind={}", first["apiVersion"].text(), first["kind"].text());
                let mut batch = vec![first];
                let mut bytes = 0;
                while let Some(next) = (bytes < CALL_BYTES).then(|| waiting.next()).flatten() {
                    bytes += next.to_string().len();
                    batch.push(next);
                }
                let failed = |why| Status::internal(format!("conversion webhook for {subject} {why}"));
                done.append(&mut self.call(batch, api_version).await.map_err(failed)?);
            }
            Ok(done)
        })
    }
}

fn converted(review: &Value, mut answer: Value) -> Result<Vec<Value>, String> {
    check_answer(review, &answer).map_err(|why| format!("failed: {why}"))?;
    let request = &review["request"];
    let originals = request["objects"].items();
    let mut objects = answer["response"].take_field("convertedObjects");
    if objects.items().len() != originals.len() {
        return Err(format!("returned {} objects, expected {}", objects.items().len(), originals.len()));
    }
    let mut adopted = Vec::with_capacity(originals.len());
    for (index, (object, original)) in objects.items_mut().iter_mut().zip(originals).enumerate() {
        // Upstream words the faults of one object and of a list's items differently.
        let place = |alone: &str, in_list: &str| match originals.len() {
            1 => format!("returned invalid {alone}"),
            _ => format!("returned invalid {in_list} at index {index}"),
        };
        check_type(object, original, request["desiredAPIVersion"].text())
            .map_err(|why| format!("{}: {why}", place("object at index 0", "converted object")))?;
        check_identity(object, original).map_err(|why| format!("{}: {why}", place("object", "converted object")))?;
        let object = adopt(object.take(), original);
        adopted.push(object.map_err(|why| format!("{}: {why}", place("metadata", "metadata in object")))?);
    }
    Ok(adopted)
}

/// An answer in `v1beta1` need not echo the request.
fn check_answer(review: &Value, answer: &Value) -> Result<(), String> {
    let must_echo = review["apiVersion"] == crate::crd::definition::API_VERSION;
    let type_of = |review: &Value| format!("{:.256}, Kind={:.256}", review["apiVersion"].text(), review["kind"].text());
    if must_echo && type_of(answer) != type_of(review) {
        return Err(format!("expected webhook response of {}, got {}", type_of(review), type_of(answer)));
    }
    let response = &answer["response"];
    if !response.is_object() {
        return Err("no response provided".to_owned());
    }
    let uid = &review["request"]["uid"];
    if must_echo && response["uid"] != *uid {
        return Err(format!("expected response.uid={uid}, got \"{:.256}\"", response["uid"].text()));
    }
    match (response["result"]["status"].text(), response["result"]["message"].text()) {
        ("Success", _) => Ok(()),
        (status, "") => Err(format!("response.result.status was '{status:.256}', not 'Success'")),
        (_, message) => Err(format!("{message:.4000}")),
    }
}

fn check_type(object: &Value, original: &Value, api_version: &str) -> Result<(), String> {
    for (name, key, expected) in
        [("groupVersion", "apiVersion", api_version), ("kind", "kind", original["kind"].text())]
    {
        if object[key] != expected {
            return Err(format!("invalid {name} (expected {expected}, received {:.256})", object[key].text()));
        }
    }
    Ok(())
}

fn check_identity(object: &Value, original: &Value) -> Result<(), String> {
    for (name, key) in [("name", "name"), ("namespace", "namespace"), ("UID", "uid")] {
        let expected = original["metadata"][key].text();
        let given = object["metadata"][key].text();
        if given != expected {
            return Err(format!("must have the same {name}: {expected} != {given:.256}"));
        }
    }
    Ok(())
}

/// Of the metadata, only changes to labels and annotations are taken.
fn adopt(mut object: Value, original: &Value) -> Result<Value, String> {
    let mut given = object.take_field("metadata");
    let mut metadata = original["metadata"].clone();
    for (key, check) in [
        ("labels", common::validate_labels as fn(FieldRef, &mut FieldErrors)),
        ("annotations", common::validate_annotations),
    ] {
        let map = given.take_field(key);
        let mut errors = FieldErrors::default();
        if map != metadata[key] {
            check(FieldRef::new(&map, key), &mut errors);
        }
        if !(map.is_null() || map.is_object() && map.entries().all(|(_, value)| value.is_string())) {
            return Err(format!("metadata.{key} must be a map of strings"));
        } else if let Some(cause) = errors.items().first() {
            return Err(format!("metadata.{key}: {}", cause["message"].text()));
        }
        metadata.set(key, map);
    }
    object.set("metadata", metadata);
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_may_change_labels_but_not_identity() {
        let object = |version, metadata| json!({"apiVersion": version, "kind": "K", "metadata": metadata});
        let api_version = crate::crd::definition::API_VERSION;
        let head = |key: &str, body| json!({"apiVersion": api_version, "kind": "ConversionReview", key: body});
        let objects = [object("g/v1", json!({"name": "a", "generation": 3}))];
        let review = head("request", json!({"uid": "u", "desiredAPIVersion": "g/v2", "objects": objects}));
        let good = object("g/v2", json!({"name": "a", "generation": 9, "labels": {"k": "v"}}));
        let answer = head("response", json!({"uid": "u", "result": {"status": "Success"}, "convertedObjects": [good]}));
        let expected = object("g/v2", json!({"name": "a", "generation": 3, "labels": {"k": "v"}}));
        assert_eq!(converted(&review, answer.clone()), Ok(vec![expected]));
        for (pointer, wrong) in [
            ("/kind", json!("Other")),
            ("/response/uid", json!("other")),
            ("/response/result/status", json!("Failure")),
            ("/response/convertedObjects", json!([])),
            ("/response/convertedObjects/0", json!(1)),
            ("/response/convertedObjects/0/apiVersion", json!("g/v1")),
            ("/response/convertedObjects/0/metadata/name", json!("b")),
            ("/response/convertedObjects/0/metadata/labels/k", json!("not a label")),
            ("/response/convertedObjects/0/metadata/labels/k", json!(1)),
        ] {
            let mut answer = answer.clone();
            *answer.pointer_mut(pointer).unwrap() = wrong;
            assert!(converted(&review, answer).is_err(), "{pointer}");
        }
    }
}
