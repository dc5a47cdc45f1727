//! Admission webhooks. The mutating ones are called one after another, and the validating ones all at once.

mod credentials;
mod review;

use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use keelson_kinds::admission::{ExpressionKind, Scope};
use keelson_model::status::{Result, Status};
use keelson_model::{ValueExt, patch};
use keelson_registry::{Attempt, FieldValidation};
use keelson_resources::services::WebhookClient;
use keelson_storage::Entry;
use serde_json::{Value, json};

use self::review::{Answer, CallError, Phase};
use super::expressions::{Expression, Inputs};
use super::matching::Matcher;
use super::reinvocation::Reinvocation;
use super::request::{Request, View};
use super::{REGISTRATION_GROUP, internal_error};

pub use credentials::{CredentialsError, with_credentials};

// The prefixes of the audit annotations that record calls.
const MUTATION_ANNOTATION: &str = "mutation.webhook.admission.k8s.io";
const PATCH_ANNOTATION: &str = "patch.webhook.admission.k8s.io";
const VALIDATION_ANNOTATION: &str = "validating.webhook.admission.k8s.io";

/// One item of the `webhooks` of a MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
pub struct Webhook {
    pub configuration: Arc<Entry>,
    /// The webhook's index in its configuration.
    pub position: usize,
    matcher: Matcher,
    /// Compiled when a write first matches the rules.
    match_conditions: OnceLock<Vec<Expression>>,
}

