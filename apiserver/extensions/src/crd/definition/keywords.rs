//! Checks a version's schema: its structure and defaults, and then each keyword and rule in it.

use std::cell::OnceCell;
use std::collections::HashSet;

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::costs::{self, Costs};
use super::{any_schema, defaults, schema_of, structural};
use crate::crd::schema::{
    EMBEDDED, INT_OR_STRING, LIST_KEYS, LIST_TYPE, MAP_TYPE, Node, PRESERVE, RESOURCE_FIELDS, RULES,
};

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];
/// A write to `status` is checked by that property's schema alone, so the root may not say more about it.
const NOT_BESIDE_STATUS: &str = "id $schema $ref default enum maxProperties minProperties allOf oneOf anyOf not \
    additionalProperties patternProperties dependencies additionalItems definitions nullable \
    x-kubernetes-embedded-resource x-kubernetes-int-or-string x-kubernetes-list-map-keys x-kubernetes-list-type \
    x-kubernetes-map-type";

/// The other keywords, as the cause lists them.
const BESIDE_STATUS: &str = "Description Type Format Title Maximum ExclusiveMaximum Minimum ExclusiveMinimum \
                             MaxLength MinLength Pattern MaxItems MinItems UniqueItems MultipleOf Required Items \
                             Properties ExternalDocs Example XPreserveUnknownFields XValidations";

/// The kinds of fault that the stored definition has, from when they were allowed, and that an update may keep.
#[derive(Default)]
pub struct Tolerance<'a> {
    old: Option<&'a Value>,
    no_structure: bool,
    unknown_types: bool,
    granular_sets: bool,
    loose_keys: bool,
    unpruned_defaults: OnceCell<bool>,
    /// The stored rules and message expressions.
    expressions: HashSet<String>,
}

impl<'a> Tolerance<'a> {
    pub fn new(spec: &Value, old: Option<&'a Value>) -> Self {
        let Some(before) = old else { return Self::default() };
        let fails = |check: fn(FieldRef, &mut FieldErrors), schema: &Value| {
            let mut errors = FieldErrors::default();
            check(FieldRef::new(schema, ""), &mut errors);
            !errors.is_empty()
        };
        let needs_structure = |schema: &Value| {
            ["default", EMBEDDED, PRESERVE, INT_OR_STRING, LIST_KEYS, LIST_TYPE, RULES]
                .iter()
                .any(|key| schema.get(key).is_some())
        };
        let mut roots = before["versions"].items().iter().map(schema_of).filter(|root| root.is_object());
        let mut expressions = HashSet::new();
        any_schema(before, |schema| {
            let texts = schema[RULES].items().iter().flat_map(|rule| [&rule["rule"], &rule["messageExpression"]]);
            expressions.extend(texts.map(|text| text.text().to_owned()));
            false
        });
        Self {
            old,
            expressions,
            no_structure: spec["preserveUnknownFields"] == true
                && !any_schema(spec, needs_structure)
                && roots.any(|root| structural::unsupported(root).is_some() || fails(structural::check, root)),
            unknown_types: any_schema(before, |schema| {
                schema["type"].as_str().is_some_and(|kind| !TYPES.contains(&kind))
            }),
            granular_sets: any_schema(before, |schema| fails(check_set_items, schema)),
            loose_keys: any_schema(before, |schema| fails(check_identity, schema)),
            unpruned_defaults: OnceCell::new(),
        }
    }

    pub fn unpruned_defaults(&self) -> bool {
        *self.unpruned_defaults.get_or_init(|| self.old.is_some_and(defaults::any_unpruned))
    }
}

/// What a schema's place decides.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    root: bool,
    in_metadata: bool,
    /// Why no default may be given.
    no_default: Option<&'static str>,
    /// `None` where rules are not compiled: within junctors, and in a schema that is not sound.
    node: Option<&'a Node>,
    /// The outermost list around it whose items cannot be paired with their stored selves.
    pub unpaired: Option<&'a FieldRef<'a>>,
    /// How often its value can occur in one object, if the schemas around it limit that.
    pub occurrences: Option<u64>,
}

