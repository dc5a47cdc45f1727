//! Finds the resource that a path names, and checks that the request suits the resource's scope and verbs.

use http::StatusCode;
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_model::table::ApiResource;
use keelson_model::{ValueExt, names};
use keelson_storage::{Catalog, Route, Served};

use super::path::{ResourcePath, Verb};

/// Subresources that upstream serves by connecting to a node, a pod or a Service.
const CONNECT_SUBRESOURCES: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];

/// The route of a request, and the discovery entry of the resource or subresource that it names.
pub fn find<'a>(catalog: &Catalog, served: &'a Served, path: &ResourcePath) -> Result<(&'a Route, &'a ApiResource)> {
    let Some(route) = served.route(path.group, path.version, path.resource) else {
        return Err(unknown_resource(catalog, path));
    };
    let kind = &route.kind;
    let api_resource = match path.subresource {
        "" => &kind.names,
        subresource => kind.subresource(subresource).ok_or_else(|| match kind.built_in_schema() {
            Some(_) => Status::no_route(),
            None => Status::not_found(kind.by_resource(path.name)),
        })?,
    };
    check_scope_and_verb(kind, api_resource, path)?;

    for (label, segment) in [("Namespace", path.namespace), ("Name", path.name)] {
        names::path_segment(segment)
            .map_err(|reason| Status::bad_request(format!("{label} parameter invalid: {segment:?}: {reason}")))?;
    }
    if CONNECT_SUBRESOURCES.contains(&path.subresource) {
        let plural = &api_resource.plural;
        return Err(not_implemented(&format!("{plural} is not supported: this server connects to no node or pod")));
    }
    Ok((route, api_resource))
}

fn check_scope_and_verb(kind: &Kind, api_resource: &ApiResource, path: &ResourcePath) -> Result<()> {
    let has_namespace = !path.namespace.is_empty();
    let has_name = !path.name.is_empty();
    let spans_namespaces = kind.names.namespaced && !has_namespace;
    if (has_namespace && !kind.names.namespaced) || (spans_namespaces && has_name) {
        return Err(Status::no_route());
    }

    let path_suits_verb = match path.verb {
        Verb::List | Verb::Watch => true,
        Verb::Create if !path.subresource.is_empty() => true,
        Verb::Create | Verb::DeleteCollection => !has_name && !spans_namespaces,
        Verb::Get | Verb::Update | Verb::Patch | Verb::Delete | Verb::Unknown => has_name,
    };
    if path_suits_verb && api_resource.facts.list("verbs").any(|verb| verb == path.verb.name()) {
        return Ok(());
    }
    // Upstream names the resource in this refusal only if it is a custom one.
    let details = match kind.built_in_schema() {
        Some(_) => Default::default(),
        None => kind.by_resource(""),
    };
    Err(Status::method_not_allowed().with_details(details))
}

/// The refusal of a resource that is not served.
fn unknown_resource(catalog: &Catalog, path: &ResourcePath) -> Status {
    // A client that gets a 404 takes the objects for gone, so a definition that cannot be read must not give one.
    if let Some(definitions) = catalog.definitions()
        && let Err(unreadable) = definitions.cached("", &format!("{}.{}", path.resource, path.group))
    {
        return unreadable;
    }
    unknown_path(catalog, &format!("/apis/{}/{}", path.group, path.version))
}

/// The refusal of a path that is not served: a 404, unless an APIService claims the path for another server.
pub fn unknown_path(catalog: &Catalog, path: &str) -> Status {
    match aggregated_api_service(catalog, path) {
        Ok(None) => Status::no_route(),
        Ok(Some(name)) => not_implemented(&format!(
            "the APIService {name:?} is not served: this server does not proxy to aggregated APIs"
        )),
        Err(unreadable) => unreadable,
    }
}

/// The name of the APIService that sends `/apis/GROUP/VERSION` to a Service, if there is one.
fn aggregated_api_service(catalog: &Catalog, path: &str) -> Result<Option<String>> {
    let Some((group, version)) = path.strip_prefix("/apis/").and_then(|rest| rest.split_once('/')) else {
        return Ok(None);
    };
    let Some(api_services) = catalog.resource("apiregistration.k8s.io/v1", "apiservices") else {
        return Ok(None);
    };
    let Some(entry) = api_services.cached("", &format!("{version}.{group}"))? else { return Ok(None) };
    let api_service = entry.object()?;
    if !api_service["spec"]["service"].is_object() {
        return Ok(None);
    }
    Ok(Some(api_service["metadata"]["name"].text().to_owned()))
}

fn not_implemented(message: &str) -> Status {
    Status { reason: "NotImplemented".into(), ..Status::new(StatusCode::NOT_IMPLEMENTED, message) }
}
