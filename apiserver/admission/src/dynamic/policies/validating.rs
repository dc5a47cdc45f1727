//! ValidatingAdmissionPolicy. Every matching policy runs, for the sake of its warnings and audit annotations. The
//! client gets the first denial.

use std::collections::BTreeMap;

use http::StatusCode;
use keelson_cel::REQUEST_BUDGET;
use keelson_model::ValueExt;
use keelson_model::status::Status;
use keelson_registry::Attempt;
use serde_json::{Value, json};

use super::{BoundPolicy, Denial, Invocation, is_exempt};
use crate::dynamic::expressions::{Evaluated, ExpressionFailure, Inputs};
use crate::dynamic::request::Request;

/// The audit annotation that records the first failed validation whose binding has the action `Audit`.
const FAILURE_ANNOTATION: &str = "validation.policy.admission.k8s.io/validation_failure";
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

pub async fn validate(request: &Request<'_>, policies: &[BoundPolicy], object: &Value) -> Result<(), Status> {
    let attempt = request.attempt;
    if is_exempt(attempt) {
        return Ok(());
    }
    let mut findings = Findings::default();
    for bound in policies {
        for invocation in bound.invocations(request, object, &mut findings.denials).await {
            let namespace = request.namespace().await?.unwrap_or(&Value::Null);
            let view = match request.view(object, &invocation.version).await {
                Ok(view) => view,
                Err(status) => {
                    let message = format!("failed to configure binding: failed to convert object version: {status}");
                    findings.deny_if_failing_closed(&invocation, message);
                    continue;
                }
            };
            let inputs = Inputs { request, view: &view, parameters: invocation.parameters(), namespace };
            if let Err(error) = Box::pin(findings.evaluate(&invocation, inputs)).await {
                findings.report_error(attempt, &invocation, 0, &error);
            }
        }
    }

    for (key, values) in findings.annotations {
        attempt.caller.recorder.annotate(key, values.join(", "));
    }
    match findings.denials.first() {
        Some(first) => Err(refusal(attempt, first)),
        None => Ok(()),
    }
}

/// What the policies have made of a write so far.
#[derive(Default)]
struct Findings<'a> {
    denials: Vec<Denial<'a>>,
    /// The distinct values of each audit annotation.
    annotations: BTreeMap<String, Vec<String>>,
}

impl<'a> Findings<'a> {
    /// Evaluates one invocation. An error is a failure of the invocation as a whole, and not of a single validation.
    async fn evaluate(&mut self, invocation: &Invocation<'a>, inputs: Inputs<'_>) -> Result<(), ExpressionFailure> {
        let attempt = inputs.request.attempt;
        let expressions = invocation.policy.expressions();
        if !inputs.match_conditions(&expressions.match_conditions).await? {
            return Ok(());
        }
        // Validations and their messages share one budget. Audit annotations have their own.
        let mut budget = REQUEST_BUDGET;
        let results = inputs.evaluate_all(&expressions.validations, &mut budget).await?;
        let mut annotation_budget = REQUEST_BUDGET;
        let annotations = inputs.evaluate_all(&expressions.audit_annotations, &mut annotation_budget).await?;

        for (index, result) in results.into_iter().enumerate() {
            match result {
                Ok(Value::Bool(true)) => {}
                Ok(_) => {
                    // A message expression that fails leaves the validation's fixed message.
                    let computed_message = match &expressions.messages[index] {
                        Some(expression) => inputs.evaluate(expression, &mut budget).await.unwrap_or_default(),
                        None => Value::Null,
                    };
                    let validation = &invocation.policy.spec()["validations"][index];
                    let message = failure_message(validation, computed_message.text());
                    self.take_actions(
                        attempt,
                        invocation,
                        index,
                        invocation.denial(message, validation["reason"].text()),
                    );
                }
                Err(error) => self.report_error(attempt, invocation, index, &error),
            }
        }
        self.add_audit_annotations(invocation, annotations);
        Ok(())
    }

