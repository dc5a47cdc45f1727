//! The request path, top to bottom: authenticate, flow control, authorize, decode, act, render. Audit wraps it.
//! Admission is part of acting: the registry's commit loop runs it.

mod actions;
mod chunk;
mod completion;
mod currency;
mod decoding;
mod discovery;
mod gzip;
mod health;
mod media;
mod metrics;
mod objects;
mod options;
mod path;
mod render;
mod reply;
mod route;
mod table;
mod watch;

use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use keelson_auth::authn::{Authenticator, Peer, impersonate};
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::recorder::Recorder;
use keelson_model::status::{Result, Status};
use keelson_model::user::{MASTERS, User};
use keelson_registry::Registry;

use crate::audit::{Audit, Received, Trail};
use crate::flow::{Class, Flow, Seats};
use bytes::{Bytes, BytesMut};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::BodyExt;

pub use actions::Actions;
use completion::{Completions, Progress};
use currency::Currency;
use options::Query;
use path::Path;
use watch::Backlog;

pub use metrics::Metrics;
pub use reply::Reply;

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const MAX_ID_BYTES: usize = 128;
const MAX_BODY_BYTES: usize = 3 << 20;
/// A body that is too large is read this much further, since a client that is still sending may miss the answer.
const MAX_DISCARDED_BYTES: usize = 16 << 20;

pub trait RequestBody: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin + Send + 'static {}
impl<B: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin + Send + 'static> RequestBody for B {}

pub struct Api {
    pub registry: Arc<Registry>,
    actions: Actions,
    door: Door,
    currency: Arc<Currency>,
    /// From the headers to the end of the answer, but for a watch.
    pub request_timeout: Duration,
    /// The `Strict-Transport-Security` header of every answer.
    pub transport_security: Option<HeaderValue>,
    documents: discovery::Current,
    metrics: Metrics,
    stopping: AtomicBool,
    completions: Completions,
}

pub struct Door {
    pub authenticator: Arc<Authenticator>,
    pub flow: Arc<Flow>,
    pub audit: Option<Arc<Audit>>,
}

/// Where a request comes from.
pub enum Origin {
    Network(Peer, IpAddr),
    Inside(Arc<User>),
}

/// A request that has been let in.
struct Call<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    body: Bytes,
    user: Arc<User>,
    recorder: &'a Arc<Recorder>,
    trail: Option<&'a Arc<Trail>>,
}

/// One request, and what the stages leave behind for its answer, whether or not it gets through.
struct Visit<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    path: &'a Path<'a>,
    id: &'a HeaderValue,
    timeout: Duration,
    recorder: Arc<Recorder>,
    trail: Option<Arc<Trail>>,
    class: Option<Class>,
    seats: Option<Seats>,
    body_bytes: usize,
    /// Set for a write.
    progress: Option<&'a Progress>,
}

impl Api {
    pub fn new(
        registry: Arc<Registry>,
        actions: Actions,
        door: Door,
        metrics: Metrics,
        address: SocketAddr,
        request_timeout: Duration,
    ) -> Self {
        let documents = discovery::Current::new(address);
        let currency = Currency::new(registry.catalog());
        Self {
            registry,
            actions,
            door,
            currency,
            request_timeout,
            transport_security: None,
            documents,
            metrics,
            stopping: AtomicBool::new(false),
            completions: Completions::default(),
        }
    }

