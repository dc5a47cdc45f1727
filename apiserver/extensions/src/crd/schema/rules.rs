//! The CEL rules of `x-kubernetes-validations`: compiled once, and run against one budget for each object.

use std::sync::OnceLock;

use keelson_cel::{Bindings, Environment, EvaluationError, Program, Type};
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::Value;

use super::field_path::{self, Notation};
use super::{Node, OldValue, VALIDATIONS};

/// If a `messageExpression` yields more than this, the rule's fixed message is used.
const MAX_MESSAGE_BYTES: usize = 5 << 10;

/// The rules of one schema.
pub struct Rules {
    /// The ValidationRule objects, as the definition has them.
    sources: Vec<Value>,
    /// The type of `self`, or `None` if the schema does not determine a type.
    pub self_type: Option<Type>,
    /// One entry for each source, compiled when the first object is validated.
    compiled: OnceLock<Vec<Rule>>,
}

/// A compiled ValidationRule.
pub struct Rule {
    pub program: Result<Program, CompileError>,
    /// The compiled `messageExpression`. It is `None` if there is none, or if `program` did not compile.
    pub message_program: Option<Result<Program, CompileError>>,
    /// Whether the rule reads `oldSelf`.
    pub is_transition_rule: bool,
    optional_old_self: bool,
    /// The resolved `fieldPath`: the field below the value that the rule's error names.
    field: Option<String>,
}

/// Why an expression of a rule is unusable. Clients see these messages.
#[derive(Debug, thiserror::Error)]
pub enum CompileError {
    #[error("the schema does not give this value a type")]
    UntypedSchema,
    #[error("compilation failed: {0}")]
    Rule(keelson_cel::CompileError),
    #[error("cel expression must evaluate to a bool")]
    RuleNotBool,
    #[error("messageExpression compilation failed: {0}")]
    Message(keelson_cel::CompileError),
    #[error("messageExpression must evaluate to a string")]
    MessageNotString,
}

impl Rules {
    pub(super) fn new(schema: &Value, self_type: Option<Type>) -> Self {
        Self { sources: schema[VALIDATIONS].items().to_vec(), self_type, compiled: OnceLock::new() }
    }

    /// Compiles the rules of `node`, in the schema's order.
    ///
    /// `is_stored` says whether an expression is already stored. A stored one may use functions that a new one may not.
    pub fn compile(&self, node: &Node, is_stored: impl Fn(&str) -> bool) -> Vec<Rule> {
        self.sources.iter().map(|source| self.compile_rule(source, node, &is_stored)).collect()
    }

    fn compile_rule(&self, source: &Value, node: &Node, is_stored: impl Fn(&str) -> bool) -> Rule {
        let optional_old_self = source["optionalOldSelf"] == true;
        let environment = self.self_type.clone().map(|self_type| {
            let old_type = if optional_old_self {
                Type::optional(self_type.clone())
            } else {
                self_type.clone()
            };
            Environment::new().with_variable("self", self_type).with_variable("oldSelf", old_type)
        });
        let environment_for = |expression: &str| match environment.clone() {
            None => Err(CompileError::UntypedSchema),
            Some(environment) if is_stored(expression) => Ok(environment.for_stored_expressions()),
            Some(environment) => Ok(environment),
        };
        let compile_condition = |expression: &str| {
            let program = environment_for(expression)?.compile(expression).map_err(CompileError::Rule)?;
            if program.result_type() == "bool" {
                Ok(program)
            } else {
                Err(CompileError::RuleNotBool)
            }
        };
        let compile_message = |expression: &str| {
            let program = environment_for(expression)?.compile(expression).map_err(CompileError::Message)?;
            if program.result_type() == "string" {
                Ok(program)
            } else {
                Err(CompileError::MessageNotString)
            }
        };

        let program = compile_condition(source["rule"].text());
        let message_program = match &program {
            Ok(_) => source["messageExpression"].as_str().map(compile_message),
            Err(_) => None,
        };
        let resolve = |path| field_path::resolve(path, node, Notation::DotsAndBrackets).ok();
        Rule {
            is_transition_rule: program.as_ref().is_ok_and(|program| program.uses("oldSelf")),
            program,
            message_program,
            optional_old_self,
            field: source["fieldPath"].as_str().and_then(resolve).map(|field| field.name),
        }
    }
}

