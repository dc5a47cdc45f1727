//! AdmissionReview: the request that is sent to a webhook, and the checks of its response.
//!
//! Whoever registers a webhook can point it at any server and read the errors. So no error quotes a body that is not a
//! review.

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use keelson_kinds::admission::REVIEW_VERSIONS;
use keelson_model::recorder::Recorder;
use keelson_model::status::Status;
use keelson_model::{DecodeError, StrictErrors, ValueExt, coerce, decode_bytes, names, table, text};
use keelson_resources::services::WebhookClient;
use keelson_storage::Catalog;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::dynamic::request::View;

const V1: &str = "admission.k8s.io/v1";
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;
/// Twice the largest request, so that a patch can replace any object.
const MAX_PATCH_BYTES: usize = 6 << 20;
const MAX_ANNOTATIONS: usize = 256;
const MAX_ANNOTATION_CHARACTERS: usize = 10 << 10;

/// Only a webhook of the mutating phase may return a patch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Mutating,
    Validating,
}

/// A failure to which the webhook's `failurePolicy` applies. A refusal is not a failure.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("webhook does not accept known AdmissionReview versions (v1, v1beta1)")]
    NoCommonVersion,
    /// This holds the client's account of why there is no answer.
    #[error("failed to call webhook: {0}")]
    NoAnswer(String),
    /// The response's `status` or `patch` does not have the right type.
    #[error("failed to call webhook: {0}")]
    Undecodable(DecodeError),
    #[error("received invalid webhook response: {0}")]
    Invalid(#[from] InvalidResponse),
    #[error("unsupported patch type \"{0:.100}\"")]
    PatchType(String),
    #[error("received undecodable patch in webhook response: {0}")]
    Patch(#[from] InvalidPatch),
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidResponse {
    #[error("webhook response was absent")]
    Absent,
    #[error("a field of the response has the wrong type")]
    WrongType,
    #[error("expected response.uid={expected:?}, got \"{got:.100}\"")]
    Uid { expected: String, got: String },
    #[error("expected webhook response of {V1}, Kind=AdmissionReview, got {0}")]
    Kind(String),
    #[error("webhook returned invalid response.patchType of \"\"")]
    EmptyPatchType,
    #[error("webhook returned response.patch but not response.patchType")]
    PatchWithoutType,
    #[error("webhook returned response.patchType but not response.patch")]
    TypeWithoutPatch,
    #[error("validating webhook may not return response.patch")]
    PatchFromValidator,
    #[error("validating webhook may not return response.patchType")]
    PatchTypeFromValidator,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidPatch {
    #[error("it is larger than 6 MiB")]
    TooLarge,
    #[error(transparent)]
    NotJson(DecodeError),
    #[error("it is not a list of operations")]
    NotOperations,
}

/// An `AdmissionResponse`. As in Go, a null anywhere is the same as an empty value.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    patch: Value,
    patch_type: Option<String>,
    audit_annotations: Option<BTreeMap<String, Option<String>>>,
    warnings: Option<Vec<Option<String>>>,
}

/// A well-formed response, which may allow or refuse the write.
pub struct Answer {
    response: Response,
    /// The decoded JSON Patch: a list of operations, or null.
    patch: Value,
}

/// Sends the write to a webhook, in the first version of AdmissionReview that both sides know.
pub async fn call(
    client: &WebhookClient,
    catalog: &Catalog,
    webhook: &Value,
    view: &View,
    phase: Phase,
) -> Result<Answer, CallError> {
    let mut versions = webhook["admissionReviewVersions"].items().iter().map(ValueExt::text);
    let version = versions.find(|version| REVIEW_VERSIONS.contains(version)).ok_or(CallError::NoCommonVersion)?;
    let api_version = format!("admission.k8s.io/{version}");

    let uid = uuid::Uuid::new_v4().to_string();
    let mut review = json!({"kind": "AdmissionReview", "apiVersion": api_version, "request": view.request});
    review["request"]["uid"] = uid.as_str().into();
    review["request"]["object"] = view.object.clone();
    review["request"]["oldObject"] = view.old_object.clone();

    let timeout = Duration::from_secs(webhook["timeoutSeconds"].as_u64().unwrap_or(DEFAULT_TIMEOUT_SECONDS));
    let reply = client.post(catalog, &webhook["clientConfig"], &review, timeout).await;
    let reply = reply.map_err(|cause| CallError::NoAnswer(cause.to_string()))?;
    let v1_uid = if api_version == V1 { Some(uid.as_str()) } else { None };
    Answer::parse(reply, v1_uid, phase)
}

impl Answer {
    /// `v1_uid` is the request's UID if the request was in `v1`. A response in `v1beta1` need not repeat the UID, its
    /// own kind, or the patch's type.
    fn parse(mut review: Value, v1_uid: Option<&str>, phase: Phase) -> Result<Self, CallError> {
        let response = review.take_field("response");
        if !response.is_object() {
            return Err(InvalidResponse::Absent.into());
        }
        let mut response = Response::deserialize(response).map_err(|_| InvalidResponse::WrongType)?;
        if !response.status.is_null() {
            let schema = table::named("meta.v1.Status").expect("the generator includes Status");
            coerce(&mut response.status, schema, &mut StrictErrors::default()).map_err(CallError::Undecodable)?;
        }
        let patch = decode_bytes(&response.patch.take()).map_err(CallError::Undecodable)?;
        let is_allowed = response.allowed == Some(true);

        if let Some(uid) = v1_uid {
            validate_envelope(&review, response.uid.as_deref().unwrap_or_default(), uid)?;
            let patch_type = response.patch_type.as_deref();
            validate_patch_fields(phase, &patch, patch_type)?;
            if let Some(patch_type) = patch_type
                && patch_type != "JSONPatch"
                && is_allowed
            {
                return Err(CallError::PatchType(patch_type.to_owned()));
            }
        }

        let applies_patch = phase == Phase::Mutating && is_allowed && !patch.is_empty();
        let patch = if applies_patch { parse_patch(&patch)? } else { Value::Null };
        Ok(Self { response, patch })
    }

    /// Passes the webhook's warnings and audit annotations on to `recorder`. Returns its patch, or its refusal.
    pub fn into_patch(self, webhook_name: &str, recorder: &Recorder) -> Result<Value, Status> {
        let Response { allowed, status, audit_annotations, warnings, .. } = self.response;
        for (key, value) in audit_annotations.unwrap_or_default().into_iter().take(MAX_ANNOTATIONS) {
            let key = format!("{webhook_name}/{key}");
            if names::qualified_name(&key).is_ok() {
                let value = value.unwrap_or_default();
                recorder.annotate(key, format!("{value:.MAX_ANNOTATION_CHARACTERS$}"));
            }
        }
        for warning in warnings.unwrap_or_default().into_iter().flatten() {
            if !warning.is_empty() {
                recorder.warn(warning);
            }
        }
        if allowed != Some(true) {
            return Err(refusal(webhook_name, status));
        }
        Ok(self.patch)
    }
}

/// Checks that `review` is an AdmissionReview of `v1`, and that it answers this very request.
fn validate_envelope(review: &Value, response_uid: &str, request_uid: &str) -> Result<(), InvalidResponse> {
    if response_uid != request_uid {
        return Err(InvalidResponse::Uid { expected: request_uid.to_owned(), got: response_uid.to_owned() });
    }
    let api_version = review["apiVersion"].text();
    let kind = review["kind"].text();
    if api_version != V1 || kind != "AdmissionReview" {
        // Go prints a version without a group as `/VERSION`.
        let empty_group = if api_version.contains('/') { "" } else { "/" };
        return Err(InvalidResponse::Kind(format!("{empty_group}{api_version:.100}, Kind={kind:.100}")));
    }
    Ok(())
}

/// A mutating webhook sends a patch and its type together or not at all. A validating webhook sends neither.
fn validate_patch_fields(phase: Phase, patch: &[u8], patch_type: Option<&str>) -> Result<(), InvalidResponse> {
    let has_patch = !patch.is_empty();
    match (phase, patch_type) {
        (Phase::Validating, _) if has_patch => Err(InvalidResponse::PatchFromValidator),
        (Phase::Validating, Some(_)) => Err(InvalidResponse::PatchTypeFromValidator),
        (Phase::Mutating, None) if has_patch => Err(InvalidResponse::PatchWithoutType),
        (Phase::Mutating, Some(_)) if !has_patch => Err(InvalidResponse::TypeWithoutPatch),
        (Phase::Mutating, Some("")) => Err(InvalidResponse::EmptyPatchType),
        _ => Ok(()),
    }
}

fn parse_patch(bytes: &[u8]) -> Result<Value, InvalidPatch> {
    if bytes.len() > MAX_PATCH_BYTES {
        return Err(InvalidPatch::TooLarge);
    }
    let patch = text::from_json_body(bytes).map_err(InvalidPatch::NotJson)?.value;
    match &patch {
        Value::Null => Ok(patch),
        Value::Array(operations) if operations.iter().all(Value::is_object) => Ok(patch),
        _ => Err(InvalidPatch::NotOperations),
    }
}

/// The client's error for a webhook's refusal, made from the `status` in its response.
fn refusal(webhook_name: &str, mut status: Value) -> Status {
    // A code below 400 would make the refusal look like a success.
    let code = status["code"].number().max(StatusCode::BAD_REQUEST.as_u16().into());
    let code = u16::try_from(code).ok().and_then(|code| StatusCode::from_u16(code).ok());

    let reason = status["reason"].text().to_owned();
    let explanation = match status["message"].text() {
        "" if reason.is_empty() => " without explanation".to_owned(),
        "" => format!(": {reason}"),
        message => format!(": {message}"),
    };
    let message = format!("admission webhook {webhook_name:?} denied the request{explanation}");
    Status {
        reason: reason.into(),
        details: status.take_field("details"),
        ..Status::new(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nulls_are_empty_and_a_patch_may_be_a_list_of_bytes() {
        let steps = json!([{"op": "remove", "path": "/a"}]);
        let response = json!({
            "uid": "u", "allowed": true, "warnings": ["kept", null], "auditAnnotations": {"note": null},
            "patchType": "JSONPatch", "patch": steps.to_string().into_bytes(),
        });
        let review = json!({"apiVersion": V1, "kind": "AdmissionReview", "response": response});
        let recorder = Recorder::default();
        let answer = Answer::parse(review, Some("u"), Phase::Mutating).unwrap();
        assert_eq!(answer.into_patch("a.example.com", &recorder).ok(), Some(steps));
        assert_eq!(recorder.warnings(), ["kept"]);
        assert_eq!(recorder.annotations()["a.example.com/note"], "");
    }
}