struct Walk<'a> {
    tolerance: &'a Tolerance<'a>,
    errors: FieldErrors,
    costs: Costs,
}

/// `kept` says that the stored definition has this very schema.
pub fn check_root(root: FieldRef, has_status: bool, kept: bool, tolerance: &Tolerance, errors: &mut FieldErrors) {
    let mut walk = Walk { tolerance, errors: FieldErrors::default(), costs: Costs::new(kept) };
    let before = errors.len();
    if has_status {
        check_beside_status(root, errors);
    }
    if root["nullable"] == true {
        errors.forbidden(root.field("nullable"), "nullable cannot be true at the root");
    }
    let unsupported = structural::unsupported(&root).filter(|_| !tolerance.no_structure);
    let sound = (!tolerance.no_structure && unsupported.is_none())
        .then(|| check_sound(root, tolerance, errors))
        .flatten();
    let node = sound.as_ref();
    walk.schema(
        root,
        Setting {
            root: true,
            in_metadata: false,
            no_default: None,
            node,
            unpaired: None,
            occurrences: Some(1),
        },
    );
    if let Some(keyword) = unsupported.filter(|_| walk.errors.is_empty() && errors.len() == before) {
        let keyword = if keyword == "$schema" { "schema" } else { keyword };
        walk.errors.invalid(root, "", format!("OpenAPIV3Schema '{keyword}' is not supported"));
    }
    errors.append(walk.errors);
    errors.append(walk.costs.finish(root));
}

/// The compiled schema, if it is structural and its defaults are valid.
fn check_sound(root: FieldRef, tolerance: &Tolerance, errors: &mut FieldErrors) -> Option<Node> {
    let mut own = FieldErrors::default();
    structural::check(root, &mut own);
    own.sort();
    let node = own.is_empty().then(|| Node::compile(&root));
    if let Some(node) = &node {
        defaults::check(root, node, tolerance, &mut own);
    }
    let sound = own.is_empty();
    errors.append(own);
    node.filter(|_| sound)
}

fn check_beside_status(root: FieldRef, errors: &mut FieldErrors) {
    let extra = NOT_BESIDE_STATUS.split(' ').find(|key| root.get(key).is_some());
    let other_type = root["type"].as_str().filter(|kind| *kind != "object");
    match (other_type, extra) {
        (Some(kind), _) if !matches!(extra, Some("id" | "$schema" | "$ref")) => {
            errors.invalid(
                root.field("type"),
                kind,
                "only \"object\" is allowed as the type at the root of the schema if the status subresource is \
                 enabled",
            );
        }
        (_, Some(_)) => {
            let why = format!(
                "only [{BESIDE_STATUS}] fields are allowed at the root of the schema if the status subresource is \
                 enabled"
            );
            errors.invalid(root, BadValue::typed(&root, "apiextensions.v1.JSONSchemaProps"), why);
        }
        _ => {}
    }
}

