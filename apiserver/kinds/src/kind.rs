//! One version of one resource, built in or custom: its names, its schema and its strategy.

use std::sync::{Arc, OnceLock};

use keelson_model::schema::Struct;
use keelson_model::status::ObjectRef;
use keelson_model::table::{self, ApiResource};
use serde_json::Value;

use crate::columns::Column;
use crate::{SelectableField, Strategy};

/// Everything that the server needs to know to serve one version of one resource.
pub struct Kind {
    /// The resource as discovery lists it.
    pub names: ApiResource,
    /// The subresources as discovery lists them, so that each `plural` has a slash, as in `pods/status`.
    pub subresources: Vec<ApiResource>,
    /// The fields that an object may have.
    pub schema: Schema,
    /// The kind's defaults, validation and other behaviour.
    pub strategy: Arc<dyn Strategy>,
    /// The result of [`Strategy::selectable_fields`], kept because every cached object needs it.
    pub selectable: Vec<SelectableField>,
    /// The result of [`Strategy::columns`], computed when the first Table is asked for.
    columns: OnceLock<Vec<Column>>,
}

/// Where a kind's fields are described.
pub enum Schema {
    /// A struct of the generated table.
    BuiltIn(Arc<Struct>),
    /// The `openAPIV3Schema` of a CustomResourceDefinition's version. It is null if that has no structural schema.
    Custom(Arc<Value>),
}

impl Kind {
    /// Assembles a kind, and asks its strategy for the selectable fields.
    pub fn new(
        names: ApiResource,
        subresources: Vec<ApiResource>,
        schema: Schema,
        strategy: Arc<dyn Strategy>,
    ) -> Self {
        let selectable = strategy.selectable_fields();
        Self { names, subresources, schema, strategy, selectable, columns: OnceLock::new() }
    }

    /// A kind whose schema and subresources come from the generated table. `None` if the table has no such schema.
    pub fn built_in(names: &ApiResource, strategy: Arc<dyn Strategy>) -> Option<Self> {
        let schema = Schema::BuiltIn(Arc::clone(table::kind(&names.api_version, &names.kind)?));
        let is_subresource = |other: &&ApiResource| {
            other.api_version == names.api_version
                && other.plural.split_once('/').is_some_and(|(plural, _)| plural == names.plural)
        };
        let subresources = table::resources().iter().filter(is_subresource).cloned().collect();
        Some(Self::new(names.clone(), subresources, schema, strategy))
    }

    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.names.group()
    }

    /// The version without the group, such as `v1`.
    pub fn version(&self) -> &str {
        self.names.version()
    }

    /// The generated table's schema, or `None` for a custom kind.
    pub fn built_in_schema(&self) -> Option<&Arc<Struct>> {
        match &self.schema {
            Schema::BuiltIn(schema) => Some(schema),
            Schema::Custom(_) => None,
        }
    }

    /// Finds a subresource by its own name, such as `status`.
    pub fn subresource(&self, name: &str) -> Option<&ApiResource> {
        self.subresources
            .iter()
            .find(|subresource| subresource.plural.split_once('/').is_some_and(|(_, suffix)| suffix == name))
    }

    /// The columns that `kubectl get` prints, in order.
    pub fn columns(&self) -> &[Column] {
        self.columns.get_or_init(|| self.strategy.columns())
    }

    /// Names an object by its resource, for messages such as `configmaps "a" not found`.
    pub fn by_resource<'a>(&'a self, name: &'a str) -> ObjectRef<'a> {
        ObjectRef { group: self.group(), kind: &self.names.plural, name }
    }

    /// Names an object by its kind, for messages such as `ConfigMap "a" is invalid`.
    pub fn by_kind<'a>(&'a self, name: &'a str) -> ObjectRef<'a> {
        // An Event of `events.k8s.io` is reported as the core Event that it is stored as.
        let is_stored_in_core_group = self.strategy.stored_as() == Some("v1");
        let group = if is_stored_in_core_group { "" } else { self.group() };
        ObjectRef { group, kind: &self.names.kind, name }
    }
}
