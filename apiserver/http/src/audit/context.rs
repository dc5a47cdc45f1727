//! The audit event of one request, which grows as the request passes through its stages.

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

use super::Audit;
use super::backend::Mode;
use super::policy::{Level, RequestConfig, Stage};

// These limit how much an event records of what only the client vouches for.
const MAX_FORWARDED_ADDRESSES: usize = 16;
const MAX_USER_AGENT_CHARACTERS: usize = 1024;
const MAX_REFERENCE_CHARACTERS: usize = 300;

/// What is known of a request once its authentication has succeeded or failed.
pub struct AuditedRequest<'a> {
    /// The request's `Audit-ID`.
    pub id: &'a str,
    pub head: &'a Parts,
    /// The peer's address, or `None` for a request from within this process.
    pub source: Option<IpAddr>,
    pub user: &'a User,
    pub attributes: &'a Attributes<'a>,
    /// Where authorization and admission put their annotations.
    pub recorder: &'a Arc<Recorder>,
}

/// The event of one request. If the final stage has not been logged when the context is dropped, it is logged then.
pub struct AuditContext {
    audit: Arc<Audit>,
    config: RequestConfig,
    /// Set if the bodies hold secrets, and so are never recorded.
    is_confidential: bool,
    recorder: Arc<Recorder>,
    /// Null once the final stage has been logged.
    event: Mutex<Value>,
}

impl AuditContext {
    pub(super) fn new(audit: Arc<Audit>, config: RequestConfig, request: AuditedRequest) -> Self {
        let AuditedRequest { id, head, source, user, attributes, recorder } = request;
        let mut event = json!({
            "kind": "Event",
            "apiVersion": "audit.k8s.io/v1",
            "level": format!("{:?}", config.level),
            "auditID": id,
            "requestURI": head.uri.path_and_query().map(|uri| uri.as_str()),
            "verb": attributes.verb,
            "user": user.info(),
            "sourceIPs": source_addresses(head, source),
            "requestReceivedTimestamp": Time::now().micro_text(),
        });
        if let Some(agent) = header_text(head, header::USER_AGENT.as_str()) {
            event.set("userAgent", format!("{agent:.MAX_USER_AGENT_CHARACTERS$}"));
        }
        if !attributes.resource.is_empty() {
            event.set("objectRef", object_reference(attributes));
        }
        Self {
            audit,
            config,
            is_confidential: keelson_kinds::is_confidential(
                attributes.group,
                attributes.resource,
                attributes.subresource,
            ),
            recorder: Arc::clone(recorder),
            event: Mutex::new(event),
        }
    }

    /// Logs the stage `RequestReceived`. If a strict backend fails to take it, the request must not be served.
    pub async fn log_received(&self) -> Result<()> {
        if self.log_stage(Stage::RequestReceived).await {
            Ok(())
        } else {
            Err(Status::internal("Internal error occurred: failed to store audit event"))
        }
    }

    pub fn record_impersonated_user(&self, user: &User) {
        self.event.lock().set("impersonatedUser", user.info());
    }

    /// Records the decoded body, if the policy asks for it. At any level, the body completes the event's `objectRef`.
    pub fn record_request_body(&self, body: &Value) {
        let mut event = self.event.lock();
        if let Some(reference) = event.get_mut("objectRef") {
            for key in ["name", "uid", "resourceVersion"] {
                let text = body["metadata"][key].as_str();
                reference.set_default(key, text.map(|text| format!("{text:.MAX_REFERENCE_CHARACTERS$}")));
            }
        }
        if self.wants_request() {
            event.set("requestObject", self.apply_omissions(body.clone()));
        }
    }

    /// Whether the caller should pass the response to [`Self::record_response_body`].
    pub fn wants_response(&self) -> bool {
        self.config.level == Level::RequestResponse && !self.is_confidential
    }

    /// `None` stands for a body that is too large to record, and marks the event as truncated.
    pub fn record_response_body(&self, body: Option<Value>) {
        match body {
            Some(body) => self.event.lock().set("responseObject", self.apply_omissions(body)),
            None => self.recorder.annotate("audit.k8s.io/truncated", "true"),
        }
    }

