//! Checks a schema's CEL rules: their texts, their types, and what they could cost at worst.

use std::collections::HashSet;

use keelson_kinds::common::FieldRef;
use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;

use super::keywords::Setting;
use super::structural;
use crate::crd::schema::{Node, RULES, field_path};

const MAX_EXPRESSION_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
/// How many of the dearest expressions are named when a schema costs too much.
const NAMED_EXPRESSIONS: usize = 4;
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// All that can be checked without compiling. `node` is the compiled schema, if the caller has it.
pub fn check_texts(schema: FieldRef, node: Option<&Node>, errors: &mut FieldErrors) {
    let blank = |text: FieldRef| text.as_str().is_some_and(|text| text.trim().is_empty());
    let broken = |text: FieldRef| text.text().trim().contains(['\n', '\r']);
    let rules = schema.field(RULES);
    let has_paths = rules.items().iter().any(|rule| rule.get("fieldPath").is_some());
    let own =
        (node.is_none() && has_paths && structural::unsupported(&schema).is_none()).then(|| Node::compile(&schema));
    for rule in rules.elements() {
        let [test, message, computed, reason, path] =
            ["rule", "message", "messageExpression", "reason", "fieldPath"].map(|key| rule.field(key));
        if test.text().trim().is_empty() {
            errors.required(test, "rule is not specified");
        } else if blank(message) {
            errors.invalid(message, message.text(), "must be non-empty if specified");
        } else if broken(message) {
            errors.invalid(message, message.text(), "must not contain line breaks");
        } else if broken(test) && message.is_null() {
            errors.required(message, "message must be specified if rule contains line breaks");
        }
        if blank(computed) {
            errors.required(computed, "messageExpression must be non-empty if specified");
        }
        if let Some(word) = reason.as_str() {
            errors.one_of(reason, word, &REASONS);
        }
        if blank(path) {
            errors.invalid(path, path.text(), "must be non-empty if specified");
        }
        if path.text().contains(['\n', '\r']) {
            errors.invalid(path, path.text(), "must not contain line breaks");
        }
        if node.or(own.as_ref()).is_some_and(|node| field_path::resolve(path.text(), node, true).is_err()) {
            errors.invalid(path, path.text(), "must be a valid path");
        }
    }
}

/// The account of one version's rules.
pub struct Costs {
    /// An unchanged schema is held only to the limit on the total.
    kept: bool,
    total: u64,
    dear: Vec<(u64, String)>,
    errors: FieldErrors,
}

impl Costs {
    pub fn new(kept: bool) -> Self {
        Self { kept, total: 0, dear: Vec::new(), errors: FieldErrors::default() }
    }

    pub fn check_rules(&mut self, sources: FieldRef, node: &Node, setting: Setting, stored: &HashSet<String>) {
        let Some((rules, declared)) = node.rules().and_then(|rules| Some((rules, rules.declared.as_ref()?))) else {
            let why = "internal error: failed to construct type information for x-kubernetes-validations rules: \
                       unable to convert structural schema to CEL declarations";
            return self.errors.internal(sources, why);
        };
        let occurrences = setting.occurrences.unwrap_or_else(|| declared.max_cardinality());
        for (source, rule) in sources.elements().zip(&rules.compile(node, |text| stored.contains(text))) {
            let programs = [("rule", Some(&rule.test), occurrences), ("messageExpression", rule.message.as_ref(), 1)];
            for (key, program, times) in programs {
                match program {
                    Some(Ok(program)) => self.charge(source.field(key), key, program.max_cost().saturating_mul(times)),
                    Some(Err(why)) => self.errors.invalid(
                        source.field(key),
                        BadValue::typed(&source, "apiextensions.v1.ValidationRule"),
                        why,
                    ),
                    None => {}
                }
            }
            if let Some(list) = setting.unpaired.filter(|_| rule.transition) {
                let why = format!("oldSelf cannot be used on the uncorrelatable portion of the schema within {list}");
                self.errors.invalid(source.field("rule"), source["rule"].text(), &why);
            }
            if let Some(flag) = source.field("optionalOldSelf").present().filter(|_| !rule.transition) {
                self.errors.invalid(flag, flag.value.clone(), "may not be set if oldSelf is not used in rule");
            }
        }
    }

    fn charge(&mut self, field: FieldRef, what: &str, cost: u64) {
        if cost > MAX_EXPRESSION_COST && !self.kept {
            self.errors
                .forbidden(field, excess(&format!("estimated {what} cost"), cost, MAX_EXPRESSION_COST));
        }
        self.total = self.total.saturating_add(cost);
        if cost >= MAX_SCHEMA_COST / 100 {
            self.dear.push((cost, field.to_string()));
        }
    }

    pub fn finish(mut self, root: FieldRef) -> FieldErrors {
        if self.total > MAX_SCHEMA_COST {
            self.dear.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
            for (_, field) in self.dear.iter().take(NAMED_EXPRESSIONS) {
                let why = "contributed to estimated rule cost total exceeding cost limit for entire OpenAPIv3 schema";
                self.errors.forbidden(field, why);
            }
            let what = "x-kubernetes-validations estimated rule cost total for entire OpenAPIv3 schema";
            self.errors.forbidden(root, excess(what, self.total, MAX_SCHEMA_COST));
        }
        self.errors
    }
}

fn excess(what: &str, cost: u64, limit: u64) -> String {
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
