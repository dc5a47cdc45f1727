//! The paths of a kind, with their operations.
//!
//! kubectl leaves validation to the server only if it finds `fieldValidation` on the kind's PATCH operation here.

use keelson_kinds::{Kind, Schema};
use keelson_model::ValueExt;
use keelson_model::table::{self, ApiResource};
use serde_json::{Map, Value, json};

use crate::openapi::schemas::{Schemas, group_version_kind};
use crate::openapi::{Dialect, JSON, custom};

/// The last of each is for built-in kinds only.
const FORMATS: &[&str] = &[JSON, "application/yaml", "application/vnd.kubernetes.protobuf"];
const PATCHES: &[&str] = &[
    "application/json-patch+json",
    "application/merge-patch+json",
    "application/apply-patch+yaml",
    "application/strategic-merge-patch+json",
];

/// Names and types.
type Parameters = &'static [(&'static str, &'static str)];

const SELECTING: Parameters = &[
    ("continue", "string"),
    ("fieldSelector", "string"),
    ("labelSelector", "string"),
    ("limit", "integer"),
    ("resourceVersion", "string"),
    ("resourceVersionMatch", "string"),
    ("timeoutSeconds", "integer"),
];
const WATCHING: Parameters =
    &[("allowWatchBookmarks", "boolean"), ("sendInitialEvents", "boolean"), ("watch", "boolean")];
const WRITING: Parameters = &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const DELETING: Parameters = &[
    ("dryRun", "string"),
    ("gracePeriodSeconds", "integer"),
    ("orphanDependents", "boolean"),
    ("propagationPolicy", "string"),
];

/// A verb of discovery as an operation.
struct Operation {
    verb: &'static str,
    method: &'static str,
    action: &'static str,
    /// How its `operationId` begins.
    word: &'static str,
    codes: &'static [&'static str],
    parameters: [Parameters; 2],
}

