//! The paths of a kind, with their operations.
//!
//! kubectl leaves validation to the server only if it finds `fieldValidation` on the kind's PATCH operation here.

use keelson_kinds::{Kind, Schema};
use keelson_model::ValueExt;
use keelson_model::table::{self, ApiResource};
use serde_json::{Map, Value, json};

use crate::openapi::schemas::{KindReferences, Schemas, group_version_kind};
use crate::openapi::{Dialect, JSON, custom};

/// The media types of one purpose. Custom kinds support neither protobuf nor strategic merge patches.
struct MediaTypes {
    built_in: &'static [&'static str],
    custom: &'static [&'static str],
}

const YAML: &str = "application/yaml";
const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const ANY_MEDIA_TYPE: &[&str] = &["*/*"];
const RESPONSE_TYPES: MediaTypes =
    MediaTypes { built_in: &[JSON, YAML, "application/vnd.kubernetes.protobuf"], custom: &[JSON, YAML] };
const PATCH_TYPES: MediaTypes = MediaTypes {
    built_in: &[JSON_PATCH, MERGE_PATCH, APPLY_PATCH, "application/strategic-merge-patch+json"],
    custom: &[JSON_PATCH, MERGE_PATCH, APPLY_PATCH],
};

/// Query parameters, each as its name and its type.
type Parameters = &'static [(&'static str, &'static str)];

const LIST_OPTIONS: Parameters = &[
    ("continue", "string"),
    ("fieldSelector", "string"),
    ("labelSelector", "string"),
    ("limit", "integer"),
    ("resourceVersion", "string"),
    ("resourceVersionMatch", "string"),
    ("timeoutSeconds", "integer"),
];
const WATCH_OPTIONS: Parameters =
    &[("allowWatchBookmarks", "boolean"), ("sendInitialEvents", "boolean"), ("watch", "boolean")];
const WRITE_OPTIONS: Parameters = &[("dryRun", "string"), ("fieldManager", "string"), ("fieldValidation", "string")];
const PATCH_OPTIONS: Parameters = &[("force", "boolean")];
const DELETE_OPTIONS: Parameters = &[
    ("dryRun", "string"),
    ("gracePeriodSeconds", "integer"),
    ("orphanDependents", "boolean"),
    ("propagationPolicy", "string"),
];

/// How one of discovery's verbs is described.
struct Operation {
    verb: &'static str,
    method: &'static str,
    /// The value of `x-kubernetes-action`.
    action: &'static str,
    /// The first word of the `operationId`.
    id_prefix: &'static str,
    success_codes: &'static [&'static str],
    parameters: &'static [Parameters],
}

const OPERATIONS: [Operation; 7] = [
    Operation {
        verb: "list",
        method: "get",
        action: "list",
        id_prefix: "list",
        success_codes: &["200"],
        parameters: &[LIST_OPTIONS, WATCH_OPTIONS],
    },
    Operation {
        verb: "create",
        method: "post",
        action: "post",
        id_prefix: "create",
        success_codes: &["200", "201", "202"],
        parameters: &[WRITE_OPTIONS],
    },
    Operation {
        verb: "deletecollection",
        method: "delete",
        action: "deletecollection",
        id_prefix: "delete",
        success_codes: &["200"],
        parameters: &[LIST_OPTIONS, DELETE_OPTIONS],
    },
    Operation {
        verb: "get",
        method: "get",
        action: "get",
        id_prefix: "read",
        success_codes: &["200"],
        parameters: &[],
    },
    Operation {
        verb: "update",
        method: "put",
        action: "put",
        id_prefix: "replace",
        success_codes: &["200", "201"],
        parameters: &[WRITE_OPTIONS],
    },
    Operation {
        verb: "patch",
        method: "patch",
        action: "patch",
        id_prefix: "patch",
        success_codes: &["200", "201"],
        parameters: &[WRITE_OPTIONS, PATCH_OPTIONS],
    },
    Operation {
        verb: "delete",
        method: "delete",
        action: "delete",
        id_prefix: "delete",
        success_codes: &["200", "202"],
        parameters: &[DELETE_OPTIONS],
    },
];