/// Runs one pass of the mutating webhooks. `reinvocation` knows each by its index in `webhooks`.
pub async fn mutate(
    request: &Request<'_>,
    client: &WebhookClient,
    webhooks: &[Arc<Webhook>],
    object: &mut Value,
    reinvocation: &mut Reinvocation<usize>,
) -> Result<()> {
    let attempt = request.attempt;
    if attempt.resource.group() == REGISTRATION_GROUP {
        return Ok(());
    }
    reinvocation.begin_pass(object);
    for (index, webhook) in webhooks.iter().enumerate() {
        if !reinvocation.should_run(&index) {
            continue;
        }
        let Some(view) = webhook.view_if_matching(request, object).await? else {
            continue;
        };
        webhook.validate_dry_run(attempt)?;
        attempt.wait_for_watchers().await;

        let call_id = call_id(reinvocation.pass(), index);
        let outcome = webhook.call_and_patch(request, client, object, &view, &call_id).await;
        // The call is recorded even if it refused the write.
        let record = webhook.audit_record(&format!(r#""mutated":{}"#, matches!(outcome, Ok(true))));
        attempt.caller.recorder.annotate(format!("{MUTATION_ANNOTATION}/{call_id}"), record);

        let changed = outcome?;
        if changed {
            reinvocation.note_change();
        }
        if webhook.spec()["reinvocationPolicy"] == "IfNeeded" {
            reinvocation.request_reinvocation(index);
        }
    }
    reinvocation.end_pass(object);
    Ok(())
}

/// Calls the validating webhooks. If several refuse the write, the client gets the refusal of the first.
pub async fn validate(
    request: &Request<'_>,
    client: &WebhookClient,
    webhooks: &[Arc<Webhook>],
    object: &Value,
) -> Result<()> {
    let attempt = request.attempt;
    if attempt.resource.group() == REGISTRATION_GROUP {
        return Ok(());
    }
    let mut matching = Vec::new();
    for webhook in webhooks {
        if let Some(view) = webhook.view_if_matching(request, object).await? {
            webhook.validate_dry_run(attempt)?;
            matching.push((webhook, view));
        }
    }
    if matching.is_empty() {
        return Ok(());
    }

    attempt.wait_for_watchers().await;
    let mut calls = Vec::new();
    for (webhook, view) in &matching {
        calls.push(review::call(client, attempt.catalog(), webhook.spec(), view, Phase::Validating));
    }
    let results = join_all(calls).await;

    // Every answer is handled, so that the warnings and annotations of all webhooks are passed on.
    let mut first_refusal = None;
    for (index, ((webhook, _), result)) in matching.iter().zip(results).enumerate() {
        if let Err(refusal) = webhook.handle_result(attempt, result, VALIDATION_ANNOTATION, &call_id(0, index)) {
            first_refusal.get_or_insert(refusal);
        }
    }
    first_refusal.map_or(Ok(()), Err)
}

/// How audit annotations tell the calls of one request apart.
fn call_id(pass: usize, index: usize) -> String {
    format!("round_{pass}_index_{index}")
}

impl Webhook {
    pub fn new(configuration: Arc<Entry>, position: usize) -> Self {
        let matcher = Matcher::for_webhook(&configuration.shared()["webhooks"][position]);
        Self { configuration, position, matcher, match_conditions: OnceLock::new() }
    }

    fn spec(&self) -> &Value {
        &self.configuration.shared()["webhooks"][self.position]
    }

    fn name(&self) -> &str {
        self.spec()["name"].text()
    }

    fn ignores_failures(&self) -> bool {
        self.spec()["failurePolicy"] == "Ignore"
    }

    /// The write as this webhook is to see it, if the write passes its rules, selectors and match conditions.
    async fn view_if_matching(&self, request: &Request<'_>, object: &Value) -> Result<Option<Arc<View>>> {
        let Some(version) = self.matcher.matches(request, object).await? else {
            return Ok(None);
        };
        let view = request.view(object, &version).await?;
        let conditions = self.match_conditions.get_or_init(|| {
            let sources = &self.spec()["matchConditions"];
            Expression::compile_each(&Scope::for_webhook(), ExpressionKind::Condition, sources, "expression")
        });
        match Inputs::for_webhook(request, &view).match_conditions(conditions).await {
            Ok(true) => Ok(Some(view)),
            Ok(false) => Ok(None),
            Err(_) if self.ignores_failures() => Ok(None),
            Err(error) => Err(request.attempt.forbidden(&error.to_string())),
        }
    }

    /// A dry run must not reach a webhook that has side effects. Only a configuration from before `v1` can declare any.
    fn validate_dry_run(&self, attempt: &Attempt) -> Result<()> {
        if attempt.caller.dry_run && !matches!(self.spec()["sideEffects"].text(), "None" | "NoneOnDryRun") {
            return Err(Status::bad_request(format!("admission webhook {:?} does not support dry run", self.name())));
        }
        Ok(())
    }

    /// Calls a mutating webhook and applies its patch. Returns whether the object changed.
    async fn call_and_patch(
        &self,
        request: &Request<'_>,
        client: &WebhookClient,
        object: &mut Value,
        view: &View,
        call_id: &str,
    ) -> Result<bool> {
        let attempt = request.attempt;
        let result = Box::pin(review::call(client, attempt.catalog(), self.spec(), view, Phase::Mutating)).await;
        let operations = self.handle_result(attempt, result, MUTATION_ANNOTATION, call_id)?;
        if operations.items().is_empty() {
            return Ok(false);
        }
        if object.is_null() {
            return Err(internal_error(format!(
                "admission webhook {:?} attempted to modify the object, which is not supported for this operation",
                self.name()
            )));
        }

        let mut edited = view.object.clone();
        patch::apply(patch::PatchType::Json, &mut edited, &operations, None).map_err(internal_error)?;
        let changed = request.apply_edit(object, view, edited, FieldValidation::Ignore).await?;
        let record = self.audit_record(&format!(r#""patch":{operations},"patchType":"JSONPatch""#));
        attempt.caller.recorder.annotate_with_content(format!("{PATCH_ANNOTATION}/{call_id}"), record);
        Ok(changed)
    }

    /// Applies the failure policy to a call. If the write may go on, returns the webhook's patch, which may be null.
    fn handle_result(
        &self,
        attempt: &Attempt,
        result: std::result::Result<Answer, CallError>,
        annotation: &str,
        call_id: &str,
    ) -> Result<Value> {
        let recorder = &attempt.caller.recorder;
        match result {
            Ok(answer) => answer.into_patch(self.name(), recorder),
            Err(error) if self.ignores_failures() => {
                let cause = error.to_string();
                tracing::warn!(webhook = self.name(), ?cause, "a webhook failed, and its policy is to go on");
                recorder.annotate(format!("failed-open.{annotation}/{call_id}"), self.name());
                Ok(Value::Null)
            }
            Err(error) => Err(internal_error(format!("failed calling webhook {:?}: {error}", self.name()))),
        }
    }

    /// A JSON object that names this webhook and then has `fields`. It is built as text, to keep kube-apiserver's order
    /// of keys.
    fn audit_record(&self, fields: &str) -> String {
        let configuration = json!(self.configuration.name());
        let webhook = json!(self.name());
        format!(r#"{{"configuration":{configuration},"webhook":{webhook},{fields}}}"#)
    }
}
