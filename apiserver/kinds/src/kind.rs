//! One version of one resource, built in or custom: its names, its schema and its strategy.

use std::sync::{Arc, OnceLock};

use keelson_model::schema::Struct;
use keelson_model::status::ObjectRef;
use keelson_model::table::{self, ApiResource};
use serde_json::Value;

use crate::columns::Column;
use crate::{SelectableField, Strategy};

pub struct Kind {
    pub names: ApiResource,
    /// Their `plural` is as in discovery, such as `pods/status`.
    pub subresources: Vec<ApiResource>,
    pub schema: Schema,
    pub strategy: Arc<dyn Strategy>,
    pub selectable: Vec<SelectableField>,
    columns: OnceLock<Vec<Column>>,
}

pub enum Schema {
    BuiltIn(Arc<Struct>),
    /// The `openAPIV3Schema` of a definition's version. Null if it has none that is structural.
    Custom(Arc<Value>),
}

impl Kind {
    pub fn new(
        names: ApiResource,
        subresources: Vec<ApiResource>,
        schema: Schema,
        strategy: Arc<dyn Strategy>,
    ) -> Self {
        Self {
            names,
            subresources,
            schema,
            selectable: strategy.selectable_fields(),
            strategy,
            columns: OnceLock::new(),
        }
    }

    /// `None` if the table has no schema for it.
    pub fn built_in(names: &ApiResource, strategy: Arc<dyn Strategy>) -> Option<Self> {
        let belongs = |other: &&ApiResource| {
            other.api_version == names.api_version
                && other.plural.split_once('/').is_some_and(|(plural, _)| plural == names.plural)
        };
        let schema = Schema::BuiltIn(Arc::clone(table::kind(&names.api_version, &names.kind)?));
        Some(Self::new(
            names.clone(),
            table::resources().iter().filter(belongs).cloned().collect(),
            schema,
            strategy,
        ))
    }

    pub fn group(&self) -> &str {
        self.names.group()
    }

    pub fn version(&self) -> &str {
        self.names.version()
    }

    /// `None` for a custom kind.
    pub fn built_in_schema(&self) -> Option<&Arc<Struct>> {
        match &self.schema {
            Schema::BuiltIn(schema) => Some(schema),
            Schema::Custom(_) => None,
        }
    }

    pub fn subresource(&self, name: &str) -> Option<&ApiResource> {
        self.subresources
            .iter()
            .find(|names| names.plural.split_once('/').is_some_and(|parts| parts.1 == name))
    }

    pub fn columns(&self) -> &[Column] {
        self.columns.get_or_init(|| self.strategy.columns())
    }

    /// The object `name` by its resource, as in `configmaps "a" not found`.
    pub fn by_resource<'a>(&'a self, name: &'a str) -> ObjectRef<'a> {
        ObjectRef { group: self.group(), kind: &self.names.plural, name }
    }

    /// The object `name` by its kind, as in `ConfigMap "a" is invalid`.
    pub fn by_kind<'a>(&'a self, name: &'a str) -> ObjectRef<'a> {
        // The newer Events are reported as the core ones that they are stored as.
        let group = if self.strategy.stored_as() == Some("v1") {
            ""
        } else {
            self.group()
        };
        ObjectRef { group, kind: &self.names.kind, name }
    }
}
