//! Conversion between versions by a webhook, whose answer may change anything but an object's identity.

use std::sync::{Arc, Weak};
use std::time::Duration;

use keelson_kinds::common::{self, FieldRef};
use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, Status};
use keelson_registry::HookFuture;
use keelson_resources::services::{WebhookClient, WebhookError};
use keelson_storage::{Catalog, Converter};
use serde_json::{Value, json};

use crate::crd::definition::API_VERSION;
use crate::crd::definition::conversion::review_version;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A batch ends with the object that takes it past this size, so that responses stay within what the client reads.
const BATCH_BYTES: usize = 1 << 20;

/// The conversion webhook of one definition.
pub struct Webhook {
    client_config: Value,
    /// The `apiVersion` of the ConversionReview that is sent.
    review_api_version: String,
    client: Arc<WebhookClient>,
    /// Resolves the webhook's service. It is weak because the catalog owns this converter.
    catalog: Weak<Catalog>,
}

/// Why a call failed. Each message completes the sentence "conversion webhook for KIND".
///
/// Text that comes from the webhook is cut short in these messages.
#[derive(Debug, thiserror::Error)]
enum CallError {
    #[error("failed: the server is stopping")]
    Stopping,
    #[error("failed: {0}")]
    Request(WebhookError),
    #[error("failed: expected webhook response of {expected}, got {actual}")]
    WrongReviewType { expected: String, actual: String },
    #[error("failed: no response provided")]
    NoResponse,
    #[error("failed: expected response.uid={expected}, got \"{actual:.256}\"")]
    WrongUid { expected: Value, actual: String },
    #[error("failed: response.result.status was '{status:.256}', not 'Success'")]
    NotSuccess { status: String },
    #[error("failed: {message:.4000}")]
    Refused { message: String },
    #[error("returned {actual} objects, expected {expected}")]
    WrongCount { expected: usize, actual: usize },
    #[error("returned invalid {}: {error}", .error.subject_when_alone())]
    InvalidObject { error: ObjectError },
    #[error("returned invalid {} at index {index}: {error}", .error.subject_in_list())]
    InvalidItem { index: usize, error: ObjectError },
}

/// What is wrong with one converted object.
#[derive(Debug, thiserror::Error)]
enum ObjectError {
    #[error("invalid {field} (expected {expected}, received {actual:.256})")]
    WrongType { field: &'static str, expected: String, actual: String },
    #[error("must have the same {field}: {expected} != {actual:.256}")]
    ChangedIdentity { field: &'static str, expected: String, actual: String },
    #[error("metadata.{field} must be a map of strings")]
    NotStringMap { field: &'static str },
    #[error("metadata.{field}: {message}")]
    InvalidMap { field: &'static str, message: String },
}

/// Upstream words the errors of a single object differently from those of a list's items.
impl ObjectError {
    fn subject_when_alone(&self) -> &'static str {
        match self {
            Self::WrongType { .. } => "object at index 0",
            Self::ChangedIdentity { .. } => "object",
            Self::NotStringMap { .. } | Self::InvalidMap { .. } => "metadata",
        }
    }

    fn subject_in_list(&self) -> &'static str {
        match self {
            Self::WrongType { .. } | Self::ChangedIdentity { .. } => "converted object",
            Self::NotStringMap { .. } | Self::InvalidMap { .. } => "metadata in object",
        }
    }
}

impl Webhook {
    /// `conversion` is the definition's `spec.conversion`.
    pub fn new(conversion: &Value, client: Arc<WebhookClient>, catalog: Weak<Catalog>) -> Self {
        Self {
            client_config: conversion["webhook"]["clientConfig"].clone(),
            review_api_version: format!("apiextensions.k8s.io/{}", review_version(conversion).unwrap_or("v1")),
            client,
            catalog,
        }
    }

    async fn call(&self, objects: Vec<Value>, api_version: &str) -> Result<Vec<Value>, CallError> {
        let catalog = self.catalog.upgrade().ok_or(CallError::Stopping)?;
        let request = json!({"uid": uuid::Uuid::new_v4().to_string(), "desiredAPIVersion": api_version});
        let mut review = json!({"apiVersion": self.review_api_version, "kind": "ConversionReview", "request": request});
        review["request"].set("objects", objects);
        let answer = self.client.post(&catalog, &self.client_config, &review, TIMEOUT).await;
        read_response(&review, answer.map_err(CallError::Request)?)
    }
}

impl Converter for Webhook {
    fn convert<'a>(&'a self, objects: Vec<Value>, api_version: &'a str) -> HookFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let mut converted = Vec::with_capacity(objects.len());
            let mut remaining = objects.into_iter();
            while let Some(first) = remaining.next() {
                let kind = format!("{}, Kind={}", first["apiVersion"].text(), first["kind"].text());
                // The first object is not measured, which saves encoding it when it is the only one.
                let mut batch = vec![first];
                let mut bytes = 0;
                while bytes < BATCH_BYTES
                    && let Some(object) = remaining.next()
                {
                    bytes += object.to_string().len();
                    batch.push(object);
                }
                match self.call(batch, api_version).await {
                    Ok(objects) => converted.extend(objects),
                    Err(error) => return Err(Status::internal(format!("conversion webhook for {kind} {error}"))),
                }
            }
            Ok(converted)
        })
    }
}

