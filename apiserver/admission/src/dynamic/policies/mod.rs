//! Admission policies: what the mutating and the validating ones share, from matching to parameters.

mod access;
mod mutating;
mod parameters;
mod validating;

use std::sync::{Arc, OnceLock};

use keelson_kinds::admission::{ExpressionKind, Scope};
use keelson_model::ValueExt;
use keelson_registry::Attempt;
use keelson_storage::Entry;
use serde_json::Value;

pub use access::check_access;
pub use mutating::mutate;
pub use validating::validate;

use crate::dynamic::GROUP;
use crate::dynamic::expressions::Expression;
use crate::dynamic::matching::{Criteria, Version};
use crate::dynamic::request::Request;

pub struct Policy {
    pub entry: Arc<Entry>,
    criteria: Criteria,
    /// Made when a write first matches.
    compiled: OnceLock<Compiled>,
}

pub struct Binding {
    entry: Arc<Entry>,
    criteria: Criteria,
}

pub struct Bound {
    pub policy: Arc<Policy>,
    pub bindings: Vec<Binding>,
}

/// Each list is in the order of the policy's.
struct Compiled {
    conditions: Vec<Expression>,
    validations: Vec<Expression>,
    messages: Vec<Option<Expression>>,
    annotations: Vec<Expression>,
    mutations: Vec<Expression>,
}

/// One evaluation of a policy that a write calls for.
struct Run<'a> {
    policy: &'a Policy,
    binding: &'a Binding,
    parameters: Option<Arc<Entry>>,
    version: Version,
}

/// A policy's cause to refuse a write.
struct Objection<'a> {
    policy: &'a Policy,
    binding: Option<&'a Binding>,
    message: String,
    /// Empty for the usual one.
    reason: &'a str,
}

impl Policy {
    pub fn new(entry: Arc<Entry>) -> Self {
        let criteria = Criteria::of_policy(&entry.shared()["spec"]["matchConstraints"]);
        Self { entry, criteria, compiled: OnceLock::new() }
    }

    fn spec(&self) -> &Value {
        &self.entry.shared()["spec"]
    }

    fn fails_closed(&self) -> bool {
        self.spec()["failurePolicy"] != "Ignore"
    }

    fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| Compiled::new(self.spec()))
    }
}

impl Binding {
    pub fn new(entry: Arc<Entry>) -> Self {
        Self { criteria: Criteria::of_policy(&entry.shared()["spec"]["matchResources"]), entry }
    }

    pub fn spec(&self) -> &Value {
        &self.entry.shared()["spec"]
    }
}

impl Compiled {
    fn new(spec: &Value) -> Self {
        let mut scope = Scope::for_policy(spec);
        for variable in spec["variables"].items() {
            scope.define(
                variable["name"].text(),
                scope.compile_stored(ExpressionKind::Variable, variable["expression"].text()),
            );
        }
        let message = |validation: &Value| {
            validation
                .get("messageExpression")
                .map(|source| Expression::new(&scope, ExpressionKind::Message, source))
        };
        let mutation = |mutation: &Value| match mutation["patchType"].text() {
            "JSONPatch" => Expression::new(&scope, ExpressionKind::JsonPatch, &mutation["jsonPatch"]["expression"]),
            _ => Expression::new(
                &scope,
                ExpressionKind::ApplyConfiguration,
                &mutation["applyConfiguration"]["expression"],
            ),
        };
        Self {
            conditions: Expression::each(&scope, ExpressionKind::Condition, &spec["matchConditions"], "expression"),
            validations: Expression::each(&scope, ExpressionKind::Condition, &spec["validations"], "expression"),
            messages: spec["validations"].items().iter().map(message).collect(),
            annotations: Expression::each(
                &scope,
                ExpressionKind::AuditAnnotation,
                &spec["auditAnnotations"],
                "valueExpression",
            ),
            mutations: spec["mutations"].items().iter().map(mutation).collect(),
        }
    }
}

impl Bound {
    /// One run for each binding that wants the write and each of its parameters. What stands in the way of one is an
    /// objection, unless the policy ignores failures.
    async fn runs<'a>(
        &'a self,
        request: &Request<'_>,
        object: &Value,
        objections: &mut Vec<Objection<'a>>,
    ) -> Vec<Run<'a>> {
        let policy = &*self.policy;
        let mut runs = Vec::new();
        let mut fail = |binding: Option<&'a Binding>, why: String| {
            let message =
                format!("failed to configure {}: {why}", if binding.is_some() { "binding" } else { "policy" });
            objections.extend(policy.fails_closed().then_some(Objection { policy, binding, message, reason: "" }));
        };
        let (version, source) = match policy.criteria.select(request, object).await {
            Ok(None) => return runs,
            Ok(Some(version)) => (version, parameters::source(request.attempt.catalog(), &policy.spec()["paramKind"])),
            Err(status) => (Version::Requested, Err(status.message)),
        };
        let Ok(source) = source.map_err(|why| fail(None, why)) else {
            return runs;
        };
        for binding in &self.bindings {
            let found = match binding.criteria.select(request, object).await {
                Ok(None) => continue,
                Ok(Some(_)) => {
                    parameters::find(source.as_ref(), &binding.spec()["paramRef"], request.namespace_name()).await
                }
                Err(status) => Err(status.message),
            };
            for parameters in found.map_err(|why| fail(Some(binding), why)).unwrap_or_default() {
                runs.push(Run { policy, binding, parameters, version: version.clone() });
            }
        }
        runs
    }
}

impl<'a> Run<'a> {
    fn parameters(&self) -> &Value {
        self.parameters.as_deref().map_or(&Value::Null, Entry::shared)
    }

    fn objection(&self, message: String, reason: &'a str) -> Objection<'a> {
        Objection { policy: self.policy, binding: Some(self.binding), message, reason }
    }
}

/// Policies never judge policies and bindings, nor the reviews on which authentication and authorization rest.
fn is_exempt(attempt: &Attempt) -> bool {
    let plural = &attempt.resource.names.plural;
    match attempt.resource.group() {
        GROUP => !plural.ends_with("webhookconfigurations"),
        "authentication.k8s.io" | "authorization.k8s.io" => plural.ends_with("reviews"),
        _ => false,
    }
}
