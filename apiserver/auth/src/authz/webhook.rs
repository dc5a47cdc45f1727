//! Asks another server with a SubjectAccessReview, and remembers its answers for a while.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use keelson_cel::{Bindings, CONDITIONS_BUDGET, Program};
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::selector::{LabelSelector, parse_fields};
use keelson_model::user::User;
use keelson_net::outbound::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};

const MAX_REMEMBERED: usize = 8192;
/// The answer to a longer question is not remembered.
const MAX_QUESTION_BYTES: usize = 10_000;
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

pub struct Webhook {
    pub client: Client,
    pub url: String,
    /// `v1` or `v1beta1`.
    pub version: String,
    pub timeout: Duration,
    pub allowed_for: Duration,
    pub refused_for: Duration,
    /// Whether a failure ends the chain.
    pub denies_on_failure: bool,
    /// It is asked only if all hold.
    pub conditions: Vec<Program>,
    pub answers: Mutex<HashMap<String, (Instant, Decision)>>,
}

impl Webhook {
    /// `Failed` if it could not be asked.
    pub async fn authorize(&self, user: &User, access: &Attributes<'_>) -> Decision {
        let mut spec = review_spec(user, access);
        match self.applies(&spec) {
            Ok(true) => {}
            Ok(false) => return Decision::NoOpinion(String::new()),
            Err(cause) => {
                return Decision::Failed(format!("an authorization webhook's match condition failed: {cause}"));
            }
        }
        let question = spec.to_string();
        if let Some((_, verdict)) = self.answers.lock().get(&question).filter(|answer| Instant::now() < answer.0) {
            return verdict.clone();
        }
        if self.version == "v1beta1" {
            let groups = spec.take_field("groups");
            spec.set("group", groups);
        }
        let api_version = format!("authorization.k8s.io/{}", self.version);
        let review = json!({"kind": "SubjectAccessReview", "apiVersion": api_version, "metadata": {}, "spec": spec});
        let status = match tokio::time::timeout(self.timeout, self.ask(&review)).await {
            Ok(Ok(answer)) => answer.get("status").cloned().unwrap_or_default(),
            Ok(Err(error)) => return Decision::Failed(format!("an authorization webhook failed: {error}")),
            Err(_) => {
                return Decision::Failed(format!("an authorization webhook did not answer in {:?}", self.timeout));
            }
        };
        let reason = format!("{:.1000}", status["reason"].text());
        let (verdict, lasts) = match (status["allowed"] == true, status["denied"] == true) {
            (_, true) => (Decision::Deny(reason), self.refused_for),
            (true, _) => (Decision::Allow(reason), self.allowed_for),
            _ => (Decision::NoOpinion(reason), self.refused_for),
        };
        if let Some(until) = Instant::now().checked_add(lasts).filter(|_| question.len() <= MAX_QUESTION_BYTES) {
            let mut answers = self.answers.lock();
            if answers.len() >= MAX_REMEMBERED {
                answers.clear();
            }
            answers.insert(question, (until, verdict.clone()));
        }
        verdict
    }

    async fn ask(&self, review: &Value) -> Result<Value, keelson_net::outbound::Error> {
        for pause in PAUSES {
            match self.client.post_json(&self.url, review, self.timeout).await {
                Err(error) if error.is_transient() => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
        }
        self.client.post_json(&self.url, review, self.timeout).await
    }

    /// One false condition outweighs another's error.
    fn applies(&self, spec: &Value) -> Result<bool, keelson_cel::EvaluationError> {
        if self.conditions.is_empty() {
            return Ok(true);
        }
        // Conditions may read every field without asking whether it is there.
        let mut request = json!({"user": "", "uid": "", "groups": [], "extra": {}});
        spec.entries().for_each(|(key, value)| request.set(key, value.clone()));
        if let Some(attributes) = request.get_mut("resourceAttributes") {
            for key in ["namespace", "verb", "group", "version", "resource", "subresource", "name"] {
                attributes.set_default(key, "");
            }
        }
        let bindings = Bindings::new().bind("request", &request);
        let mut budget = CONDITIONS_BUDGET;
        let mut outcome = Ok(true);
        for condition in &self.conditions {
            match condition.evaluate(&bindings, &mut budget) {
                Ok(Value::Bool(true)) => {}
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => outcome = Err(keelson_cel::EvaluationError::Failed("it is not a bool".to_owned())),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

fn review_spec(user: &User, access: &Attributes) -> Value {
    let mut spec = user.info();
    let name = spec.take_field("username");
    spec.set("user", name);
    let Attributes { verb, group, version, resource, subresource, namespace, name, path, .. } = *access;
    if !path.is_empty() {
        spec.set("nonResourceAttributes", json!({"path": path, "verb": verb}));
        return spec;
    }
    let named = [("namespace", namespace), ("verb", verb), ("group", group), ("version", version)];
    let named = named.into_iter().chain([("resource", resource), ("subresource", subresource), ("name", name)]);
    let mut attributes: Value = named.filter(|pair| !pair.1.is_empty()).collect();
    // A selector only narrows a request, so one that cannot be read is safely left out.
    let fields = parse_fields(access.field_selector).unwrap_or_default().into_iter().map(
        |term| json!({"key": term.field, "operator": if term.equal { "In" } else { "NotIn" }, "values": [term.value]}),
    );
    let labels = LabelSelector::parse(access.label_selector).unwrap_or_default().requirements();
    for (key, requirements) in [("fieldSelector", fields.collect()), ("labelSelector", labels)] {
        attributes.set(key, (!requirements.is_empty()).then(|| json!({"requirements": requirements})));
    }
    spec.set("resourceAttributes", attributes);
    spec
}
