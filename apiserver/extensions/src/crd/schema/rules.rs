//! The CEL rules of `x-kubernetes-validations`: compiled once, and run against one budget for each object.

use std::sync::OnceLock;

use keelson_cel::{Bindings, Environment, EvaluationError, Program, Type};
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::Value;

use super::{Node, Past, RULES, field_path};

/// A longer result of `messageExpression` gives way to the fixed message.
const MAX_MESSAGE_BYTES: usize = 5 << 10;

/// The rules of one schema.
pub struct Rules {
    sources: Vec<Value>,
    /// The type of `self`. `None` if the schema does not tell one.
    pub declared: Option<Type>,
    compiled: OnceLock<Vec<Rule>>,
}

pub struct Rule {
    pub test: Result<Program, String>,
    pub message: Option<Result<Program, String>>,
    /// Whether it reads `oldSelf`.
    pub transition: bool,
    optional_old: bool,
    /// Where its cause points, below the value.
    field: Option<String>,
}

impl Rules {
    pub(super) fn new(schema: &Value, declared: Option<Type>) -> Self {
        Self { sources: schema[RULES].items().to_vec(), declared, compiled: OnceLock::new() }
    }

    /// In the schema's order. `node` is the one that has these rules. An expression that is already stored may use
    /// functions that a new one may not.
    pub fn compile(&self, node: &Node, is_stored: impl Fn(&str) -> bool) -> Vec<Rule> {
        self.sources.iter().map(|source| self.compile_one(source, node, &is_stored)).collect()
    }

    fn compile_one(&self, source: &Value, node: &Node, is_stored: impl Fn(&str) -> bool) -> Rule {
        let optional_old = source["optionalOldSelf"] == true;
        let environment = self.declared.clone().map(|declared| {
            let old = if optional_old {
                Type::optional(declared.clone())
            } else {
                declared.clone()
            };
            Environment::new().with_variable("self", declared).with_variable("oldSelf", old)
        });
        let compile = |text: &str, prefix: &str, result: &str, otherwise: &str| {
            let environment = environment.clone().ok_or("the schema does not give this value a type")?;
            let environment = if is_stored(text) {
                environment.for_stored_expressions()
            } else {
                environment
            };
            let program = environment.compile(text).map_err(|error| format!("{prefix}compilation failed: {error}"))?;
            if program.result_type() == result {
                Ok(program)
            } else {
                Err(otherwise.to_owned())
            }
        };
        let test = compile(source["rule"].text(), "", "bool", "cel expression must evaluate to a bool");
        let message = source["messageExpression"].as_str().filter(|_| test.is_ok());
        let field = source["fieldPath"].as_str().and_then(|path| field_path::resolve(path, node, true).ok());
        Rule {
            message: message.map(|text| {
                compile(text, "messageExpression ", "string", "messageExpression must evaluate to a string")
            }),
            transition: test.as_ref().is_ok_and(|program| program.uses("oldSelf")),
            test,
            optional_old,
            field: field.map(|(name, _)| name),
        }
    }
}

/// The rules' pass over one object.
pub struct Run {
    budget: u64,
    /// Whether a limit has ended it.
    pub stopped: bool,
    ratchets: bool,
    pub errors: FieldErrors,
    /// The failures of values that have not changed.
    pub forgiven: FieldErrors,
}

#[derive(Clone, Copy)]
struct Spot<'a> {
    value: &'a Value,
    past: Option<Past<'a>>,
    /// The nearest value, this one or one around it, that has a past: if that is unchanged, so is this.
    anchor: Option<(&'a Value, Past<'a>)>,
    trail: &'a FieldPath<'a>,
}

impl<'a> Spot<'a> {
    fn child(self, value: &'a Value, past: Option<Past<'a>>, trail: &'a FieldPath<'a>) -> Self {
        Self { value, past, anchor: past.map(|past| (value, past)).or(self.anchor), trail }
    }
}

impl Node {
    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_deref()
    }

    pub fn has_rules(&self) -> bool {
        self.holds.rules
    }
}

impl Run {
    pub fn new(ratchets: bool) -> Self {
        let budget = keelson_cel::REQUEST_BUDGET;
        Self {
            budget,
            stopped: false,
            ratchets,
            errors: FieldErrors::default(),
            forgiven: FieldErrors::default(),
        }
    }

    pub fn check(&mut self, node: &Node, value: &Value, old: Option<&Value>, trail: &FieldPath) {
        let past = old.map(|value| Past { node, value });
        self.walk(node, Spot { value, past, anchor: past.map(|past| (value, past)), trail });
    }

