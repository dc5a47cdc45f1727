//! Takes a request for objects to its verb, and renders the outcome.

use std::sync::Arc;

use http::{StatusCode, header};
use keelson_kinds::{Kind, body_kind};
use keelson_model::status::{Result, Status};
use keelson_model::{ValueExt, coerce, table};
use keelson_registry::{
    ActionTarget, Caller, Committed, DeleteOptions, Effect, FieldValidation, Registry, Target, Write, conform_document,
    scale,
};
use keelson_storage::cache::Filter;
use keelson_storage::{Entry, Page, Resource, Revision};
use serde_json::{Value, json};

use super::media::{self, Shape};
use super::path::ResourcePath;
use super::render::Renderer;
use super::{Actions, Call, Reply, decoding, health, route, watch};

pub async fn serve(registry: &Registry, actions: &Actions, path: &ResourcePath<'_>, call: Call<'_>) -> Result<Reply> {
    let mut served = registry.catalog().served();
    if served.route(path.group, path.version, path.resource).is_none() {
        Box::pin(registry.catalog().await_definition(&format!("{}.{}", path.resource, path.group))).await;
        served = registry.catalog().served();
    }
    let (route, names) = route::find(registry.catalog(), &served, path)?;
    route.kind.strategy.deprecation_warning().inspect(|warning| call.recorder.warn(*warning));
    let acts = path.verb == "create" && (route.resource.is_none() || !path.subresource.is_empty());
    let kind = match path.subresource {
        "scale" => Arc::clone(&scale::KIND),
        _ if acts => body_kind(names).ok_or_else(Status::no_route)?,
        _ => Arc::clone(&route.kind),
    };
    let shape = match path.verb {
        "watch" => Shape::Stream,
        "list" | "deletecollection" => Shape::List,
        _ if acts => Shape::Action,
        _ => Shape::One,
    };
    let custom = route.kind.built_in_schema().is_none();
    let (format, view) = media::negotiate(&call.head.headers, shape, call.query.text("includeObject"), custom)?;
    let trail = call.trail.filter(|trail| trail.wants_response() && path.verb != "watch").cloned();
    let renderer = Renderer { kind, format, view, pretty: call.wants_indentation(), trail };

    match &route.resource {
        _ if acts => {
            let (strictness, caller) = call.writer("CreateOptions", false)?;
            let target = ActionTarget {
                resource: &route.kind,
                kind: &renderer.kind,
                namespace: path.namespace,
                name: path.name,
                subresource: path.subresource,
            };
            let body = call.object(&renderer.kind, strictness)?;
            let action = actions.route(&names.plural).ok_or_else(Status::no_route)?;
            renderer.value(StatusCode::CREATED, &Box::pin(registry.act(action, target, body, &caller)).await?)
        }
        Some(resource) if matches!(path.verb, "get" | "list" | "watch") => read(resource, path, call, renderer).await,
        // Boxed, so that a read does not pay for the size of a write's state.
        Some(resource) => Box::pin(write(registry, resource, path, call, renderer)).await,
        None => {
            let filter = call.query.listing(&route.kind, path)?.filter;
            component_statuses(registry, path, &filter, renderer).await
        }
    }
}

async fn read(resource: &Arc<Resource>, path: &ResourcePath<'_>, call: Call<'_>, renderer: Renderer) -> Result<Reply> {
    let kind = &resource.kind;
    let query = call.query;
    match path.verb {
        "watch" => watch::start(resource, renderer, query.watch(kind, path)?).await,
        "list" => {
            let listing = query.listing(kind, path)?;
            let page = resource.list(&listing).await?;
            for cause in resource.left_out(&listing.filter) {
                call.recorder.warn(format!("the list is incomplete: {cause}"));
            }
            renderer.list(page)
        }
        _ => {
            let entry = resource.get(path.namespace, path.name, query.version()?).await?;
            keelson_offload::expect_bytes(renderer.work(&entry)).await;
            answer(&renderer, resource, path, StatusCode::OK, &entry)
        }
    }
}

async fn write(
    registry: &Registry,
    resource: &Arc<Resource>,
    path: &ResourcePath<'_>,
    call: Call<'_>,
    renderer: Renderer,
) -> Result<Reply> {
    resource.compile().await;
    let kind = &resource.kind;
    let body_kind = &renderer.kind;
    let (write, mut caller) = match path.verb {
        "create" => {
            let (strictness, caller) = call.writer("CreateOptions", false)?;
            let entry = registry
                .create_from(resource, path.namespace, &|| call.object(kind, strictness), &caller)
                .await?;
            return renderer.one(StatusCode::CREATED, &entry);
        }
        "deletecollection" => {
            let listing = call.query.listing(kind, path)?;
            let caller = call.deleter()?;
            let options = DeleteOptions::read(&caller.options);
            return renderer.list(registry.delete_all(resource, &listing, options, &caller).await?);
        }
        "update" => {
            let (strictness, caller) = call.writer("UpdateOptions", false)?;
            (Write::Replace(call.object(body_kind, strictness)?), caller)
        }
        "patch" => {
            let how = media::patch_kind(&call.head.headers, kind.built_in_schema().is_none())?;
            let (strictness, caller) = call.writer("PatchOptions", how.is_none())?;
            let patch = match how {
                Some(how) => decoding::read_patch(how, &call.body)?,
                None => decoding::read_configuration(&call.body, strictness)?,
            };
            call.audit(&patch.value);
            let write = match how {
                Some(kind) => Write::Patch { kind, patch, strictness },
                None => {
                    Write::Apply { configuration: patch, force: call.query.flag("force") == Some(true), strictness }
                }
            };
            (write, caller)
        }
        _ => call.deleter().map(|caller| (Write::Delete(DeleteOptions::read(&caller.options)), caller))?,
    };

    caller.names_object = true;
    let target = Target { resource, namespace: path.namespace, name: path.name, subresource: path.subresource };
    let Committed { entry, effect } = registry.commit(target, &write, &caller).await?;
    let code = match (effect, write) {
        (Effect::Removed, Write::Delete(_)) if !kind.strategy.returns_deleted() => {
            let mut details = kind.by_resource(path.name).details();
            details.set("uid", entry.object()?["metadata"].take_field("uid"));
            let status =
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
            return renderer.value(StatusCode::OK, &status);
        }
        (Effect::Updated, Write::Delete(_)) if caller.options["orphanDependents"] == false => StatusCode::ACCEPTED,
        (Effect::Created, _) => StatusCode::CREATED,
        _ => StatusCode::OK,
    };
    answer(&renderer, resource, path, code, &entry)
}