impl Walk<'_> {
    fn schema(&mut self, schema: FieldRef, setting: Setting) {
        let before = self.errors.len();
        self.keywords(schema, setting);
        self.children(schema, setting);
        check_extensions(schema, self.tolerance, &mut self.errors);
        let rules = schema.field(RULES);
        if !rules.is_null() {
            costs::check_texts(schema, setting.node, &mut self.errors);
            if let Some(node) = setting.node.filter(|_| self.errors.len() == before) {
                self.costs.check_rules(rules, node, setting, &self.tolerance.expressions);
            }
        }
    }

    fn keywords(&mut self, schema: FieldRef, setting: Setting) {
        let errors = &mut self.errors;
        if let Some(kind) = schema["type"].as_str().filter(|_| !self.tolerance.unknown_types) {
            errors.one_of(schema.field("type"), kind, &TYPES);
        }
        if let Some(why) = setting.no_default
            && schema.get("default").is_some()
        {
            errors.forbidden(schema.field("default"), why);
        }
        for key in ["id", "additionalItems", "patternProperties", "definitions", "dependencies", "$ref"] {
            if schema.get(key).is_some() {
                errors.forbidden(schema.field(key), format!("{key} is not supported"));
            }
        }
        let others = &schema["additionalProperties"];
        let faults = [
            ("type", schema["type"] == "null", "type cannot be set to null, use nullable as an alternative"),
            ("items", schema["items"].is_array(), "items must be a schema object and not an array"),
            (
                EMBEDDED,
                setting.in_metadata && schema[EMBEDDED] == true,
                "must not be used inside of resource meta",
            ),
            (
                "uniqueItems",
                schema["uniqueItems"] == true,
                "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
            ),
            (
                "additionalProperties",
                schema.get("properties").is_some() && !others.is_null() && *others != true,
                "additionalProperties and properties are mutual exclusive",
            ),
        ];
        for (key, _, why) in faults.into_iter().filter(|fault| fault.1) {
            errors.forbidden(schema.field(key), why);
        }
    }

    fn children(&mut self, schema: FieldRef, setting: Setting) {
        let count = match schema["type"].text() {
            "array" => schema["maxItems"].as_i64(),
            "object" if schema.get("additionalProperties").is_some() => schema["maxProperties"].as_i64(),
            _ => Some(1),
        };
        let occurrences =
            setting.occurrences.zip(count).map(|(outer, count)| outer.saturating_mul(count.max(0) as u64));
        let inner = Setting { root: false, node: None, occurrences, ..setting };

        let mut values = Setting { node: setting.node.and_then(Node::values), ..inner };
        if setting.in_metadata {
            values.no_default = Some("must not be set inside additionalProperties applying to object metadata");
        }
        self.any(schema.field("additionalProperties"), values);
        let properties = schema.field("properties");
        for (name, _) in properties.value.entries() {
            let mut field = Setting { node: setting.node.and_then(|node| node.property(name)), ..inner };
            if RESOURCE_FIELDS.contains(&name.as_str()) {
                field.in_metadata |= setting.root || schema[EMBEDDED] == true;
                if setting.root {
                    field.no_default = Some(match name.as_str() {
                        "metadata" => "must not be set in top-level metadata",
                        "kind" => "must not be set in top-level kind",
                        _ => "must not be set in top-level apiVersion",
                    });
                }
            }
            self.schema(properties.key(name), field);
        }
        ["not", "allOf", "oneOf", "anyOf"]
            .into_iter()
            .for_each(|key| self.any(schema.field(key), inner));
        self.each_of_map(schema.field("definitions"), inner);
        let unpaired = setting.unpaired.or((schema[LIST_TYPE] != "map").then_some(&schema));
        self.any(schema.field("items"), Setting { node: setting.node.and_then(Node::items), unpaired, ..inner });
        self.each_of_map(schema.field("dependencies"), inner);
    }

    fn each_of_map(&mut self, map: FieldRef, setting: Setting) {
        let schemas = map.value.entries().filter(|(_, value)| value.is_object());
        schemas.for_each(|(name, _)| self.schema(map.key(name), setting));
    }

    /// A schema, a list of them, or neither.
    fn any(&mut self, place: FieldRef, setting: Setting) {
        if place.is_object() {
            self.schema(place, setting);
        }
        place.elements().for_each(|schema| self.schema(schema, setting));
    }
}

/// A keyword must have one value, because of another.
pub fn demand(keyword: FieldRef, wanted: &str, because: &str, errors: &mut FieldErrors) {
    match keyword.as_str() {
        Some(given) if given == wanted => {}
        Some(given) => errors.invalid(keyword, given, format!("must be {wanted} {because}")),
        None => errors.required(keyword, format!("must be {wanted} {because}")),
    }
}

