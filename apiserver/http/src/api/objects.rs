//! Requests for objects: takes each to its verb in the registry or the watch cache, and renders the outcome.

use std::sync::Arc;

use http::StatusCode;
use keelson_kinds::{Kind, body_kind};
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::{ActionTarget, Caller, Committed, DeleteOptions, Effect, Registry, Target, Write, scale};
use keelson_storage::cache::Filter;
use keelson_storage::{Entry, Page, Resource, Revision};
use serde_json::json;

use super::accept::{self, Shape};
use super::body::PatchBody;
use super::call::Call;
use super::options::WriteKind;
use super::path::{ResourcePath, Verb};
use super::render::Renderer;
use super::{Actions, Reply, decoding, health, route, watch};

/// The one ComponentStatus that is served. Of upstream's components, this server knows only the store.
const STORE_COMPONENT: &str = "etcd-0";

pub async fn serve(registry: &Registry, actions: &Actions, path: &ResourcePath<'_>, call: Call<'_>) -> Result<Reply> {
    let catalog = registry.catalog();
    let mut served = catalog.served();
    if served.route(path.group, path.version, path.resource).is_none() {
        // The client may have just created the definition, through this server or another.
        Box::pin(catalog.await_definition(&format!("{}.{}", path.resource, path.group))).await;
        served = catalog.served();
    }
    let (route, api_resource) = route::find(catalog, &served, path)?;
    if let Some(warning) = route.kind.strategy.deprecation_warning() {
        call.recorder.warn(warning);
    }

    // An action is a POST whose body is not stored: a review, a token request, a binding or an eviction.
    let is_action = path.verb == Verb::Create && (route.resource.is_none() || !path.subresource.is_empty());
    let kind = match path.subresource {
        "scale" => Arc::clone(&scale::KIND),
        _ if is_action => body_kind(api_resource).ok_or_else(Status::no_route)?,
        _ => Arc::clone(&route.kind),
    };
    let shape = match path.verb {
        Verb::Watch => Shape::Watch,
        Verb::List | Verb::DeleteCollection => Shape::List,
        _ if is_action => Shape::Action,
        _ => Shape::Object,
    };
    let renderer = renderer(&call, kind, shape, route.kind.built_in_schema().is_none())?;

    if is_action {
        let options = call.query.write_options(WriteKind::Create)?;
        let body = call.decode_object(&renderer.kind, options.field_validation)?;
        let caller = call.caller_for_write(options);
        let action = actions.route(&api_resource.plural).ok_or_else(Status::no_route)?;
        let target = ActionTarget {
            resource: &route.kind,
            kind: &renderer.kind,
            namespace: path.namespace,
            name: path.name,
            subresource: path.subresource,
        };
        let result = Box::pin(registry.act(action, target, body, &caller)).await?;
        return renderer.value(StatusCode::CREATED, &result);
    }

    let Some(resource) = &route.resource else {
        let filter = call.query.list_options(&route.kind, path)?.filter;
        return component_statuses(registry, path, &filter, renderer).await;
    };
    match path.verb {
        Verb::Get => {
            let entry = resource.get(path.namespace, path.name, call.query.version_match()?).await?;
            keelson_offload::expect_bytes(renderer.bytes_to_parse(&entry)).await;
            render_object(&renderer, resource, path, StatusCode::OK, &entry)
        }
        Verb::List => {
            let options = call.query.list_options(&resource.kind, path)?;
            let page = resource.list(&options).await?;
            for cause in resource.left_out(&options.filter) {
                call.recorder.warn(format!("the list is incomplete: {cause}"));
            }
            renderer.list(page)
        }
        Verb::Watch => watch::start(resource, renderer, call.query.watch_options(&resource.kind, path)?).await,
        // Boxed, so that a read does not pay for the size of a write's state.
        _ => Box::pin(write(registry, resource, path, call, renderer)).await,
    }
}

