//! The request path: authenticate, impersonate, take seats, authorize, read the body, and act. Audit wraps them all.
//!
//! Seats are flow control's unit of concurrency: a request holds one or more while it runs.
//!
//! Invariants:
//! - The path and the query are parsed once, so authorization and routing cannot disagree about what is asked for.
//! - No byte of a body is read before its request is authorized.
//! - A request that is refused at any stage is still audited and counted.
//!
//! Admission is part of acting: the registry's commit loop runs it.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, header};
use keelson_auth::authn::{Peer, impersonate};
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::recorder::Recorder;
use keelson_model::status::{Result, Status};
use keelson_model::user::{MASTERS, User};

use super::body::{self, RequestBody};
use super::call::Call;
use super::detached::WriteProgress;
use super::options::Query;
use super::path::{Path, Verb};
use super::reply::{self, Reply};
use super::watch::Backlog;
use super::{Api, Origin, accept, gzip, health, media, objects, render};
use crate::audit::{AuditContext, AuditedRequest};
use crate::flow::{Classification, Seats};

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const MAX_AUDIT_ID_BYTES: usize = 128;
/// A request may wait for seats for its timeout divided by this.
const QUEUE_TIMEOUT_DIVISOR: u32 = 4;

/// What is known of a request before any stage has run.
#[derive(Clone, Copy)]
struct RequestInfo<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    path: &'a Path<'a>,
    audit_id: &'a HeaderValue,
    timeout: Duration,
    /// Tracks whether a write has begun, after which it runs to its end even without its client. `None` for a GET.
    write_progress: Option<&'a WriteProgress>,
}

/// What the stages leave behind for the response, even if one of them refuses the request or times out.
#[derive(Default)]
struct RequestState {
    recorder: Arc<Recorder>,
    /// Set if the audit policy covers the request.
    audit_context: Option<Arc<AuditContext>>,
    class: Option<Classification>,
    seats: Option<Seats>,
    body_bytes: usize,
}

impl Api {
    /// Takes a request through every stage, and makes a response of whatever comes out.
    pub(super) async fn serve(
        &self,
        request: Request<impl RequestBody>,
        origin: &Origin,
        write_progress: Option<&WriteProgress>,
    ) -> Reply {
        let started = Instant::now();
        let (head, body) = request.into_parts();
        let decoded_path = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let query = Query::parse(head.uri.query().unwrap_or_default());
        let path = Path::parse(&head.method, &decoded_path, query.is_set("watch"));
        let longest_timeout = self.settings.request_timeout;
        let request = RequestInfo {
            head: &head,
            query: &query,
            path: &path,
            audit_id: &audit_id(&head),
            timeout: query.timeout().map_or(longest_timeout, |timeout| timeout.min(longest_timeout)),
            write_progress,
        };

        let mut state = RequestState::default();
        let outcome = {
            // The futures are pinned where they are made, since they are large to move.
            let stages = pin!(self.run_stages(request, &mut state, body, origin));
            let mut stages = pin!(keelson_offload::supervise(stages));
            match (tokio::time::timeout(request.timeout, stages.as_mut()).await, write_progress) {
                (Ok(outcome), _) => outcome,
                (Err(_elapsed), Some(progress)) if progress.has_begun() => {
                    // The client is told of the timeout, and the write goes on so that audit records its real end.
                    let mut reply = render::failure(&timed_out(), accept::format_for_status(&head.headers));
                    self.add_common_headers(&mut reply, request.audit_id);
                    progress.reply_early(reply);
                    stages.await
                }
                (Err(_elapsed), _) => Err(timed_out()),
            }
        };

        let is_watch = outcome.is_ok() && path.verb() == Some(Verb::Watch);
        if let Some(audit_context) = &state.audit_context {
            let mut recording = Box::pin(audit_response(audit_context, &outcome, state.body_bytes, is_watch));
            _ = tokio::time::timeout(request.timeout, keelson_offload::supervise(recording.as_mut())).await;
        }
        let reply = outcome.unwrap_or_else(|status| {
            log_server_error(request, &status);
            render::failure(&status, accept::format_for_status(&head.headers))
        });
        self.metrics.observe(self.registry.catalog(), &path, reply.status(), started.elapsed());
        self.finish_reply(reply, request, state, is_watch)
    }

