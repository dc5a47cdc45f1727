//! OpenAPI v3: one document for each group and version, and their index.
//!
//! kubectl leaves validation to the server only if it finds `fieldValidation` on the kind's PATCH operation here.

use std::collections::BTreeMap;

use keelson_model::openapi::Components;
use keelson_model::table::{self, Names};
use keelson_model::{Fields, schema::Struct};
use serde_json::{Value, json};

use super::discovery;
use super::media::{JSON, PATCHES, PROTOBUF, YAML};
use super::reply::Document;
use crate::kinds::Kind;
use crate::registry::Registry;

const ROOT: &str = "/openapi/v3";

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
    on_collection: bool,
    parameters: [Parameters; 2],
}

const OPERATIONS: [Operation; 7] = {
    const fn new(names: [&'static str; 3], on_collection: bool, parameters: [Parameters; 2]) -> Operation {
        Operation { verb: names[0], method: names[1], action: names[2], on_collection, parameters }
    }
    [
        new(["list", "get", "list"], true, [SELECTING, WATCHING]),
        new(["create", "post", "post"], true, [WRITING, &[]]),
        new(["deletecollection", "delete", "deletecollection"], true, [SELECTING, DELETING]),
        new(["get", "get", "get"], false, [&[], &[]]),
        new(["update", "put", "put"], false, [WRITING, &[]]),
        new(["patch", "patch", "patch"], false, [WRITING, &[("force", "boolean")]]),
        new(["delete", "delete", "delete"], false, [DELETING, &[]]),
    ]
};

pub struct Documents(BTreeMap<String, Document>);

impl Documents {
    pub fn new(registry: &Registry) -> Self {
        let (mut documents, mut index) = (BTreeMap::new(), json!({}));
        for kinds in discovery::groups(registry).values().flat_map(BTreeMap::values) {
            let (root, document) = (kinds[0].root(), Document::new(JSON, &document(kinds)));
            index[&root[1..]] = json!({"serverRelativeURL": format!("{ROOT}{root}?hash={}", document.hash)});
            documents.insert(format!("{ROOT}{root}"), document);
        }
        documents.insert(ROOT.to_owned(), Document::new(JSON, &json!({"paths": index})));
        Self(documents)
    }

    pub fn get(&self, path: &str) -> Option<&Document> {
        self.0.get(path)
    }
}

fn document(kinds: &[&Kind]) -> Value {
    let (mut paths, mut components) = (json!({}), Components::default());
    for kind in kinds {
        for names in [kind.names].into_iter().chain(kind.subresources.iter().map(|each| each.1)) {
            for operation in OPERATIONS.iter().filter(|each| names.facts.list("verbs").any(|verb| verb == each.verb)) {
                for path in operation.paths(kind, names) {
                    let variables =
                        ["name", "namespace"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
                    let variable =
                        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
                    paths[&path]["parameters"] = variables.map(variable).collect();
                    paths[&path][operation.method] = operation.describe(kind, &mut components);
                }
            }
        }
    }
    json!({
        "openapi": "3.0.0", "info": {"title": "Kubernetes", "version": "1.34"},
        "paths": paths, "components": {"schemas": components.0},
    })
}

impl Operation {
    fn paths(&self, kind: &Kind, names: &Names) -> Vec<String> {
        let (root, plural) = (kind.root(), &kind.names.plural);
        let scope = if names.namespaced { "/namespaces/{namespace}" } else { "" };
        let object = if self.on_collection { "" } else { "/{name}" };
        let mut paths = vec![format!("{root}{scope}/{plural}{object}{}", &names.plural[plural.len()..])];
        paths.extend((names.namespaced && self.verb == "list").then(|| format!("{root}/{plural}")));
        paths
    }

    fn describe(&self, kind: &Kind, components: &mut Components) -> Value {
        let content = |media_types: &[&str], schema: Value| -> Value {
            media_types.iter().map(|&media_type| (media_type, json!({"schema": schema}))).collect()
        };
        let known = |schema: Option<&'static std::sync::Arc<Struct>>| schema.unwrap_or(&kind.schema);
        let formats = &[JSON, PROTOBUF, YAML];
        let (code, answer) = match self.verb {
            "list" | "deletecollection" => {
                ("200", known(table::kind(&kind.names.api_version, &format!("{}List", kind.names.kind))))
            }
            "delete" => ("200", known(table::named("meta.v1.Status"))),
            "create" => ("201", &kind.schema),
            _ => ("200", &kind.schema),
        };
        let mut parameters = self.parameters.concat();
        parameters.sort_unstable();
        let parameter = |(name, kind)| json!({"name": name, "in": "query", "schema": {"type": kind}});
        let mut operation = json!({
            "parameters": Value::from_iter(parameters.into_iter().map(parameter)),
            "responses": {code: {"description": "Success", "content": content(formats, components.add(answer))}},
            "x-kubernetes-action": self.action,
            "x-kubernetes-group-version-kind": {"group": kind.group, "version": kind.version, "kind": kind.names.kind},
        });
        let body = match self.method {
            "post" | "put" => content(formats, components.add(&kind.schema)),
            "patch" => content(&PATCHES.map(|patch| patch.0), components.add_patch()),
            "delete" => content(formats, components.add(known(table::named("meta.v1.DeleteOptions")))),
            _ => return operation,
        };
        operation.set("requestBody", json!({"content": body, "required": self.method != "delete"}));
        operation
    }
}
