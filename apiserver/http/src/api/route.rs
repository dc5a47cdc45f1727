//! Finds the resource that a path names, and checks that the path has its scope and that it has the verb.

use http::StatusCode;

use keelson_model::status::{Result, Status};
use keelson_model::table::ApiResource;
use keelson_model::{ValueExt, names};
use keelson_storage::{Catalog, Route, Served};

use super::path::ResourcePath;

/// Subresources that upstream serves by connecting to a node, a pod or a Service.
const CONNECTIONS: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];

/// Also gives the names of the resource or subresource.
pub fn find<'a>(catalog: &Catalog, served: &'a Served, path: &ResourcePath) -> Result<(&'a Route, &'a ApiResource)> {
    let unserved = || {
        // A client that is told of no such resource takes its objects for gone.
        let name = format!("{}.{}", path.resource, path.group);
        let unreadable = catalog.definitions().and_then(|definitions| definitions.cached("", &name).err());
        unreadable.unwrap_or_else(|| missing(catalog, &format!("/apis/{}/{}", path.group, path.version)))
    };
    let route = served.route(path.group, path.version, path.resource).ok_or_else(unserved)?;
    let kind = &route.kind;
    let names = match path.subresource {
        "" => &kind.names,
        name => kind.subresource(name).ok_or_else(|| match kind.built_in_schema() {
            Some(_) => Status::no_route(),
            None => Status::not_found(kind.by_resource(path.name)),
        })?,
    };

    let in_namespace = !path.namespace.is_empty();
    let named = !path.name.is_empty();
    let across_namespaces = kind.names.namespaced && !in_namespace;
    if in_namespace && !kind.names.namespaced || across_namespaces && named {
        return Err(Status::no_route());
    }
    let fits = match path.verb {
        "list" | "watch" => true,
        "create" if !path.subresource.is_empty() => true,
        "create" | "deletecollection" => !named && !across_namespaces,
        _ => named,
    };
    if !fits || !names.facts.list("verbs").any(|verb| verb == path.verb) {
        let subject = Some(kind.by_resource("")).filter(|_| kind.built_in_schema().is_none());
        return Err(Status::method_not_allowed().with_details(subject.unwrap_or_default()));
    }
    for (label, text) in [("Namespace", path.namespace), ("Name", path.name)] {
        names::path_segment(text)
            .map_err(|why| Status::bad_request(format!("{label} parameter invalid: {text:?}: {why}")))?;
    }
    if CONNECTIONS.contains(&path.subresource) {
        return Err(not_proxied(&format!("{} is not supported: this server connects to no node or pod", names.plural)));
    }
    Ok((route, names))
}

/// The answer for a path that nothing here serves, though an APIService may claim it.
pub fn missing(catalog: &Catalog, path: &str) -> Status {
    let claim = || {
        let (group, version) = path.strip_prefix("/apis/")?.split_once('/')?;
        let services = catalog.resource("apiregistration.k8s.io/v1", "apiservices")?;
        services.cached("", &format!("{version}.{group}")).transpose()
    };
    match claim().map(|entry| entry?.object()) {
        Some(Err(unreadable)) => unreadable,
        Some(Ok(service)) if service["spec"]["service"].is_object() => {
            let name = service["metadata"]["name"].text();
            not_proxied(&format!(
                "the APIService {name:?} is not served: this server does not proxy to aggregated APIs"
            ))
        }
        _ => Status::no_route(),
    }
}

fn not_proxied(message: &str) -> Status {
    Status { reason: "NotImplemented".into(), ..Status::new(StatusCode::NOT_IMPLEMENTED, message) }
}
