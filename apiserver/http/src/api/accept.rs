//! Content negotiation: in which format, and as which view of its objects, a client wants its response.
//!
//! Kubernetes names a view in the parameters of a media type, as in `application/json;as=Table;g=meta.k8s.io;v=v1`.

use http::{HeaderMap, StatusCode, header};
use keelson_model::status::{Result, Status};
use mediatype::{MediaType, MediaTypeList, Name};

use super::media::{self, Format, JSON, PROTOBUF, YAML};
use super::table::Table;

const AGGREGATED_DISCOVERY: Conversion =
    Conversion { group: "apidiscovery.k8s.io", version: "v2", kind: "APIGroupDiscoveryList" };

/// What a response shows of each object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// The whole object.
    Object,
    /// A `PartialObjectMetadata`.
    Metadata { api_version: &'static str },
    /// A row of a `Table`.
    Table(Table),
}

/// What a response holds, which limits its formats and views.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Object,
    /// The result of a POST that stores nothing, such as a review. It has no table.
    Action,
    List,
    /// A stream of events. It cannot be YAML.
    Watch,
}

/// One item of an `Accept` header that names a format that we write.
struct MediaRange<'a> {
    format: Format,
    conversion: Conversion<'a>,
    quality: f32,
}

/// The type that a client wants objects converted to. Every part is empty if it wants them as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Conversion<'a> {
    group: &'a str,
    version: &'a str,
    kind: &'a str,
}

impl Conversion<'_> {
    const NONE: Self = Self { group: "", version: "", kind: "" };
}

/// Chooses the client's most preferred format and view among those that this response can have.
///
/// `include_object` is the query's `includeObject`, which a table obeys. Custom kinds have no protobuf schema.
pub fn negotiate(headers: &HeaderMap, shape: Shape, include_object: &str, is_custom: bool) -> Result<(Format, View)> {
    for MediaRange { format, conversion, .. } in media_ranges(headers) {
        if format == Format::Yaml && shape == Shape::Watch {
            continue;
        }
        if conversion == Conversion::NONE {
            if is_custom && format == Format::Protobuf {
                continue;
            }
            return Ok((format, View::Object));
        }

        let api_version = match (conversion.group, conversion.version) {
            ("meta.k8s.io", "v1") => "meta.k8s.io/v1",
            ("meta.k8s.io", "v1beta1") => "meta.k8s.io/v1beta1",
            _ => continue,
        };
        let view = match conversion.kind {
            "Table" if shape != Shape::Action && format != Format::Protobuf => {
                View::Table(Table::new(api_version, include_object)?)
            }
            "PartialObjectMetadata" if shape != Shape::List => View::Metadata { api_version },
            "PartialObjectMetadataList" if shape == Shape::List => View::Metadata { api_version },
            _ => continue,
        };
        return Ok((format, view));
    }
    let message = format!("only these media types are accepted: {JSON}, {PROTOBUF} and, but for a watch, {YAML}");
    Err(Status::new(StatusCode::NOT_ACCEPTABLE, message))
}

/// The format in which to report a failure. A client that accepts none of ours gets JSON.
pub fn format_for_status(headers: &HeaderMap) -> Format {
    media_ranges(headers).first().map_or(Format::Json, |range| range.format)
}

/// Whether the client prefers aggregated discovery to the plain documents.
pub fn wants_aggregated_discovery(headers: &HeaderMap) -> bool {
    let preferred = media_ranges(headers)
        .into_iter()
        .map(|range| range.conversion)
        .find(|&conversion| conversion == AGGREGATED_DISCOVERY || conversion == Conversion::NONE);
    preferred == Some(AGGREGATED_DISCOVERY)
}

/// The usable items of the `Accept` header, by falling quality and then in the client's order.
fn media_ranges(headers: &HeaderMap) -> Vec<MediaRange<'_>> {
    let accept = media::header_text(headers, header::ACCEPT).unwrap_or("*/*");
    // As upstream does, this skips a malformed item and uses the rest.
    let mut ranges: Vec<_> = MediaTypeList::new(accept).filter_map(|item| MediaRange::new(&item.ok()?)).collect();
    ranges.sort_by(|left, right| right.quality.total_cmp(&left.quality));
    ranges
}

impl<'a> MediaRange<'a> {
    fn new(item: &MediaType<'a>) -> Option<Self> {
        let parameter = |key: &'static str| {
            let found = item.params.iter().find(|(name, _)| *name == Name::new_unchecked(key));
            found.map_or("", |(_, value)| value.as_str())
        };
        Some(Self {
            format: format_of(item)?,
            conversion: Conversion { group: parameter("g"), version: parameter("v"), kind: parameter("as") },
            quality: parameter("q").parse().unwrap_or(1.0),
        })
    }
}

fn format_of(item: &MediaType) -> Option<Format> {
    if item.suffix.is_some() {
        return None;
    }
    if item.subty == "*" && (item.ty == "*" || item.ty == "application") {
        return Some(Format::Json);
    }
    Format::ALL.into_iter().find(|format| {
        let (ty, subty) = format.media_type().split_once('/').expect("a media type has a slash");
        item.ty == ty && item.subty == subty
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_preferred_item_that_can_be_served_wins() {
        let metadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
        let protobuf_table = format!("{PROTOBUF};as=Table;g=meta.k8s.io;v=v1, application/yaml");
        let java = "text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2";
        for (accept, shape, expected) in [
            ("text/html, */*;q=0.1, application/yaml;q=0.5", Shape::Object, Some((Format::Yaml, View::Object))),
            (metadata, Shape::Watch, Some((Format::Json, View::Metadata { api_version: "meta.k8s.io/v1" }))),
            (metadata, Shape::List, None),
            (&protobuf_table, Shape::List, Some((Format::Yaml, View::Object))),
            (&protobuf_table, Shape::Watch, None),
            (java, Shape::Object, Some((Format::Json, View::Object))),
            (
                "Application/YAML ; charset=utf-8 ;, application/json",
                Shape::Object,
                Some((Format::Yaml, View::Object)),
            ),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT, accept.parse().unwrap())]);
            assert_eq!(negotiate(&headers, shape, "", false).ok(), expected, "{accept}");
        }
    }
}
