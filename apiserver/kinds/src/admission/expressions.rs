//! The CEL environment of webhooks and policies: what their expressions may read, and what they must evaluate to.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use keelson_cel::{CompileError, Environment, Program, Type};
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::common::FieldRef;
use crate::rules::FieldChecks;

const MAX_CONDITIONS: usize = 64;

/// The variables that every expression has.
static COMMON: LazyLock<Environment> = LazyLock::new(|| {
    let objects = Environment::new()
        .with_variable("object", Type::dynamic())
        .with_variable("oldObject", Type::dynamic());
    objects
        .with_variable("request", request_type())
        .with_variable("namespaceObject", namespace_type())
});

/// What an expression is for. That decides its result type, and which functions it may call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExpressionKind {
    /// A match condition or a validation, which gives a boolean.
    Condition,
    /// One of a policy's `variables`, which may be of any type.
    Variable,
    /// A validation's `messageExpression`, which gives a string and may not use the authorizer.
    Message,
    /// An audit annotation's `valueExpression`, which gives a string or null.
    AuditAnnotation,
    /// A mutation that gives an object to merge in, as server-side apply would.
    ApplyConfiguration,
    /// A mutation that gives a list of JSON Patch operations.
    JsonPatch,
}

/// The variables that the expressions of one webhook or one policy may use.
pub struct Scope(Environment);

impl Scope {
    /// A scope with the request's variables, and with `params` if the policy has a `paramKind`.
    pub fn new(has_parameters: bool) -> Self {
        let common = COMMON.clone();
        Self(if has_parameters {
            common.with_variable("params", Type::dynamic())
        } else {
            common
        })
    }

    /// Adds `variables.NAME`. A variable that did not compile fails only the expressions that read it.
    pub fn define(&mut self, name: &str, program: Result<Program, String>) {
        self.0.define(name, program.map(Arc::new).map_err(CompileError));
    }

    /// Compiles an expression and checks its result type. The error is the message for the client.
    ///
    /// An expression that is `stored` already may use more functions than a new one.
    pub fn compile(&self, kind: ExpressionKind, source: &str, stored: bool) -> Result<Program, String> {
        let environment = self.0.clone();
        let environment = if stored {
            environment.for_stored_expressions()
        } else {
            environment
        };
        let (environment, result_types): (_, &[&str]) = match kind {
            ExpressionKind::Condition => (environment.with_authorizer(), &["bool"]),
            ExpressionKind::Variable => (environment.with_authorizer(), &[]),
            ExpressionKind::Message => (environment, &["string"]),
            ExpressionKind::AuditAnnotation => (environment.with_authorizer(), &["string", "null_type"]),
            ExpressionKind::ApplyConfiguration => (environment.with_authorizer().with_mutations(), &["Object"]),
            ExpressionKind::JsonPatch => (environment.with_authorizer().with_mutations(), &["list(JSONPatch)"]),
        };
        let program = environment.compile(source).map_err(|error| format!("compilation failed: {error}"))?;
        match (result_types, program.result_type()) {
            (_, found) if result_types.is_empty() || result_types.contains(&found) => Ok(program),
            ([only], found) => Err(format!("must evaluate to {only} but got {found}")),
            (_, found) => Err(format!("must evaluate to one of [{}] but got {found}", result_types.join(" "))),
        }
    }
}

/// Validates the expressions of one object.
pub(super) struct ExpressionValidator<'a> {
    pub scope: Scope,
    /// The source of every expression in the stored object. Those are compiled as stored expressions.
    stored: HashSet<&'a str>,
}

impl<'a> ExpressionValidator<'a> {
    pub fn new(has_parameters: bool, old: &'a Value) -> Self {
        let mut stored = HashSet::new();
        let mut unread = vec![old];
        while let Some(value) = unread.pop() {
            stored.extend(["expression", "messageExpression", "valueExpression"].map(|key| value[key].text()));
            unread.extend(value.items().iter().chain(value.entries().map(|(_, inner)| inner)));
        }
        Self { scope: Scope::new(has_parameters), stored }
    }

    /// Compiles an expression, and reports it if that fails. `if_blank` is the detail of the error for a missing one.
    pub fn validate(
        &self,
        kind: ExpressionKind,
        source: FieldRef,
        if_blank: &str,
        errors: &mut FieldErrors,
    ) -> Result<Program, String> {
        if source.text().trim().is_empty() {
            errors.required(source, if_blank);
            return Err("it is empty".to_owned());
        }
        let compiled = self.scope.compile(kind, source.text(), self.stored.contains(source.text()));
        if let Err(detail) = &compiled {
            errors.invalid_string(source, detail);
        }
        compiled
    }

    pub fn validate_match_conditions(&self, conditions: FieldRef, errors: &mut FieldErrors) {
        errors.check_max_items(conditions, MAX_CONDITIONS);
        let mut seen = HashSet::new();
        for condition in conditions.elements() {
            _ = self.validate(ExpressionKind::Condition, condition.field("expression"), "", errors);
            let name = condition.field("name");
            if !errors.require(name) {
                continue;
            }
            errors.check_string(name, names::qualified_name);
            if !seen.insert(name.text().to_owned()) {
                errors.duplicate(name, name.text());
            }
        }
    }
}

/// The CEL type `kubernetes.NAME`, with some fields that are strings and some of other types.
fn object_type<const N: usize>(
    name: &str,
    string_fields: &[&'static str],
    other_fields: [(&'static str, Type); N],
) -> Type {
    let string_fields = string_fields.iter().map(|field| (*field, Type::string()));
    Type::object(&format!("kubernetes.{name}"), string_fields.chain(other_fields))
}

/// The type of the variable `request`.
fn request_type() -> Type {
    let string_list = Type::list(Type::string());
    let kind = object_type("GroupVersionKind", &["group", "version", "kind"], []);
    let resource = object_type("GroupVersionResource", &["group", "version", "resource"], []);
    let user_info = object_type(
        "UserInfo",
        &["username", "uid"],
        [("groups", string_list.clone()), ("extra", Type::map(string_list))],
    );
    object_type(
        "AdmissionRequest",
        &["name", "namespace", "operation", "subResource", "requestSubResource"],
        [
            ("kind", kind.clone()),
            ("requestKind", kind),
            ("resource", resource.clone()),
            ("requestResource", resource),
            ("userInfo", user_info),
            ("dryRun", Type::bool()),
            ("options", Type::dynamic()),
        ],
    )
}

/// The type of the variable `namespaceObject`.
fn namespace_type() -> Type {
    let metadata = object_type(
        "NamespaceMetadata",
        &["name", "generateName", "namespace", "UID", "resourceVersion"],
        [
            ("labels", Type::map(Type::string())),
            ("annotations", Type::map(Type::string())),
            ("creationTimestamp", Type::timestamp()),
            ("deletionTimestamp", Type::timestamp()),
            ("deletionGracePeriodSeconds", Type::int()),
            ("generation", Type::int()),
            ("finalizers", Type::list(Type::string())),
        ],
    );
    let spec = object_type("NamespaceSpec", &[], [("finalizers", Type::list(Type::string()))]);
    let condition = object_type(
        "NamespaceCondition",
        &["type", "status", "reason", "message"],
        [("lastTransitionTime", Type::timestamp())],
    );
    let status = object_type("NamespaceStatus", &["phase"], [("conditions", Type::list(condition))]);
    object_type("Namespace", &[], [("metadata", metadata), ("spec", spec), ("status", status)])
}