/// Validates the webhook's `answer` to `review`, and returns the converted objects.
fn read_response(review: &Value, mut answer: Value) -> Result<Vec<Value>, CallError> {
    validate_envelope(review, &answer)?;
    let api_version = review["request"]["desiredAPIVersion"].text();
    let originals = review["request"]["objects"].items();
    let mut objects = answer["response"].take_field("convertedObjects");
    if objects.items().len() != originals.len() {
        return Err(CallError::WrongCount { expected: originals.len(), actual: objects.items().len() });
    }

    let mut converted = Vec::with_capacity(originals.len());
    for (index, (object, original)) in objects.items_mut().iter_mut().zip(originals).enumerate() {
        match accept_object(object.take(), original, api_version) {
            Ok(object) => converted.push(object),
            Err(error) if originals.len() == 1 => return Err(CallError::InvalidObject { error }),
            Err(error) => return Err(CallError::InvalidItem { index, error }),
        }
    }
    Ok(converted)
}

fn validate_envelope(review: &Value, answer: &Value) -> Result<(), CallError> {
    // An answer in `v1beta1` need not echo the type and the UID of the request.
    let must_echo = review["apiVersion"] == API_VERSION;
    let type_of = |review: &Value| format!("{:.256}, Kind={:.256}", review["apiVersion"].text(), review["kind"].text());
    if must_echo && type_of(answer) != type_of(review) {
        return Err(CallError::WrongReviewType { expected: type_of(review), actual: type_of(answer) });
    }
    let response = &answer["response"];
    if !response.is_object() {
        return Err(CallError::NoResponse);
    }
    let uid = &review["request"]["uid"];
    if must_echo && response["uid"] != *uid {
        return Err(CallError::WrongUid { expected: uid.clone(), actual: response["uid"].text().to_owned() });
    }
    match (response["result"]["status"].text(), response["result"]["message"].text()) {
        ("Success", _) => Ok(()),
        (status, "") => Err(CallError::NotSuccess { status: status.to_owned() }),
        (_, message) => Err(CallError::Refused { message: message.to_owned() }),
    }
}

/// Validates a converted object, and restores its original metadata except for the labels and the annotations.
fn accept_object(mut object: Value, original: &Value, api_version: &str) -> Result<Value, ObjectError> {
    validate_type("groupVersion", api_version, &object["apiVersion"])?;
    validate_type("kind", original["kind"].text(), &object["kind"])?;
    for (field, key) in [("name", "name"), ("namespace", "namespace"), ("UID", "uid")] {
        let expected = original["metadata"][key].text();
        let actual = object["metadata"][key].text();
        if actual != expected {
            return Err(ObjectError::ChangedIdentity { field, expected: expected.into(), actual: actual.into() });
        }
    }

    let mut returned = object.take_field("metadata");
    let mut metadata = original["metadata"].clone();
    move_map("labels", common::validate_labels, &mut returned, &mut metadata)?;
    move_map("annotations", common::validate_annotations, &mut returned, &mut metadata)?;
    object.set("metadata", metadata);
    Ok(object)
}

fn validate_type(field: &'static str, expected: &str, actual: &Value) -> Result<(), ObjectError> {
    if actual == expected {
        return Ok(());
    }
    Err(ObjectError::WrongType { field, expected: expected.to_owned(), actual: actual.text().to_owned() })
}

/// Moves the labels or the annotations from the metadata that the webhook `returned`, validating them if they changed.
fn move_map(
    field: &'static str,
    validate: fn(FieldRef, &mut FieldErrors),
    returned: &mut Value,
    metadata: &mut Value,
) -> Result<(), ObjectError> {
    let map = returned.take_field(field);
    let is_string_map = map.is_object() && map.entries().all(|(_, value)| value.is_string());
    if !map.is_null() && !is_string_map {
        return Err(ObjectError::NotStringMap { field });
    }
    if map != metadata[field] {
        let mut errors = FieldErrors::default();
        validate(FieldRef::new(&map, field), &mut errors);
        if let Some(cause) = errors.items().first() {
            return Err(ObjectError::InvalidMap { field, message: cause["message"].text().to_owned() });
        }
    }
    metadata.set(field, map);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_may_change_labels_but_not_identity() {
        let object = |version, metadata| json!({"apiVersion": version, "kind": "K", "metadata": metadata});
        let head = |key: &str, body| json!({"apiVersion": API_VERSION, "kind": "ConversionReview", key: body});
        let objects = [object("g/v1", json!({"name": "a", "generation": 3}))];
        let review = head("request", json!({"uid": "u", "desiredAPIVersion": "g/v2", "objects": objects}));
        let good = object("g/v2", json!({"name": "a", "generation": 9, "labels": {"k": "v"}}));
        let answer = head("response", json!({"uid": "u", "result": {"status": "Success"}, "convertedObjects": [good]}));
        let expected = object("g/v2", json!({"name": "a", "generation": 3, "labels": {"k": "v"}}));
        assert_eq!(read_response(&review, answer.clone()).unwrap(), [expected]);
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
            assert!(read_response(&review, answer).is_err(), "{pointer}");
        }
    }
}
