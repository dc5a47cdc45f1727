//! A request's body: reading it within the size limit, and parsing it by its `Content-Type`.

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use keelson_model::DecodeError;
use keelson_model::patch::PatchType;
use keelson_model::protobuf::{self, Envelope};
use keelson_model::schema::Struct;
use keelson_model::status::{Result, Status};
use keelson_model::text::{self, Document};

use super::decoding;
use super::media::{self, Format, JSON, PROTOBUF, YAML};

const MAX_BODY_BYTES: usize = 3 << 20;
/// A body that is too large is read up to this size and discarded, since a client that is still sending may miss the
/// response.
const MAX_DISCARDED_BYTES: usize = 16 << 20;

/// The media types of a PATCH, in the order in which a refusal lists them.
const PATCH_MEDIA_TYPES: [(&str, PatchBody); 4] = [
    ("application/json-patch+json", PatchBody::Patch(PatchType::Json)),
    ("application/merge-patch+json", PatchBody::Patch(PatchType::Merge)),
    ("application/strategic-merge-patch+json", PatchBody::Patch(PatchType::Strategic)),
    ("application/apply-patch+yaml", PatchBody::Apply),
];

/// A body from hyper, or from a controller in this process.
pub trait RequestBody: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin + Send + 'static {}

impl<B: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin + Send + 'static> RequestBody for B {}

/// What the body of a PATCH holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PatchBody {
    Patch(PatchType),
    /// The configuration of a server-side apply.
    Apply,
}

/// Reads a whole body, or refuses it as too large.
pub async fn read(mut body: impl RequestBody) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    let mut length = 0;
    while length <= MAX_DISCARDED_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| Status::bad_request(format!("cannot read the request's body: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if length <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&data);
        }
    }
    if length > MAX_BODY_BYTES {
        let message = format!("Request entity too large: limit is {MAX_BODY_BYTES}");
        return Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes.freeze())
}

/// Parses a body that should be an object of `kind`. Protobuf needs a `schema`, which a custom kind does not have.
pub fn parse(headers: &HeaderMap, body: &Bytes, kind: &str, schema: Option<&Struct>) -> Result<Document> {
    let media_type = without_parameters(media::header_text(headers, header::CONTENT_TYPE).unwrap_or(JSON));
    let format = Format::ALL.into_iter().find(|format| media_type.eq_ignore_ascii_case(format.media_type()));
    let parsed = match (format, schema) {
        (Some(Format::Json), _) => parse_json(body),
        (Some(Format::Yaml), _) => text::from_yaml(body),
        (Some(Format::Protobuf), Some(schema)) => parse_protobuf(body, schema),
        (_, Some(_)) => return Err(unsupported_media_type(&[JSON, YAML, PROTOBUF])),
        (_, None) => return Err(unsupported_media_type(&[JSON, YAML])),
    };
    parsed
        .and_then(decoding::require_object)
        .map_err(|error| decoding::unrecognized(kind, &error, body))
}

fn parse_json(body: &Bytes) -> std::result::Result<Document, DecodeError> {
    let mut document = text::from_json_body(body).map_err(decoding::without_kind)?;
    document.strict_errors.keep_order_of(body.clone());
    Ok(document)
}

fn parse_protobuf(body: &[u8], schema: &Struct) -> std::result::Result<Document, DecodeError> {
    let envelope = Envelope::decode(body)?;
    if !envelope.kind.is_empty() && envelope.kind != schema.kind() {
        return Err(DecodeError(format!("it is a {:?}", envelope.kind)));
    }
    let mut document = text::from_json_body(&protobuf::body_to_json(envelope.message, schema)?)?;
    document.value["apiVersion"] = envelope.api_version.into();
    Ok(document)
}

impl PatchBody {
    /// Reads the `Content-Type` of a PATCH. A custom kind takes no strategic merge patch.
    pub fn from_headers(headers: &HeaderMap, is_custom: bool) -> Result<Self> {
        let media_type = without_parameters(media::header_text(headers, header::CONTENT_TYPE).unwrap_or_default());
        let is_supported = |body: Self| !is_custom || body != Self::Patch(PatchType::Strategic);
        let supported = PATCH_MEDIA_TYPES.into_iter().filter(|&(_, body)| is_supported(body));
        for (name, body) in supported.clone() {
            if media_type.eq_ignore_ascii_case(name) {
                return Ok(body);
            }
        }
        let names: Vec<_> = supported.map(|(name, _)| name).collect();
        Err(unsupported_media_type(&names))
    }
}

/// Whether a body may stand for far more than its size: YAML with aliases, or a JSON patch that copies.
pub fn may_expand(content_type: &str, body: &[u8]) -> bool {
    let media_type = without_parameters(content_type).as_bytes();
    let has_suffix = |suffix: &[u8]| {
        let start = media_type.len().saturating_sub(suffix.len());
        media_type[start..].eq_ignore_ascii_case(suffix)
    };
    if has_suffix(b"yaml") {
        return body.contains(&b'&') && body.contains(&b'*');
    }
    // With a backslash, an escape could spell the word `copy`.
    has_suffix(b"json-patch+json") && (body.contains(&b'\\') || body.windows(4).any(|word| word == b"copy"))
}

fn without_parameters(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

fn unsupported_media_type(supported: &[&str]) -> Status {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {}",
        supported.join(", ")
    );
    Status::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}
