//! The steps of a write that need no store, in the server's order, and of the reads that follow it.

use std::sync::{Arc, LazyLock, OnceLock};

use keelson_kinds::{Change, Kind, Schema, metadata};
use keelson_model::apply::{FieldManager, MergeSchema};
use keelson_model::status::FieldErrors;
use keelson_model::user::User;
use keelson_model::{StrictErrors, ValueExt, coerce, protobuf, table, text};
use serde_json::{Value, json};

use crate::definition;

pub struct Served {
    pub kind: Kind,
    shape: OnceLock<MergeSchema>,
}

static BUILT_IN: LazyLock<Vec<Served>> = LazyLock::new(|| {
    let names = table::resources().iter().find(|names| names.plural == definition::PLURAL).unwrap();
    keelson_kinds::stored()
        .chain(Kind::built_in(names, Arc::new(definition::Definition)))
        .map(Served::new)
        .collect()
});

impl Served {
    pub fn new(kind: Kind) -> Self {
        Self { kind, shape: OnceLock::new() }
    }

    pub fn of(object: &Value) -> Option<&'static Self> {
        let is = |names: &table::ApiResource| object["kind"] == names.kind && object["apiVersion"] == names.api_version;
        BUILT_IN.iter().find(|served| is(&served.kind.names))
    }

    pub fn shape(&self) -> &MergeSchema {
        self.shape.get_or_init(|| match &self.kind.schema {
            Schema::BuiltIn(schema) => MergeSchema::built_in(schema),
            Schema::Custom(schema) => MergeSchema::custom(schema),
        })
    }

    pub fn writer<'a>(&'a self, manager: &'a str, subresource: &'a str) -> FieldManager<'a> {
        let api_version = &self.kind.names.api_version;
        let reset_fields = self.kind.strategy.reset_fields(subresource);
        FieldManager { manager, api_version, subresource, reset_fields }
    }

    /// Conformed and defaulted.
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

    pub fn write(&self, object: Value, old: Option<&Value>, subresource: &str) -> Option<Value> {
        self.commit(self.decode(object)?, old, subresource)
    }

    /// Gives a decoded object as it would be read back, if it is valid.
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
        self.show(&stored);
        Some(stored)
    }

    /// In place of the server's admission and allocators.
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

    /// Whatever is accepted must be readable afterwards.
    fn store(&self, object: Value) -> Value {
        let names = &self.kind.names;
        let strategy = &self.kind.strategy;
        let through = |object: &Value, api_version| {
            let schema = table::kind(api_version, &names.kind).unwrap();
            text::from_json(&protobuf::to_json(&protobuf::encode(object, schema), schema, None).unwrap())
                .unwrap()
                .value
        };
        let Some(schema) = self.kind.built_in_schema() else {
            return text::from_json(object.to_string().as_bytes()).unwrap().value;
        };
        let Some(stored_as) = strategy.stored_as() else {
            return through(&object, &names.api_version);
        };
        let mut object = strategy.convert_from(through(&strategy.convert_to(object, stored_as), stored_as), stored_as);
        coerce(&mut object, schema, &mut StrictErrors::default()).unwrap();
        through(&object, &names.api_version)
    }

    /// The store may hold what another server accepted, so this takes invalid objects too.
    pub fn show(&self, object: &Value) {
        let strategy = &self.kind.strategy;
        self.kind.columns().iter().for_each(|column| drop((column.cell)(object)));
        _ = (strategy.row_conditions(object), strategy.scale(object), strategy.grace_period(object, None));
    }
}
