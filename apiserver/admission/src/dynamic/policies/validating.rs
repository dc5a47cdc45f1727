//! ValidatingAdmissionPolicy. Every matching policy runs, for its warnings and annotations; the first refusal counts.

use std::collections::BTreeMap;

use http::StatusCode;
use keelson_cel::REQUEST_BUDGET;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use serde_json::{Value, json};

use super::{Bound, Objection, Run, is_exempt};
use crate::dynamic::expressions::Inputs;
use crate::dynamic::request::Request;

const FAILURE_KEY: &str = "validation.policy.admission.k8s.io/validation_failure";
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

#[derive(Default)]
struct Findings<'a> {
    objections: Vec<Objection<'a>>,
    /// The distinct values of each audit annotation.
    annotations: BTreeMap<String, Vec<String>>,
}

pub async fn validate(request: &Request<'_>, policies: &[Bound], object: &Value) -> Result<()> {
    let attempt = request.attempt;
    let mut findings = Findings::default();
    if is_exempt(attempt) {
        return Ok(());
    }
    for bound in policies {
        for run in bound.runs(request, object, &mut findings.objections).await {
            let namespace = request.namespace().await?.unwrap_or(&Value::Null);
            match request.view(object, &run.version).await {
                Ok(view) => {
                    let inputs = Inputs { request, view: &view, parameters: run.parameters(), namespace };
                    if let Err(why) = Box::pin(findings.judge(&run, inputs)).await {
                        findings.failure(attempt, &run, 0, why);
                    }
                }
                Err(status) if run.policy.fails_closed() => {
                    let message = format!("failed to configure binding: failed to convert object version: {status}");
                    findings.objections.push(run.objection(message, ""));
                }
                Err(_) => {}
            }
        }
    }
    findings
        .annotations
        .into_iter()
        .for_each(|(key, values)| attempt.caller.recorder.annotate(key, values.join(", ")));
    findings.objections.first().map_or(Ok(()), |first| Err(refusal(attempt, first)))
}

impl<'a> Findings<'a> {
    /// `Err` is a failure of the run as a whole.
    async fn judge(&mut self, run: &Run<'a>, inputs: Inputs<'_>) -> std::result::Result<(), String> {
        let attempt = inputs.request.attempt;
        let compiled = run.policy.compiled();
        let spec = run.policy.spec();
        if !inputs.meet(&compiled.conditions).await? {
            return Ok(());
        }
        let mut budget = REQUEST_BUDGET;
        let mut annotation_budget = REQUEST_BUDGET;
        let results = inputs.evaluate(&compiled.validations, &mut budget).await?;
        let annotations = inputs.evaluate(&compiled.annotations, &mut annotation_budget).await?;
        for (index, result) in results.into_iter().enumerate() {
            match result {
                Ok(Value::Bool(true)) => {}
                Ok(_) => {
                    let computed = match &compiled.messages[index] {
                        Some(expression) => inputs.evaluate_one(expression, &mut budget).await.unwrap_or_default(),
                        None => Value::Null,
                    };
                    let validation = &spec["validations"][index];
                    let objection = run.objection(message(validation, computed.text()), validation["reason"].text());
                    self.act(attempt, run, index, objection);
                }
                Err(why) => self.failure(attempt, run, index, why),
            }
        }
        for (annotation, result) in spec["auditAnnotations"].items().iter().zip(annotations) {
            match result {
                Ok(value) => {
                    let key = annotation["key"].text();
                    let text = value.text().trim();
                    let text = &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)];
                    self.annotate(format!("{}/{key}", run.policy.entry.name()), text);
                }
                // Whatever the binding's actions are.
                Err(why) => self.objections.extend(run.policy.fails_closed().then(|| run.objection(why, ""))),
            }
        }
        Ok(())
    }

    fn annotate(&mut self, key: String, text: &str) {
        if !text.is_empty() {
            let values = self.annotations.entry(key).or_default();
            if !values.iter().any(|value| value == text) {
                values.push(text.to_owned());
            }
        }
    }

    fn failure(&mut self, attempt: &Attempt, run: &Run<'a>, index: usize, why: String) {
        if run.policy.fails_closed() {
            self.act(attempt, run, index, run.objection(why, ""));
        }
    }

    /// Does what the binding says about the validation at `index`.
    fn act(&mut self, attempt: &Attempt, run: &Run<'a>, index: usize, objection: Objection<'a>) {
        let policy = run.policy.entry.name();
        let binding = run.binding.entry.name();
        let message = &objection.message;
        let actions = &run.binding.spec()["validationActions"];
        let wants = |action: &str| actions.items().iter().any(|each| each == action);
        if wants("Warn") {
            attempt.caller.recorder.warn(format!(
                "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{binding}': {message}"
            ));
        }
        if wants("Audit") && !self.annotations.contains_key(FAILURE_KEY) {
            let record = json!([{
                "message": message, "policy": policy, "binding": binding,
                "expressionIndex": index, "validationActions": actions,
            }]);
            self.annotate(FAILURE_KEY.to_owned(), &record.to_string());
        }
        if wants("Deny") {
            self.objections.push(objection);
        }
    }
}

fn message(validation: &Value, computed: &str) -> String {
    match (computed.trim(), validation["message"].text().trim()) {
        (text, _) if (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n') => text.to_owned(),
        (_, "") => format!("failed expression: {}", validation["expression"].text().trim()),
        (_, fixed) => fixed.to_owned(),
    }
}

fn refusal(attempt: &Attempt, objection: &Objection) -> Status {
    let Objection { policy, binding, message, reason } = objection;
    let binding = binding.map(|binding| format!(" with binding '{}'", binding.entry.name())).unwrap_or_default();
    let message = format!("ValidatingAdmissionPolicy '{}'{binding} denied request: {message}", policy.entry.name());
    let code = match *reason {
        "Forbidden" => StatusCode::FORBIDDEN,
        "RequestEntityTooLarge" => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    };
    let Status { message: whole, mut details, .. } = attempt.forbidden(&message);
    details.set("causes", json!([{"message": message}]));
    Status { details, ..Status::new(code, whole) }
}
