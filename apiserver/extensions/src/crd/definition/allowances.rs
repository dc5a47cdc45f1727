//! The rules that an update of a definition may break, because the stored definition already breaks them.
//!
//! Kubernetes added several rules after definitions that break them had been stored. Such a definition must remain
//! possible to update.

use std::cell::OnceCell;
use std::collections::HashSet;

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::keywords::TYPES;
use super::{any_schema, defaults, list_types, schema_of, structural, visit_schemas};
use crate::crd::schema::{
    EMBEDDED_RESOURCE, INT_OR_STRING, LIST_MAP_KEYS, LIST_TYPE, PRESERVE_UNKNOWN_FIELDS, VALIDATIONS,
};

/// The keywords that work only in a structural schema.
const NEED_STRUCTURAL_SCHEMA: [&str; 7] =
    ["default", EMBEDDED_RESOURCE, PRESERVE_UNKNOWN_FIELDS, INT_OR_STRING, LIST_MAP_KEYS, LIST_TYPE, VALIDATIONS];

/// What one write of a definition is allowed. The default allows nothing, as for a create.
#[derive(Default)]
pub struct Allowances<'a> {
    old_spec: Option<&'a Value>,
    pub non_structural_schemas: bool,
    pub unknown_types: bool,
    pub non_atomic_set_items: bool,
    pub optional_or_nullable_list_keys: bool,
    /// Worked out on first use, because that compiles the stored schemas.
    unpruned_defaults: OnceCell<bool>,
    /// The stored rules and message expressions, which may use functions that new ones may not.
    pub stored_expressions: HashSet<String>,
}

impl<'a> Allowances<'a> {
    pub fn new(spec: &Value, old_spec: Option<&'a Value>) -> Self {
        let Some(old) = old_spec else { return Self::default() };
        let has_unknown_type = |schema: &Value| schema["type"].as_str().is_some_and(|name| !TYPES.contains(&name));
        Self {
            old_spec,
            non_structural_schemas: allows_non_structural_schemas(spec, old),
            unknown_types: any_schema(old, has_unknown_type),
            non_atomic_set_items: any_schema(old, |schema| fails(list_types::validate_set_items, schema)),
            optional_or_nullable_list_keys: any_schema(old, |schema| fails(list_types::validate_keys_present, schema)),
            unpruned_defaults: OnceCell::new(),
            stored_expressions: expressions(old),
        }
    }

    /// Whether a default may have unknown fields.
    pub fn unpruned_defaults(&self) -> bool {
        *self.unpruned_defaults.get_or_init(|| self.old_spec.is_some_and(defaults::any_unpruned))
    }
}

fn allows_non_structural_schemas(spec: &Value, old_spec: &Value) -> bool {
    let needs_structure = |schema: &Value| NEED_STRUCTURAL_SCHEMA.iter().any(|keyword| schema.get(keyword).is_some());
    if spec["preserveUnknownFields"] != true || any_schema(spec, needs_structure) {
        return false;
    }
    let mut old_schemas = old_spec["versions"].items().iter().map(schema_of);
    old_schemas.any(|schema| schema.is_object() && !structural::is_structural(schema))
}

fn fails(validate: fn(FieldRef, &mut FieldErrors), schema: &Value) -> bool {
    let mut errors = FieldErrors::default();
    validate(FieldRef::new(schema, ""), &mut errors);
    !errors.is_empty()
}

fn expressions(spec: &Value) -> HashSet<String> {
    let mut expressions = HashSet::new();
    visit_schemas(spec, |schema| {
        for rule in schema[VALIDATIONS].items() {
            expressions.insert(rule["rule"].text().to_owned());
            expressions.insert(rule["messageExpression"].text().to_owned());
        }
    });
    expressions
}