    async fn run_stages(
        &self,
        request: RequestInfo<'_>,
        state: &mut RequestState,
        body: impl RequestBody,
        origin: &Origin,
    ) -> Result<Reply> {
        let RequestInfo { head, query, path, .. } = request;
        // A selector in the query can be as long as an object.
        keelson_offload::expect_bytes(head.uri.query().map_or(0, str::len)).await;
        let attributes = path.attributes(&head.method, query);
        let attributes = &attributes.borrow();

        // Authenticate. A failure is returned only once the audit event has begun, so that it is recorded.
        let (user, source) = match origin {
            Origin::Network { peer, address } => (self.authenticate(peer, head, attributes.path).await, Some(*address)),
            Origin::InProcess(user) => (Ok(Arc::clone(user)), None),
        };
        if let Some(audit) = &self.filters.audit {
            let nobody = User::default();
            state.audit_context = audit.begin(AuditedRequest {
                id: request.audit_id.to_str().unwrap_or_default(),
                head,
                source,
                user: user.as_deref().unwrap_or(&nobody),
                attributes,
                recorder: &state.recorder,
            });
        }
        let mut user = user?;
        let audit_context = state.audit_context.as_ref();
        if let Some(audit_context) = audit_context {
            Box::pin(audit_context.log_received()).await?;
        }

        // Impersonate.
        if let Some(impersonated) = impersonate(&self.registry, &user, &head.headers).await? {
            if let Some(audit_context) = audit_context {
                audit_context.record_impersonated_user(&impersonated);
            }
            user = impersonated;
        }

        // Take seats. A watch that begins with the existing objects costs as much as a list.
        let is_list = attributes.verb == "list" || (attributes.verb == "watch" && query.asks_for_initial_events());
        let flow = &self.filters.flow;
        let class = state.class.insert(flow.classify(&user, attributes, is_list));
        let list_bytes = if is_list { self.estimate_list_bytes(attributes, query) } else { 0 };
        let longest_wait = request.timeout / QUEUE_TIMEOUT_DIVISOR;
        state.seats = Some(flow.acquire_seats(class, &user, attributes, list_bytes, longest_wait).await?);

        // Authorize.
        let decision = self.registry.authorize(&user, attributes).await;
        if audit_context.is_some() {
            annotate_decision(&state.recorder, &decision);
        }
        attributes.require_allowed(&user, decision)?;

        // Read the body. From here on, a write no longer ends with its client.
        let body = body::read(body).await?;
        state.body_bytes = body.len();
        if let Some(progress) = request.write_progress {
            progress.begin();
        }
        if is_costly(head, attributes, &body) {
            keelson_offload::expect_costly().await;
        }

        // Act.
        let call = Call { head, query, body, user, recorder: &state.recorder, audit_context };
        match path {
            Path::Resource(path) => objects::serve(&self.registry, &self.actions, path, call).await,
            Path::NonResource(path) => Box::pin(self.serve_non_resource(path, call)).await,
        }
    }

    /// Identifies the user, and makes sure that the caches which authorization will read are fresh.
    ///
    /// Two sorts of request skip the second part. A health probe must be answered without the store, and nothing in
    /// the store can take away the rights of `system:masters`.
    async fn authenticate(&self, peer: &Peer, head: &Parts, path: &str) -> Result<Arc<User>> {
        let identify = || self.filters.authenticator.authenticate(&self.registry, peer, &head.headers, path);
        let arrival = tokio::time::Instant::now();
        // The age is read first. Otherwise a token could be judged by older caches than the age describes.
        let cache_age = self.freshness.age_at(arrival);
        let user = identify().await?;
        let is_probe = matches!(path.split('/').nth(1), Some("healthz" | "livez" | "readyz"));
        if is_probe || user.is_in(MASTERS) || self.freshness.accepts(cache_age) {
            return Ok(user);
        }
        Box::pin(self.freshness.wait_until_fresh(arrival)).await?;
        // The token's service account may have been deleted while the caches were stale.
        Box::pin(identify()).await
    }

    /// About how many bytes a list will send or look through.
    fn estimate_list_bytes(&self, attributes: &Attributes, query: &Query) -> usize {
        if !attributes.name.is_empty() {
            return 0;
        }
        let served = self.registry.catalog().served();
        let route = served.route(attributes.group, attributes.version, attributes.resource);
        let Some(resource) = route.and_then(|route| route.resource.as_ref()) else { return 0 };

        // A selector may look through every object to fill one page, and a list at version 0 ignores its limit.
        let limit_bounds_work = attributes.verb == "list"
            && attributes.field_selector.is_empty()
            && attributes.label_selector.is_empty()
            && query.text("resourceVersion") != "0";
        let objects = match query.text("limit").parse() {
            Ok(limit @ 1..) if limit_bounds_work => limit,
            _ => usize::MAX,
        };
        resource.cache.estimate_bytes(attributes.namespace, objects)
    }

