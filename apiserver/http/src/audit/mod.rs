//! The audit log: who asked for what and how it ended, as `audit.k8s.io/v1` Events.
//!
//! The bodies of Secrets, token requests and token reviews are never recorded, whatever the policy says.

mod file;
mod flags;
mod policy;
mod sink;

use std::net::IpAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{StatusCode, header};
use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_model::recorder::Recorder;
use keelson_model::status::{Result, Status};
use keelson_model::time::Time;
use keelson_model::user::User;
use parking_lot::Mutex;
use serde_json::{Value, json};

use policy::{Detail, Level, Policy, Stage};
use sink::{Mode, Sink};

pub use flags::Flags;

/// Of what a client says about itself, this much is recorded.
const MAX_FORWARDERS: usize = 16;
const MAX_AGENT_CHARACTERS: usize = 1024;

pub struct Audit {
    policy: Policy,
    sinks: Vec<Sink>,
}

/// What is known of a request when it has been authenticated, or has failed to be.
pub struct Received<'a> {
    pub id: &'a str,
    pub head: &'a Parts,
    pub source: Option<IpAddr>,
    pub user: &'a User,
    pub access: &'a Attributes<'a>,
    pub recorder: &'a Arc<Recorder>,
}

/// The record of one request. If its end has not been written when it is dropped, it is written then.
pub struct Trail {
    audit: Arc<Audit>,
    detail: Detail,
    confidential: bool,
    recorder: Arc<Recorder>,
    /// Null once it is complete.
    event: Mutex<Value>,
}

impl Audit {
    pub fn new(flags: &Flags) -> std::result::Result<Option<Arc<Self>>, String> {
        let read = |path: std::path::PathBuf| {
            Policy::read(&path).map_err(|cause| format!("--audit-policy-file {}: {cause}", path.display()))
        };
        match (flags.audit_policy_file.clone().map(read).transpose()?, flags.sinks()?) {
            (Some(policy), sinks) if !sinks.is_empty() => return Ok(Some(Arc::new(Self { policy, sinks }))),
            (None, sinks) if sinks.is_empty() => {}
            _ => tracing::warn!("nothing is audited: that takes --audit-policy-file and a log or a webhook"),
        }
        Ok(None)
    }

    /// `None` if the policy records nothing of this request.
    pub fn open(
        self: &Arc<Self>,
        Received { id, head, source, user, access, recorder }: Received,
    ) -> Option<Arc<Trail>> {
        let detail = self.policy.detail(user, access)?;
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let claimed = ["x-forwarded-for", "x-real-ip"].into_iter().filter_map(text).flat_map(|list| list.split(','));
        let mut sources: Vec<IpAddr> =
            claimed.filter_map(|ip| ip.trim().parse().ok()).take(MAX_FORWARDERS).chain(source).collect();
        sources.dedup();
        let mut event = json!({
            "kind": "Event", "apiVersion": "audit.k8s.io/v1", "level": format!("{:?}", detail.level), "auditID": id,
            "requestURI": head.uri.path_and_query().map(|uri| uri.as_str()), "verb": access.verb, "user": user.info(),
            "sourceIPs": sources, "requestReceivedTimestamp": Time::now().micro_text(),
        });
        event.set(
            "userAgent",
            text(header::USER_AGENT.as_str()).map(|agent| format!("{agent:.MAX_AGENT_CHARACTERS$}")),
        );
        let Attributes { group, version, resource, subresource, namespace, name, .. } = *access;
        let reference = [("resource", resource), ("namespace", namespace), ("name", name)];
        let reference =
            reference
                .into_iter()
                .chain([("apiGroup", group), ("apiVersion", version), ("subresource", subresource)]);
        event.set(
            "objectRef",
            (!resource.is_empty()).then(|| reference.filter(|pair| !pair.1.is_empty()).collect::<Value>()),
        );
        let confidential = keelson_kinds::is_confidential(group, resource, subresource);
        let audit = Arc::clone(self);
        let recorder = Arc::clone(recorder);
        Some(Arc::new(Trail { audit, detail, confidential, recorder, event: Mutex::new(event) }))
    }

    /// Waits until all that is queued has been written.
    pub async fn flush(&self) {
        for sink in &self.sinks {
            sink.send_and_wait(&"".into()).await;
        }
    }
}

