//! The steps of a write that need no store, in the server's order, and the steps of the reads that follow it.

use std::sync::{Arc, LazyLock, OnceLock};

use keelson_kinds::{Change, Kind, Schema, metadata};
use keelson_model::apply::{FieldManager, MergeSchema};
use keelson_model::status::FieldErrors;
use keelson_model::user::User;
use keelson_model::{StrictErrors, ValueExt, coerce, protobuf, table, text};
use serde_json::{Value, json};

use crate::crd::definition;

/// A kind with what the server keeps for it. Each step returns `None` if the server would refuse the object.
pub struct Resource {
    pub kind: Kind,
    merge_schema: OnceLock<MergeSchema>,
}

static BUILT_IN: LazyLock<Vec<Resource>> = LazyLock::new(|| {
    let names = table::resources().iter().find(|names| names.plural == definition::PLURAL).unwrap();
    keelson_kinds::stored()
        .chain(Kind::built_in(names, Arc::new(definition::Definition)))
        .map(Resource::new)
        .collect()
});

impl Resource {
    pub fn new(kind: Kind) -> Self {
        Self { kind, merge_schema: OnceLock::new() }
    }

    /// The built-in resource that `object` belongs to.
    pub fn of(object: &Value) -> Option<&'static Self> {
        let describes_object =
            |names: &table::ApiResource| object["kind"] == names.kind && object["apiVersion"] == names.api_version;
        BUILT_IN.iter().find(|resource| describes_object(&resource.kind.names))
    }

    pub fn merge_schema(&self) -> &MergeSchema {
        self.merge_schema.get_or_init(|| match &self.kind.schema {
            Schema::BuiltIn(schema) => MergeSchema::built_in(schema),
            Schema::Custom(schema) => MergeSchema::custom(schema),
        })
    }

    pub fn field_manager<'a>(&'a self, manager: &'a str, subresource: &'a str) -> FieldManager<'a> {
        let api_version = &self.kind.names.api_version;
        let reset_fields = self.kind.strategy.reset_fields(subresource);
        FieldManager { manager, api_version, subresource, reset_fields }
    }

    /// Coerces an object from a client, and sets its defaults.
    pub fn decode(&self, mut object: Value) -> Option<Value> {
        let kind = &self.kind;
        let strict_errors = &mut StrictErrors::default();
        object.as_object()?;
        match kind.built_in_schema() {
            Some(schema) => coerce(&mut object, schema, strict_errors).ok()?,
            None => kind.strategy.coerce(&mut object, strict_errors).ok()?,
        }
        object.set("apiVersion", kind.names.api_version.as_str());
        object.set("kind", kind.names.kind.as_str());
        object.set_default("metadata", json!({}));
        object["metadata"].set("namespace", kind.names.namespaced.then_some("sample-events"));
        kind.strategy.set_defaults(&mut object);
        Some(object)
    }

    /// Decodes and commits an object. `old` is the stored object, or `None` for a create.
    pub fn write(&self, object: Value, old: Option<&Value>, subresource: &str) -> Option<Value> {
        self.commit(self.decode(object)?, old, subresource)
    }

    /// Prepares and validates a decoded object, and returns it as it would be read back.
    pub fn commit(&self, mut object: Value, old: Option<&Value>, subresource: &str) -> Option<Value> {
        let strategy = &*self.kind.strategy;
        let mut errors = FieldErrors::default();
        let change = Change { old, subresource, user: &User::default() };
        object["metadata"].set("uid", "7f9c24e8-3b12-4fef-91e0-56a2d5a246ab");
        object["metadata"].set("creationTimestamp", "2020-01-01T00:00:00Z");
        if let Some(old) = old {
            object["metadata"].set("generation", old["metadata"]["generation"].clone());
        }
        metadata::normalize(&mut object["metadata"]);
        strategy.prepare(&mut object, change);
        self.allocate(&mut object);
        metadata::validate_object(&object, change, strategy, &mut errors);
        errors.finish(self.kind.by_kind("name")).ok()?;
        strategy.warnings(&object, change, &mut Vec::new());
        let stored = self.store(object);
        self.exercise_reads(&stored);
        Some(stored)
    }

    /// Sets the fields that the server's admission and allocators would set.
    fn allocate(&self, object: &mut Value) {
        if self.kind.names.plural == "pods" {
            object["spec"].set_default("serviceAccountName", "default");
        } else if self.kind.names.plural == "services" && object["spec"]["type"] != "ExternalName" {
            let spec = &mut object["spec"];
            spec.set_default("clusterIP", "10.96.0.9");
            spec.set_default("clusterIPs", json!([spec["clusterIP"]]));
            spec.set_default("ipFamilies", json!(["IPv4"]));
            spec.set_default("ipFamilyPolicy", "SingleStack");
        }
    }

    /// Encodes the object for storage and decodes it again. This must work for whatever has been accepted.
    fn store(&self, object: Value) -> Value {
        let names = &self.kind.names;
        let strategy = &self.kind.strategy;
        let round_trip = |object: &Value, api_version| {
            let schema = table::kind(api_version, &names.kind).unwrap();
            text::from_json(&protobuf::to_json(&protobuf::encode(object, schema), schema, None).unwrap())
                .unwrap()
                .value
        };
        let Some(schema) = self.kind.built_in_schema() else {
            return text::from_json(object.to_string().as_bytes()).unwrap().value;
        };
        let Some(stored_as) = strategy.stored_as() else {
            return round_trip(&object, &names.api_version);
        };
        let mut object =
            strategy.convert_from(round_trip(&strategy.convert_to(object, stored_as), stored_as), stored_as);
        coerce(&mut object, schema, &mut StrictErrors::default()).unwrap();
        round_trip(&object, &names.api_version)
    }

    /// Runs the code that reads a stored object. The store may hold what another server accepted, so this must not
    /// panic on an invalid object either.
    pub fn exercise_reads(&self, object: &Value) {
        let strategy = &self.kind.strategy;
        for column in self.kind.columns().iter() {
            (column.cell)(object);
        }
        _ = strategy.row_conditions(object);
        _ = strategy.scale(object);
        _ = strategy.grace_period(object, None);
    }
}
