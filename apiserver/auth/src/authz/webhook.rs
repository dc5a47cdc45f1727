//! The webhook authorizer sends a SubjectAccessReview to another server, and caches the answers.

use std::time::Duration;

use keelson_cel::{Bindings, CONDITIONS_BUDGET, EvaluationError, Program};
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::selector::{LabelSelector, parse_fields};
use keelson_model::user::User;
use keelson_net::outbound::{self, Client};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::ttl_cache::TtlCache;

const MAX_CACHED_DECISIONS: usize = 8192;
/// The decision on a longer spec is not cached, which bounds the cache's memory.
const MAX_CACHED_SPEC_BYTES: usize = 10_000;
const MAX_REASON_CHARACTERS: usize = 1000;
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

pub(super) struct WebhookAuthorizer {
    client: Client,
    settings: WebhookSettings,
    /// By the JSON text of the review's spec.
    decisions: TtlCache<String, Decision>,
}

pub(super) struct WebhookSettings {
    pub url: String,
    /// The version of SubjectAccessReview to send: `v1` or `v1beta1`.
    pub review_version: String,
    /// The limit on all attempts together.
    pub timeout: Duration,
    pub authorized_ttl: Duration,
    pub unauthorized_ttl: Duration,
    pub failure_policy: FailurePolicy,
    /// The webhook is asked only about requests for which all of these hold.
    pub match_conditions: Vec<Program>,
}

/// What happens to a request when the webhook cannot be asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FailurePolicy {
    /// The next authorizer is asked.
    NoOpinion,
    Deny,
}

impl WebhookAuthorizer {
    pub fn new(client: Client, settings: WebhookSettings) -> Self {
        Self { client, settings, decisions: TtlCache::new(MAX_CACHED_DECISIONS) }
    }

    pub fn failure_policy(&self) -> FailurePolicy {
        self.settings.failure_policy
    }

    /// Returns [`Decision::Failed`] if the webhook could not be asked. The caller applies the failure policy.
    pub async fn authorize(&self, user: &User, attributes: &Attributes<'_>) -> Decision {
        let spec = review_spec(user, attributes);
        match self.matches_conditions(&spec) {
            Ok(true) => {}
            Ok(false) => return Decision::NoOpinion(String::new()),
            Err(cause) => {
                return Decision::Failed(format!("an authorization webhook's match condition failed: {cause}"));
            }
        }
        let cache_key = spec.to_string();
        if let Some(decision) = self.decisions.get(&cache_key) {
            return decision;
        }

        let time_limit = self.settings.timeout;
        let decision = match timeout(time_limit, self.post_with_retries(&self.review_of(spec))).await {
            Ok(Ok(answer)) => decision_in(&answer["status"]),
            Ok(Err(error)) => return Decision::Failed(format!("an authorization webhook failed: {error}")),
            Err(_) => return Decision::Failed(format!("an authorization webhook did not answer in {time_limit:?}")),
        };
        if cache_key.len() <= MAX_CACHED_SPEC_BYTES {
            let ttl = match decision {
                Decision::Allow(_) => self.settings.authorized_ttl,
                _ => self.settings.unauthorized_ttl,
            };
            self.decisions.insert(cache_key, decision.clone(), ttl);
        }
        decision
    }

    /// Wraps a v1 `spec` in a review of the version that the webhook takes.
    fn review_of(&self, mut spec: Value) -> Value {
        let version = &self.settings.review_version;
        if version == "v1beta1" {
            let groups = spec.take_field("groups");
            spec.set("group", groups);
        }
        let api_version = format!("authorization.k8s.io/{version}");
        json!({"kind": "SubjectAccessReview", "apiVersion": api_version, "metadata": {}, "spec": spec})
    }

    async fn post_with_retries(&self, review: &Value) -> Result<Value, outbound::Error> {
        let post = || self.client.post_json(&self.settings.url, review, self.settings.timeout);
        for pause in RETRY_PAUSES {
            match post().await {
                Err(error) if error.is_transient() => sleep(pause).await,
                outcome => return outcome,
            }
        }
        post().await
    }

    /// Whether all match conditions hold. A condition that is false outweighs another's error.
    fn matches_conditions(&self, spec: &Value) -> Result<bool, EvaluationError> {
        if self.settings.match_conditions.is_empty() {
            return Ok(true);
        }
        let request = with_empty_fields(spec);
        let bindings = Bindings::new().bind("request", &request);
        let mut budget = CONDITIONS_BUDGET;
        let mut outcome = Ok(true);
        for condition in &self.settings.match_conditions {
            match condition.evaluate(&bindings, &mut budget) {
                Ok(Value::Bool(true)) => {}
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => outcome = Err(EvaluationError::Failed("it is not a bool".to_owned())),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

/// Reads a review's `status`. If it both allows and denies, it denies.
fn decision_in(status: &Value) -> Decision {
    let reason = format!("{:.MAX_REASON_CHARACTERS$}", status["reason"].text());
    if status["denied"] == true {
        Decision::Deny(reason)
    } else if status["allowed"] == true {
        Decision::Allow(reason)
    } else {
        Decision::NoOpinion(reason)
    }
}

/// Adds the fields that a spec omits when they are empty, so that a condition can read them without testing for them.
fn with_empty_fields(spec: &Value) -> Value {
    let mut request = json!({"user": "", "uid": "", "groups": [], "extra": {}});
    for (key, value) in spec.entries() {
        request.set(key, value.clone());
    }
    if let Some(attributes) = request.get_mut("resourceAttributes") {
        for key in ["namespace", "verb", "group", "version", "resource", "subresource", "name"] {
            attributes.set_default(key, "");
        }
    }
    request
}

/// The spec of a v1 SubjectAccessReview.
fn review_spec(user: &User, attributes: &Attributes) -> Value {
    let mut spec = user.info();
    let name = spec.take_field("username");
    spec.set("user", name);
    if attributes.path.is_empty() {
        spec.set("resourceAttributes", resource_attributes(attributes));
    } else {
        spec.set("nonResourceAttributes", json!({"path": attributes.path, "verb": attributes.verb}));
    }
    spec
}

fn resource_attributes(attributes: &Attributes) -> Value {
    let mut result = json!({});
    for (key, value) in [
        ("namespace", attributes.namespace),
        ("verb", attributes.verb),
        ("group", attributes.group),
        ("version", attributes.version),
        ("resource", attributes.resource),
        ("subresource", attributes.subresource),
        ("name", attributes.name),
    ] {
        if !value.is_empty() {
            result.set(key, value);
        }
    }

    // A selector only narrows a request, so one that cannot be parsed is safely left out.
    let mut field_requirements = Vec::new();
    for term in parse_fields(attributes.field_selector).unwrap_or_default() {
        let operator = if term.equal { "In" } else { "NotIn" };
        field_requirements.push(json!({"key": term.field, "operator": operator, "values": [term.value]}));
    }
    let label_requirements = LabelSelector::parse(attributes.label_selector).unwrap_or_default().requirements();
    for (key, requirements) in [("fieldSelector", field_requirements), ("labelSelector", label_requirements)] {
        if !requirements.is_empty() {
            result.set(key, json!({"requirements": requirements}));
        }
    }
    result
}
