//! Reads the body of a write, and refuses a bad one in upstream's words, which clients' tests match.

use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_model::text::{self, Document};
use keelson_model::{DecodeError, ValueExt, json_type, patch};
use keelson_registry::FieldValidation;
use serde_json::{Map, Value};

/// How much of a body that cannot be read is shown to its sender.
const SHOWN_BYTES: usize = 30;
const MAX_UNKNOWN_PATCH_FIELDS: usize = 100;
const GO_MAP: &str = "map[string]interface {}";
const GO_OPERATION: &str = "handlers.jsonPatchOp";
const GO_TYPE_FIELDS: &str =
    r#"struct { APIVersion string "json:\"apiVersion,omitempty\""; Kind string "json:\"kind,omitempty\"" }"#;

/// For a body of which not even the kind can be told.
pub fn unrecognized(kind: &str, why: &DecodeError, body: &[u8]) -> Status {
    let start = &body[..body.len().min(SHOWN_BYTES)];
    let shown = match start.first() {
        None => "<empty>".to_owned(),
        Some(b'{') => String::from_utf8_lossy(start).into_owned(),
        Some(_) => start.iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    let more = if start.len() < body.len() { " ..." } else { "" };
    Status::bad_request(format!("the object provided is unrecognized (must be of type {kind}): {why} ({shown}{more})"))
}

pub fn without_kind(why: impl std::fmt::Display) -> DecodeError {
    DecodeError(format!("couldn't get version/kind; json parse error: {why}"))
}

/// Requires an object whose `apiVersion` and `kind`, if it has them, are strings. Null is an empty object.
pub fn require_object(mut document: Document) -> std::result::Result<Document, DecodeError> {
    if document.value.is_null() {
        document.value = Map::new().into();
    }
    if !document.value.is_object() {
        return Err(without_kind(mismatch(&document.value, GO_TYPE_FIELDS)));
    }
    for key in ["apiVersion", "kind"] {
        let given = &document.value[key];
        if !given.is_null() && !given.is_string() {
            let found = json_type(given);
            return Err(without_kind(format!(
                "json: cannot unmarshal {found} into Go struct field .{key} of type string"
            )));
        }
    }
    Ok(document)
}

/// Refuses an object of another kind or version. Only a built-in kind's may leave them out.
pub fn check_type(kind: &Kind, object: &Value, body: &[u8]) -> Result<()> {
    let names = &kind.names;
    let is_custom = kind.built_in_schema().is_none();
    let given_kind = object["kind"].text();
    let given_version = object["apiVersion"].text();
    if given_kind.is_empty() && is_custom {
        let why = format!("Object 'Kind' is missing in '{:.4000}'", String::from_utf8_lossy(body));
        return Err(unrecognized(&names.kind, &DecodeError(why), body));
    }
    if given_version != names.api_version && (is_custom || !given_version.is_empty()) {
        return Err(Status::bad_request(format!(
            "the API version in the data ({given_version:.256}) does not match the expected API version ({})",
            names.api_version
        )));
    }
    if given_kind != names.kind && !given_kind.is_empty() {
        let version = kind.version();
        let wanted = &names.kind;
        return Err(Status::bad_request(format!(
            "{given_kind:.256} in version {version:?} cannot be handled as a {wanted}: unknown conversion"
        )));
    }
    Ok(())
}

pub fn read_patch(kind: patch::PatchType, body: &[u8]) -> Result<Document> {
    let prefix = if kind == patch::PatchType::Strategic {
        ""
    } else {
        "error decoding patch: "
    };
    let refuse = |why: DecodeError| Status::bad_request(format!("{prefix}{why}"));
    let mut patch = text::from_json_body(body).map_err(refuse)?;
    match (kind, &patch.value) {
        (patch::PatchType::Json, Value::Null) => patch.value = Value::Array(Vec::new()),
        (patch::PatchType::Json, Value::Array(steps)) => {
            if let Some(odd) = steps.iter().find(|step| !step.is_object()) {
                return Err(refuse(mismatch(odd, GO_OPERATION)));
            }
            let strict_errors = patch
                .strict_errors
                .messages
                .drain(..)
                .chain(unknown_fields(steps).take(MAX_UNKNOWN_PATCH_FIELDS));
            patch.strict_errors.messages = strict_errors.map(|note| format!("json patch {note}")).collect();
        }
        (patch::PatchType::Json, other) => return Err(refuse(mismatch(other, &format!("[]{GO_OPERATION}")))),
        (patch::PatchType::Strategic, Value::Null) => patch.value = Map::new().into(),
        (_, Value::Null | Value::Object(_)) => {}
        (_, other) => return Err(refuse(mismatch(other, GO_MAP))),
    }
    Ok(patch)
}

fn unknown_fields(steps: &[Value]) -> impl Iterator<Item = String> {
    steps.iter().enumerate().flat_map(|(index, step)| {
        let unknown = step.entries().filter(|(key, _)| !matches!(key.as_str(), "op" | "path" | "from" | "value"));
        unknown.map(move |(key, _)| format!("unknown field {:?}", format!("[{index}].{key:.256}")))
    })
}

/// The body of a server-side apply.
pub fn read_configuration(body: &[u8], strictness: FieldValidation) -> Result<Document> {
    let refuse = |why: String| Status::bad_request(format!("error decoding YAML: {why}"));
    let document = text::from_yaml(body).map_err(|why| refuse(format!("error converting YAML to JSON: {why}")))?;
    if !document.value.is_object() && !document.value.is_null() {
        let why = mismatch(&document.value, GO_MAP);
        return Err(refuse(format!("error unmarshaling JSON: while decoding JSON: {why}")));
    }
    if matches!(strictness, FieldValidation::Strict) && !document.strict_errors.messages.is_empty() {
        let duplicates = document.strict_errors.joined();
        return Err(Status::bad_request(format!(
            "error strict decoding YAML: error converting YAML to JSON: {duplicates}"
        )));
    }
    Ok(document)
}

fn mismatch(found: &Value, go_type: &str) -> DecodeError {
    DecodeError(format!("json: cannot unmarshal {} into Go value of type {go_type}", json_type(found)))
}
