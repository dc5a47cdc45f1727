//! Walks a version's schema, and validates the keywords and CEL rules of each schema within it.

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;

use super::allowances::Allowances;
use super::costs::{self, Costs};
use super::list_types;
use crate::crd::schema::{EMBEDDED_RESOURCE, LIST_TYPE, Node, PRESERVE_UNKNOWN_FIELDS, RESOURCE_FIELDS, VALIDATIONS};

/// The values that `type` may have.
pub const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
const UNSUPPORTED_KEYWORDS: [&str; 6] =
    ["id", "additionalItems", "patternProperties", "definitions", "dependencies", "$ref"];

/// What a schema inherits from the schemas around it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    is_root: bool,
    /// Set within a resource's `apiVersion`, `kind` or `metadata`.
    in_resource_fields: bool,
    /// The error's message, where no default is allowed.
    default_forbidden: Option<&'static str>,
    /// The compiled schema. It is `None` where rules are not compiled: within a junctor, and throughout a schema that
    /// is not structural or has an invalid default.
    node: Option<&'a Node>,
    /// The outermost list around the schema whose items cannot be correlated with their old values.
    pub uncorrelatable_list: Option<&'a FieldRef<'a>>,
    /// How often the schema's value can occur in one object, if the schemas around it limit that.
    pub max_cardinality: Option<u64>,
}

struct Validator<'a> {
    allowances: &'a Allowances<'a>,
    costs: &'a mut Costs,
    errors: FieldErrors,
}

/// Returns the errors in the keywords. The errors from compiling rules go to `costs`, since they are reported later.
pub fn validate(root: FieldRef, node: Option<&Node>, allowances: &Allowances, costs: &mut Costs) -> FieldErrors {
    let context = Context {
        is_root: true,
        in_resource_fields: false,
        default_forbidden: None,
        node,
        uncorrelatable_list: None,
        max_cardinality: Some(1),
    };
    let mut validator = Validator { allowances, costs, errors: FieldErrors::default() };
    validator.validate_schema(root, context);
    validator.errors
}

/// Reports a keyword that lacks the value which another keyword demands of it. `condition` ends the message.
pub fn require_value(keyword: FieldRef, expected: &str, condition: &str, errors: &mut FieldErrors) {
    match keyword.as_str() {
        Some(actual) if actual == expected => {}
        Some(actual) => errors.invalid(keyword, actual, format!("must be {expected} {condition}")),
        None => errors.required(keyword, format!("must be {expected} {condition}")),
    }
}

impl Validator<'_> {
    fn validate_schema(&mut self, schema: FieldRef, context: Context) {
        let errors_before = self.errors.len();
        self.validate_keywords(schema, context);
        self.validate_children(schema, context);
        if schema[PRESERVE_UNKNOWN_FIELDS] == false {
            self.errors.invalid(schema.field(PRESERVE_UNKNOWN_FIELDS), false, "must be true or undefined");
        }
        list_types::validate(schema, self.allowances, &mut self.errors);

        let rules = schema.field(VALIDATIONS);
        if rules.is_null() {
            return;
        }
        costs::validate_rule_fields(schema, context.node, &mut self.errors);
        // Rules are typed by their schema, so they are compiled only if that schema is valid.
        if let Some(node) = context.node
            && self.errors.len() == errors_before
        {
            self.costs.add_rules(rules, node, context, &self.allowances.stored_expressions);
        }
    }

    fn validate_keywords(&mut self, schema: FieldRef, context: Context) {
        if let Some(type_name) = schema["type"].as_str()
            && !self.allowances.unknown_types
        {
            self.errors.one_of(schema.field("type"), type_name, &TYPES);
        }

        let mut forbid = |keyword: &str, detail: &str| self.errors.forbidden(schema.field(keyword), detail);
        if let Some(detail) = context.default_forbidden
            && schema.get("default").is_some()
        {
            forbid("default", detail);
        }
        for keyword in UNSUPPORTED_KEYWORDS {
            if schema.get(keyword).is_some() {
                forbid(keyword, &format!("{keyword} is not supported"));
            }
        }
        if schema["type"] == "null" {
            forbid("type", "type cannot be set to null, use nullable as an alternative");
        }
        if schema["items"].is_array() {
            forbid("items", "items must be a schema object and not an array");
        }
        if context.in_resource_fields && schema[EMBEDDED_RESOURCE] == true {
            forbid(EMBEDDED_RESOURCE, "must not be used inside of resource meta");
        }
        if schema["uniqueItems"] == true {
            forbid("uniqueItems", "uniqueItems cannot be set to true since the runtime complexity becomes quadratic");
        }
        let additional = &schema["additionalProperties"];
        if schema.get("properties").is_some() && !additional.is_null() && *additional != true {
            forbid("additionalProperties", "additionalProperties and properties are mutual exclusive");
        }
    }

    fn validate_children(&mut self, schema: FieldRef, context: Context) {
        let max_cardinality = cardinality_of_children(schema, context.max_cardinality);
        let child = Context { is_root: false, node: None, max_cardinality, ..context };

        let mut map_values = Context { node: context.node.and_then(Node::map_values), ..child };
        if context.in_resource_fields {
            map_values.default_forbidden =
                Some("must not be set inside additionalProperties applying to object metadata");
        }
        self.validate_schema_or_list(schema.field("additionalProperties"), map_values);

        let properties = schema.field("properties");
        for (name, _) in properties.value.entries() {
            let mut property = Context { node: context.node.and_then(|node| node.property(name)), ..child };
            if RESOURCE_FIELDS.contains(&name.as_str()) {
                property.in_resource_fields |= context.is_root || schema[EMBEDDED_RESOURCE] == true;
                if context.is_root {
                    property.default_forbidden = Some(match name.as_str() {
                        "metadata" => "must not be set in top-level metadata",
                        "kind" => "must not be set in top-level kind",
                        _ => "must not be set in top-level apiVersion",
                    });
                }
            }
            self.validate_schema(properties.key(name), property);
        }

        for junctor in ["not", "allOf", "oneOf", "anyOf"] {
            self.validate_schema_or_list(schema.field(junctor), child);
        }
        self.validate_named_schemas(schema.field("definitions"), child);

        let mut items = Context { node: context.node.and_then(Node::items), ..child };
        if items.uncorrelatable_list.is_none() && schema[LIST_TYPE] != "map" {
            items.uncorrelatable_list = Some(&schema);
        }
        self.validate_schema_or_list(schema.field("items"), items);
        self.validate_named_schemas(schema.field("dependencies"), child);
    }

    fn validate_named_schemas(&mut self, map: FieldRef, context: Context) {
        for (name, value) in map.value.entries() {
            if value.is_object() {
                self.validate_schema(map.key(name), context);
            }
        }
    }

    /// Validates a keyword that holds a schema or a list of schemas. Any other value is ignored.
    fn validate_schema_or_list(&mut self, keyword: FieldRef, context: Context) {
        if keyword.is_object() {
            self.validate_schema(keyword, context);
        }
        for schema in keyword.elements() {
            self.validate_schema(schema, context);
        }
    }
}

/// How often a child of `schema` can occur in one object, given how often `schema` can. `None` is unbounded.
fn cardinality_of_children(schema: FieldRef, own_cardinality: Option<u64>) -> Option<u64> {
    let per_value = match schema["type"].text() {
        "array" => schema["maxItems"].as_i64()?,
        "object" if schema.get("additionalProperties").is_some() => schema["maxProperties"].as_i64()?,
        _ => 1,
    };
    Some(own_cardinality?.saturating_mul(per_value.max(0) as u64))
}
