//! Runs the expressions of webhooks and policies on a write.

use keelson_cel::{AccessCheck, Bindings, CONDITIONS_BUDGET, EvaluationError, Program};
use keelson_kinds::admission::{ExpressionError, ExpressionKind, Scope};
use keelson_kinds::is_confidential;
use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::user::User;
use serde_json::Value;

use crate::dynamic::request::{Request, View};

const YIELD_COST: u64 = 1000;

/// An expression's value, or why it has none.
pub type Evaluated = Result<Value, String>;

pub struct Expression {
    source: String,
    role: ExpressionKind,
    program: Result<Program, ExpressionError>,
}

/// What expressions read.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub request: &'a Request<'a>,
    pub view: &'a View,
    pub parameters: &'a Value,
    pub namespace: &'a Value,
}

impl Expression {
    pub fn new(scope: &Scope, role: ExpressionKind, source: &Value) -> Self {
        Self { source: source.text().to_owned(), role, program: scope.compile_stored(role, source.text()) }
    }

    /// One for each item of `list` from its field `key`.
    pub fn each(scope: &Scope, role: ExpressionKind, list: &Value, key: &str) -> Vec<Self> {
        list.items().iter().map(|item| Self::new(scope, role, &item[key])).collect()
    }
}

impl<'a> Inputs<'a> {
    pub fn new(request: &'a Request<'a>, view: &'a View) -> Self {
        Self { request, view, parameters: &Value::Null, namespace: &Value::Null }
    }

    /// Whether all hold. One that is false outweighs the failure of others.
    pub async fn meet(self, conditions: &[Expression]) -> Result<bool, String> {
        let inputs = Self { namespace: &Value::Null, ..self };
        let mut budget = CONDITIONS_BUDGET;
        let results = inputs.evaluate(conditions, &mut budget).await?;
        if results.contains(&Ok(Value::Bool(false))) {
            return Ok(false);
        }
        let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        match &failures[..] {
            [] => Ok(true),
            [only] => Err(only.clone()),
            _ => Err(format!("[{}]", failures.join(", "))),
        }
    }

    pub async fn evaluate_one(self, expression: &Expression, budget: &mut u64) -> Evaluated {
        self.evaluate(std::slice::from_ref(expression), budget).await?.remove(0)
    }

    /// A result for each, unless the budget runs out.
    pub async fn evaluate(self, expressions: &[Expression], budget: &mut u64) -> Result<Vec<Evaluated>, String> {
        // Each question to the authorizer costs so much that the budget also bounds these rounds.
        loop {
            let mut left = *budget;
            match self.run(expressions, &mut left) {
                Err(EvaluationError::Undecided(check)) => {
                    let decision = Box::pin(self.ask(&check)).await;
                    self.request.decisions.lock().insert(*check, decision);
                }
                outcome => {
                    // Any number of runs may follow. Other requests must get the thread, and the timeout its chance.
                    if std::mem::replace(budget, left) - left > YIELD_COST {
                        tokio::task::yield_now().await;
                    }
                    return outcome.map_err(|error| error.to_string());
                }
            }
        }
    }

    fn run(self, expressions: &[Expression], budget: &mut u64) -> Result<Vec<Evaluated>, EvaluationError> {
        let Some(first) = expressions.first() else { return Ok(Vec::new()) };
        let attempt = self.request.attempt;
        let view = self.view;
        let own = AccessCheck {
            group: attempt.resource.group().to_owned(),
            resource: attempt.resource.names.plural.clone(),
            subresource: attempt.subresource.to_owned(),
            namespace: self.request.namespace_name().to_owned(),
            name: attempt.name.to_owned(),
            ..AccessCheck::default()
        };
        let known = |check: &AccessCheck| self.request.decisions.lock().get(check).cloned();
        let mut bindings = Bindings::new().bind("object", &view.object).bind("oldObject", &view.old);
        bindings = bindings.bind("request", &view.request).bind("params", self.parameters);
        bindings = bindings.bind("namespaceObject", self.namespace);
        if !matches!(first.role, ExpressionKind::Message | ExpressionKind::AuditAnnotation) {
            bindings = bindings.with_authorizer(&known, &own);
        }
        let confidential = is_confidential(&own.group, &own.resource, &own.subresource);
        let mut results = Vec::with_capacity(expressions.len());
        for Expression { source, program, .. } in expressions {
            results.push(match program.as_ref().map(|program| program.evaluate(&bindings, budget)) {
                Ok(Ok(value)) => Ok(value),
                Ok(Err(stop @ (EvaluationError::Undecided(_) | EvaluationError::OutOfBudget))) => return Err(stop),
                // The cause may quote an operand.
                Ok(Err(_)) if confidential => Err(format!("expression '{source}' resulted in an error")),
                Ok(Err(error)) => Err(format!("expression '{source}' resulted in error: {error}")),
                Err(why) => Err(format!("compilation error: {why}")),
            });
        }
        Ok(results)
    }

    async fn ask(self, check: &AccessCheck) -> keelson_cel::Decision {
        let attempt = self.request.attempt;
        let account = check.service_account.as_ref().map(|(namespace, name)| User {
            name: format!("system:serviceaccount:{namespace}:{name}"),
            groups: vec!["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")],
            ..User::default()
        });
        let access = Attributes {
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
        match attempt.registry.authorize(account.as_ref().unwrap_or(&attempt.caller.user), &access).await {
            Decision::Allow(reason) => keelson_cel::Decision { allowed: true, reason, error: None },
            Decision::Deny(reason) | Decision::NoOpinion(reason) => {
                keelson_cel::Decision { reason, ..keelson_cel::Decision::default() }
            }
            Decision::Failed(cause) => keelson_cel::Decision { error: Some(cause), ..keelson_cel::Decision::default() },
        }
    }
}
