//! The OpenAPI documents of the kinds that are served: v3, one for each group and version, and v2, one for all.
//!
//! A document is built when it is first requested, and only its bytes are kept. `operations` writes its paths,
//! `schemas` and `custom` the schemas of built-in and custom kinds, and `protobuf` the binary form of v2.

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
/// Clients request this type with `@` before `v1.0`, but a `Content-Type` may not contain that character.
const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";

/// The version of OpenAPI in which a document is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dialect {
    V2,
    V3,
}

/// A document that is ready to be sent.
pub struct Document {
    /// The `Content-Type` of the response.
    pub media_type: &'static str,
    /// The body of the response.
    pub bytes: Bytes,
    /// A hash of the body, for the `ETag`.
    pub hash: String,
}

/// The index's entry for one v3 document. The content at its URL never changes, so clients may cache it.
pub struct Link {
    /// The path of the document, with a hash in its query.
    pub url: String,
    /// The value of the URL's `hash`.
    pub hash: String,
}

/// The documents of one set of kinds. When the set changes, the caller makes a new `Documents`.
pub struct Documents {
    /// The group versions by their root paths, such as `/apis/apps/v1`.
    groups: BTreeMap<String, GroupVersion>,
    index: OnceLock<Document>,
    v2_json: OnceLock<Document>,
    v2_protobuf: OnceLock<Document>,
}

#[derive(Default)]
struct GroupVersion {
    kinds: Vec<Arc<Kind>>,
    document: OnceLock<Document>,
}

impl Documents {
    /// Sorts the kinds by group and version, and builds no document yet.
    pub fn new(kinds: impl IntoIterator<Item = Arc<Kind>>) -> Self {
        let mut groups = BTreeMap::<_, GroupVersion>::new();
        for kind in kinds {
            groups.entry(kind.names.root()).or_default().kinds.push(kind);
        }
        Self { groups, index: OnceLock::new(), v2_json: OnceLock::new(), v2_protobuf: OnceLock::new() }
    }

    /// The document at a URL's path, given the request's `Accept`. The first call for each blocks while it is built.
    pub fn get(&self, path: &str, accept: &str) -> Option<&Document> {
        let build_v2 = || self.build(self.groups.values().flat_map(|group| &group.kinds), Dialect::V2);
        Some(match path.trim_end_matches('/') {
            V2 if prefers_protobuf(accept) => {
                self.v2_protobuf.get_or_init(|| Document::new(PROTOBUF, protobuf::document(&build_v2())))
            }
            V2 => self.v2_json.get_or_init(|| Document::json(&build_v2())),
            V3 => self.index.get_or_init(|| Document::json(&self.build_index())),
            path => {
                let group = self.groups.get(path.strip_prefix(V3)?)?;
                group.document.get_or_init(|| Document::json(&self.build(&group.kinds, Dialect::V3)))
            }
        })
    }

    /// The index's link to the v3 document at a URL's path.
    pub fn link(&self, path: &str) -> Option<Link> {
        let root = path.trim_end_matches('/').strip_prefix(V3)?;
        Some(self.groups.get(root)?.link(root))
    }

    fn build_index(&self) -> Value {
        let entry = |(root, group): (&String, &GroupVersion)| {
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
        for kind in kinds {
            operations::add(&mut paths, kind, &mut schemas);
        }

        let mut document =
            json!({"info": {"title": "Kubernetes", "version": "1.34"}, "security": [{"BearerToken": []}]});
        let security_schemes = json!({"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}});
        document["paths"] = paths;
        if dialect == Dialect::V2 {
            document["swagger"] = "2.0".into();
            document["securityDefinitions"] = security_schemes;
            document["definitions"] = schemas.defined.into();
        } else {
            document["openapi"] = "3.0.0".into();
            document["components"]["securitySchemes"] = security_schemes;
            document["components"]["schemas"] = schemas.defined.into();
        }
        document
    }
}

impl GroupVersion {
    /// The hash covers everything that the document is built from, so that the index needs no document to be built.
    fn link(&self, root: &str) -> Link {
        let mut sources = Vec::new();
        for kind in &self.kinds {
            let all_names = [&kind.names].into_iter().chain(&kind.subresources);
            let names = all_names
                .map(|names| (&names.plural, &names.kind, names.namespaced, &names.facts.0))
                .collect::<Vec<_>>();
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

/// Whether the `Accept` header offers the protobuf form before it offers JSON.
fn prefers_protobuf(accept: &str) -> bool {
    let first_known = accept.split(',').find(|offer| offer.contains(JSON) || offer.contains("proto-openapi.spec.v2"));
    first_known.is_some_and(|offer| !offer.contains(JSON))
}

fn hash(value: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016X}", hasher.finish())
}

#[cfg(test)]
mod tests;