    pub fn begin_shutdown(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    pub async fn flush_audit(&self) {
        if let Some(audit) = &self.door.audit {
            audit.flush().await;
        }
    }

    /// Waits for the writes that have outlived their clients.
    pub async fn finish_writes(&self) {
        self.completions.all_ended().await;
    }

    /// Drops the discovery and OpenAPI documents when what is served changes, since they keep deleted kinds alive.
    pub async fn drop_outdated_documents(self: Arc<Self>) {
        let mut changes = self.registry.catalog().changes();
        while changes.changed().await.is_ok() {
            self.documents.forget(self.registry.catalog()).await;
        }
    }

    pub async fn handle(self: &Arc<Self>, request: Request<impl RequestBody>, origin: &Arc<Origin>) -> Reply {
        if request.method() == Method::GET {
            return self.exchange(request, origin, None).await;
        }
        let api = Arc::clone(self);
        let origin = Arc::clone(origin);
        let progress = Arc::new(Progress::default());
        let reported = Arc::clone(&progress);
        let write = Box::pin(async move { api.exchange(request, &origin, Some(&reported)).await });
        self.completions.run(progress, write).await
    }

    async fn exchange(
        &self,
        request: Request<impl RequestBody>,
        origin: &Origin,
        progress: Option<&Progress>,
    ) -> Reply {
        let (head, body) = request.into_parts();
        let started = Instant::now();
        // Parsed once, so that authorization and routing cannot disagree about what is asked for.
        let text = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let query = &Query::parse(head.uri.query().unwrap_or_default());
        let path = &Path::parse(&head.method, &text, query.flag("watch") == Some(true));
        let timeout = query.timeout().map_or(self.request_timeout, |asked| asked.min(self.request_timeout));
        let id = request_id(&head);
        let (recorder, trail, class, seats) = Default::default();
        let mut visit = Visit {
            head: &head,
            query,
            path,
            id: &id,
            timeout,
            recorder,
            trail,
            class,
            seats,
            body_bytes: 0,
            progress,
        };

        let outcome = {
            // Pinned where they are made, since they are large to move.
            let passing = pin!(self.pass(&mut visit, body, origin));
            let mut passing = pin!(keelson_offload::supervise(passing));
            match (tokio::time::timeout(timeout, passing.as_mut()).await, progress) {
                (Ok(outcome), _) => outcome,
                (Err(_), Some(progress)) if progress.has_begun() => {
                    let mut reply = render::failure(&timed_out(), media::format_for_status(&head.headers));
                    self.add_headers(&mut reply, &id);
                    progress.reply_early(reply);
                    passing.await
                }
                (Err(_), _) => Err(timed_out()),
            }
        };
        let watches = outcome.is_ok() && matches!(path, Path::Resource(path) if path.verb == "watch");
        if let Some(trail) = &visit.trail {
            let code = outcome.as_ref().map_or_else(|status| status.code, Reply::status);
            let failure = outcome.as_ref().err().cloned();
            let mut bytes = visit.body_bytes;
            if trail.wants_response() {
                bytes += outcome.as_ref().map_or(0, gzip::Size::of);
            }
            let mut record = Box::pin(async {
                keelson_offload::expect_bytes(bytes).await;
                trail.answered(code, failure.as_ref(), watches).await;
            });
            _ = tokio::time::timeout(timeout, keelson_offload::supervise(record.as_mut())).await;
        }
        let mut reply = outcome.unwrap_or_else(|status| {
            if status.code.is_server_error() {
                // What admission says of a Secret may quote it.
                let secret =
                    matches!(path, Path::Resource(path) if path.resource == "secrets") && head.method != Method::GET;
                let path = head.uri.path();
                let error = if secret { status.code.to_string() } else { status.to_string() };
                tracing::warn!(method = %head.method, ?path, ?error, "a request failed");
            }
            render::failure(&status, media::format_for_status(&head.headers))
        });
        self.metrics.count(self.registry.catalog(), path, reply.status(), started.elapsed());
        self.add_headers(&mut reply, &id);
        visit.class.inspect(|class| class.add_headers(reply.headers_mut()));
        let mut reply = reply::with_warnings(gzip::offer(reply, &head.headers), &visit.recorder.warnings());
        // A list is encoded as it is sent, so it needs its seats until then. So does a watch, for what it begins with.
        if !watches {
            return reply::within(reply, timeout, visit.seats);
        }
        if let Some(backlog) = reply.extensions_mut().remove::<Backlog>() {
            backlog.hold(visit.seats, self.request_timeout);
        }
        reply::holding(reply, visit.trail)
    }

    /// Those that every answer has.
    fn add_headers(&self, reply: &mut Reply, id: &HeaderValue) {
        reply.headers_mut().insert(AUDIT_ID, id.clone());
        if let Some(directives) = &self.transport_security {
            reply.headers_mut().insert(header::STRICT_TRANSPORT_SECURITY, directives.clone());
        }
    }

    async fn pass(&self, visit: &mut Visit<'_>, body: impl RequestBody, origin: &Origin) -> Result<Reply> {
        let Visit { head, query, path, .. } = &*visit;
        let registry = &*self.registry;
        let head = *head;
        let query = *query;
        let path = *path;
        // Selectors can be as long as an object.
        keelson_offload::expect_bytes(head.uri.query().map_or(0, str::len)).await;
        let asked = path.access(&head.method, query);
        let access = &asked.borrow();

        let (user, source) = match origin {
            Origin::Network(peer, source) => (self.authenticate(peer, head, access.path).await, Some(*source)),
            Origin::Inside(user) => (Ok(Arc::clone(user)), None),
        };
        if let Some(audit) = &self.door.audit {
            let id = visit.id.to_str().unwrap_or_default();
            let nobody = User::default();
            let user = user.as_deref().unwrap_or(&nobody);
            visit.trail = audit.open(Received { id, head, source, user, access, recorder: &visit.recorder });
        }
        let user = user?;
        let trail = visit.trail.as_ref();
        if let Some(trail) = trail {
            Box::pin(trail.received()).await?;
        }
        let acting = impersonate(registry, &user, &head.headers).await?;
        trail.zip(acting.as_ref()).inspect(|(trail, acting)| trail.impersonates(acting));
        let user = acting.unwrap_or(user);

        let lists = access.verb == "list" || access.verb == "watch" && query.asks_for_initial_events();
        let class = visit.class.insert(self.door.flow.classify(&user, access, lists));
        let bytes = if lists { self.listed_bytes(access, query) } else { 0 };
        visit.seats = Some(self.door.flow.enter(class, &user, access, bytes, visit.timeout / 4).await?);

        let verdict = registry.authorize(&user, access).await;
        if let (Some(_), Decision::Allow(why) | Decision::Deny(why) | Decision::NoOpinion(why)) = (trail, &verdict) {
            let decision = if matches!(verdict, Decision::Allow(_)) { "allow" } else { "forbid" };
            visit.recorder.annotate("authorization.k8s.io/decision", decision);
            visit.recorder.annotate("authorization.k8s.io/reason", why);
        }
        access.require_allowed(&user, verdict)?;

        let body = read_body(body).await?;
        visit.body_bytes = body.len();
        if let Some(progress) = visit.progress {
            progress.begin();
        }
        if is_costly(head, access, &body) {
            keelson_offload::expect_costly().await;
        }
        let call = Call { head, query, body, user, recorder: &visit.recorder, trail };
        match path {
            Path::Resource(path) => objects::serve(registry, &self.actions, path, call).await,
            Path::Other(path) => Box::pin(self.describe(path, call)).await,
        }
    }

    /// Also sees to it that the caches which authorization reads are current. Probes must be answered without the store,
    /// and nothing in it can take away an administrator's rights.
    async fn authenticate(&self, peer: &Peer, head: &Parts, path: &str) -> Result<Arc<User>> {
        let identify = || self.door.authenticator.authenticate(&self.registry, peer, &head.headers, path);
        let arrival = tokio::time::Instant::now();
        // Read first, or a token could be judged by older caches than this speaks of.
        let age = self.currency.age(arrival);
        let user = identify().await?;
        let is_probe = matches!(path.split('/').nth(1), Some("healthz" | "livez" | "readyz"));
        if is_probe || user.is_in(MASTERS) || self.currency.holds(age) {
            return Ok(user);
        }
        Box::pin(self.currency.restore(arrival)).await?;
        Box::pin(identify()).await
    }

    /// About how much a list will send or look through.
    fn listed_bytes(&self, access: &Attributes, query: &Query) -> usize {
        if !access.name.is_empty() {
            return 0;
        }
        let served = self.registry.catalog().served();
        let resource = served
            .route(access.group, access.version, access.resource)
            .and_then(|route| route.resource.as_ref());
        let plain = access.verb == "list" && access.field_selector.is_empty() && access.label_selector.is_empty();
        let limit = query
            .text("limit")
            .parse()
            .ok()
            .filter(|limit| *limit > 0 && plain && query.text("resourceVersion") != "0");
        resource.map_or(0, |resource| resource.cache.estimate_bytes(access.namespace, limit.unwrap_or(usize::MAX)))
    }

    /// Answers what is about the server rather than about objects.
    async fn describe(&self, path: &str, call: Call<'_>) -> Result<Reply> {
        let stopping = self.stopping.load(Ordering::Relaxed);
        if let Some(reply) = health::probe(self.registry.catalog(), stopping, path, call.query).await {
            return reply;
        } else if path == "/metrics" {
            keelson_offload::expect_costly().await;
            return self.metrics.reply(self.registry.catalog());
        } else if let Some((_, media_type, text)) =
            self.door.authenticator.documents().iter().find(|each| each.0 == path)
        {
            return Ok(reply::whole(StatusCode::OK, media_type, text.clone()));
        }
        self.documents.reply(self.registry.catalog(), path, &call).await
    }
}

/// Whether a request is known to be costly before its body is parsed.
fn is_costly(head: &Parts, access: &Attributes, body: &[u8]) -> bool {
    if body.is_empty() {
        return false;
    }
    // Their expressions and patterns are compiled to be checked.
    let compiles = matches!(access.group, "apiextensions.k8s.io" | "admissionregistration.k8s.io");
    let media_type = media::text(&head.headers, header::CONTENT_TYPE).unwrap_or_default();
    compiles || body.len() >= keelson_offload::COSTLY_BYTES || media::may_expand(media_type, body)
}

fn timed_out() -> Status {
    Status::new(StatusCode::GATEWAY_TIMEOUT, "Timeout: the request did not complete in time")
}

/// The client's own, as a proxy in front may set it, or a new one.
fn request_id(head: &Parts) -> HeaderValue {
    let given = head
        .headers
        .get(AUDIT_ID)
        .filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && id.to_str().is_ok());
    given.cloned().unwrap_or_else(|| {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        HeaderValue::from_str(id.hyphenated().encode_lower(&mut [0; 36])).expect("a UUID is plain text")
    })
}

async fn read_body(mut body: impl RequestBody) -> Result<Bytes> {
    let mut bytes = BytesMut::new();
    let mut length = 0;
    while length <= MAX_DISCARDED_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| Status::bad_request(format!("cannot read the request's body: {error}")))?;
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if length <= MAX_BODY_BYTES {
            bytes.extend_from_slice(&data);
        }
    }
    if length > MAX_BODY_BYTES {
        let message = format!("Request entity too large: limit is {MAX_BODY_BYTES}");
        return Err(Status::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes.freeze())
}
