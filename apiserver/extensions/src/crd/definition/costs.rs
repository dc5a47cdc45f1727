//! Validates a schema's CEL rules: their fields, their types, and their estimated cost in the worst case.

use std::cmp::Reverse;
use std::collections::HashSet;

use keelson_cel::Program;
use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;

use super::keywords::Context;
use super::structural;
use crate::crd::schema::field_path::{self, Notation};
use crate::crd::schema::rules::CompileError;
use crate::crd::schema::{Node, VALIDATIONS};

const MAX_EXPRESSION_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
/// When a schema costs too much, errors name at most this many of its most expensive expressions.
const MAX_BLAMED_EXPRESSIONS: usize = 4;
/// An expression that costs less than this is never named.
const MIN_BLAMED_COST: u64 = MAX_SCHEMA_COST / 100;
const LINE_BREAKS: [char; 2] = ['\n', '\r'];
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// Validates all that needs no compiling in the rules of `schema`. `node` is the compiled schema, if the caller has it.
pub fn validate_rule_fields(schema: FieldRef, node: Option<&Node>, errors: &mut FieldErrors) {
    let rules = schema.field(VALIDATIONS);
    let has_field_paths = rules.items().iter().any(|rule| rule.get("fieldPath").is_some());
    let must_compile = node.is_none() && has_field_paths && structural::unsupported_keyword(&schema).is_none();
    let compiled_here = must_compile.then(|| Node::compile(&schema));
    for rule in rules.elements() {
        validate_messages(rule, errors);
        if let Some(reason) = rule["reason"].as_str() {
            errors.one_of(rule.field("reason"), reason, &REASONS);
        }
        validate_field_path(rule.field("fieldPath"), node.or(compiled_here.as_ref()), errors);
    }
}

fn validate_messages(rule: FieldRef, errors: &mut FieldErrors) {
    let has_line_breaks = |text: FieldRef| text.text().trim().contains(LINE_BREAKS);
    let expression = rule.field("rule");
    let message = rule.field("message");
    if expression.text().trim().is_empty() {
        errors.required(expression, "rule is not specified");
    } else if is_blank(message) {
        errors.invalid(message, message.text(), "must be non-empty if specified");
    } else if has_line_breaks(message) {
        errors.invalid(message, message.text(), "must not contain line breaks");
    } else if has_line_breaks(expression) && message.is_null() {
        errors.required(message, "message must be specified if rule contains line breaks");
    }
    let message_expression = rule.field("messageExpression");
    if is_blank(message_expression) {
        errors.required(message_expression, "messageExpression must be non-empty if specified");
    }
}

fn validate_field_path(path: FieldRef, node: Option<&Node>, errors: &mut FieldErrors) {
    if is_blank(path) {
        errors.invalid(path, path.text(), "must be non-empty if specified");
    }
    if path.text().contains(LINE_BREAKS) {
        errors.invalid(path, path.text(), "must not contain line breaks");
    }
    if node.is_some_and(|node| field_path::resolve(path.text(), node, Notation::DotsAndBrackets).is_err()) {
        errors.invalid(path, path.text(), "must be a valid path");
    }
}

/// Whether a field is present, but holds only white space.
fn is_blank(field: FieldRef) -> bool {
    field.as_str().is_some_and(|text| text.trim().is_empty())
}

/// Compiles the rules of one version, and adds up their estimated costs.
pub struct Costs {
    /// An unchanged schema is held only to the limit on the total, and not to the limit on each expression.
    is_schema_unchanged: bool,
    total: u64,
    expensive: Vec<ExpensiveExpression>,
    errors: FieldErrors,
}

struct ExpensiveExpression {
    field: String,
    cost: u64,
}

impl Costs {
    pub fn new(is_schema_unchanged: bool) -> Self {
        Self { is_schema_unchanged, total: 0, expensive: Vec::new(), errors: FieldErrors::default() }
    }

    /// Compiles the rules of `node`, whose text is in `sources`. `stored` holds the stored definition's expressions.
    pub fn add_rules(&mut self, sources: FieldRef, node: &Node, context: Context, stored: &HashSet<String>) {
        let typed_rules = node.rules().and_then(|rules| Some((rules, rules.self_type.as_ref()?)));
        let Some((rules, self_type)) = typed_rules else {
            let detail = "internal error: failed to construct type information for x-kubernetes-validations rules: \
                          unable to convert structural schema to CEL declarations";
            self.errors.internal(sources, detail);
            return;
        };
        let cardinality = context.max_cardinality.unwrap_or_else(|| self_type.max_cardinality());
        let compiled = rules.compile(node, |expression| stored.contains(expression));
        for (source, rule) in sources.elements().zip(&compiled) {
            self.add_expression(source, "rule", &rule.program, cardinality);
            if let Some(program) = &rule.message_program {
                self.add_expression(source, "messageExpression", program, 1);
            }

            if rule.is_transition_rule {
                if let Some(list) = context.uncorrelatable_list {
                    let detail =
                        format!("oldSelf cannot be used on the uncorrelatable portion of the schema within {list}");
                    self.errors.invalid(source.field("rule"), source["rule"].text(), &detail);
                }
            } else if let Some(flag) = source.field("optionalOldSelf").present() {
                self.errors.invalid(flag, flag.value.clone(), "may not be set if oldSelf is not used in rule");
            }
        }
    }

    /// Accounts for the expression in the field `key` of `rule`, which may run `cardinality` times for one object.
    fn add_expression(&mut self, rule: FieldRef, key: &str, program: &Result<Program, CompileError>, cardinality: u64) {
        let field = rule.field(key);
        let cost = match program {
            Ok(program) => program.max_cost().saturating_mul(cardinality),
            Err(error) => {
                self.errors.invalid(field, BadValue::typed(&rule, "apiextensions.v1.ValidationRule"), error);
                return;
            }
        };
        if cost > MAX_EXPRESSION_COST && !self.is_schema_unchanged {
            let detail = over_budget_message(&format!("estimated {key} cost"), cost, MAX_EXPRESSION_COST);
            self.errors.forbidden(field, detail);
        }
        self.total = self.total.saturating_add(cost);
        if cost >= MIN_BLAMED_COST {
            self.expensive.push(ExpensiveExpression { field: field.to_string(), cost });
        }
    }

    /// Checks the total cost of the schema at `root`, and returns every error that was found.
    pub fn finish(mut self, root: FieldRef) -> FieldErrors {
        if self.total > MAX_SCHEMA_COST {
            self.expensive.sort_by_key(|expression| Reverse(expression.cost));
            for expression in self.expensive.iter().take(MAX_BLAMED_EXPRESSIONS) {
                let detail =
                    "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema";
                self.errors.forbidden(&expression.field, detail);
            }
            let what = "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema";
            self.errors.forbidden(root, over_budget_message(what, self.total, MAX_SCHEMA_COST));
        }
        self.errors
    }
}

fn over_budget_message(what: &str, cost: u64, limit: u64) -> String {
    let factor = match cost as f64 / limit as f64 {
        factor if factor > 100.0 => "more than 100".to_owned(),
        factor if factor < 1.5 => format!("{factor:.6}"),
        factor => format!("{factor:.1}"),
    };
    format!(
        "{what} exceeds budget by factor of {factor}x (try simplifying the rule, or adding maxItems, maxProperties, \
         and maxLength where arrays, maps, and strings are declared)"
    )
}