/// A resource or one of its subresources.
struct Endpoint<'a> {
    kind: &'a Kind,
    /// Empty for the resource itself.
    subresource: &'a str,
    /// The group, version and kind of the objects that are sent and returned, such as a Scale.
    body_kind: Value,
    /// A reference to the schema of those objects.
    object: Value,
    /// A reference to the schema of the resource's list.
    list: &'a Value,
}

struct RequestBody {
    media_types: &'static [&'static str],
    schema: Value,
    required: bool,
}

/// Adds the paths of a kind and of its subresources to `paths`, and the schemas that they use to `schemas`.
pub fn add(paths: &mut Value, kind: &Kind, schemas: &mut Schemas) {
    let KindReferences { object, list } = match &kind.schema {
        Schema::Custom(schema) => custom::add(kind, schema, schemas),
        Schema::BuiltIn(schema) => {
            let list = table::named(&format!("{}List", schema.name)).unwrap_or(schema);
            KindReferences { object: schemas.add(schema), list: schemas.add(list) }
        }
    };
    for names in [&kind.names].into_iter().chain(&kind.subresources) {
        let subresource = names.plural.split_once('/').map_or("", |(_, subresource)| subresource);
        // Discovery gives `pods/log` the kind Pod, but its response is plain text.
        if subresource == "log" {
            continue;
        }
        let api_version = body_api_version(names);
        let object = match table::kind(&api_version, &names.kind) {
            _ if names.kind == kind.names.kind && api_version == names.api_version => object.clone(),
            Some(schema) => schemas.add(schema),
            // A stream, such as `exec`, has no schema.
            None => continue,
        };
        let endpoint = Endpoint {
            kind,
            subresource,
            body_kind: group_version_kind(&api_version, &names.kind),
            object,
            list: &list,
        };
        for operation in &OPERATIONS {
            if !names.facts.list("verbs").any(|verb| verb == operation.verb) {
                continue;
            }
            endpoint.add(paths, operation, kind.names.namespaced, schemas);
            // A namespaced kind can also be listed across all namespaces.
            if kind.names.namespaced && operation.verb == "list" {
                endpoint.add(paths, operation, false, schemas);
            }
        }
    }
}

/// A subresource such as `scale` has bodies of another group and version than its resource.
fn body_api_version(names: &ApiResource) -> String {
    let other = names.facts.get("group").zip(names.facts.get("version"));
    other.map_or_else(|| names.api_version.clone(), |(group, version)| format!("{group}/{version}"))
}

