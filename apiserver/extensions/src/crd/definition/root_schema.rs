//! Validates one version's schema as a whole: its root, its structure, its defaults, and then every keyword.

use keelson_kinds::common::FieldRef;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;

use super::allowances::Allowances;
use super::costs::Costs;
use super::{defaults, keywords, structural};
use crate::crd::schema::{EMBEDDED_RESOURCE, INT_OR_STRING, LIST_MAP_KEYS, LIST_TYPE, MAP_TYPE, Node};

/// A write to the status subresource is validated by the schema of `status` alone. So the root may not use these
/// keywords, which could constrain the status too.
const FORBIDDEN_WITH_STATUS: [&str; 22] = [
    "id",
    "$schema",
    "$ref",
    "default",
    "enum",
    "maxProperties",
    "minProperties",
    "allOf",
    "oneOf",
    "anyOf",
    "not",
    "additionalProperties",
    "patternProperties",
    "dependencies",
    "additionalItems",
    "definitions",
    "nullable",
    EMBEDDED_RESOURCE,
    INT_OR_STRING,
    LIST_MAP_KEYS,
    LIST_TYPE,
    MAP_TYPE,
];

/// Upstream's message for those keywords, which lists all the others by their names in Go.
const ONLY_THESE_WITH_STATUS: &str = "only [Description Type Format Title Maximum ExclusiveMaximum Minimum \
    ExclusiveMinimum MaxLength MinLength Pattern MaxItems MinItems UniqueItems MultipleOf Required Items Properties \
    ExternalDocs Example XPreserveUnknownFields XValidations] fields are allowed at the root of the schema if the \
    status subresource is enabled";

/// What the rest of the definition says about a schema.
#[derive(Clone, Copy)]
pub struct Usage {
    /// Whether a version with this schema has the status subresource.
    pub has_status: bool,
    /// Whether the stored definition has the same schema for the version.
    pub is_unchanged: bool,
}

pub fn validate(root: FieldRef, usage: Usage, allowances: &Allowances, errors: &mut FieldErrors) {
    let errors_before = errors.len();
    if usage.has_status {
        validate_root_with_status(root, errors);
    }
    if root["nullable"] == true {
        errors.forbidden(root.field("nullable"), "nullable cannot be true at the root");
    }

    let mut unsupported_keyword = None;
    let mut node = None;
    if !allowances.non_structural_schemas {
        unsupported_keyword = structural::unsupported_keyword(&root);
        if unsupported_keyword.is_none() {
            node = compile_if_valid(root, allowances, errors);
        }
    }

    let mut costs = Costs::new(usage.is_unchanged);
    let mut keyword_errors = keywords::validate(root, node.as_ref(), allowances, &mut costs);
    // Most unsupported keywords have an error of their own by this point, which is the more precise one.
    if let Some(keyword) = unsupported_keyword
        && keyword_errors.is_empty()
        && errors.len() == errors_before
    {
        let keyword = if keyword == "$schema" { "schema" } else { keyword };
        keyword_errors.invalid(root, "", format!("OpenAPIV3Schema '{keyword}' is not supported"));
    }
    errors.append(keyword_errors);
    errors.append(costs.finish(root));
}

/// Returns the compiled schema if it is structural and its defaults are valid.
fn compile_if_valid(root: FieldRef, allowances: &Allowances, errors: &mut FieldErrors) -> Option<Node> {
    let mut own_errors = FieldErrors::default();
    structural::validate(root, &mut own_errors);
    own_errors.sort();
    if own_errors.is_empty() {
        let node = Node::compile(&root);
        defaults::validate(root, &node, allowances, &mut own_errors);
        if own_errors.is_empty() {
            return Some(node);
        }
    }
    errors.append(own_errors);
    None
}

/// Reports only the first offending keyword. In upstream's order, `type` comes after `id`, `$schema` and `$ref`.
fn validate_root_with_status(root: FieldRef, errors: &mut FieldErrors) {
    let forbidden = FORBIDDEN_WITH_STATUS.into_iter().find(|keyword| root.get(keyword).is_some());
    let precedes_type = matches!(forbidden, Some("id" | "$schema" | "$ref"));
    if let Some(type_name) = root["type"].as_str()
        && type_name != "object"
        && !precedes_type
    {
        let detail =
            "only \"object\" is allowed as the type at the root of the schema if the status subresource is enabled";
        errors.invalid(root.field("type"), type_name, detail);
    } else if forbidden.is_some() {
        errors.invalid(root, BadValue::typed(&root, "apiextensions.v1.JSONSchemaProps"), ONLY_THESE_WITH_STATUS);
    }
}
