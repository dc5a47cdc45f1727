//! What mutating and validating admission policies share.
//!
//! A policy does nothing until a binding names it. For a write, it is evaluated once for each binding that matches and
//! each parameter object of that binding. One such evaluation is an [`Invocation`].

mod mutating;
mod parameter_access;
mod parameters;
mod validating;

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use keelson_kinds::admission::{ExpressionKind, Scope};
use keelson_model::ValueExt;
use keelson_registry::Attempt;
use keelson_storage::{Entry, Resource};
use serde_json::Value;

use self::parameters::ParameterError;
use super::REGISTRATION_GROUP;
use super::expressions::Expression;
use super::matching::{MatchedVersion, Matcher};
use super::request::Request;

pub use mutating::mutate;
pub use parameter_access::validate_parameter_access;
pub use validating::validate;

/// A policy with its bindings, of which there is at least one.
pub struct BoundPolicy {
    pub policy: Arc<Policy>,
    pub bindings: Vec<Binding>,
}

/// A MutatingAdmissionPolicy or a ValidatingAdmissionPolicy.
pub struct Policy {
    pub entry: Arc<Entry>,
    matcher: Matcher,
    /// Compiled when a write first matches.
    expressions: OnceLock<PolicyExpressions>,
}

pub struct Binding {
    entry: Arc<Entry>,
    matcher: Matcher,
}

/// Each list is in the order of the policy's spec. The lists of the other kind of policy are empty.
struct PolicyExpressions {
    match_conditions: Vec<Expression>,
    validations: Vec<Expression>,
    /// The `messageExpression` of each validation, if it has one.
    messages: Vec<Option<Expression>>,
    audit_annotations: Vec<Expression>,
    mutations: Vec<Expression>,
}

/// One evaluation of a policy that a write calls for.
struct Invocation<'a> {
    policy: &'a Policy,
    binding: &'a Binding,
    parameters: Option<Arc<Entry>>,
    version: MatchedVersion,
}

/// One reason for which a policy refuses a write.
struct Denial<'a> {
    policy: &'a Policy,
    /// `None` if the policy failed before any binding was looked at.
    binding: Option<&'a Binding>,
    message: String,
    /// The `reason` for the client's `Status`. Empty stands for the default.
    reason: &'a str,
}

impl BoundPolicy {
    /// The invocations that a write calls for. A failure to work them out is added to `denials`, unless the policy
    /// ignores failures.
    async fn invocations<'a>(
        &'a self,
        request: &Request<'_>,
        object: &Value,
        denials: &mut Vec<Denial<'a>>,
    ) -> Vec<Invocation<'a>> {
        let policy = &*self.policy;
        let mut fail = |binding: Option<&'a Binding>, cause: &dyn Display| {
            if policy.fails_closed() {
                let what = if binding.is_some() { "binding" } else { "policy" };
                denials.push(Denial {
                    policy,
                    binding,
                    message: format!("failed to configure {what}: {cause}"),
                    reason: "",
                });
            }
        };

        let mut invocations = Vec::new();
        let version = match policy.matcher.matches(request, object).await {
            Ok(Some(version)) => version,
            Ok(None) => return invocations,
            Err(status) => {
                fail(None, &status.message);
                return invocations;
            }
        };
        let parameter_resource = match parameters::resource_of(request.attempt.catalog(), &policy.spec()["paramKind"]) {
            Ok(resource) => resource,
            Err(error) => {
                fail(None, &error);
                return invocations;
            }
        };

        for binding in &self.bindings {
            match binding.parameters_for(request, object, parameter_resource.as_ref()).await {
                Ok(all_parameters) => {
                    for parameters in all_parameters {
                        invocations.push(Invocation { policy, binding, parameters, version: version.clone() });
                    }
                }
                Err(error) => fail(Some(binding), &error),
            }
        }
        invocations
    }
}

impl Policy {
    pub fn new(entry: Arc<Entry>) -> Self {
        let matcher = Matcher::for_match_resources(&entry.shared()["spec"]["matchConstraints"]);
        Self { entry, matcher, expressions: OnceLock::new() }
    }

