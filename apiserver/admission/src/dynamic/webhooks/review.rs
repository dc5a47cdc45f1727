//! AdmissionReview: the question to a webhook, and the checks of its answer. No error quotes a body
//! that is not a review.

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use keelson_kinds::admission::REVIEW_VERSIONS;
use keelson_model::recorder::Recorder;
use keelson_model::status::{self, Status};
use keelson_model::{StrictErrors, ValueExt, coerce, decode_bytes, names, table, text};
use keelson_resources::services::WebhookClient;
use keelson_storage::Catalog;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::dynamic::request::View;

const V1: &str = "admission.k8s.io/v1";
/// Twice the largest request, so that a patch can replace any object.
const MAX_PATCH_BYTES: usize = 6 << 20;
const MAX_ANNOTATIONS: usize = 256;
const MAX_ANNOTATION_CHARACTERS: usize = 10 << 10;

/// As in Go, a null anywhere is an empty value.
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

pub struct Answer {
    response: Response,
    /// A list of operations, or null.
    patch: Value,
}

/// `Err` is a failure to which the webhook's `failurePolicy` applies.
pub async fn call(
    client: &WebhookClient,
    catalog: &Catalog,
    hook: &Value,
    view: &View,
    may_patch: bool,
) -> Result<Answer, String> {
    let version = hook["admissionReviewVersions"]
        .items()
        .iter()
        .find(|each| REVIEW_VERSIONS.contains(&each.text()));
    let version = version.ok_or("webhook does not accept known AdmissionReview versions (v1, v1beta1)")?;
    let api_version = format!("admission.k8s.io/{}", version.text());
    let uid = uuid::Uuid::new_v4().to_string();
    let mut review = json!({"kind": "AdmissionReview", "apiVersion": api_version, "request": view.request});
    for (key, value) in [("uid", json!(uid)), ("object", view.object.clone()), ("oldObject", view.old.clone())] {
        review["request"][key] = value;
    }
    let timeout = Duration::from_secs(hook["timeoutSeconds"].as_u64().unwrap_or(10));
    let reply = client.post(catalog, &hook["clientConfig"], &review, timeout).await;
    let reply = reply.map_err(|cause| format!("failed to call webhook: {cause}"))?;
    Answer::read(reply, (api_version == V1).then_some(&uid), may_patch)
}

fn invalid(why: &str) -> String {
    format!("received invalid webhook response: {why}")
}

impl Answer {
    /// `uid` is given for `v1`. Little was ever required of an answer in `v1beta1`.
    fn read(mut review: Value, uid: Option<&str>, may_patch: bool) -> Result<Self, String> {
        let response = Some(review.take_field("response")).filter(Value::is_object);
        let mut response = Response::deserialize(response.ok_or_else(|| invalid("webhook response was absent"))?)
            .map_err(|_| invalid("a field of the response has the wrong type"))?;
        let unreadable = |why| format!("failed to call webhook: {why}");
        if !response.status.is_null() {
            let schema = table::named("meta.v1.Status").expect("the generator includes Status");
            coerce(&mut response.status, schema, &mut StrictErrors::default()).map_err(unreadable)?;
        }
        let patch = decode_bytes(&response.patch.take()).map_err(unreadable)?;
        let allowed = response.allowed == Some(true);
        if let Some(uid) = uid {
            check_identity(&review, response.uid.as_deref().unwrap_or_default(), uid)?;
            let patch_type = response.patch_type.as_deref();
            check_patch_type(may_patch, !patch.is_empty(), patch_type).map_err(invalid)?;
            if let Some(other) = patch_type
                && other != "JSONPatch"
                && allowed
            {
                return Err(format!("unsupported patch type \"{other:.100}\""));
            }
        }
        let patches = may_patch && allowed && !patch.is_empty();
        Ok(Self { response, patch: if patches { decode_patch(&patch)? } else { Value::Null } })
    }

    /// Passes on its warnings and annotations, and gives its patch or its refusal.
    pub fn apply(self, hook: &str, recorder: &Recorder) -> status::Result<Value> {
        let Response { allowed, status, audit_annotations, warnings, .. } = self.response;
        for (key, value) in audit_annotations.into_iter().flatten().take(MAX_ANNOTATIONS) {
            let key = format!("{hook}/{key}");
            if names::qualified_name(&key).is_ok() {
                let value = value.unwrap_or_default();
                recorder.annotate(key, format!("{value:.MAX_ANNOTATION_CHARACTERS$}"));
            }
        }
        warnings
            .into_iter()
            .flatten()
            .flatten()
            .filter(|text| !text.is_empty())
            .for_each(|text| recorder.warn(text));
        if allowed == Some(true) {
            Ok(self.patch)
        } else {
            Err(refusal(hook, status))
        }
    }
}

fn check_identity(review: &Value, given_uid: &str, uid: &str) -> Result<(), String> {
    if given_uid != uid {
        return Err(invalid(&format!("expected response.uid={uid:?}, got \"{given_uid:.100}\"")));
    }
    let version = review["apiVersion"].text();
    let kind = review["kind"].text();
    if version != V1 || kind != "AdmissionReview" {
        let slash = if version.contains('/') { "" } else { "/" };
        let given = format!("{slash}{version:.100}, Kind={kind:.100}");
        return Err(invalid(&format!("expected webhook response of {V1}, Kind=AdmissionReview, got {given}")));
    }
    Ok(())
}

fn check_patch_type(may_patch: bool, has_patch: bool, patch_type: Option<&str>) -> Result<(), &'static str> {
    match (may_patch, has_patch, patch_type) {
        (true, true, Some("")) => Err("webhook returned invalid response.patchType of \"\""),
        (_, false, None) | (true, true, Some(_)) => Ok(()),
        (true, true, None) => Err("webhook returned response.patch but not response.patchType"),
        (true, false, _) => Err("webhook returned response.patchType but not response.patch"),
        (false, true, _) => Err("validating webhook may not return response.patch"),
        (false, false, _) => Err("validating webhook may not return response.patchType"),
    }
}

fn decode_patch(bytes: &[u8]) -> Result<Value, String> {
    let undecodable = |why: &str| format!("received undecodable patch in webhook response: {why}");
    if bytes.len() > MAX_PATCH_BYTES {
        return Err(undecodable("it is larger than 6 MiB"));
    }
    let steps = text::from_json_body(bytes).map_err(|why| undecodable(&why.0))?.value;
    if steps.is_null() || steps.is_array() && steps.items().iter().all(Value::is_object) {
        return Ok(steps);
    }
    Err(undecodable("it is not a list of operations"))
}

fn refusal(hook: &str, mut given: Value) -> Status {
    let code = u16::try_from(given["code"].number().max(400))
        .ok()
        .and_then(|code| StatusCode::from_u16(code).ok());
    let why = match (given["message"].text(), given["reason"].text()) {
        ("", "") => " without explanation".to_owned(),
        ("", why) | (why, _) => format!(": {why}"),
    };
    let message = format!("admission webhook {hook:?} denied the request{why}");
    let status = Status::new(code.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), message);
    Status {
        reason: given["reason"].text().to_owned().into(),
        details: given.take_field("details"),
        ..status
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
        let answer = Answer::read(review, Some("u"), true).unwrap();
        assert_eq!(answer.apply("a.example.com", &recorder).ok(), Some(steps));
        assert_eq!(recorder.warnings(), ["kept"]);
        assert_eq!(recorder.annotations()["a.example.com/note"], "");
    }
}
