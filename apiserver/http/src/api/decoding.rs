//! Checks the shape of a parsed body, and refuses a bad one in upstream's words, which clients' tests match.
//!
//! Those words come from Go's JSON decoder, so they name upstream's Go types.

use keelson_kinds::Kind;
use keelson_model::patch::PatchType;
use keelson_model::status::{Result, Status};
use keelson_model::text::{self, Document};
use keelson_model::{DecodeError, ValueExt, json_type};
use keelson_registry::FieldValidation;
use serde_json::{Map, Value};

/// How much of a body that cannot be read is shown to its sender.
const SHOWN_BYTES: usize = 30;
const MAX_UNKNOWN_PATCH_FIELDS: usize = 100;
const GO_MAP: &str = "map[string]interface {}";
const GO_OPERATION: &str = "handlers.jsonPatchOp";
const GO_TYPE_FIELDS: &str =
    r#"struct { APIVersion string "json:\"apiVersion,omitempty\""; Kind string "json:\"kind,omitempty\"" }"#;

/// The refusal of a body whose kind cannot even be told. It quotes the start of the body, in hexadecimal unless that
/// looks like JSON.
pub fn unrecognized(kind: &str, cause: &DecodeError, body: &[u8]) -> Status {
    let start = &body[..body.len().min(SHOWN_BYTES)];
    let shown = match start.first() {
        None => "<empty>".to_owned(),
        Some(b'{') => String::from_utf8_lossy(start).into_owned(),
        Some(_) => start.iter().map(|byte| format!("{byte:02x}")).collect(),
    };
    let more = if start.len() < body.len() { " ..." } else { "" };
    Status::bad_request(format!(
        "the object provided is unrecognized (must be of type {kind}): {cause} ({shown}{more})"
    ))
}

/// Wraps an error that kept `apiVersion` and `kind` from being read.
pub fn without_kind(cause: impl std::fmt::Display) -> DecodeError {
    DecodeError(format!("couldn't get version/kind; json parse error: {cause}"))
}

/// Requires an object whose `apiVersion` and `kind`, if it has them, are strings. Null is an empty object.
pub fn require_object(mut document: Document) -> std::result::Result<Document, DecodeError> {
    if document.value.is_null() {
        document.value = Map::new().into();
    }
    if !document.value.is_object() {
        return Err(without_kind(type_mismatch(&document.value, GO_TYPE_FIELDS)));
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

/// Refuses an object of another kind or version. Only an object of a built-in kind may leave them out.
pub fn check_type(kind: &Kind, object: &Value, body: &[u8]) -> Result<()> {
    let names = &kind.names;
    let is_custom = kind.built_in_schema().is_none();
    let given_kind = object["kind"].text();
    let given_version = object["apiVersion"].text();
    if given_kind.is_empty() && is_custom {
        let cause = format!("Object 'Kind' is missing in '{:.4000}'", String::from_utf8_lossy(body));
        return Err(unrecognized(&names.kind, &DecodeError(cause), body));
    }
    if given_version != names.api_version && (is_custom || !given_version.is_empty()) {
        return Err(Status::bad_request(format!(
            "the API version in the data ({given_version:.256}) does not match the expected API version ({})",
            names.api_version
        )));
    }
    if given_kind != names.kind && !given_kind.is_empty() {
        let version = kind.version();
        let expected_kind = &names.kind;
        return Err(Status::bad_request(format!(
            "{given_kind:.256} in version {version:?} cannot be handled as a {expected_kind}: unknown conversion"
        )));
    }
    Ok(())
}

/// Parses a patch, and checks that it has the outline of its type. The model checks the rest as it applies the patch.
pub fn parse_patch(patch_type: PatchType, body: &[u8]) -> Result<Document> {
    let refuse = |cause: DecodeError| match patch_type {
        PatchType::Strategic => Status::bad_request(cause.to_string()),
        PatchType::Json | PatchType::Merge => Status::bad_request(format!("error decoding patch: {cause}")),
    };
    let mut patch = text::from_json_body(body).map_err(refuse)?;
    match (patch_type, &patch.value) {
        (PatchType::Json, Value::Null) => patch.value = Value::Array(Vec::new()),
        (PatchType::Json, Value::Array(operations)) => {
            if let Some(malformed) = operations.iter().find(|operation| !operation.is_object()) {
                return Err(refuse(type_mismatch(malformed, GO_OPERATION)));
            }
            let messages = &mut patch.strict_errors.messages;
            messages.extend(unknown_fields(operations).take(MAX_UNKNOWN_PATCH_FIELDS));
            for message in messages {
                message.insert_str(0, "json patch ");
            }
        }
        (PatchType::Json, other) => return Err(refuse(type_mismatch(other, &format!("[]{GO_OPERATION}")))),
        (PatchType::Strategic, Value::Null) => patch.value = Map::new().into(),
        (_, Value::Null | Value::Object(_)) => {}
        (_, other) => return Err(refuse(type_mismatch(other, GO_MAP))),
    }
    Ok(patch)
}

/// A message for each field that the operations of a JSON patch should not have.
fn unknown_fields(operations: &[Value]) -> impl Iterator<Item = String> {
    operations.iter().enumerate().flat_map(|(index, operation)| {
        operation
            .entries()
            .filter(|(key, _)| !matches!(key.as_str(), "op" | "path" | "from" | "value"))
            .map(move |(key, _)| format!("unknown field {:?}", format!("[{index}].{key:.256}")))
    })
}

/// Parses the body of a server-side apply.
pub fn parse_apply_configuration(body: &[u8], validation: FieldValidation) -> Result<Document> {
    let refuse = |cause: String| Status::bad_request(format!("error decoding YAML: {cause}"));
    let document = text::from_yaml(body).map_err(|cause| refuse(format!("error converting YAML to JSON: {cause}")))?;
    if !document.value.is_object() && !document.value.is_null() {
        let cause = type_mismatch(&document.value, GO_MAP);
        return Err(refuse(format!("error unmarshaling JSON: while decoding JSON: {cause}")));
    }
    if matches!(validation, FieldValidation::Strict) && !document.strict_errors.messages.is_empty() {
        let duplicates = document.strict_errors.joined();
        return Err(Status::bad_request(format!(
            "error strict decoding YAML: error converting YAML to JSON: {duplicates}"
        )));
    }
    Ok(document)
}

fn type_mismatch(found: &Value, go_type: &str) -> DecodeError {
    DecodeError(format!("json: cannot unmarshal {} into Go value of type {go_type}", json_type(found)))
}
