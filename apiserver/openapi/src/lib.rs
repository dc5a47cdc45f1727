//! The OpenAPI documents of the kinds that are served: v3, one for each group and version, and v2, one for all.
//!
//! Each is built when it is first asked for, and only its bytes are kept.

mod custom;
mod operations;
mod protobuf;
mod schemas;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use keelson_kinds::{Kind, Schema};
use serde_json::{Map, Value, json};

use schemas::Schemas;

const V2: &str = "/openapi/v2";
const V3: &str = "/openapi/v3";
const JSON: &str = "application/json";
/// Clients ask for it with `@` before `v1.0`, which a `Content-Type` may not hold.
const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// Gives the JSON schemas, for their descriptions, of a named kind and of all that it uses.
pub type Describe = fn(&str) -> Map<String, Value>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

pub struct Document {
    pub media_type: &'static str,
    pub bytes: Bytes,
    /// For the `ETag`.
    pub hash: String,
}

/// The documents of one set of kinds. Make another when the set changes.
pub struct Documents {
    /// By their root, such as `/apis/apps/v1`.
    groups: BTreeMap<String, Group>,
    describe: Describe,
    index: OnceLock<Document>,
    v2_json: OnceLock<Document>,
    v2_protobuf: OnceLock<Document>,
}

#[derive(Default)]
struct Group {
    kinds: Vec<Arc<Kind>>,
    document: OnceLock<Document>,
}

impl Documents {
    pub fn new(kinds: impl IntoIterator<Item = Arc<Kind>>, describe: Describe) -> Self {
        let mut groups = BTreeMap::<_, Group>::new();
        kinds.into_iter().for_each(|kind| groups.entry(kind.names.root()).or_default().kinds.push(kind));
        Self { groups, describe, index: OnceLock::new(), v2_json: OnceLock::new(), v2_protobuf: OnceLock::new() }
    }

    /// The document at a URL's path, given the request's `Accept`. The first call for each blocks while it is built.
    pub fn get(&self, path: &str, accept: &str) -> Option<&Document> {
        let all = || self.build(self.groups.values().flat_map(|group| &group.kinds), Dialect::V2);
        let preferred = accept.split(',').find(|offer| offer.contains(JSON) || offer.contains("proto-openapi.spec.v2"));
        Some(match path.trim_end_matches('/') {
            V2 if preferred.is_some_and(|offer| !offer.contains(JSON)) => {
                self.v2_protobuf.get_or_init(|| Document::new(PROTOBUF, protobuf::document(&all())))
            }
            V2 => self.v2_json.get_or_init(|| Document::json(&all())),
            V3 => self.index.get_or_init(|| Document::json(&self.index())),
            path => {
                let group = self.groups.get(path.strip_prefix(V3)?)?;
                group.document.get_or_init(|| Document::json(&self.build(&group.kinds, Dialect::V3)))
            }
        })
    }

    /// Each link's hash is of what its document is made from, so that listing them builds none.
    fn index(&self) -> Value {
        let link = |(root, group): (&String, &Group)| {
            let sources = group.kinds.iter().map(|kind| {
                let schema = if let Schema::Custom(schema) = &kind.schema { Some(schema) } else { None };
                (
                    &kind.names.plural,
                    &kind.names.kind,
                    Vec::from_iter(kind.subresources.iter().map(|each| &each.plural)),
                    schema,
                )
            });
            let hash = hash(&(env!("CARGO_PKG_VERSION"), Vec::from_iter(sources)));
            (root[1..].to_owned(), json!({"serverRelativeURL": format!("{V3}{root}?hash={hash}")}))
        };
        json!({"paths": Map::from_iter(self.groups.iter().map(link))})
    }

    fn build<'a>(&self, kinds: impl IntoIterator<Item = &'a Arc<Kind>>, dialect: Dialect) -> Value {
        let (mut paths, mut schemas) = (json!({}), Schemas::new(dialect, self.describe));
        kinds.into_iter().for_each(|kind| operations::add(&mut paths, kind, &mut schemas));
        let mut document =
            json!({"info": {"title": "Kubernetes", "version": "1.34"}, "security": [{"BearerToken": []}]});
        let tokens = json!({"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}});
        document["paths"] = paths;
        if dialect == Dialect::V2 {
            document["swagger"] = "2.0".into();
            document["securityDefinitions"] = tokens;
            document["definitions"] = schemas.defined.into();
        } else {
            document["openapi"] = "3.0.0".into();
            document["components"]["securitySchemes"] = tokens;
            document["components"]["schemas"] = schemas.defined.into();
        }
        document
    }
}

impl Document {
    fn new(media_type: &'static str, bytes: Vec<u8>) -> Self {
        Self { media_type, hash: hash(&bytes), bytes: bytes.into_boxed_slice().into() }
    }

    fn json(value: &Value) -> Self {
        Self::new(JSON, value.to_string().into_bytes())
    }
}

fn hash(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016X}", hasher.finish())
}

#[cfg(test)]
mod tests;
