//! The request path, top to bottom: authenticate, flow control, authorize, decode, act, render. Audit wraps it.
//! Admission is part of acting: the registry's commit loop runs it.

mod chunk;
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
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Request, StatusCode};
use http_body_util::BodyExt;
use keelson_audit::{Audit, Received, Trail};
use keelson_authn::{Authenticator, Peer, impersonate};
use keelson_flow::{Class, Flow, Seats};
use keelson_model::status::{Result, Status};
use keelson_model::user::{MASTERS, User};
use keelson_registry::{Access, Registry, Remarks, Verdict};

use currency::Currency;
use options::Query;
use path::Path;

pub use metrics::Metrics;
pub use reply::Reply;

const AUDIT_ID: HeaderName = HeaderName::from_static("audit-id");
const MAX_ID_BYTES: usize = 128;
const MAX_BODY_BYTES: usize = 3 << 20;
/// A body that is too large is read this much further, since a client that is still sending may miss the answer.
const MAX_DISCARDED_BYTES: usize = 16 << 20;

pub trait RequestBody: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin {}
impl<B: http_body::Body<Data = Bytes, Error: std::fmt::Display> + Unpin> RequestBody for B {}

pub struct Api {
    pub registry: Arc<Registry>,
    door: Door,
    currency: Arc<Currency>,
    /// From the headers to the end of the answer, but for a watch.
    pub request_timeout: Duration,
    /// The `Strict-Transport-Security` header of every answer.
    pub transport_security: Option<HeaderValue>,
    documents: discovery::Current,
    metrics: Metrics,
    stopping: AtomicBool,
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
    remarks: &'a Arc<Remarks>,
    trail: Option<&'a Arc<Trail>>,
}

/// One request, and what the stages leave behind for its answer, whether or not it gets through.
struct Visit<'a> {
    head: &'a Parts,
    query: &'a Query<'a>,
    path: &'a Path<'a>,
    id: HeaderValue,
    timeout: Duration,
    remarks: Arc<Remarks>,
    trail: Option<Arc<Trail>>,
    class: Option<Class>,
    seats: Option<Seats>,
}