impl Trail {
    /// Fails if a strict sink cannot take the event, and then the request must not be served.
    pub async fn received(&self) -> Result<()> {
        match self.emit(Stage::RequestReceived).await {
            true => Ok(()),
            false => Err(Status::internal("Internal error occurred: failed to store audit event")),
        }
    }

    pub fn impersonates(&self, user: &User) {
        self.event.lock().set("impersonatedUser", user.info());
    }

    /// The request's body, once it has been decoded. It names the object where the path does not.
    pub fn request(&self, body: &Value) {
        let mut event = self.event.lock();
        if let Some(reference) = event.get_mut("objectRef") {
            for key in ["name", "uid", "resourceVersion"] {
                reference.set_default(key, body["metadata"][key].as_str().map(|text| format!("{text:.300}")));
            }
        }
        if self.wants_request() {
            event.set("requestObject", self.trimmed(body.clone()));
        }
    }

    fn wants_request(&self) -> bool {
        self.detail.level >= Level::Request && !self.confidential
    }

    pub fn wants_response(&self) -> bool {
        self.detail.level == Level::RequestResponse && !self.confidential
    }

    /// `None` if it is too large to record.
    pub fn response(&self, body: Option<Value>) {
        match body {
            Some(body) => self.event.lock().set("responseObject", self.trimmed(body)),
            None => self.recorder.annotate("audit.k8s.io/truncated", "true"),
        }
    }

    /// Records the answer. A stream is complete only when this is dropped.
    pub async fn answered(&self, code: StatusCode, failure: Option<&Status>, streams: bool) {
        let mut status = failure.map_or_else(|| json!({"metadata": {}, "code": code.as_u16()}), Status::object);
        if failure.is_some() && self.wants_response() {
            self.response(Some(status.clone()));
        }
        ["kind", "apiVersion"].into_iter().for_each(|key| drop(status.take_field(key)));
        // A complaint about a body may quote it, and so may whatever a policy or a webhook says.
        let was_let_in =
            || self.recorder.annotations().get("authorization.k8s.io/decision").is_some_and(|it| it == "allow");
        if self.confidential && !matches!(code.as_u16(), 404 | 409) && was_let_in() {
            ["message", "details"].into_iter().for_each(|key| drop(status.take_field(key)));
        }
        self.event.lock().set("responseStatus", status);
        // Upstream records a failed login at this stage only.
        let early = streams || code == StatusCode::UNAUTHORIZED;
        self.emit(if early { Stage::ResponseStarted } else { Stage::ResponseComplete }).await;
        if !streams {
            self.event.lock().take();
        }
    }

    fn trimmed(&self, mut body: Value) -> Value {
        let strip =
            |object: &mut Value| drop(object.get_mut("metadata").map(|metadata| metadata.take_field("managedFields")));
        if self.detail.omit_managed_fields {
            strip(&mut body);
            body.get_mut("items").into_iter().flat_map(ValueExt::items_mut).for_each(strip);
        }
        body
    }

    fn line(&self, stage: Stage) -> Option<Arc<str>> {
        let mut event = self.event.lock();
        if event.is_null() || self.detail.omitted.contains(&stage) {
            return None;
        }
        let mut annotations = self.recorder.annotations();
        if self.wants_request() {
            annotations.extend(self.recorder.content_annotations());
        }
        event.set("annotations", (!annotations.is_empty()).then(|| json!(annotations)));
        event.set("stage", format!("{stage:?}"));
        event.set("stageTimestamp", Time::now().micro_text());
        let line = format!("{event}\n").into();
        if stage == Stage::ResponseComplete {
            event.take();
        }
        Some(line)
    }

    /// Whether every strict sink took it.
    async fn emit(&self, stage: Stage) -> bool {
        let Some(line) = self.line(stage) else { return true };
        let mut kept = true;
        for sink in &self.audit.sinks {
            kept &= sink.send(&line).await || sink.mode != Mode::BlockingStrict;
        }
        kept
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        let gone = json!({"metadata": {}, "status": "Failure", "message": "the client went away", "code": 504});
        if let event @ Value::Object(_) = self.event.get_mut() {
            event.set_default("responseStatus", gone);
        }
        if let Some(line) = self.line(if std::thread::panicking() {
            Stage::Panic
        } else {
            Stage::ResponseComplete
        }) {
            self.audit.sinks.iter().for_each(|sink| _ = sink.offer(&line));
        }
    }
}