    /// Answers a request that is about the server rather than about objects.
    async fn serve_non_resource(&self, path: &str, call: Call<'_>) -> Result<Reply> {
        let catalog = self.registry.catalog();
        if let Some(probe) = health::Probe::parse(path) {
            return probe.run(catalog, self.is_stopping.load(Ordering::Relaxed), call.query).await;
        }
        if path == "/metrics" {
            keelson_offload::expect_costly().await;
            return self.metrics.scrape(catalog);
        }
        if let Some(document) = self.filters.authenticator.issuer_document(path) {
            return Ok(reply::whole(StatusCode::OK, document.content_type, document.body.clone()));
        }
        self.discovery.reply(catalog, path, &call).await
    }

    /// Adds the headers, compresses, and ties what the request holds to the life of its response's body.
    fn finish_reply(&self, mut reply: Reply, request: RequestInfo, state: RequestState, is_watch: bool) -> Reply {
        self.add_common_headers(&mut reply, request.audit_id);
        if let Some(class) = &state.class {
            class.add_headers(reply.headers_mut());
        }
        let mut reply = gzip::compress_if_accepted(reply, &request.head.headers);
        reply::add_warnings(&mut reply, &state.recorder.warnings());

        if !is_watch {
            // A list is encoded as it is sent, so it needs its seats until then.
            return reply::hold_with_timeout(reply, state.seats, request.timeout);
        }
        // A watch keeps its seats only while it sends its backlog, and its audit context until it ends.
        if let Some(backlog) = reply.extensions_mut().remove::<Backlog>() {
            backlog.hold(state.seats, self.settings.request_timeout);
        }
        reply::hold(reply, state.audit_context)
    }

    fn add_common_headers(&self, reply: &mut Reply, audit_id: &HeaderValue) {
        reply.headers_mut().insert(AUDIT_ID, audit_id.clone());
        if let Some(directives) = &self.settings.strict_transport_security {
            reply.headers_mut().insert(header::STRICT_TRANSPORT_SECURITY, directives.clone());
        }
    }
}

/// Records how a request ended. The facts are copied out first, because a `Reply` cannot be shared between threads.
fn audit_response<'a>(
    audit_context: &'a AuditContext,
    outcome: &Result<Reply>,
    request_bytes: usize,
    is_watch: bool,
) -> impl Future<Output = ()> + use<'a> {
    let (code, failure, response_bytes) = match outcome {
        Ok(reply) if audit_context.wants_response() => (reply.status(), None, reply::estimated_size(reply)),
        Ok(reply) => (reply.status(), None, 0),
        Err(status) => (status.code, Some(status.clone()), 0),
    };
    async move {
        keelson_offload::expect_bytes(request_bytes + response_bytes).await;
        audit_context.log_response(code, failure.as_ref(), is_watch).await;
    }
}

fn annotate_decision(recorder: &Recorder, decision: &Decision) {
    let (outcome, reason) = match decision {
        Decision::Allow(reason) => ("allow", reason),
        Decision::Deny(reason) | Decision::NoOpinion(reason) => ("forbid", reason),
        Decision::Failed(_) => return,
    };
    recorder.annotate("authorization.k8s.io/decision", outcome);
    recorder.annotate("authorization.k8s.io/reason", reason);
}

fn log_server_error(request: RequestInfo, status: &Status) {
    if !status.code.is_server_error() {
        return;
    }
    let head = request.head;
    // A message from admission may quote the Secret that is being written.
    let is_secret = matches!(request.path, Path::Resource(path) if path.resource == "secrets");
    let error = if is_secret && head.method != Method::GET {
        status.code.to_string()
    } else {
        status.to_string()
    };
    tracing::warn!(method = %head.method, path = ?head.uri.path(), ?error, "a request failed");
}

/// Whether a request is known to be costly before its body is parsed.
fn is_costly(head: &Parts, attributes: &Attributes, body: &[u8]) -> bool {
    if body.is_empty() {
        return false;
    }
    // The objects of these groups hold expressions and patterns, which validation compiles.
    let needs_compiling = matches!(attributes.group, "apiextensions.k8s.io" | "admissionregistration.k8s.io");
    let content_type = media::header_text(&head.headers, header::CONTENT_TYPE).unwrap_or_default();
    needs_compiling || body.len() >= keelson_offload::COSTLY_BYTES || body::may_expand(content_type, body)
}

fn timed_out() -> Status {
    Status::new(StatusCode::GATEWAY_TIMEOUT, "Timeout: the request did not complete in time")
}

/// The request's own `Audit-ID`, which a proxy in front of us may have set, or else a new one.
fn audit_id(head: &Parts) -> HeaderValue {
    if let Some(id) = head.headers.get(AUDIT_ID)
        && (1..=MAX_AUDIT_ID_BYTES).contains(&id.len())
        && id.to_str().is_ok()
    {
        return id.clone();
    }
    let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
    let mut buffer = uuid::Uuid::encode_buffer();
    HeaderValue::from_str(id.hyphenated().encode_lower(&mut buffer)).expect("a UUID is plain text")
}
