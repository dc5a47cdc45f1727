//! Evaluates the CEL expressions of webhooks and policies against a write.
//!
//! An expression may ask the authorizer, which is asynchronous while CEL is not. So evaluation stops at a question that
//! has no answer yet, the answer is fetched, and evaluation starts over.

use keelson_cel::{AccessCheck, Bindings, CONDITIONS_BUDGET, EvaluationError, Program};
use keelson_kinds::admission::{ExpressionError, ExpressionKind, Scope};
use keelson_kinds::is_confidential;
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::user::User;
use serde_json::Value;

use super::request::{Request, View};

/// An evaluation that costs more than this is followed by a yield to other tasks.
const YIELD_COST: u64 = 1000;

/// Why an expression has no value.
#[derive(Debug, thiserror::Error)]
pub enum ExpressionFailure {
    #[error("compilation error: {0}")]
    Compilation(String),
    #[error("expression '{expression}' resulted in error: {cause}")]
    Failed { expression: String, cause: EvaluationError },
    /// The cause is withheld, since it may quote a part of a Secret.
    #[error("expression '{expression}' resulted in an error")]
    FailedOnConfidential { expression: String },
    /// The budget that a list of expressions shares is used up.
    #[error("{}", EvaluationError::OutOfBudget)]
    OutOfBudget,
    #[error("[{}]", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))]
    Several(Vec<ExpressionFailure>),
}

pub type Evaluated = Result<Value, ExpressionFailure>;

pub struct Expression {
    source: String,
    kind: ExpressionKind,
    /// An expression that does not compile fails each time it is evaluated, so that the failure policy applies.
    program: Result<Program, ExpressionError>,
}

impl Expression {
    pub fn compile(scope: &Scope, kind: ExpressionKind, source: &Value) -> Self {
        let source = source.text();
        Self { source: source.to_owned(), kind, program: scope.compile_stored(kind, source) }
    }

    /// Compiles the `field` of each item of `list`.
    pub fn compile_each(scope: &Scope, kind: ExpressionKind, list: &Value, field: &str) -> Vec<Self> {
        list.items().iter().map(|item| Self::compile(scope, kind, &item[field])).collect()
    }
}

/// The values of the variables that expressions read.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub request: &'a Request<'a>,
    pub view: &'a View,
    /// `params`, which may be null.
    pub parameters: &'a Value,
    /// `namespaceObject`, which may be null.
    pub namespace: &'a Value,
}

impl<'a> Inputs<'a> {
    /// The inputs of a webhook's match conditions, which have neither parameters nor a namespace.
    pub fn for_webhook(request: &'a Request<'a>, view: &'a View) -> Self {
        Self { request, view, parameters: &Value::Null, namespace: &Value::Null }
    }

    /// Whether all match conditions hold. A condition that is false outweighs the failure of others.
    pub async fn match_conditions(self, conditions: &[Expression]) -> Result<bool, ExpressionFailure> {
        // As in kube-apiserver, match conditions do not see the namespace.
        let inputs = Self { namespace: &Value::Null, ..self };
        let mut budget = CONDITIONS_BUDGET;
        let mut failures = Vec::new();
        for result in inputs.evaluate_all(conditions, &mut budget).await? {
            match result {
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(failure) => failures.push(failure),
            }
        }
        match failures.len() {
            0 => Ok(true),
            1 => Err(failures.remove(0)),
            _ => Err(ExpressionFailure::Several(failures)),
        }
    }

    pub async fn evaluate(self, expression: &Expression, budget: &mut u64) -> Evaluated {
        self.evaluate_all(std::slice::from_ref(expression), budget).await?.remove(0)
    }

