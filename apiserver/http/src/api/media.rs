//! Media types: how a body is to be read, and in which format and view the answer is wanted.

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use keelson_model::protobuf::{self, Envelope};
use keelson_model::schema::Struct;
use keelson_model::text::{self, Document};
use keelson_model::{DecodeError, patch};

use super::decoding;
use super::table::Table;
use keelson_model::status::{Result, Status};

pub const JSON: &str = "application/json";
pub const YAML: &str = "application/yaml";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const APPLY: &str = "application/apply-patch+yaml";
const PATCHES: [(&str, patch::PatchType); 3] = [
    ("application/json-patch+json", patch::PatchType::Json),
    ("application/merge-patch+json", patch::PatchType::Merge),
    ("application/strategic-merge-patch+json", patch::PatchType::Strategic),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
    Protobuf,
}

/// What is shown of each object. The other two hold their `meta.k8s.io` version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Object,
    Metadata(&'static str),
    Table(Table),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    One,
    /// The answer to a POST that stores nothing, such as a review. It has no table.
    Action,
    List,
    Stream,
}

/// One item of an `Accept` header.
struct Wish<'a>(&'a str);

impl Format {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Json => JSON,
            Self::Yaml => YAML,
            Self::Protobuf => PROTOBUF,
        }
    }

    fn named(media_type: &str) -> Option<Self> {
        [Self::Json, Self::Yaml, Self::Protobuf]
            .into_iter()
            .find(|each| media_type.eq_ignore_ascii_case(each.media_type()))
    }
}

impl<'a> Wish<'a> {
    /// Best first. No header is a wish for anything.
    fn all(headers: &'a HeaderMap) -> Vec<Self> {
        let accept = text(headers, header::ACCEPT).unwrap_or("*/*");
        let mut wishes: Vec<_> = accept.split(',').map(Self).collect();
        let quality = |wish: &Self| wish.parameter("q").parse().unwrap_or(1.0_f32);
        wishes.sort_by(|left, right| quality(right).total_cmp(&quality(left)));
        wishes
    }

    fn format(&self) -> Option<Format> {
        match essence(self.0) {
            "*/*" | "application/*" => Some(Format::Json),
            media_type => Format::named(media_type),
        }
    }

    fn parameter(&self, key: &str) -> &'a str {
        self.0
            .split(';')
            .skip(1)
            .find_map(|pair| pair.trim().strip_prefix(key)?.strip_prefix('='))
            .unwrap_or_default()
    }

    /// Group, version and kind.
    fn conversion(&self) -> [&'a str; 3] {
        ["g", "v", "as"].map(|key| self.parameter(key))
    }
}

/// `include` is the `includeObject` option, for tables.
pub fn negotiate(headers: &HeaderMap, shape: Shape, include: &str, custom: bool) -> Result<(Format, View)> {
    for wish in Wish::all(headers) {
        let Some(format) = wish.format().filter(|format| (*format, shape) != (Format::Yaml, Shape::Stream)) else {
            continue;
        };
        let (api_version, kind) = match wish.conversion() {
            ["", "", ""] if custom && format == Format::Protobuf => continue,
            ["", "", ""] => return Ok((format, View::Object)),
            ["meta.k8s.io", "v1", kind] => ("meta.k8s.io/v1", kind),
            ["meta.k8s.io", "v1beta1", kind] => ("meta.k8s.io/v1beta1", kind),
            _ => continue,
        };
        match (kind, shape) {
            ("Table", Shape::One | Shape::List | Shape::Stream) if format != Format::Protobuf => {
                return Ok((format, View::Table(Table::new(api_version, include)?)));
            }
            ("PartialObjectMetadata", Shape::One | Shape::Action | Shape::Stream)
            | ("PartialObjectMetadataList", Shape::List) => {
                return Ok((format, View::Metadata(api_version)));
            }
            _ => {}
        }
    }
    let message = format!("only these media types are accepted: {JSON}, {PROTOBUF} and, but for a watch, {YAML}");
    Err(Status::new(StatusCode::NOT_ACCEPTABLE, message))
}

pub fn format_for_status(headers: &HeaderMap) -> Format {
    Wish::all(headers).iter().find_map(Wish::format).unwrap_or(Format::Json)
}

pub fn wants_aggregated_discovery(headers: &HeaderMap) -> bool {
    let mut conversions = Wish::all(headers)
        .into_iter()
        .filter(|wish| wish.format().is_some())
        .map(|wish| wish.conversion());
    let aggregated = ["apidiscovery.k8s.io", "v2", "APIGroupDiscoveryList"];
    conversions.find(|conversion| [aggregated, [""; 3]].contains(conversion)) == Some(aggregated)
}