impl Api {
    pub fn new(
        registry: Arc<Registry>,
        door: Door,
        metrics: Metrics,
        address: SocketAddr,
        request_timeout: Duration,
    ) -> Self {
        let documents = discovery::Current::new(address);
        let currency = Currency::new(&registry);
        Self {
            registry,
            door,
            currency,
            request_timeout,
            transport_security: None,
            documents,
            metrics,
            stopping: AtomicBool::new(false),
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

    pub async fn handle(&self, request: Request<impl RequestBody>, origin: &Origin) -> Reply {
        let ((head, body), started) = (request.into_parts(), Instant::now());
        // Parsed once, so that authorization and routing cannot disagree about what is asked for.
        let text = percent_encoding::percent_decode_str(head.uri.path()).decode_utf8_lossy();
        let query = &Query::parse(head.uri.query().unwrap_or_default());
        let path = &Path::parse(&head.method, &text, query.flag("watch") == Some(true));
        let timeout = query.timeout().map_or(self.request_timeout, |asked| asked.min(self.request_timeout));
        let (id, (remarks, trail, class, seats)) = (request_id(&head), Default::default());
        let mut visit = Visit { head: &head, query, path, id, timeout, remarks, trail, class, seats };

        let late = |_| Err(Status::new(StatusCode::GATEWAY_TIMEOUT, "Timeout: the request did not complete in time"));
        // Pinned where it is made, since it is large to move.
        let outcome = tokio::time::timeout(timeout, std::pin::pin!(self.pass(&mut visit, body, origin)))
            .await
            .unwrap_or_else(late);
        let watches = outcome.is_ok() && matches!(path, Path::Resource(path) if path.verb == "watch");
        if let Some(trail) = &visit.trail {
            let code = outcome.as_ref().map_or_else(|status| status.code, Reply::status);
            let failure = outcome.as_ref().err().cloned();
            _ = tokio::time::timeout(timeout, Box::pin(trail.answered(code, failure.as_ref(), watches))).await;
        }
        let mut reply = outcome.unwrap_or_else(|status| {
            if status.code.is_server_error() {
                // What admission says of a Secret may quote it.
                let secret = matches!(path, Path::Resource(path) if path.resource == "secrets")
                    && head.method != http::Method::GET;
                let (path, error) =
                    (head.uri.path(), if secret { status.code.to_string() } else { status.to_string() });
                tracing::warn!(method = %head.method, ?path, ?error, "a request failed");
            }
            render::failure(&status, media::format_for_status(&head.headers))
        });
        self.metrics.count(&self.registry, path, reply.status(), started.elapsed());
        reply.headers_mut().insert(AUDIT_ID, visit.id);
        if let Some(directives) = &self.transport_security {
            reply.headers_mut().insert(http::header::STRICT_TRANSPORT_SECURITY, directives.clone());
        }
        visit.class.inspect(|class| class.add_headers(reply.headers_mut()));
        let reply = reply::with_warnings(gzip::offer(reply, &head.headers), &visit.remarks.warnings());
        // A list is encoded as it is sent, so it needs its seats until then. A watch gives them back at once.
        if watches { reply::holding(reply, visit.trail) } else { reply::within(reply, timeout, visit.seats) }
    }

    async fn pass(&self, visit: &mut Visit<'_>, body: impl RequestBody, origin: &Origin) -> Result<Reply> {
        let (Visit { head, query, path, .. }, registry) = (&*visit, &*self.registry);
        let (head, query, path) = (*head, *query, *path);
        let asked = path.access(&head.method, query);
        let access = &asked.borrow();

        let (user, source) = match origin {
            Origin::Network(peer, source) => (self.authenticate(peer, head, access.path).await, Some(*source)),
            Origin::Inside(user) => (Ok(Arc::clone(user)), None),
        };
        if let Some(audit) = &self.door.audit {
            let (id, nobody) = (visit.id.to_str().unwrap_or_default(), User::default());
            let user = user.as_deref().unwrap_or(&nobody);
            visit.trail = audit.open(Received { id, head, source, user, access, remarks: &visit.remarks });
        }
        let (user, trail) = (user?, visit.trail.as_ref());
        if let Some(trail) = trail {
            Box::pin(trail.received()).await?;
        }
        let acting = impersonate(registry, &user, &head.headers).await?;
        trail.zip(acting.as_ref()).inspect(|(trail, acting)| trail.impersonates(acting));
        let user = acting.unwrap_or(user);

        let class = visit.class.insert(self.door.flow.classify(&user, access));
        visit.seats = Some(
            self.door.flow.enter(class, &user, access, self.listed_bytes(access, query), visit.timeout / 4).await?,
        );

        let verdict = registry.authorize(&user, access).await;
        if let (Some(_), Verdict::Allow(why) | Verdict::Deny(why) | Verdict::NoOpinion(why)) = (trail, &verdict) {
            let decision = if matches!(verdict, Verdict::Allow(_)) { "allow" } else { "forbid" };
            visit.remarks.annotate("authorization.k8s.io/decision", decision);
            visit.remarks.annotate("authorization.k8s.io/reason", why);
        }
        access.judge(&user, verdict)?;

        let call = Call { head, query, body: read_body(body).await?, user, remarks: &visit.remarks, trail };
        match path {
            Path::Resource(path) => objects::serve(registry, path, call).await,
            Path::Other(path) => Box::pin(self.describe(path, call)).await,
        }
    }

    /// Also sees to it that the caches which authorization reads are current. Probes must be answered without the store,
    /// and nothing in it can take away an administrator's rights.
    async fn authenticate(&self, peer: &Peer, head: &Parts, path: &str) -> Result<Arc<User>> {
        let identify = || self.door.authenticator.authenticate(&self.registry, peer, &head.headers, path);
        let arrival = tokio::time::Instant::now();
        // Read first, or a token could be judged by older caches than this speaks of.
        let (age, user) = (self.currency.age(arrival), identify().await?);
        let is_probe = matches!(path.split('/').nth(1), Some("healthz" | "livez" | "readyz"));
        if is_probe || user.is_in(MASTERS) || self.currency.holds(age) {
            return Ok(user);
        }
        Box::pin(self.currency.restore(arrival)).await?;
        Box::pin(identify()).await
    }

    /// About how much a list will send or look through. Nothing for other verbs.
    fn listed_bytes(&self, access: &Access, query: &Query) -> usize {
        if access.verb != "list" || !access.name.is_empty() {
            return 0;
        }
        let served = self.registry.served();
        let resource =
            served.route(access.group, access.version, access.resource).and_then(|route| route.resource.as_ref());
        let plain = access.field_selector.is_empty() && access.label_selector.is_empty();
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
        if let Some(reply) = health::probe(self.registry.storage(), stopping, path, call.query).await {
            return reply;
        } else if path == "/metrics" {
            return self.metrics.reply(&self.registry);
        } else if let Some((_, media_type, text)) =
            self.door.authenticator.documents().iter().find(|each| each.0 == path)
        {
            return Ok(reply::whole(StatusCode::OK, media_type, text.clone()));
        }
        self.documents.reply(&self.registry, path, &call).await
    }
}

/// The client's own, as a proxy in front may set it, or a new one.
fn request_id(head: &Parts) -> HeaderValue {
    let given = head.headers.get(AUDIT_ID).filter(|id| (1..=MAX_ID_BYTES).contains(&id.len()) && id.to_str().is_ok());
    given.cloned().unwrap_or_else(|| {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid();
        HeaderValue::from_str(id.hyphenated().encode_lower(&mut [0; 36])).expect("a UUID is plain text")
    })
}

async fn read_body(mut body: impl RequestBody) -> Result<Bytes> {
    let (mut bytes, mut length) = (BytesMut::new(), 0);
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