    /// Returns a result for each expression, and takes their cost from `budget`. It fails only if the budget runs out.
    pub async fn evaluate_all(
        self,
        expressions: &[Expression],
        budget: &mut u64,
    ) -> Result<Vec<Evaluated>, ExpressionFailure> {
        // Each question to the authorizer costs so much that the budget also bounds this loop.
        loop {
            let mut remaining = *budget;
            let outcome = self.try_evaluate(expressions, &mut remaining);
            if let Err(EvaluationError::Undecided(check)) = outcome {
                let decision = Box::pin(self.ask_authorizer(&check)).await;
                self.request.decisions.lock().insert(*check, decision);
                continue;
            }

            let cost = *budget - remaining;
            *budget = remaining;
            // Any number of evaluations may follow. Other requests must get the thread, and the timeout its chance.
            if cost > YIELD_COST {
                tokio::task::yield_now().await;
            }
            return outcome.map_err(|_| ExpressionFailure::OutOfBudget);
        }
    }

    /// Evaluates expressions of one kind. It stops only at an unanswered question, or when the budget runs out.
    fn try_evaluate(self, expressions: &[Expression], budget: &mut u64) -> Result<Vec<Evaluated>, EvaluationError> {
        let Some(first) = expressions.first() else { return Ok(Vec::new()) };
        let attempt = self.request.attempt;
        let request_resource = AccessCheck {
            group: attempt.resource.group().to_owned(),
            resource: attempt.resource.names.plural.clone(),
            subresource: attempt.subresource.to_owned(),
            namespace: self.request.namespace_name().to_owned(),
            name: attempt.name.to_owned(),
            ..AccessCheck::default()
        };
        let known_decision = |check: &AccessCheck| self.request.decisions.lock().get(check).cloned();
        let mut bindings = Bindings::new()
            .bind("object", &self.view.object)
            .bind("oldObject", &self.view.old_object)
            .bind("request", &self.view.request)
            .bind("params", self.parameters)
            .bind("namespaceObject", self.namespace);
        if !matches!(first.kind, ExpressionKind::Message | ExpressionKind::AuditAnnotation) {
            bindings = bindings.with_authorizer(&known_decision, &request_resource);
        }

        let confidential =
            is_confidential(attempt.resource.group(), &attempt.resource.names.plural, attempt.subresource);
        let mut results = Vec::with_capacity(expressions.len());
        for Expression { source, program, .. } in expressions {
            let program = match program {
                Ok(program) => program,
                Err(cause) => {
                    results.push(Err(ExpressionFailure::Compilation(cause.to_string())));
                    continue;
                }
            };
            results.push(match program.evaluate(&bindings, budget) {
                Ok(value) => Ok(value),
                Err(stop @ (EvaluationError::Undecided(_) | EvaluationError::OutOfBudget)) => return Err(stop),
                Err(_) if confidential => Err(ExpressionFailure::FailedOnConfidential { expression: source.clone() }),
                Err(cause) => Err(ExpressionFailure::Failed { expression: source.clone(), cause }),
            });
        }
        Ok(results)
    }

    /// A check is about the user who makes the write, unless it names a service account.
    async fn ask_authorizer(self, check: &AccessCheck) -> keelson_cel::Decision {
        let attempt = self.request.attempt;
        let service_account = check.service_account.as_ref().map(|(namespace, name)| User {
            name: format!("system:serviceaccount:{namespace}:{name}"),
            groups: vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")],
            ..User::default()
        });
        let user = service_account.as_ref().unwrap_or(&attempt.caller.user);
        let attributes = Attributes {
            verb: &check.verb,
            group: &check.group,
            version: if check.path.is_none() { "*" } else { "" },
            resource: &check.resource,
            subresource: &check.subresource,
            namespace: &check.namespace,
            name: &check.name,
            field_selector: &check.field_selector,
            label_selector: &check.label_selector,
            path: check.path.as_deref().unwrap_or_default(),
        };
        match attempt.registry.authorize(user, &attributes).await {
            Decision::Allow(reason) => keelson_cel::Decision { allowed: true, reason, error: None },
            Decision::Deny(reason) | Decision::NoOpinion(reason) => {
                keelson_cel::Decision { allowed: false, reason, error: None }
            }
            Decision::Failed(cause) => {
                keelson_cel::Decision { allowed: false, reason: String::new(), error: Some(cause) }
            }
        }
    }
}