    fn walk(&mut self, node: &Node, spot: Spot) {
        if !node.holds.rules || spot.value.is_null() {
            return;
        }
        if let Some(rules) = node.rules() {
            for (rule, source) in
                rules.compiled.get_or_init(|| rules.compile(node, |_| true)).iter().zip(&rules.sources)
            {
                if !self.stopped && !source["rule"].text().trim().is_empty() {
                    self.apply(rule, source, node, spot);
                }
            }
        }
        for (name, value) in spot.value.entries() {
            if let Some((node, trail)) = node.step(name, spot.trail).filter(|(node, _)| node.holds.rules) {
                let mut child = spot.child(value, spot.past.and_then(|past| past.field(name)), &trail);
                child
                    .anchor
                    .take_if(|_| matches!((spot.trail, name.as_str()), (FieldPath::Root(""), "apiVersion" | "kind")));
                self.walk(node, child);
            }
        }
        if let Some(node) = node.items().filter(|node| node.holds.rules) {
            let before = spot.past.and_then(Past::items);
            for (index, item) in spot.value.items().iter().enumerate() {
                let past = before.as_ref().and_then(|before| before.find(item));
                self.walk(node, spot.child(item, past, &FieldPath::Index(spot.trail, index)));
            }
        }
    }

    fn apply(&mut self, rule: &Rule, source: &Value, node: &Node, spot: Spot) {
        let old = spot.past.map(|past| past.value).filter(|old| !old.is_null());
        if rule.transition && old.is_none() && !rule.optional_old {
            return;
        }
        let mut bindings = Bindings::new().bind("self", spot.value);
        if let Some(old) = old {
            bindings = bindings.bind("oldSelf", old);
        }
        let fixed = source["message"].as_str().map(str::trim);
        let label = fixed.unwrap_or_else(|| source["rule"].text().trim());
        let trouble = match rule.test.as_ref().map(|program| program.evaluate(&bindings, &mut self.budget)) {
            Ok(Ok(Value::Bool(true))) => return,
            Ok(Ok(_)) => {
                let message = self.computed_message(rule, source, &bindings).or_else(|| fixed.map(str::to_owned));
                return self.fail(
                    rule,
                    source,
                    node,
                    spot,
                    &message.unwrap_or_else(|| format!("failed rule: {label}")),
                );
            }
            Ok(Err(EvaluationError::Failed(why))) if why.starts_with("no such overload") => {
                format!(
                    "'{why}': call arguments did not match a supported operator, function or macro signature \
                     for rule: {label}"
                )
            }
            Ok(Err(EvaluationError::Failed(why))) => format!("{why} evaluating rule: {label}"),
            Ok(Err(limit)) => self.stop(&limit, "rule", label),
            Err(why) => format!("rule compile error: {why}"),
        };
        self.errors.invalid(spot.trail.to_string_or_nil(), node.kind(), &trouble);
    }

    fn stop(&mut self, limit: &EvaluationError, what: &str, label: &str) -> String {
        self.stopped = true;
        match limit {
            EvaluationError::CostLimit => {
                format!(
                    "'{limit}': no further validation rules will be run due to call cost exceeds limit \
                     for {what}: {label}"
                )
            }
            _ => limit.to_string(),
        }
    }

    fn computed_message<'a>(&mut self, rule: &'a Rule, source: &Value, bindings: &Bindings<'a>) -> Option<String> {
        match rule.message.as_ref()?.as_ref().ok()?.evaluate(bindings, &mut self.budget) {
            Ok(message) => {
                let message = message.text().trim();
                ((1..=MAX_MESSAGE_BYTES).contains(&message.len()) && !message.contains('\n'))
                    .then(|| message.to_owned())
            }
            Err(EvaluationError::Failed(_)) => None,
            Err(limit) => Some(self.stop(&limit, "messageExpression", source["messageExpression"].text())),
        }
    }

    fn fail(&mut self, rule: &Rule, source: &Value, node: &Node, spot: Spot, message: &str) {
        // A pass that was cut short is never forgiven, since the rules after it have not run.
        let forgivable = self.ratchets && !rule.transition && !self.stopped;
        let forgiven = forgivable && spot.anchor.is_some_and(|(value, past)| past.unchanged(value));
        let errors = if forgiven { &mut self.forgiven } else { &mut self.errors };
        let field = rule
            .field
            .as_ref()
            .map_or(*spot.trail, |name| FieldPath::Field(spot.trail, name))
            .to_string_or_nil();
        match source["reason"].text() {
            "FieldValueForbidden" => errors.forbidden(field, message),
            "FieldValueRequired" => errors.required(field, message),
            "FieldValueDuplicate" => errors.duplicate(field, node.kind()),
            _ => errors.invalid(field, node.kind(), message),
        }
    }
}
