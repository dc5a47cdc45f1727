//! AdmissionReview: the question to a webhook, and the checks of its answer. No error quotes the answer.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use keelson_kinds::admission::REVIEW_VERSIONS;
use keelson_model::status::{self, Status};
use keelson_model::{Fields, Notes, conform, names, table};
use keelson_registry::{Registry, Remarks};
use keelson_services::Webhooks;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::request::View;

const V1: &str = "admission.k8s.io/v1";
/// Twice the largest request, so that a patch can replace any object.
const MAX_PATCH_BYTES: usize = 6 << 20;
const MAX_ANNOTATIONS: usize = 256;
const MAX_ANNOTATION_CHARACTERS: usize = 10 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    #[serde(default)]
    status: Value,
    patch: Option<String>,
    patch_type: Option<String>,
    audit_annotations: Option<BTreeMap<String, String>>,
    warnings: Option<Vec<String>>,
}

pub struct Answer {
    response: Response,
    /// A list of operations, or null.
    patch: Value,
}

/// `Err` is a failure to which the webhook's `failurePolicy` applies.
pub async fn call(
    client: &Webhooks,
    registry: &Registry,
    hook: &Value,
    view: &View,
    may_patch: bool,
) -> Result<Answer, String> {
    let version = hook["admissionReviewVersions"].items().iter().find(|each| REVIEW_VERSIONS.contains(&each.text()));
    let version = version.ok_or("webhook does not accept known AdmissionReview versions (v1, v1beta1)")?;
    let (api_version, uid) = (format!("admission.k8s.io/{}", version.text()), uuid::Uuid::new_v4().to_string());
    let mut review = json!({"kind": "AdmissionReview", "apiVersion": api_version, "request": view.request});
    for (key, value) in [("uid", json!(uid)), ("object", view.object.clone()), ("oldObject", view.old.clone())] {
        review["request"][key] = value;
    }
    let timeout = Duration::from_secs(hook["timeoutSeconds"].as_u64().unwrap_or(10));
    let reply = client.post(registry, &hook["clientConfig"], &review, timeout).await;
    let reply = reply.map_err(|cause| format!("failed to call webhook: {cause}"))?;
    Answer::read(reply, (api_version == V1).then_some(&uid), may_patch)
        .map_err(|why| format!("received invalid webhook response: {why}"))
}

impl Answer {
    /// `uid` is given for `v1`. Little was ever required of an answer in `v1beta1`.
    fn read(mut review: Value, uid: Option<&str>, may_patch: bool) -> Result<Self, &'static str> {
        let response = Some(review.take_field("response")).filter(Value::is_object);
        let mut response = Response::deserialize(response.ok_or("webhook response was absent")?)
            .map_err(|_| "a field of the response has the wrong type")?;
        if !response.status.is_null() {
            let schema = table::named("meta.v1.Status").expect("the generator includes Status");
            conform(&mut response.status, schema, &mut Notes::default()).map_err(|_| "response.status is no Status")?;
        }
        let encoded = response.patch.take().unwrap_or_default();
        if uid.is_some() {
            if response.uid.as_deref() != uid {
                return Err("expected response.uid to be the request's");
            } else if review["apiVersion"] != V1 || review["kind"] != "AdmissionReview" {
                return Err("expected webhook response of admission.k8s.io/v1, Kind=AdmissionReview");
            }
            match (may_patch, !encoded.is_empty(), response.patch_type.as_deref()) {
                (_, false, None) | (true, true, Some("JSONPatch")) => {}
                (true, true, None) => return Err("webhook returned response.patch but not response.patchType"),
                (true, false, _) => return Err("webhook returned response.patchType but not response.patch"),
                (true, true, _) if response.allowed != Some(true) => {}
                (true, true, _) => return Err("unsupported patch type"),
                (false, true, _) => return Err("validating webhook may not return response.patch"),
                (false, false, _) => return Err("validating webhook may not return response.patchType"),
            }
        }
        let patches = may_patch && response.allowed == Some(true) && !encoded.is_empty();
        Ok(Self { response, patch: if patches { decode_patch(&encoded)? } else { Value::Null } })
    }

    /// Passes on its warnings and annotations, and gives its patch or its refusal.
    pub fn apply(self, hook: &str, remarks: &Remarks) -> status::Result<Value> {
        let Response { allowed, status, audit_annotations, warnings, .. } = self.response;
        for (key, value) in audit_annotations.into_iter().flatten().take(MAX_ANNOTATIONS) {
            let key = format!("{hook}/{key}");
            if names::qualified_name(&key).is_ok() {
                remarks.annotate(key, format!("{value:.MAX_ANNOTATION_CHARACTERS$}"));
            }
        }
        warnings.into_iter().flatten().filter(|text| !text.is_empty()).for_each(|text| remarks.warn(text));
        if allowed == Some(true) { Ok(self.patch) } else { Err(refusal(hook, status)) }
    }
}

fn decode_patch(encoded: &str) -> Result<Value, &'static str> {
    let bytes =
        BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).map_err(|_| "response.patch is not base64")?;
    if bytes.len() > MAX_PATCH_BYTES {
        return Err("response.patch is larger than 6 MiB");
    }
    let is_patch = |steps: &Value| steps.is_null() || steps.is_array() && steps.items().iter().all(Value::is_object);
    serde_json::from_slice(&bytes).ok().filter(is_patch).ok_or("response.patch is not a JSON patch")
}

fn refusal(hook: &str, mut given: Value) -> Status {
    let code = u16::try_from(given["code"].number().max(400)).ok().and_then(|code| StatusCode::from_u16(code).ok());
    let why = match (given["message"].text(), given["reason"].text()) {
        ("", "") => " without explanation".to_owned(),
        ("", why) | (why, _) => format!(": {why}"),
    };
    let message = format!("admission webhook {hook:?} denied the request{why}");
    let status = Status::new(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), message);
    Status { reason: given["reason"].text().to_owned().into(), details: given.take_field("details"), ..status }
}