    fn add_audit_annotations(&mut self, invocation: &Invocation<'a>, results: Vec<Evaluated>) {
        let policy = invocation.policy;
        for (annotation, result) in policy.spec()["auditAnnotations"].items().iter().zip(results) {
            match result {
                Ok(value) => {
                    let text = value.text().trim();
                    let text = &text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)];
                    self.annotate(format!("{}/{}", policy.name(), annotation["key"].text()), text);
                }
                Err(error) => self.deny_if_failing_closed(invocation, error.to_string()),
            }
        }
    }

    fn annotate(&mut self, key: String, value: &str) {
        if value.is_empty() {
            return;
        }
        let values = self.annotations.entry(key).or_default();
        if !values.iter().any(|earlier| earlier == value) {
            values.push(value.to_owned());
        }
    }

    /// Denies the write for a failure, whatever the binding's actions are, unless the policy ignores failures.
    fn deny_if_failing_closed(&mut self, invocation: &Invocation<'a>, message: String) {
        if invocation.policy.fails_closed() {
            self.denials.push(invocation.denial(message, ""));
        }
    }

    /// Treats an error in the validation at `index` like a result of false, unless the policy ignores failures.
    fn report_error(
        &mut self,
        attempt: &Attempt,
        invocation: &Invocation<'a>,
        index: usize,
        error: &ExpressionFailure,
    ) {
        if invocation.policy.fails_closed() {
            self.take_actions(attempt, invocation, index, invocation.denial(error.to_string(), ""));
        }
    }

    /// Carries out the binding's `validationActions` for the failed validation at `index`.
    fn take_actions(&mut self, attempt: &Attempt, invocation: &Invocation<'a>, index: usize, denial: Denial<'a>) {
        let policy = invocation.policy.name();
        let binding = invocation.binding.name();
        let message = &denial.message;
        let actions = &invocation.binding.spec()["validationActions"];
        let has_action = |name: &str| actions.items().iter().any(|action| action == name);

        if has_action("Warn") {
            attempt.caller.recorder.warn(format!(
                "Validation failed for ValidatingAdmissionPolicy '{policy}' with binding '{binding}': {message}"
            ));
        }
        if has_action("Audit") && !self.annotations.contains_key(FAILURE_ANNOTATION) {
            let record = json!([{
                "message": message,
                "policy": policy,
                "binding": binding,
                "expressionIndex": index,
                "validationActions": actions,
            }]);
            self.annotate(FAILURE_ANNOTATION.to_owned(), &record.to_string());
        }
        if has_action("Deny") {
            self.denials.push(denial);
        }
    }
}

/// The `computed` message if it is one line of reasonable length, or else the fixed message, or else the expression.
fn failure_message(validation: &Value, computed: &str) -> String {
    let computed = computed.trim();
    if !computed.is_empty() && computed.len() <= MAX_MESSAGE_BYTES && !computed.contains('\n') {
        return computed.to_owned();
    }
    match validation["message"].text().trim() {
        "" => format!("failed expression: {}", validation["expression"].text().trim()),
        fixed => fixed.to_owned(),
    }
}

/// The client's error. It is worded as a 403, but its code follows the validation's `reason`.
fn refusal(attempt: &Attempt, denial: &Denial) -> Status {
    let with_binding = denial.binding.map(|binding| format!(" with binding '{}'", binding.name())).unwrap_or_default();
    let cause = format!(
        "ValidatingAdmissionPolicy '{}'{with_binding} denied request: {}",
        denial.policy.name(),
        denial.message
    );
    let code = match denial.reason {
        "Forbidden" => StatusCode::FORBIDDEN,
        "RequestEntityTooLarge" => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::UNPROCESSABLE_ENTITY,
    };
    let Status { message, mut details, .. } = attempt.forbidden(&cause);
    details.set("causes", json!([{"message": cause}]));
    Status { details, ..Status::new(code, message) }
}
