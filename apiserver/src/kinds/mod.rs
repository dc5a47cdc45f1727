//! The kinds that are served. The generated table gives each its names and schema, and a `Strategy` adds the rest.

mod config_map;
mod lease;
pub mod metadata;
mod namespace;
mod secret;

use std::sync::Arc;

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use keelson_model::schema::Struct;
use keelson_model::table::{self, Names};
use serde_json::Value;

use crate::status::{Causes, Subject};

pub use namespace::KUBERNETES_FINALIZER;

const SERVED: [(&str, &str, &dyn Strategy); 4] = [
    ("v1", "configmaps", &config_map::ConfigMap),
    ("v1", "namespaces", &namespace::Namespace),
    ("v1", "secrets", &secret::Secret),
    ("coordination.k8s.io/v1", "leases", &lease::Lease),
];

pub struct Kind {
    pub names: &'static Names,
    pub subresources: Vec<(&'static str, &'static Names)>,
    pub group: &'static str,
    pub version: &'static str,
    pub schema: Arc<Struct>,
    pub strategy: &'static dyn Strategy,
}

/// A table's column between Name and Age.
pub struct Column {
    pub name: &'static str,
    pub description: &'static str,
    pub cell: fn(&Value) -> Value,
}

/// What is particular to a kind. Every object passed in conforms to the kind's schema.
pub trait Strategy: Sync {
    fn check_name(&self, name: &str) -> Check {
        names::dns_subdomain(name)
    }

    /// Fills in defaults, and takes back what this write may not change. `old` is `None` for a create.
    fn prepare(&self, _object: &mut Value, _old: Option<&Value>, _subresource: &str) {}

    /// Checks all but the metadata that every kind has.
    fn validate(&self, object: &Value, old: Option<&Value>, subresource: &str, causes: &mut Causes);

    /// Whether a PUT creates a missing object.
    fn creates_on_update(&self) -> bool {
        false
    }

    /// Whether a PUT must name the version that it replaces.
    fn needs_version(&self) -> bool {
        false
    }

    /// Whether something besides `metadata.finalizers` keeps a deleted object.
    fn holds(&self, _object: &Value) -> bool {
        false
    }

    /// Called when an object that cannot go at once is given its deletion timestamp.
    fn begin_deletion(&self, object: &mut Value) {
        let metadata = &mut object["metadata"];
        metadata.set("deletionGracePeriodSeconds", 0);
        metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation.saturating_add(1)));
    }

    /// The paths that field selectors may name, besides the name and namespace.
    fn selectable(&self) -> &'static [&'static str] {
        &[]
    }

    fn columns(&self) -> &'static [Column];
}

pub fn served() -> impl Iterator<Item = Kind> {
    SERVED.into_iter().map(|(api_version, plural, strategy)| {
        Kind::new(api_version, plural, strategy).expect("every served kind is in the generated table")
    })
}

impl Kind {
    fn new(api_version: &'static str, plural: &str, strategy: &'static dyn Strategy) -> Option<Self> {
        let siblings = || table::resources().iter().filter(|names| names.api_version == api_version);
        let names = siblings().find(|names| names.plural == plural)?;
        let subresource = |names: &'static Names| Some((names.plural.strip_prefix(plural)?.strip_prefix('/')?, names));
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let schema = Arc::clone(table::kind(api_version, &names.kind)?);
        Some(Self {
            names,
            subresources: siblings().filter_map(subresource).collect(),
            group,
            version,
            schema,
            strategy,
        })
    }

    /// Where the group and version are served: `/api/v1` or `/apis/GROUP/VERSION`.
    pub fn root(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.names.api_version)
    }

    /// The object `name` by its resource, as in `configmaps "a" not found`.
    pub fn by_resource<'a>(&'a self, name: &'a str) -> Subject<'a> {
        Subject { group: self.group, kind: &self.names.plural, name }
    }

    /// The object `name` by its kind, as in `ConfigMap "a" is invalid`.
    pub fn by_kind<'a>(&'a self, name: &'a str) -> Subject<'a> {
        Subject { group: self.group, kind: &self.names.kind, name }
    }
}

#[cfg(test)]
pub mod tests;
