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

/// Why an expression cannot be run. The text is the message for the client.
#[derive(Debug, thiserror::Error)]
pub enum ExpressionError {
    /// The source is only white space.
    #[error("it is empty")]
    Blank,
    /// The source is not valid CEL, or uses a name that its scope lacks.
    #[error("compilation failed: {0}")]
    Compile(CompileError),
    /// The result has a type that this kind of expression may not have.
    #[error("must evaluate to {} but got {found}", describe_types(.expected))]
    ResultType {
        /// The types that the [`ExpressionKind`] allows.
        expected: &'static [&'static str],
        /// The type that the expression has.
        found: String,
    },
}

fn describe_types(types: &[&str]) -> String {
    match types {
        [only] => (*only).to_owned(),
        several => format!("one of [{}]", several.join(" ")),
    }
}

/// The variables that the expressions of one webhook or one policy may use.
pub struct Scope {
    environment: Environment,
}

impl Scope {
    /// The scope of a webhook's match conditions, which may read the request and its objects.
    pub fn for_webhook() -> Self {
        Self { environment: COMMON.clone() }
    }

    /// The scope of the policy with this `spec`. It also has `params`, if the policy has a `paramKind`.
    pub fn for_policy(spec: &Value) -> Self {
        let mut environment = COMMON.clone();
        if !spec["paramKind"].is_null() {
            environment = environment.with_variable("params", Type::dynamic());
        }
        Self { environment }
    }

    /// Adds `variables.NAME`. A variable that did not compile fails only the expressions that read it.
    pub fn define(&mut self, name: &str, program: Result<Program, ExpressionError>) {
        let program = program.map(Arc::new).map_err(|error| CompileError(error.to_string()));
        self.environment.define(name, program);
    }

    /// Compiles an expression of a stored object, which may use more functions than a new one.
    pub fn compile_stored(&self, kind: ExpressionKind, source: &str) -> Result<Program, ExpressionError> {
        compile(self.environment.clone().for_stored_expressions(), kind, source)
    }

    fn compile_new(&self, kind: ExpressionKind, source: &str) -> Result<Program, ExpressionError> {
        compile(self.environment.clone(), kind, source)
    }
}

/// Compiles an expression with the functions that its kind may call, and checks its result type.
fn compile(environment: Environment, kind: ExpressionKind, source: &str) -> Result<Program, ExpressionError> {
    // An empty list allows any type.
    let (environment, expected): (_, &'static [&'static str]) = match kind {
        ExpressionKind::Condition => (environment.with_authorizer(), &["bool"]),
        ExpressionKind::Variable => (environment.with_authorizer(), &[]),
        ExpressionKind::Message => (environment, &["string"]),
        ExpressionKind::AuditAnnotation => (environment.with_authorizer(), &["string", "null_type"]),
        ExpressionKind::ApplyConfiguration => (environment.with_authorizer().with_mutations(), &["Object"]),
        ExpressionKind::JsonPatch => (environment.with_authorizer().with_mutations(), &["list(JSONPatch)"]),
    };
    let program = environment.compile(source).map_err(ExpressionError::Compile)?;
    let found = program.result_type();
    if !expected.is_empty() && !expected.contains(&found) {
        return Err(ExpressionError::ResultType { expected, found: found.to_owned() });
    }
    Ok(program)
}

/// Validates the expressions of one object.
pub(super) struct ExpressionValidator<'a> {
    pub scope: Scope,
    /// The source of every expression in the stored object. Those are compiled as stored expressions.
    stored: HashSet<&'a str>,
}

impl<'a> ExpressionValidator<'a> {
    /// `old` is the part of the stored object that holds its expressions, or null.
    pub fn new(scope: Scope, old: &'a Value) -> Self {
        let mut stored = HashSet::new();
        let mut unread = vec![old];
        while let Some(value) = unread.pop() {
            stored.extend(["expression", "messageExpression", "valueExpression"].map(|key| value[key].text()));
            unread.extend(value.items().iter().chain(value.entries().map(|(_, inner)| inner)));
        }
        Self { scope, stored }
    }

    /// Compiles an expression, and reports it if that fails. `if_blank` is the detail of the error for a missing one.
    pub fn validate(
        &self,
        kind: ExpressionKind,
        source: FieldRef,
        if_blank: &str,
        errors: &mut FieldErrors,
    ) -> Result<Program, ExpressionError> {
        if source.text().trim().is_empty() {
            errors.required(source, if_blank);
            return Err(ExpressionError::Blank);
        }
        let compiled = if self.stored.contains(source.text()) {
            self.scope.compile_stored(kind, source.text())
        } else {
            self.scope.compile_new(kind, source.text())
        };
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