    fn name(&self) -> &str {
        self.entry.name()
    }

    fn spec(&self) -> &Value {
        &self.entry.shared()["spec"]
    }

    /// Whether a failure to evaluate the policy counts against the write.
    fn fails_closed(&self) -> bool {
        self.spec()["failurePolicy"] != "Ignore"
    }

    fn expressions(&self) -> &PolicyExpressions {
        self.expressions.get_or_init(|| PolicyExpressions::compile(self.spec()))
    }
}

impl Binding {
    pub fn new(entry: Arc<Entry>) -> Self {
        let matcher = Matcher::for_match_resources(&entry.shared()["spec"]["matchResources"]);
        Self { entry, matcher }
    }

    fn name(&self) -> &str {
        self.entry.name()
    }

    pub fn spec(&self) -> &Value {
        &self.entry.shared()["spec"]
    }

    /// The parameters of each invocation through this binding. There are none if the binding does not match the write.
    async fn parameters_for(
        &self,
        request: &Request<'_>,
        object: &Value,
        resource: Option<&Arc<Resource>>,
    ) -> Result<Vec<Option<Arc<Entry>>>, ParameterError> {
        if self.matcher.matches(request, object).await?.is_none() {
            return Ok(Vec::new());
        }
        let reference = &self.spec()["paramRef"];
        match resource {
            Some(resource) if !reference.is_null() => {
                let found = parameters::find(resource, reference, request.namespace_name()).await?;
                Ok(found.into_iter().map(Some).collect())
            }
            // The policy runs once, with null as its `params`.
            _ => Ok(vec![None]),
        }
    }
}

impl PolicyExpressions {
    fn compile(spec: &Value) -> Self {
        // Each variable can use those before it, and all other expressions can use every variable.
        let mut scope = Scope::for_policy(spec);
        for variable in spec["variables"].items() {
            let program = scope.compile_stored(ExpressionKind::Variable, variable["expression"].text());
            scope.define(variable["name"].text(), program);
        }

        let compile = |kind, source: &Value| Expression::compile(&scope, kind, source);
        let compile_each = |kind, list: &str, field: &str| Expression::compile_each(&scope, kind, &spec[list], field);
        let compile_message =
            |validation: &Value| Some(compile(ExpressionKind::Message, validation.get("messageExpression")?));
        let compile_mutation = |mutation: &Value| match mutation["patchType"].text() {
            "JSONPatch" => compile(ExpressionKind::JsonPatch, &mutation["jsonPatch"]["expression"]),
            _ => compile(ExpressionKind::ApplyConfiguration, &mutation["applyConfiguration"]["expression"]),
        };
        Self {
            match_conditions: compile_each(ExpressionKind::Condition, "matchConditions", "expression"),
            validations: compile_each(ExpressionKind::Condition, "validations", "expression"),
            messages: spec["validations"].items().iter().map(compile_message).collect(),
            audit_annotations: compile_each(ExpressionKind::AuditAnnotation, "auditAnnotations", "valueExpression"),
            mutations: spec["mutations"].items().iter().map(compile_mutation).collect(),
        }
    }
}

impl<'a> Invocation<'a> {
    /// The value of `params`.
    fn parameters(&self) -> &Value {
        self.parameters.as_deref().map_or(&Value::Null, Entry::shared)
    }

    fn denial(&self, message: String, reason: &'a str) -> Denial<'a> {
        Denial { policy: self.policy, binding: Some(self.binding), message, reason }
    }
}

/// Policies never apply to policies and bindings, nor to the reviews on which authentication and authorization rest.
fn is_exempt(attempt: &Attempt) -> bool {
    let plural = &attempt.resource.names.plural;
    match attempt.resource.group() {
        REGISTRATION_GROUP => !plural.ends_with("webhookconfigurations"),
        "authentication.k8s.io" | "authorization.k8s.io" => plural.ends_with("reviews"),
        _ => false,
    }
}