/// Parses a body that should be an object of `kind`. Protobuf needs a `schema`, which a custom kind does not have.
pub fn read_document(headers: &HeaderMap, body: &Bytes, kind: &str, schema: Option<&Struct>) -> Result<Document> {
    let media_type = essence(text(headers, header::CONTENT_TYPE).unwrap_or(JSON));
    let parsed = match (Format::named(media_type), schema) {
        (Some(Format::Json), _) => read_json(body),
        (Some(Format::Yaml), _) => text::from_yaml(body),
        (Some(Format::Protobuf), Some(schema)) => read_protobuf(body, schema),
        (_, Some(_)) => return Err(unsupported(&[JSON, YAML, PROTOBUF])),
        (_, None) => return Err(unsupported(&[JSON, YAML])),
    };
    parsed
        .and_then(decoding::require_object)
        .map_err(|why| decoding::unrecognized(kind, &why, body))
}

fn read_json(body: &Bytes) -> std::result::Result<Document, DecodeError> {
    let mut document = text::from_json_body(body).map_err(decoding::without_kind)?;
    document.strict_errors.keep_order_of(body.clone());
    Ok(document)
}

fn read_protobuf(body: &[u8], schema: &Struct) -> std::result::Result<Document, DecodeError> {
    let envelope = Envelope::decode(body)?;
    if !envelope.kind.is_empty() && envelope.kind != schema.kind() {
        return Err(DecodeError(format!("it is a {:?}", envelope.kind)));
    }
    let mut document = text::from_json_body(&protobuf::body_to_json(envelope.message, schema)?)?;
    document.value["apiVersion"] = envelope.api_version.into();
    Ok(document)
}

/// `None` for an apply. A custom kind takes no strategic patch.
pub fn patch_kind(headers: &HeaderMap, custom: bool) -> Result<Option<patch::PatchType>> {
    let media_type = essence(text(headers, header::CONTENT_TYPE).unwrap_or_default());
    let patches = PATCHES.into_iter().filter(|patch| !custom || patch.1 != patch::PatchType::Strategic);
    let known = patches.map(|(name, kind)| (name, Some(kind))).chain([(APPLY, None)]);
    let found = known.clone().find(|patch| media_type.eq_ignore_ascii_case(patch.0));
    found
        .map(|patch| patch.1)
        .ok_or_else(|| unsupported(&known.map(|patch| patch.0).collect::<Vec<_>>()))
}

/// Whether a body may stand for far more than its size: YAML with aliases, or a JSON patch that copies.
pub fn may_expand(media_type: &str, body: &[u8]) -> bool {
    let media_type = essence(media_type).as_bytes();
    let ends_with =
        |suffix: &[u8]| media_type[media_type.len().saturating_sub(suffix.len())..].eq_ignore_ascii_case(suffix);
    if ends_with(b"yaml") {
        body.contains(&b'&') && body.contains(&b'*')
    } else {
        // An escape could spell the word.
        ends_with(b"json-patch+json") && (body.contains(&b'\\') || body.windows(4).any(|word| word == b"copy"))
    }
}

fn unsupported(accepted: &[&str]) -> Status {
    let message = format!(
        "the body of the request was in an unknown format - accepted media types include: {}",
        accepted.join(", ")
    );
    Status::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

pub fn text(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).filter(|value| !value.is_empty()).map(|value| value.to_str().unwrap_or("?"))
}

/// A media type without its parameters.
fn essence(media_type: &str) -> &str {
    media_type.split(';').next().unwrap_or_default().trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_wish_that_can_be_met_wins() {
        let metadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        let protobuf_table = format!("{PROTOBUF};as=Table;g=meta.k8s.io;v=v1, application/yaml");
        for (accept, shape, expected) in [
            ("text/html, */*;q=0.1, application/yaml;q=0.5", Shape::One, Some((Format::Yaml, View::Object))),
            (metadata, Shape::Stream, Some((Format::Json, View::Metadata("meta.k8s.io/v1")))),
            (metadata, Shape::List, None),
            (&protobuf_table, Shape::List, Some((Format::Yaml, View::Object))),
            (&protobuf_table, Shape::Stream, None),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            assert_eq!(negotiate(&headers, shape, "", false).ok(), expected, "{accept}");
        }
    }
}