impl Endpoint<'_> {
    fn add(&self, paths: &mut Value, operation: &Operation, in_namespace: bool, schemas: &mut Schemas) {
        let has_name =
            !self.subresource.is_empty() || !matches!(operation.verb, "list" | "create" | "deletecollection");
        let scope = if in_namespace { "/namespaces/{namespace}" } else { "" };
        let root = self.kind.names.root();
        let plural = &self.kind.names.plural;
        let name = if has_name { "/{name}" } else { "" };
        let path = format!("{root}{scope}/{plural}{name}/{}", self.subresource);

        let mut parameters = Vec::new();
        if has_name {
            parameters.push(parameter("name", "string", "path", schemas.dialect));
        }
        if in_namespace {
            parameters.push(parameter("namespace", "string", "path", schemas.dialect));
        }
        parameters.push(parameter("pretty", "string", "query", schemas.dialect));

        let item = &mut paths[path.trim_end_matches('/')];
        item["parameters"] = parameters.into();
        item[operation.method] = self.describe(operation, schemas);
        item[operation.method]["operationId"] = self.operation_id(operation, in_namespace).into();
    }

    /// An id such as `listAppsV1DeploymentForAllNamespaces`. Generated clients name their methods by it.
    fn operation_id(&self, operation: &Operation, in_namespace: bool) -> String {
        let group = match self.kind.group() {
            "" => "core",
            group => group.trim_end_matches(".k8s.io"),
        };
        let mut words: Vec<_> = group.split(['.', '-']).collect();
        words.push(self.kind.version());
        if operation.verb == "deletecollection" {
            words.push("Collection");
        }
        if in_namespace {
            words.push("Namespaced");
        }
        words.push(&self.kind.names.kind);
        words.push(self.subresource);
        if self.kind.names.namespaced && !in_namespace {
            words.push("ForAllNamespaces");
        }

        let mut id = operation.id_prefix.to_owned();
        for (initial, rest) in words.into_iter().filter_map(|word| word.split_at_checked(1)) {
            id += &initial.to_uppercase();
            id += rest;
        }
        id
    }

    fn describe(&self, operation: &Operation, schemas: &mut Schemas) -> Value {
        let response_types = self.supported(&RESPONSE_TYPES);
        let response_schema = self.response_schema(operation, schemas);
        let body = self.request_body(operation, schemas);
        let query = operation.parameters.iter().copied().flatten();
        let mut parameters: Vec<_> =
            query.map(|(name, type_name)| parameter(name, type_name, "query", schemas.dialect)).collect();

        let mut described =
            json!({"x-kubernetes-action": operation.action, "x-kubernetes-group-version-kind": self.body_kind});
        let mut response = json!({"description": "Success"});
        match schemas.dialect {
            Dialect::V2 => {
                response["schema"] = response_schema;
                described["produces"] = response_types.into();
                if let Some(RequestBody { media_types, schema, required }) = body {
                    described["consumes"] = media_types.into();
                    parameters.insert(0, json!({"name": "body", "in": "body", "required": required, "schema": schema}));
                }
            }
            Dialect::V3 => {
                response["content"] = content(response_types, &response_schema);
                if let Some(RequestBody { media_types, schema, required }) = body {
                    described["requestBody"] = json!({"content": content(media_types, &schema), "required": required});
                }
            }
        }

        let mut responses: Map<_, _> =
            operation.success_codes.iter().map(|&code| (code.to_owned(), response.clone())).collect();
        responses.insert("401".to_owned(), json!({"description": "Unauthorized"}));
        described["responses"] = responses.into();
        if !parameters.is_empty() {
            described["parameters"] = parameters.into();
        }
        described
    }

    fn response_schema(&self, operation: &Operation, schemas: &mut Schemas) -> Value {
        match operation.verb {
            "list" => self.list.clone(),
            "delete" if self.kind.strategy.returns_deleted() => self.object.clone(),
            "delete" | "deletecollection" => schemas.meta("Status"),
            _ => self.object.clone(),
        }
    }

    fn request_body(&self, operation: &Operation, schemas: &mut Schemas) -> Option<RequestBody> {
        let (media_types, schema) = match operation.method {
            "post" | "put" => (ANY_MEDIA_TYPE, self.object.clone()),
            "patch" => (self.supported(&PATCH_TYPES), schemas.patch()),
            "delete" => (ANY_MEDIA_TYPE, schemas.meta("DeleteOptions")),
            _ => return None,
        };
        Some(RequestBody { media_types, schema, required: operation.method != "delete" })
    }

    fn supported(&self, media_types: &MediaTypes) -> &'static [&'static str] {
        if self.kind.built_in_schema().is_some() {
            media_types.built_in
        } else {
            media_types.custom
        }
    }
}

/// The `content` of a request or a response in v3.
fn content(media_types: &[&str], schema: &Value) -> Value {
    media_types.iter().map(|&media_type| (media_type, json!({"schema": schema}))).collect()
}

/// `location` is `path` or `query`.
fn parameter(name: &str, type_name: &str, location: &str, dialect: Dialect) -> Value {
    let mut parameter = json!({"name": name, "in": location});
    if location == "path" {
        parameter.set("required", true);
    }
    match dialect {
        Dialect::V2 => parameter.set("type", type_name),
        Dialect::V3 => parameter.set("schema", json!({"type": type_name})),
    }
    parameter
}