    /// Logs the response's status. A stream has only started by then, and is complete when the context is dropped.
    pub async fn log_response(&self, code: StatusCode, failure: Option<&Status>, is_stream: bool) {
        let mut status = failure.map_or_else(|| json!({"metadata": {}, "code": code.as_u16()}), Status::object);
        if failure.is_some() && self.wants_response() {
            self.record_response_body(Some(status.clone()));
        }
        status.take_field("kind");
        status.take_field("apiVersion");
        if self.may_quote_secrets(code) {
            status.take_field("message");
            status.take_field("details");
        }
        self.event.lock().set("responseStatus", status);

        // Upstream logs a failed authentication only as `ResponseStarted`.
        let has_only_started = is_stream || code == StatusCode::UNAUTHORIZED;
        self.log_stage(if has_only_started {
            Stage::ResponseStarted
        } else {
            Stage::ResponseComplete
        })
        .await;
        if !is_stream {
            *self.event.lock() = Value::Null;
        }
    }

    fn wants_request(&self) -> bool {
        self.config.level >= Level::Request && !self.is_confidential
    }

    /// Whether an error with this code could quote a confidential body, as validation, policies and webhooks may.
    /// The body of a request that was not authorized has never been read.
    fn may_quote_secrets(&self, code: StatusCode) -> bool {
        if !self.is_confidential || matches!(code, StatusCode::NOT_FOUND | StatusCode::CONFLICT) {
            return false;
        }
        let annotations = self.recorder.annotations();
        annotations.get("authorization.k8s.io/decision").is_some_and(|decision| decision == "allow")
    }

    /// Drops the managed fields of an object or of a list's items, if the policy omits them.
    fn apply_omissions(&self, mut body: Value) -> Value {
        if self.config.omit_managed_fields {
            remove_managed_fields(&mut body);
            for item in body.get_mut("items").into_iter().flat_map(ValueExt::items_mut) {
                remove_managed_fields(item);
            }
        }
        body
    }

    /// Sends the event to every backend. Returns false if a strict backend failed to take it.
    async fn log_stage(&self, stage: Stage) -> bool {
        let Some(line) = self.encode(stage) else { return true };
        let mut is_stored = true;
        for backend in &self.audit.backends {
            if !backend.send(&line).await && backend.mode == Mode::BlockingStrict {
                is_stored = false;
            }
        }
        is_stored
    }

    /// The event at `stage`, as a line of JSON. Returns `None` if the policy omits the stage or the event has ended.
    fn encode(&self, stage: Stage) -> Option<Arc<str>> {
        let mut event = self.event.lock();
        if event.is_null() || self.config.omitted_stages.contains(&stage) {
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
            *event = Value::Null;
        }
        Some(line)
    }
}

impl Drop for AuditContext {
    fn drop(&mut self) {
        let event = self.event.get_mut();
        if event.is_object() {
            let status = json!({"metadata": {}, "status": "Failure", "message": "the client went away", "code": 504});
            event.set_default("responseStatus", status);
        }
        let stage = if std::thread::panicking() {
            Stage::Panic
        } else {
            Stage::ResponseComplete
        };
        let Some(line) = self.encode(stage) else { return };
        // A destructor cannot wait, so even a blocking backend only has the event queued.
        for backend in &self.audit.backends {
            backend.try_enqueue(&line);
        }
    }
}

fn header_text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

/// The addresses that the proxy headers claim, and then the peer's own.
fn source_addresses(head: &Parts, peer: Option<IpAddr>) -> Vec<IpAddr> {
    let mut addresses: Vec<IpAddr> = ["x-forwarded-for", "x-real-ip"]
        .into_iter()
        .filter_map(|name| header_text(head, name))
        .flat_map(|list| list.split(','))
        .filter_map(|address| address.trim().parse().ok())
        .take(MAX_FORWARDED_ADDRESSES)
        .collect();
    addresses.extend(peer);
    addresses.dedup();
    addresses
}

fn object_reference(attributes: &Attributes) -> Value {
    let fields = [
        ("resource", attributes.resource),
        ("namespace", attributes.namespace),
        ("name", attributes.name),
        ("apiGroup", attributes.group),
        ("apiVersion", attributes.version),
        ("subresource", attributes.subresource),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

fn remove_managed_fields(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata") {
        metadata.take_field("managedFields");
    }
}