fn check_extensions(schema: FieldRef, tolerance: &Tolerance, errors: &mut FieldErrors) {
    if schema[PRESERVE] == false {
        errors.invalid(schema.field(PRESERVE), false, "must be true or undefined");
    }
    let extensions =
        [(MAP_TYPE, "object", &["atomic", "granular"][..]), (LIST_TYPE, "array", &["atomic", "set", "map"])];
    for (key, kind, supported) in extensions {
        if let Some(word) = schema[key].as_str() {
            demand(schema.field("type"), kind, &format!("if {key} is specified"), errors);
            errors.one_of(schema.field(key), word, supported);
        }
    }
    if schema["type"] == "array" && !tolerance.granular_sets {
        check_set_items(schema, errors);
    }
    if !schema[LIST_KEYS].items().is_empty() {
        demand(schema.field(LIST_TYPE), "map", "if x-kubernetes-list-map-keys is non-empty", errors);
    }

    if schema[LIST_TYPE] == "map" {
        check_map_list(schema, errors);
    }
    if !tolerance.loose_keys {
        check_identity(schema, errors);
    }
}

fn check_set_items(list: FieldRef, errors: &mut FieldErrors) {
    let items = list.field("items");
    let key = match items["type"].text() {
        _ if list[LIST_TYPE] != "set" => return,
        "array" if items.get(LIST_TYPE).is_some() => LIST_TYPE,
        "object" => MAP_TYPE,
        _ => return,
    };
    if items[key] != "atomic" {
        errors.invalid(
            items.field(key),
            items[LIST_TYPE].clone(),
            "must be atomic as item of a list with x-kubernetes-list-type=set",
        );
    }
}

fn check_map_list(list: FieldRef, errors: &mut FieldErrors) {
    const OF_PARENT: &str = "if parent array's x-kubernetes-list-type is map";
    const BECAUSE: &str = "if x-kubernetes-list-type is map";
    let keys = list.field(LIST_KEYS);
    let items = list.field("items");
    if keys.is_null() {
        errors.required(keys, format!("must not be empty {BECAUSE}"));
    }
    match items.value {
        Value::Null => return errors.required(items, format!("must have a schema {BECAUSE}")),
        Value::Array(_) => {
            return errors.invalid_without_value(items, format_args!("must only have a single schema {BECAUSE}"));
        }
        _ if items["type"] == "object" => {}
        _ => return errors.invalid(items.field("type"), items["type"].text(), format!("must be object {OF_PARENT}")),
    }
    let properties = items.field("properties");
    let mut seen = HashSet::new();
    for name in keys.items().iter().map(Value::text) {
        if errors.is_full() {
            return;
        }
        let key = properties.key(name);
        if key.is_null() {
            errors.invalid(keys, keys.items(), "entries must all be names of item properties");
        } else if matches!(key["type"].text(), "array" | "object") {
            errors.invalid(key.field("type"), "object", format_args!("must be a scalar type {OF_PARENT}"));
        }
        if !seen.insert(name) {
            errors.invalid(keys, keys.items(), "must not contain duplicate entries");
        }
    }
}

/// What tells the items of a set or a map apart must always be there.
fn check_identity(list: FieldRef, errors: &mut FieldErrors) {
    let items = list.field("items");
    let list_type = list[LIST_TYPE].text();
    if matches!(list_type, "set" | "map") && items["nullable"] == true {
        errors.forbidden(items.field("nullable"), format!("cannot be nullable when {LIST_TYPE} is {list_type}"));
    }
    let properties = items.field("properties");
    for name in list[LIST_KEYS].items().iter().filter(|_| list_type == "map") {
        let Some(key) = properties.key(name.text()).present() else {
            continue;
        };
        if key.get("default").is_none() && !items["required"].items().contains(name) {
            let why =
                "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required property";
            errors.required(key.field("default"), why);
        }
        if key["nullable"] == true {
            errors.forbidden(
                key.field("nullable"),
                "this property is in x-kubernetes-list-map-keys, so it cannot be nullable",
            );
        }
    }
}