fn answer(
    renderer: &Renderer,
    resource: &Resource,
    path: &ResourcePath,
    code: StatusCode,
    entry: &Entry,
) -> Result<Reply> {
    match path.subresource {
        "scale" => renderer.value(code, &scale::view(&resource.kind, &entry.object()?)?),
        _ => renderer.one(code, entry),
    }
}

/// The one readable resource that is not stored. Of upstream's components only the store is known here.
async fn component_statuses(
    registry: &Registry,
    path: &ResourcePath<'_>,
    filter: &Filter,
    renderer: Renderer,
) -> Result<Reply> {
    const NAME: &str = "etcd-0";
    let condition = match health::answers(registry.catalog().storage()).await {
        true => json!({"type": "Healthy", "status": "True", "message": "ok"}),
        false => json!({"type": "Healthy", "status": "False", "error": "the store does not answer"}),
    };
    let object = json!({"metadata": {"name": NAME}, "conditions": [condition]});
    let entry = Arc::new(Entry::from_object(&renderer.kind, NAME.into(), Revision::ZERO, &object)?);
    match path.name {
        "" => {
            let entries = Vec::from_iter(filter.matches(&entry).then_some(entry));
            renderer.list(Page { revision: Revision::ZERO, entries, continue_token: None, remaining: None })
        }
        NAME => renderer.one(StatusCode::OK, &entry),
        other => Err(Status::not_found(renderer.kind.by_resource(other))),
    }
}

impl Call<'_> {
    fn object(&self, kind: &Kind, strictness: FieldValidation) -> Result<Value> {
        let schema = kind.built_in_schema().map(|schema| &**schema);
        let mut document = media::read_document(&self.head.headers, &self.body, &kind.names.kind, schema)?;
        // Clients still send evictions of this version, which has the same fields.
        if kind.names.kind == "Eviction" && schema.is_some() && document.value["apiVersion"] == "policy/v1beta1" {
            document.value.take_field("apiVersion");
        }
        decoding::check_type(kind, &document.value, &self.body)?;
        conform_document(kind, document, strictness, self.recorder)
            .inspect(|object| self.audit(object))
            .map_err(|error| {
                let name = &kind.names.kind;
                let version = kind.version();
                Status::bad_request(format!("{name} in version {version:?} cannot be handled as a {name}: {error}"))
            })
    }

    /// Unless the query says, JSON is indented for the clients that people read it in.
    fn wants_indentation(&self) -> bool {
        let agent = media::text(&self.head.headers, header::USER_AGENT).unwrap_or_default();
        match self.query.text("pretty") {
            "" => ["curl", "Wget", "Mozilla"].iter().any(|name| agent.starts_with(name)),
            asked => matches!(asked, "1" | "t" | "T" | "true" | "True" | "TRUE"),
        }
    }

    fn audit(&self, body: &Value) {
        self.trail.inspect(|trail| trail.request(body));
    }

    fn caller(&self, options: Value) -> Caller {
        let mut caller = Caller::new(Arc::clone(&self.user), Arc::clone(self.recorder));
        (caller.dry_run, caller.options) = (!options["dryRun"].is_null(), options);
        caller
    }

    fn writer(&self, options_kind: &str, applies: bool) -> Result<(FieldValidation, Caller)> {
        let (strictness, options) = self.query.write(options_kind, applies)?;
        let mut caller = self.caller(options);
        let agent = media::text(&self.head.headers, header::USER_AGENT).unwrap_or_default();
        caller.manager = keelson_model::apply::manager_name(self.query.text("fieldManager"), agent);
        Ok((strictness, caller))
    }

    fn deleter(&self) -> Result<Caller> {
        if self.body.is_empty() {
            return Ok(self.caller(self.query.delete(None)?));
        }
        let schema = table::named("meta.v1.DeleteOptions").expect("the generator includes DeleteOptions");
        let mut document = media::read_document(&self.head.headers, &self.body, schema.kind(), Some(schema))?;
        coerce(&mut document.value, schema, &mut document.strict_errors)?;
        self.audit(&document.value);
        Ok(self.caller(self.query.delete(Some(document.value))?))
    }
}
