//! Mutating webhooks, which are called in series, and validating ones, which are called together.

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

pub use credentials::client;

use crate::dynamic::expressions::{Expression, Inputs};
use crate::dynamic::matching::Criteria;
use crate::dynamic::reinvocation::Turns;
use crate::dynamic::request::{Request, View};
use crate::dynamic::{GROUP, internal};
use review::Answer;

const MUTATION_KEY: &str = "mutation.webhook.admission.k8s.io";
const PATCH_KEY: &str = "patch.webhook.admission.k8s.io";
const VALIDATION_KEY: &str = "validating.webhook.admission.k8s.io";

pub struct Hook {
    /// Its configuration, and its place in that.
    pub entry: Arc<Entry>,
    pub position: usize,
    criteria: Criteria,
    conditions: OnceLock<Vec<Expression>>,
}

impl Hook {
    pub fn new(entry: Arc<Entry>, position: usize) -> Self {
        let criteria = Criteria::of_webhook(&entry.shared()["webhooks"][position]);
        Self { entry, position, criteria, conditions: OnceLock::new() }
    }

    fn spec(&self) -> &Value {
        &self.entry.shared()["webhooks"][self.position]
    }

    fn name(&self) -> &str {
        self.spec()["name"].text()
    }

    fn fails_open(&self) -> bool {
        self.spec()["failurePolicy"] == "Ignore"
    }

    /// What it is to be shown, if it wants this write.
    async fn select(&self, request: &Request<'_>, object: &Value) -> Result<Option<Arc<View>>> {
        let Some(version) = self.criteria.select(request, object).await? else {
            return Ok(None);
        };
        let view = request.view(object, &version).await?;
        let compile = || {
            Expression::each(
                &Scope::for_webhook(),
                ExpressionKind::Condition,
                &self.spec()["matchConditions"],
                "expression",
            )
        };
        match Inputs::new(request, &view).meet(self.conditions.get_or_init(compile)).await {
            Err(why) if !self.fails_open() => Err(request.attempt.forbidden(&why)),
            met => Ok((met == Ok(true)).then_some(view)),
        }
    }

    /// Only a configuration from before `v1` can have side effects.
    fn check_dry_run(&self, attempt: &Attempt) -> Result<()> {
        if attempt.caller.dry_run && !matches!(self.spec()["sideEffects"].text(), "None" | "NoneOnDryRun") {
            return Err(Status::bad_request(format!("admission webhook {:?} does not support dry run", self.name())));
        }
        Ok(())
    }

    /// The patch of a call that lets the write go on. `audit_key` names the call.
    fn judge(&self, attempt: &Attempt, call: std::result::Result<Answer, String>, audit_key: &str) -> Result<Value> {
        match call {
            Ok(answer) => answer.apply(self.name(), &attempt.caller.recorder),
            Err(cause) if self.fails_open() => {
                tracing::warn!(webhook = self.name(), ?cause, "a webhook failed, and its policy is to go on");
                attempt.caller.recorder.annotate(format!("failed-open.{audit_key}"), self.name());
                Ok(Value::Null)
            }
            Err(cause) => Err(internal(format!("failed calling webhook {:?}: {cause}", self.name()))),
        }
    }

    /// A JSON object that names this webhook and then has `fields`. It is text, to keep upstream's order of keys.
    fn audit_record(&self, fields: &str) -> String {
        format!(r#"{{"configuration":{},"webhook":{},{fields}}}"#, json!(self.entry.name()), json!(self.name()))
    }

    /// Says whether the object changed.
    async fn patch(&self, request: &Request<'_>, object: &mut Value, view: &View, steps: &Value) -> Result<bool> {
        if steps.items().is_empty() {
            return Ok(false);
        } else if object.is_null() {
            let why = "attempted to modify the object, which is not supported for this operation";
            return Err(internal(format!("admission webhook {:?} {why}", self.name())));
        }
        let mut edited = view.object.clone();
        patch::apply(patch::PatchType::Json, &mut edited, steps, None).map_err(internal)?;
        request.adopt(object, view, edited, FieldValidation::Ignore).await
    }
}

pub async fn mutate(
    request: &Request<'_>,
    client: &WebhookClient,
    hooks: &[Arc<Hook>],
    object: &mut Value,
    turns: &mut Turns<usize>,
) -> Result<()> {
    let attempt = request.attempt;
    if attempt.resource.group() == GROUP {
        return Ok(());
    }
    turns.begin(object);
    for (index, hook) in hooks.iter().enumerate() {
        if !turns.is_due(&index) {
            continue;
        }
        let Some(view) = hook.select(request, object).await? else {
            continue;
        };
        hook.check_dry_run(attempt)?;
        let turn = format!("round_{}_index_{index}", turns.round());
        let key = format!("{MUTATION_KEY}/{turn}");
        attempt.wait_for_watchers().await;
        let call = Box::pin(review::call(client, attempt.catalog(), hook.spec(), &view, true)).await;
        let recorder = &attempt.caller.recorder;
        let changed = match hook.judge(attempt, call, &key) {
            Ok(steps) => {
                let changed = hook.patch(request, object, &view, &steps).await;
                if changed.is_ok() && !steps.items().is_empty() {
                    let record = hook.audit_record(&format!(r#""patch":{steps},"patchType":"JSONPatch""#));
                    recorder.annotate_with_content(format!("{PATCH_KEY}/{turn}"), record);
                }
                changed
            }
            Err(refusal) => Err(refusal),
        };
        recorder.annotate(key, hook.audit_record(&format!(r#""mutated":{}"#, matches!(changed, Ok(true)))));
        if changed? {
            turns.note_change();
        }
        if hook.spec()["reinvocationPolicy"] == "IfNeeded" {
            turns.ask_again(index);
        }
    }
    turns.end(object);
    Ok(())
}

/// Of several refusals, the client gets that of the first webhook.
pub async fn validate(
    request: &Request<'_>,
    client: &WebhookClient,
    hooks: &[Arc<Hook>],
    object: &Value,
) -> Result<()> {
    let attempt = request.attempt;
    let mut chosen = Vec::new();
    if attempt.resource.group() == GROUP {
        return Ok(());
    }
    for hook in hooks {
        if let Some(view) = hook.select(request, object).await? {
            hook.check_dry_run(attempt)?;
            chosen.push((hook, view));
        }
    }
    if !chosen.is_empty() {
        attempt.wait_for_watchers().await;
    }
    let mut calls = Vec::new();
    for (hook, view) in &chosen {
        calls.push(review::call(client, attempt.catalog(), hook.spec(), view, false));
    }
    let mut outcome = Ok(());
    for (index, call) in join_all(calls).await.into_iter().enumerate() {
        let judged = chosen[index].0.judge(attempt, call, &format!("{VALIDATION_KEY}/round_0_index_{index}"));
        outcome = outcome.and(judged.map(drop));
    }
    outcome
}