const OPERATIONS: [Operation; 7] = {
    const fn new(names: [&'static str; 4], codes: &'static [&'static str], parameters: [Parameters; 2]) -> Operation {
        Operation { verb: names[0], method: names[1], action: names[2], word: names[3], codes, parameters }
    }
    [
        new(["list", "get", "list", "list"], &["200"], [SELECTING, WATCHING]),
        new(["create", "post", "post", "create"], &["200", "201", "202"], [WRITING, &[]]),
        new(["deletecollection", "delete", "deletecollection", "delete"], &["200"], [SELECTING, DELETING]),
        new(["get", "get", "get", "read"], &["200"], [&[], &[]]),
        new(["update", "put", "put", "replace"], &["200", "201"], [WRITING, &[]]),
        new(["patch", "patch", "patch", "patch"], &["200", "201"], [WRITING, &[("force", "boolean")]]),
        new(["delete", "delete", "delete", "delete"], &["200", "202"], [DELETING, &[]]),
    ]
};

/// A resource or one of its subresources.
struct Endpoint<'a> {
    kind: &'a Kind,
    subresource: &'a str,
    /// The group, version and kind of what is sent and returned.
    carries: Value,
    object: Value,
    list: &'a Value,
}

pub fn add(paths: &mut Value, kind: &Kind, schemas: &mut Schemas) {
    let [object, list] = match &kind.schema {
        Schema::Custom(schema) => custom::add(kind, schema, schemas),
        Schema::BuiltIn(schema) => {
            let list = table::named(&format!("{}List", schema.name)).unwrap_or(schema);
            [schemas.add(schema), schemas.add(list)]
        }
    };
    for names in [&kind.names].into_iter().chain(&kind.subresources) {
        let subresource = names.plural.split_once('/').map_or("", |parts| parts.1);
        let api_version = carried_version(names);
        let object = match table::kind(&api_version, &names.kind) {
            _ if subresource == "log" => continue,
            _ if names.kind == kind.names.kind && api_version == names.api_version => object.clone(),
            Some(schema) => schemas.add(schema),
            // Streams, such as `exec`.
            None => continue,
        };
        let endpoint = Endpoint {
            kind,
            subresource,
            carries: group_version_kind(&api_version, &names.kind),
            object,
            list: &list,
        };
        for operation in OPERATIONS.iter().filter(|each| names.facts.list("verbs").any(|verb| verb == each.verb)) {
            endpoint.add(paths, operation, kind.names.namespaced, schemas);
            if kind.names.namespaced && operation.verb == "list" {
                endpoint.add(paths, operation, false, schemas);
            }
        }
    }
}

fn carried_version(names: &ApiResource) -> String {
    let other = names.facts.get("group").zip(names.facts.get("version"));
    other.map_or_else(|| names.api_version.clone(), |(group, version)| format!("{group}/{version}"))
}

impl Endpoint<'_> {
    fn add(&self, paths: &mut Value, operation: &Operation, in_namespace: bool, schemas: &mut Schemas) {
        let named = !self.subresource.is_empty() || !matches!(operation.verb, "list" | "create" | "deletecollection");
        let scope = if in_namespace { "/namespaces/{namespace}" } else { "" };
        let root = self.kind.names.root();
        let plural = &self.kind.names.plural;
        let name = if named { "/{name}" } else { "" };
        let path = format!("{root}{scope}/{plural}{name}/{}", self.subresource);
        let item = &mut paths[path.trim_end_matches('/')];
        let variables = [("name", named), ("namespace", in_namespace)].into_iter().filter(|each| each.1);
        let variables = variables.map(|each| parameter((each.0, "string"), "path", schemas.dialect));
        item["parameters"] = variables.chain([parameter(("pretty", "string"), "query", schemas.dialect)]).collect();
        item[operation.method] = self.describe(operation, schemas);
        item[operation.method]["operationId"] = self.id(operation, in_namespace).into();
    }

    /// Such as `listAppsV1DeploymentForAllNamespaces`. Generated clients name their methods by it.
    fn id(&self, operation: &Operation, in_namespace: bool) -> String {
        let group = if self.kind.group().is_empty() {
            "core"
        } else {
            self.kind.group().trim_end_matches(".k8s.io")
        };
        let words = group.split(['.', '-']).chain([
            self.kind.version(),
            if operation.verb == "deletecollection" { "Collection" } else { "" },
            if in_namespace { "Namespaced" } else { "" },
            &self.kind.names.kind,
            self.subresource,
            if self.kind.names.namespaced && !in_namespace {
                "ForAllNamespaces"
            } else {
                ""
            },
        ]);
        let capitalised = words.filter_map(|word| word.split_at_checked(1)).map(|word| word.0.to_uppercase() + word.1);
        capitalised.fold(operation.word.to_owned(), |id, word| id + &word)
    }

    fn describe(&self, operation: &Operation, schemas: &mut Schemas) -> Value {
        let offered =
            |all: &'static [&'static str]| &all[..all.len() - usize::from(self.kind.built_in_schema().is_none())];
        let answer = match operation.verb {
            "list" => self.list.clone(),
            "delete" if self.kind.strategy.returns_deleted() => self.object.clone(),
            "delete" | "deletecollection" => schemas.meta("Status"),
            _ => self.object.clone(),
        };
        let body = match operation.method {
            "post" | "put" => Some((&["*/*"][..], self.object.clone())),
            "patch" => Some((offered(PATCHES), schemas.patch())),
            "delete" => Some((&["*/*"][..], schemas.meta("DeleteOptions"))),
            _ => None,
        };
        let query = operation.parameters.concat().into_iter();
        let mut parameters = Vec::from_iter(query.map(|each| parameter(each, "query", schemas.dialect)));
        let mut described =
            json!({"x-kubernetes-action": operation.action, "x-kubernetes-group-version-kind": self.carries});
        let mut response = json!({"description": "Success"});
        let required = operation.method != "delete";
        if schemas.dialect == Dialect::V2 {
            response["schema"] = answer;
            described["produces"] = offered(FORMATS).into();
            if let Some((media_types, schema)) = body {
                described["consumes"] = media_types.into();
                parameters.insert(0, json!({"name": "body", "in": "body", "required": required, "schema": schema}));
            }
        } else {
            let content = |media_types: &[&str], schema: Value| {
                Value::from_iter(media_types.iter().map(|&media_type| (media_type, json!({"schema": schema}))))
            };
            response["content"] = content(offered(FORMATS), answer);
            described
                .set("requestBody", body.map(|body| json!({"content": content(body.0, body.1), "required": required})));
        }
        let mut responses = Map::from_iter(operation.codes.iter().map(|&code| (code.to_owned(), response.clone())));
        responses.insert("401".to_owned(), json!({"description": "Unauthorized"}));
        described["responses"] = responses.into();
        if !parameters.is_empty() {
            described["parameters"] = parameters.into();
        }
        described
    }
}

fn parameter((name, kind): (&str, &str), place: &str, dialect: Dialect) -> Value {
    let mut parameter = json!({"name": name, "in": place});
    parameter.set("required", (place == "path").then_some(true));
    match dialect {
        Dialect::V2 => parameter.set("type", kind),
        Dialect::V3 => parameter.set("schema", json!({"type": kind})),
    }
    parameter
}
