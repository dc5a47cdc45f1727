//! What the expressions of webhooks and policies may read and must give, for checking them and for running them.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use keelson_cel::{CompileError, Environment, Program, Type};
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::common::FieldRef;

const MAX_CONDITIONS: usize = 64;

static COMMON: LazyLock<Environment> = LazyLock::new(|| {
    let objects = Environment::new()
        .with_variable("object", Type::dynamic())
        .with_variable("oldObject", Type::dynamic());
    objects
        .with_variable("request", request_type())
        .with_variable("namespaceObject", namespace_type())
});

/// What an expression is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExpressionKind {
    /// A match condition or a validation.
    Condition,
    Variable,
    Message,
    AuditAnnotation,
    ApplyConfiguration,
    JsonPatch,
}

/// The names that one webhook's or policy's expressions may use.
pub struct Scope(Environment);

impl Scope {
    pub fn new(has_parameters: bool) -> Self {
        let common = COMMON.clone();
        Self(if has_parameters {
            common.with_variable("params", Type::dynamic())
        } else {
            common
        })
    }

    /// Adds `variables.NAME`. One that did not compile fails only the expressions that read it.
    pub fn define(&mut self, name: &str, program: Result<Program, String>) {
        self.0.define(name, program.map(Arc::new).map_err(CompileError));
    }

    /// An expression that is `stored` already may use more functions than a new one.
    pub fn compile(&self, role: ExpressionKind, source: &str, stored: bool) -> Result<Program, String> {
        let environment = self.0.clone();
        let environment = if stored {
            environment.for_stored_expressions()
        } else {
            environment
        };
        let (environment, wanted): (_, &[&str]) = match role {
            ExpressionKind::Condition => (environment.with_authorizer(), &["bool"]),
            ExpressionKind::Variable => (environment.with_authorizer(), &[]),
            ExpressionKind::Message => (environment, &["string"]),
            ExpressionKind::AuditAnnotation => (environment.with_authorizer(), &["string", "null_type"]),
            ExpressionKind::ApplyConfiguration => (environment.with_authorizer().with_mutations(), &["Object"]),
            ExpressionKind::JsonPatch => (environment.with_authorizer().with_mutations(), &["list(JSONPatch)"]),
        };
        let program = environment.compile(source).map_err(|error| format!("compilation failed: {error}"))?;
        match (wanted, program.result_type()) {
            (_, found) if wanted.is_empty() || wanted.contains(&found) => Ok(program),
            ([only], found) => Err(format!("must evaluate to {only} but got {found}")),
            (_, found) => Err(format!("must evaluate to one of [{}] but got {found}", wanted.join(" "))),
        }
    }
}

/// Checks the expressions of an object, given those of its stored state.
pub(super) struct Checker<'a> {
    pub scope: Scope,
    stored: HashSet<&'a str>,
}

impl<'a> Checker<'a> {
    pub fn new(has_parameters: bool, old: &'a Value) -> Self {
        let mut stored = HashSet::new();
        let mut unread = vec![old];
        while let Some(value) = unread.pop() {
            stored.extend(["expression", "messageExpression", "valueExpression"].map(|key| value[key].text()));
            unread.extend(value.items().iter().chain(value.entries().map(|(_, inner)| inner)));
        }
        Self { scope: Scope::new(has_parameters), stored }
    }

    /// `if_blank` is what upstream says of a missing expression in this place.
    pub fn check(
        &self,
        role: ExpressionKind,
        source: FieldRef,
        if_blank: &str,
        errors: &mut FieldErrors,
    ) -> Result<Program, String> {
        if source.text().trim().is_empty() {
            errors.required(source, if_blank);
            return Err("it is empty".to_owned());
        }
        let compiled = self.scope.compile(role, source.text(), self.stored.contains(source.text()));
        compiled.inspect_err(|why| errors.invalid(source, source.text(), why))
    }

    pub fn conditions(&self, conditions: FieldRef, errors: &mut FieldErrors) {
        if conditions.items().len() > MAX_CONDITIONS {
            errors.too_many(conditions, conditions.items().len(), MAX_CONDITIONS);
        }
        let mut seen = HashSet::new();
        for condition in conditions.elements() {
            _ = self.check(ExpressionKind::Condition, condition.field("expression"), "", errors);
            let name = condition.field("name");
            if name.text().is_empty() {
                errors.required(name, "");
                continue;
            }
            errors.check(name, name.text(), names::qualified_name);
            if !seen.insert(name.text().to_owned()) {
                errors.duplicate(name, name.text());
            }
        }
    }
}

/// An object with these fields of text, and `others`.
fn record<const N: usize>(name: &str, texts: &'static str, others: [(&'static str, Type); N]) -> Type {
    let texts = texts.split_whitespace().map(|field| (field, Type::string()));
    Type::object(&format!("kubernetes.{name}"), texts.chain(others))
}

fn request_type() -> Type {
    let texts = Type::list(Type::string());
    let kind = record("GroupVersionKind", "group version kind", []);
    let resource = record("GroupVersionResource", "group version resource", []);
    let others = [
        ("kind", kind.clone()),
        ("requestKind", kind),
        ("resource", resource.clone()),
        ("requestResource", resource),
        (
            "userInfo",
            record("UserInfo", "username uid", [("groups", texts.clone()), ("extra", Type::map(texts))]),
        ),
        ("dryRun", Type::bool()),
        ("options", Type::dynamic()),
    ];
    record("AdmissionRequest", "name namespace operation subResource requestSubResource", others)
}

fn namespace_type() -> Type {
    let finalizers = ("finalizers", Type::list(Type::string()));
    let metadata = [
        ("labels", Type::map(Type::string())),
        ("annotations", Type::map(Type::string())),
        ("creationTimestamp", Type::timestamp()),
        ("deletionTimestamp", Type::timestamp()),
        ("deletionGracePeriodSeconds", Type::int()),
        ("generation", Type::int()),
        finalizers.clone(),
    ];
    let condition =
        record("NamespaceCondition", "type status reason message", [("lastTransitionTime", Type::timestamp())]);
    let parts = [
        ("metadata", record("NamespaceMetadata", "name generateName namespace UID resourceVersion", metadata)),
        ("spec", record("NamespaceSpec", "", [finalizers])),
        ("status", record("NamespaceStatus", "phase", [("conditions", Type::list(condition))])),
    ];
    record("Namespace", "", parts)
}