/// Negotiates the response. `kind` is that of the bodies, which for a subresource may not be the resource's.
fn renderer(call: &Call, kind: Arc<Kind>, shape: Shape, is_custom: bool) -> Result<Renderer> {
    let (format, view) = accept::negotiate(&call.head.headers, shape, call.query.text("includeObject"), is_custom)?;
    let audit_context = match call.audit_context {
        Some(audit_context) if audit_context.wants_response() && shape != Shape::Watch => {
            Some(Arc::clone(audit_context))
        }
        _ => None,
    };
    Ok(Renderer { kind, format, view, pretty: call.wants_pretty_json(), audit_context })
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
    let (write, mut caller) = match path.verb {
        Verb::Create => {
            let options = call.query.write_options(WriteKind::Create)?;
            let validation = options.field_validation;
            let caller = call.caller_for_write(options);
            let decode = || call.decode_object(kind, validation);
            let entry = registry.create_from(resource, path.namespace, &decode, &caller).await?;
            return renderer.entry(StatusCode::CREATED, &entry);
        }
        Verb::DeleteCollection => {
            let selection = call.query.list_options(kind, path)?;
            let caller = call.caller_for_delete()?;
            let options = DeleteOptions::read(&caller.options);
            let deleted = registry.delete_all(resource, &selection, options, &caller).await?;
            return renderer.list(deleted);
        }
        Verb::Update => {
            let options = call.query.write_options(WriteKind::Update)?;
            let object = call.decode_object(&renderer.kind, options.field_validation)?;
            (Write::Replace(object), call.caller_for_write(options))
        }
        Verb::Patch => decode_patch(&call, kind)?,
        Verb::Delete => {
            let caller = call.caller_for_delete()?;
            (Write::Delete(DeleteOptions::read(&caller.options)), caller)
        }
        Verb::Get | Verb::List | Verb::Watch | Verb::Unknown => return Err(Status::method_not_allowed()),
    };

    caller.names_object = true;
    let target = Target { resource, namespace: path.namespace, name: path.name, subresource: path.subresource };
    let Committed { entry, effect } = registry.commit(target, &write, &caller).await?;

    let is_delete = path.verb == Verb::Delete;
    let code = match effect {
        Effect::Removed if is_delete && !kind.strategy.returns_deleted() => {
            return render_deletion_status(&renderer, kind, path.name, &entry);
        }
        // Upstream says 202 for an unfinished deletion only to a client that sends this deprecated option.
        Effect::Updated if is_delete && caller.options["orphanDependents"] == false => StatusCode::ACCEPTED,
        Effect::Created => StatusCode::CREATED,
        _ => StatusCode::OK,
    };
    render_object(&renderer, resource, path, code, &entry)
}

fn decode_patch(call: &Call, kind: &Kind) -> Result<(Write, Caller)> {
    let (write, options) = match PatchBody::from_headers(&call.head.headers, kind.built_in_schema().is_none())? {
        PatchBody::Patch(patch_type) => {
            let options = call.query.write_options(WriteKind::Patch)?;
            let patch = decoding::parse_patch(patch_type, &call.body)?;
            call.audit_request_body(&patch.value);
            (Write::Patch { kind: patch_type, patch, strictness: options.field_validation }, options)
        }
        PatchBody::Apply => {
            let options = call.query.write_options(WriteKind::Apply)?;
            let configuration = decoding::parse_apply_configuration(&call.body, options.field_validation)?;
            call.audit_request_body(&configuration.value);
            let force = call.query.is_set("force");
            (Write::Apply { configuration, force, strictness: options.field_validation }, options)
        }
    };
    Ok((write, call.caller_for_write(options)))
}

/// Renders a stored object, or its `Scale` if the path asks for that.
fn render_object(
    renderer: &Renderer,
    resource: &Resource,
    path: &ResourcePath,
    code: StatusCode,
    entry: &Entry,
) -> Result<Reply> {
    match path.subresource {
        "scale" => renderer.value(code, &scale::view(&resource.kind, &entry.object()?)?),
        _ => renderer.entry(code, entry),
    }
}

/// Renders the `Status` with which most kinds answer a delete that has removed the object.
fn render_deletion_status(renderer: &Renderer, kind: &Kind, name: &str, deleted: &Entry) -> Result<Reply> {
    let mut details = kind.by_resource(name).details();
    details.set("uid", deleted.object()?["metadata"].take_field("uid"));
    let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
    renderer.value(StatusCode::OK, &status)
}

/// Serves `componentstatuses`, the one readable resource that is not stored.
async fn component_statuses(
    registry: &Registry,
    path: &ResourcePath<'_>,
    filter: &Filter,
    renderer: Renderer,
) -> Result<Reply> {
    let condition = if health::store_answers(registry.catalog().storage()).await {
        json!({"type": "Healthy", "status": "True", "message": "ok"})
    } else {
        json!({"type": "Healthy", "status": "False", "error": "the store does not answer"})
    };
    let object = json!({"metadata": {"name": STORE_COMPONENT}, "conditions": [condition]});
    let entry = Arc::new(Entry::from_object(&renderer.kind, STORE_COMPONENT.into(), Revision::ZERO, &object)?);
    match path.name {
        "" => {
            let entries = if filter.matches(&entry) { vec![entry] } else { Vec::new() };
            renderer.list(Page { revision: Revision::ZERO, entries, continue_token: None, remaining: None })
        }
        STORE_COMPONENT => renderer.entry(StatusCode::OK, &entry),
        other => Err(Status::not_found(renderer.kind.by_resource(other))),
    }
}