impl Node {
    /// The rules of this schema itself.
    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_deref()
    }

    /// Whether this schema, or any within it, has rules.
    pub fn has_rules(&self) -> bool {
        self.subtree.has_rules
    }
}

/// Evaluates rules against one cost budget, and collects their errors.
pub struct Evaluator {
    budget: u64,
    ratchets: bool,
    /// Set once a cost or time limit has been hit. No rule runs after that.
    pub stopped: bool,
    pub errors: FieldErrors,
    /// The errors of values that have not changed. They become warnings.
    pub ratcheted: FieldErrors,
}

/// One part of the validated value, with its schema.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    node: &'a Node,
    value: &'a Value,
    old: Option<OldValue<'a>>,
    /// The innermost value that has an old value, among this one and those around it. If that value is unchanged, so
    /// is this one.
    nearest_correlated: Option<(&'a Value, OldValue<'a>)>,
    path: &'a FieldPath<'a>,
}

impl<'a> Cursor<'a> {
    fn child(self, node: &'a Node, value: &'a Value, old: Option<OldValue<'a>>, path: &'a FieldPath<'a>) -> Self {
        let nearest_correlated = old.map(|old| (value, old)).or(self.nearest_correlated);
        Self { node, value, old, nearest_correlated, path }
    }

    fn is_unchanged(self) -> bool {
        self.nearest_correlated.is_some_and(|(value, old)| old.equals(value))
    }
}

impl Evaluator {
    /// An evaluator for which every failed rule is an error.
    pub fn strict() -> Self {
        Self {
            budget: keelson_cel::REQUEST_BUDGET,
            ratchets: false,
            stopped: false,
            errors: FieldErrors::default(),
            ratcheted: FieldErrors::default(),
        }
    }

    /// An evaluator that puts the failures of unchanged values in `ratcheted`.
    pub fn ratcheting() -> Self {
        Self { ratchets: true, ..Self::strict() }
    }

    /// Evaluates the rules of `node` and of every schema within it. `old` is the stored value, on an update.
    pub fn validate(&mut self, node: &Node, value: &Value, old: Option<&Value>, path: &FieldPath) {
        let old = old.map(|value| OldValue { node, value });
        self.walk(Cursor { node, value, old, nearest_correlated: old.map(|old| (value, old)), path });
    }

    fn walk(&mut self, cursor: Cursor) {
        let node = cursor.node;
        if !node.has_rules() || cursor.value.is_null() {
            return;
        }
        if let Some(rules) = node.rules() {
            let compiled = rules.compiled.get_or_init(|| rules.compile(node, |_| true));
            for (rule, source) in compiled.iter().zip(&rules.sources) {
                if !self.stopped && !source["rule"].text().trim().is_empty() {
                    self.evaluate(rule, source, cursor);
                }
            }
        }
        self.walk_fields(cursor);
        self.walk_items(cursor);
    }

    fn walk_fields(&mut self, object: Cursor) {
        for (name, value) in object.value.entries() {
            let Some((node, path)) = object.node.field_with_path(name, object.path) else { continue };
            if !node.has_rules() {
                continue;
            }
            let mut field = object.child(node, value, object.old.and_then(|old| old.field(name)), &path);
            // These two fields change with the version that is requested, so they are never ratcheted.
            if matches!((object.path, name.as_str()), (FieldPath::Root(""), "apiVersion" | "kind")) {
                field.nearest_correlated = None;
            }
            self.walk(field);
        }
    }

    fn walk_items(&mut self, list: Cursor) {
        let Some(node) = list.node.items().filter(|node| node.has_rules()) else { return };
        let old_items = list.old.and_then(OldValue::items);
        for (index, item) in list.value.items().iter().enumerate() {
            let old = old_items.as_ref().and_then(|old_items| old_items.find(item));
            self.walk(list.child(node, item, old, &FieldPath::Index(list.path, index)));
        }
    }

