//! Routes a request for objects to its resource and verb.

use std::sync::Arc;

use http::StatusCode;
use keelson_model::text::from_json;
use keelson_model::{Fields, conform, names, table};
use serde_json::{Value, json};

use super::media::{self, Shape};
use super::path::ResourcePath;
use super::render::{self, Renderer};
use super::{Call, Reply, watch};
use crate::registry::{DeleteOptions, Effect, Registry, Resource, Strictness, Target, Write, admit_document};
use crate::status::{Result, Status};

/// The most undecodable objects that one list warns of.
const MAX_UNREADABLE_WARNINGS: usize = 10;

pub async fn serve(registry: &Registry, path: &ResourcePath<'_>, mut call: Call<'_>) -> Result<Reply> {
    let resource = route(registry, path)?;
    let (kind, query) = (&resource.kind, call.query);
    let shape = match path.verb {
        "watch" => Shape::Stream,
        "list" | "deletecollection" => Shape::List,
        _ => Shape::One,
    };
    let (format, view) = media::negotiate(&call.head.headers, shape, query.text("includeObject"))?;
    let renderer = Renderer { resource: Arc::clone(resource), format, view };
    let target = Target { resource, namespace: path.namespace, name: path.name, subresource: path.subresource };

    let (write, dry_run) = match path.verb {
        "get" => {
            return renderer.one(StatusCode::OK, &*resource.get(path.namespace, path.name, query.version()?).await?);
        }
        "watch" => return watch::start(renderer, query.watch(kind, path)?).await,
        "list" => {
            let listing = query.listing(kind, path)?;
            // First, since it brings the cache up to date.
            let page = resource.list(&listing).await?;
            let unreadable = resource.cache.unreadable(&listing.filter.prefix(), MAX_UNREADABLE_WARNINGS);
            let warning = |key: &Arc<str>| format!("{} cannot be decoded, and is left out", kind.by_resource(key));
            call.warnings.extend(unreadable.iter().map(warning));
            return renderer.list(page);
        }
        "deletecollection" => {
            let (listing, (options, dry_run)) = (query.listing(kind, path)?, call.delete_options()?);
            return renderer.list(registry.delete_all(resource, &listing, options, dry_run).await?);
        }
        "create" => {
            let options = query.write("CreateOptions")?;
            let object = call.object(resource, options.strictness)?;
            return renderer.one(StatusCode::CREATED, &*registry.create(target, object, options.dry_run).await?);
        }
        "update" => {
            let options = query.write("UpdateOptions")?;
            (Write::Replace(call.object(resource, options.strictness)?), options.dry_run)
        }
        "patch" => {
            let kind = media::patch_kind(&call.head.headers)?;
            let options = query.write("PatchOptions")?;
            let patch =
                from_json(&call.body).map_err(|error| Status::bad_request(format!("error decoding patch: {error}")))?;
            (Write::Patch { kind, patch, strictness: options.strictness }, options.dry_run)
        }
        "delete" => call.delete_options().map(|(options, dry_run)| (Write::Delete(options), dry_run))?,
        _ => return Err(Status::wrong_method()),
    };

    let mut warnings = Vec::new();
    let outcome = registry.commit(target, &write, dry_run, &mut warnings).await;
    call.warnings.append(&mut warnings);
    match (outcome?, write) {
        ((entry, Effect::Removed), Write::Delete(_)) => {
            let mut details = kind.by_resource(path.name).details();
            details.set("uid", entry.object()?["metadata"].take_field("uid"));
            let status =
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
            Ok(render::status(StatusCode::OK, &status, format))
        }
        ((entry, Effect::Created), _) => renderer.one(StatusCode::CREATED, &entry),
        ((entry, _), _) => renderer.one(StatusCode::OK, &entry),
    }
}

/// Finds the resource, and checks that the path has its scope and that it has the verb.
fn route<'a>(registry: &'a Registry, path: &ResourcePath) -> Result<&'a Arc<Resource>> {
    let wanted = (path.group, path.version, path.resource);
    let mut resources = registry.resources().iter();
    let resource =
        resources.find(|each| (each.kind.group, each.kind.version, each.kind.names.plural.as_str()) == wanted);
    let resource = resource.ok_or_else(Status::no_route)?;
    let kind = &resource.kind;
    let names = match path.subresource {
        "" => kind.names,
        name => kind.subresources.iter().find(|each| each.0 == name).ok_or_else(Status::no_route)?.1,
    };

    let (in_namespace, named) = (!path.namespace.is_empty(), !path.name.is_empty());
    let across_namespaces = kind.names.namespaced && !in_namespace;
    if in_namespace && !kind.names.namespaced || across_namespaces && named {
        return Err(Status::no_route());
    }
    let fits = match path.verb {
        "list" | "watch" => true,
        "create" | "deletecollection" => !named && !across_namespaces,
        _ => named,
    };
    if !fits || !names.facts.list("verbs").any(|verb| verb == path.verb) {
        return Err(Status::wrong_method());
    }
    for (label, text) in [("Namespace", path.namespace), ("Name", path.name)] {
        names::path_segment(text)
            .map_err(|why| Status::bad_request(format!("{label} parameter invalid: {text:?}: {why}")))?;
    }
    Ok(resource)
}

impl Call<'_> {
    fn object(&mut self, resource: &Resource, strictness: Strictness) -> Result<Value> {
        let kind = &resource.kind;
        let document = media::read_document(&self.head.headers, &self.body, &kind.schema)?;
        admit_document(kind, document, strictness, self.warnings).map_err(|error| {
            let (name, version) = (&kind.names.kind, kind.version);
            Status::bad_request(format!("{name} in version {version:?} cannot be handled as a {name}: {error}"))
        })
    }

    fn delete_options(&self) -> Result<(DeleteOptions, bool)> {
        if self.body.is_empty() {
            return self.query.delete(None);
        }
        let schema = table::named("meta.v1.DeleteOptions").expect("the generator includes DeleteOptions");
        let mut document = media::read_document(&self.head.headers, &self.body, schema)?;
        conform(&mut document.value, schema, &mut document.notes)?;
        self.query.delete(Some(document.value))
    }
}
