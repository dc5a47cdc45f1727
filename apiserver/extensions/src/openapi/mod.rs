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

pub struct Link {
    pub url: String,
    /// The value of the URL's `hash`.
    pub hash: String,
}

/// The documents of one set of kinds. Make another when the set changes.
pub struct Documents {
    /// By their root, such as `/apis/apps/v1`.
    groups: BTreeMap<String, Group>,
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
    pub fn new(kinds: impl IntoIterator<Item = Arc<Kind>>) -> Self {
        let mut groups = BTreeMap::<_, Group>::new();
        kinds.into_iter().for_each(|kind| groups.entry(kind.names.root()).or_default().kinds.push(kind));
        Self { groups, index: OnceLock::new(), v2_json: OnceLock::new(), v2_protobuf: OnceLock::new() }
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

    /// The link that the index has for the v3 document at a URL's path. Its content never changes.
    pub fn link(&self, path: &str) -> Option<Link> {
        let root = path.trim_end_matches('/').strip_prefix(V3)?;
        Some(self.groups.get(root)?.link(root))
    }

    fn index(&self) -> Value {
        let entry = |(root, group): (&String, &Group)| {
            (root[1..].to_owned(), json!({"serverRelativeURL": group.link(root).url}))
        };
        json!({"paths": Map::from_iter(self.groups.iter().map(entry))})
    }

    fn build<'a>(&self, kinds: impl IntoIterator<Item = &'a Arc<Kind>>, dialect: Dialect) -> Value {
        let mut paths = json!({});
        let mut schemas = Schemas::new(dialect);
        let mut kinds = Vec::from_iter(kinds);
        // Built-in kinds go first, so that no definition can take the name of one of their schemas.
        kinds.sort_by_key(|kind| kind.built_in_schema().is_none());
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

impl Group {
    /// The hash is of all that the document is made from, so that listing the links builds none.
    fn link(&self, root: &str) -> Link {
        let mut sources = Vec::new();
        for kind in &self.kinds {
            let all_names = [&kind.names].into_iter().chain(&kind.subresources);
            let names =
                Vec::from_iter(all_names.map(|each| (&each.plural, &each.kind, each.namespaced, &each.facts.0)));
            let selectable = Vec::from_iter(kind.selectable.iter().map(|field| &field.name));
            let schema = if let Schema::Custom(schema) = &kind.schema {
                Some(schema)
            } else {
                None
            };
            sources.push((names, selectable, schema));
        }
        let hash = hash(&(env!("CARGO_PKG_VERSION"), sources));
        Link { url: format!("{V3}{root}?hash={hash}"), hash }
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