    fn evaluate(&mut self, rule: &Rule, source: &Value, cursor: Cursor) {
        let old = cursor.old.map(|old| old.value).filter(|old| !old.is_null());
        if rule.is_transition_rule && old.is_none() && !rule.optional_old_self {
            return;
        }
        let program = match &rule.program {
            Ok(program) => program,
            Err(error) => return self.report_unevaluated(cursor, &format!("rule compile error: {error}")),
        };
        let mut bindings = Bindings::new().bind("self", cursor.value);
        if let Some(old) = old {
            bindings = bindings.bind("oldSelf", old);
        }

        let fixed_message = source["message"].as_str().map(str::trim);
        let label = fixed_message.unwrap_or_else(|| source["rule"].text().trim());
        match program.evaluate(&bindings, &mut self.budget) {
            Ok(Value::Bool(true)) => {}
            Ok(_) => {
                let message = self
                    .evaluate_message(rule, source, &bindings)
                    .or_else(|| fixed_message.map(str::to_owned))
                    .unwrap_or_else(|| format!("failed rule: {label}"));
                self.report_failure(rule, source, cursor, &message);
            }
            Err(EvaluationError::Failed(cause)) if cause.starts_with("no such overload") => {
                let detail = format!(
                    "'{cause}': call arguments did not match a supported operator, function or macro signature \
                     for rule: {label}"
                );
                self.report_unevaluated(cursor, &detail);
            }
            Err(EvaluationError::Failed(cause)) => {
                self.report_unevaluated(cursor, &format!("{cause} evaluating rule: {label}"));
            }
            Err(limit) => {
                let detail = self.stop(&limit, "rule", label);
                self.report_unevaluated(cursor, &detail);
            }
        }
    }

    /// Returns `None` if the rule has no `messageExpression`, or if that yields no usable message.
    fn evaluate_message<'a>(&mut self, rule: &'a Rule, source: &Value, bindings: &Bindings<'a>) -> Option<String> {
        let Some(Ok(program)) = &rule.message_program else { return None };
        match program.evaluate(bindings, &mut self.budget) {
            Ok(message) => {
                let message = message.text().trim();
                let is_usable = (1..=MAX_MESSAGE_BYTES).contains(&message.len()) && !message.contains('\n');
                is_usable.then(|| message.to_owned())
            }
            Err(EvaluationError::Failed(_)) => None,
            Err(limit) => Some(self.stop(&limit, "messageExpression", source["messageExpression"].text())),
        }
    }

    /// Ends the evaluation because the expression in the rule's field `key` hit `limit`. Returns the error's message.
    fn stop(&mut self, limit: &EvaluationError, key: &str, label: &str) -> String {
        self.stopped = true;
        match limit {
            EvaluationError::CostLimit => format!(
                "'{limit}': no further validation rules will be run due to call cost exceeds limit for {key}: {label}"
            ),
            _ => limit.to_string(),
        }
    }

    /// Reports a rule that gave no result. Such an error is never ratcheted.
    fn report_unevaluated(&mut self, cursor: Cursor, detail: &str) {
        self.errors.invalid(cursor.path.to_string_or_nil(), cursor.node.type_name(), detail);
    }

    /// Reports a rule that evaluated to false.
    fn report_failure(&mut self, rule: &Rule, source: &Value, cursor: Cursor, message: &str) {
        // Once evaluation has stopped nothing is ratcheted, or the object would pass without its remaining rules.
        let is_ratcheted = self.ratchets && !rule.is_transition_rule && !self.stopped && cursor.is_unchanged();
        let errors = if is_ratcheted { &mut self.ratcheted } else { &mut self.errors };
        let field = match &rule.field {
            Some(name) => FieldPath::Field(cursor.path, name).to_string_or_nil(),
            None => cursor.path.to_string_or_nil(),
        };
        match source["reason"].text() {
            "FieldValueForbidden" => errors.forbidden(field, message),
            "FieldValueRequired" => errors.required(field, message),
            "FieldValueDuplicate" => errors.duplicate(field, cursor.node.type_name()),
            _ => errors.invalid(field, cursor.node.type_name(), message),
        }
    }
}
