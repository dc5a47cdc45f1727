//! The OpenAPI keywords that constrain a value without describing its structure, such as `pattern` and `anyOf`.
//!
//! `allOf`, `anyOf`, `oneOf` and `not` are the *junctors*, as Kubernetes calls them. Each of their schemas is a branch.
//!
//! Numbers are compared as kube-apiserver compares them, with Go's conversions between integers and doubles.

use std::cmp::Ordering;
use std::sync::OnceLock;

use keelson_cel::{Regex, RegexError};
use keelson_model::go_format::{BadValue, GoFloat, Quoted};
use keelson_model::status::FieldErrors;
use keelson_model::{FieldPath, ValueExt};
use serde_json::{Number, Value};

use super::formats::Format;
use super::values::{Cursor, Score};
use super::{Context, Node, to_strings};

/// The largest integer that a double holds exactly.
const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_991.0;
/// The relative error up to which upstream takes a double for an integer.
const INTEGER_TOLERANCE: f64 = 1e-9;
const STRUCTURAL_KEYWORDS: [&str; 7] =
    ["type", "description", "properties", "items", "additionalProperties", "default", "nullable"];

/// The constraints of one schema. Most schemas have none, so a node keeps them in an optional box.
pub struct Constraints {
    pub format: Option<Format>,
    /// A format that is checked in the schema's default, but not in objects.
    format_for_defaults: Option<Format>,
    pattern: Option<Pattern>,
    enum_values: Vec<Value>,
    required: Vec<String>,
    minimum: Option<Limit>,
    maximum: Option<Limit>,
    multiple_of: Option<f64>,
    length: Bounds,
    item_count: Bounds,
    property_count: Bounds,
    all_of: Vec<Node>,
    any_of: Vec<Node>,
    one_of: Vec<Node>,
    not: Option<Node>,
}

struct Pattern {
    source: String,
    compiled: OnceLock<Result<Regex, RegexError>>,
}

/// A `minimum` or a `maximum`.
#[derive(Clone, Copy)]
struct Limit {
    value: f64,
    exclusive: bool,
}

/// Inclusive bounds on a count.
#[derive(Clone, Copy)]
struct Bounds {
    min: Option<i64>,
    max: Option<i64>,
}

/// The junctors that choose among alternatives.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    AnyOf,
    OneOf,
}

/// The outcome of validating a value against one branch of a junctor.
struct BranchResult {
    score: Score,
    errors: FieldErrors,
}

impl Constraints {
    /// Returns `None` if `schema` describes only structure.
    pub fn compile(schema: &Value) -> Option<Box<Self>> {
        let is_structural = |keyword: &str| STRUCTURAL_KEYWORDS.contains(&keyword) || keyword.starts_with("x-");
        if schema.entries().all(|(keyword, _)| is_structural(keyword)) {
            return None;
        }
        let compile_nested = |nested| Node::compile_in(nested, Context::default());
        let junctor = |keyword: &str| schema[keyword].items().iter().map(compile_nested).collect();
        let limit = |keyword: &str, exclusive: &str| {
            schema[keyword].as_f64().map(|value| Limit { value, exclusive: schema[exclusive] == true })
        };
        let bounds = |min: &str, max: &str| Bounds { min: schema[min].as_i64(), max: schema[max].as_i64() };
        let pattern = schema["pattern"].as_str();
        Some(Box::new(Self {
            format: Format::named(schema["format"].text()),
            format_for_defaults: Format::for_defaults(schema["format"].text()),
            pattern: pattern.map(|source| Pattern { source: source.to_owned(), compiled: OnceLock::new() }),
            enum_values: schema["enum"].items().to_vec(),
            required: to_strings(&schema["required"]),
            minimum: limit("minimum", "exclusiveMinimum"),
            maximum: limit("maximum", "exclusiveMaximum"),
            multiple_of: schema["multipleOf"].as_f64(),
            length: bounds("minLength", "maxLength"),
            item_count: bounds("minItems", "maxItems"),
            property_count: bounds("minProperties", "maxProperties"),
            all_of: junctor("allOf"),
            any_of: junctor("anyOf"),
            one_of: junctor("oneOf"),
            not: schema.get("not").map(compile_nested),
        }))
    }

    /// Checks the keywords whose errors come before those of the value's fields or items.
    pub fn validate_before_children(&self, cursor: Cursor, errors: &mut FieldErrors) -> Score {
        let mut score = 0;
        if !cursor.value.is_null() {
            score += self.validate_junctors(cursor, errors);
        }
        match cursor.value {
            Value::String(text) => self.validate_string(text, cursor, errors),
            Value::Number(number) => self.validate_number(number, cursor, errors),
            _ => {}
        }
        if !cursor.value.is_array() {
            self.validate_enum(cursor, errors);
        }
        if let Value::Object(fields) = cursor.value {
            self.property_count.validate(fields.len(), "properties", cursor, errors);
        }
        score
    }

    /// Checks the keywords whose errors come after those of the value's fields or items.
    pub fn validate_after_children(&self, cursor: Cursor, errors: &mut FieldErrors) {
        match cursor.value {
            Value::Array(items) => {
                self.item_count.validate(items.len(), "items", cursor, errors);
                self.validate_enum(cursor, errors);
            }
            Value::Object(fields) => {
                for name in self.required.iter().filter(|name| !fields.contains_key(*name)) {
                    errors.required(cursor.field_name_of(&FieldPath::Field(cursor.path, name)), "");
                }
            }
            _ => {}
        }
    }

    fn validate_enum(&self, cursor: Cursor, errors: &mut FieldErrors) {
        let allowed = &self.enum_values;
        if allowed.is_empty() || allowed.iter().any(|allowed| matches_enum_value(cursor.value, allowed)) {
            return;
        }
        let display = |value: &Value| value.as_str().map_or_else(|| BadValue::json(value).to_string(), str::to_owned);
        let supported: Vec<_> = allowed.iter().map(display).collect();
        errors.unsupported(cursor.field_name(), cursor.value.clone(), &supported);
    }

    fn validate_string(&self, text: &str, cursor: Cursor, errors: &mut FieldErrors) {
        // Counting characters takes a pass over the string, so it is done only if there is a bound.
        let has_bounds = self.length.min.is_some() || self.length.max.is_some();
        let length = if has_bounds { text.chars().count() as i64 } else { 0 };
        if let Some(max) = self.length.max.filter(|max| length > *max) {
            errors.too_long(cursor.field_name(), usize::try_from(max).unwrap_or(0));
        } else if let Some(min) = self.length.min.filter(|min| length < *min) {
            cursor.report_should(format_args!("be at least {min} chars long"), errors);
        } else if let Some(pattern) = &self.pattern {
            pattern.validate(text, cursor, errors);
        }

        let format = match &self.format {
            None if cursor.is_in_default() => &self.format_for_defaults,
            format => format,
        };
        if let Some(format) = format
            && !format.accepts(text)
        {
            let detail = format!("{} in body must be of type {}: {}", cursor.path, format.name, Quoted(text));
            errors.type_invalid(cursor.field_name(), text, &detail);
        }
    }

    fn validate_number(&self, number: &Number, cursor: Cursor, errors: &mut FieldErrors) {
        if let Some(factor) = self.multiple_of {
            validate_multiple_of(number, factor, cursor, errors);
        }
        if let Some(minimum) = self.minimum {
            minimum.validate(number, Ordering::Greater, cursor, errors);
        }
        if let Some(maximum) = self.maximum {
            maximum.validate(number, Ordering::Less, cursor, errors);
        }
    }

    fn validate_junctors(&self, cursor: Cursor, errors: &mut FieldErrors) -> Score {
        let mut score = validate_choice(Choice::AnyOf, &self.any_of, cursor, errors);
        score += validate_choice(Choice::OneOf, &self.one_of, cursor, errors);
        score += validate_all_of(&self.all_of, cursor, errors);
        if let Some(negated) = &self.not
            && BranchResult::run(negated, cursor).errors.is_empty()
        {
            cursor.report_junctor("not validate the schema (not)", errors);
        }
        score
    }
}

impl Pattern {
    fn validate(&self, text: &str, cursor: Cursor, errors: &mut FieldErrors) {
        let source = &self.source;
        match self.compiled.get_or_init(|| Regex::new(source)) {
            Ok(regex) if regex.is_match(text) => {}
            Ok(_) => cursor.report_should(format_args!("match '{source}'"), errors),
            // Only a definition that another server stored can have a pattern that does not compile here.
            Err(error) => {
                cursor.report_should(format_args!("match '{source}, but pattern is invalid: {error}'"), errors)
            }
        }
    }
}

impl Limit {
    /// `allowed_side` is how a valid number compares with the limit.
    fn validate(self, number: &Number, allowed_side: Ordering, cursor: Cursor, errors: &mut FieldErrors) {
        let side = match number.as_i64() {
            // Upstream compares an integer with the whole part of the limit.
            Some(integer) => integer.cmp(&(self.value as i64)),
            None => number.as_f64().unwrap_or_default().total_cmp(&self.value),
        };
        if side == allowed_side || (side.is_eq() && !self.exclusive) {
            return;
        }
        let comparison = if allowed_side.is_gt() { "greater" } else { "less" };
        let or_equal = if self.exclusive { "" } else { "or equal to " };
        let limit = display_like(number, self.value);
        cursor.report_should(format_args!("be {comparison} than {or_equal}{limit}"), errors);
    }
}

impl Bounds {
    fn validate(self, count: usize, noun: &str, cursor: Cursor, errors: &mut FieldErrors) {
        if let Some(min) = self.min.filter(|min| (count as i64) < *min) {
            let detail = format!("{} in body should have at least {min} {noun}", cursor.path);
            errors.invalid(cursor.field_name(), count, detail);
        }
        if let Some(max) = self.max.filter(|max| count as i64 > *max) {
            errors.too_many(cursor.field_name(), count, usize::try_from(max).unwrap_or(0));
        }
    }
}

impl BranchResult {
    fn run(node: &Node, cursor: Cursor) -> Self {
        let mut errors = FieldErrors::default();
        let score = node.validate(cursor, &mut errors);
        Self { score, errors }
    }
}

fn validate_choice(choice: Choice, alternatives: &[Node], cursor: Cursor, errors: &mut FieldErrors) -> Score {
    let mut score = 0;
    let mut passed = 0;
    let mut best_failure: Option<BranchResult> = None;
    for alternative in alternatives {
        let branch = BranchResult::run(alternative, cursor);
        if branch.errors.is_empty() {
            passed += 1;
            score += branch.score;
            if choice == Choice::AnyOf {
                break;
            }
        } else if best_failure.as_ref().is_none_or(|best| branch.score > best.score) {
            best_failure = Some(branch);
        }
    }

    if passed > 1 {
        let requirement = format_args!("validate one and only one schema (oneOf). Found {passed} valid alternatives");
        cursor.report_junctor(requirement, errors);
    } else if passed == 0
        && let Some(failure) = best_failure
    {
        let requirement = match choice {
            Choice::AnyOf => "validate at least one schema (anyOf)",
            Choice::OneOf => "validate one and only one schema (oneOf). Found none valid",
        };
        cursor.report_junctor(requirement, errors);
        errors.append(failure.errors);
        score += failure.score;
    }
    score
}

fn validate_all_of(nodes: &[Node], cursor: Cursor, errors: &mut FieldErrors) -> Score {
    let mut score = 0;
    let mut failed = 0;
    for node in nodes {
        let branch = BranchResult::run(node, cursor);
        score += branch.score;
        if !branch.errors.is_empty() {
            failed += 1;
        }
        errors.append(branch.errors);
    }
    if failed > 0 {
        let suffix = if failed == nodes.len() { ". None validated" } else { "" };
        cursor.report_junctor(format_args!("validate all the schemas (allOf){suffix}"), errors);
    }
    score
}

fn validate_multiple_of(number: &Number, factor: f64, cursor: Cursor, errors: &mut FieldErrors) {
    // Upstream divides an integer by the whole part of the factor.
    let factor = if number.is_i64() { factor.trunc() } else { factor };
    if factor <= 0.0 {
        let displayed = display_like(number, factor);
        let detail = format!("factor MultipleOf declared for {} must be positive: {displayed}", cursor.path);
        errors.invalid(cursor.field_name(), factor, &detail);
        return;
    }
    let double = number.as_f64().unwrap_or_default();
    let is_multiple = match number.as_i64() {
        Some(integer) => integer % (factor as i64) == 0,
        None if factor < 1.0 => is_integer(1.0 / factor * double),
        None => is_integer(double / factor),
    };
    if !is_multiple {
        cursor.report_should(format_args!("be a multiple of {}", display_like(number, factor)), errors);
    }
}

/// Prints a limit or a factor as Go would, after converting it to the type of `number`.
fn display_like(number: &Number, operand: f64) -> String {
    if number.is_i64() {
        (operand as i64).to_string()
    } else {
        GoFloat(operand).to_string()
    }
}

/// Upstream first converts a number to the type of the allowed value, as Go does: to its whole part, or to the
/// character with that code point.
fn matches_enum_value(value: &Value, allowed: &Value) -> bool {
    match (value, allowed) {
        (Value::Null, _) => false,
        (Value::Number(number), Value::Number(allowed)) if number.is_f64() && allowed.is_i64() => {
            number.as_f64().map(f64::trunc) == allowed.as_f64()
        }
        (Value::Number(number), Value::String(allowed)) => {
            let character = number.as_u64().and_then(|code| char::from_u32(code.try_into().ok()?));
            character.is_some_and(|character| allowed.chars().eq([character]))
        }
        _ => value == allowed,
    }
}

/// Whether a double counts as an integer, with upstream's tolerance for the rounding of a division.
pub fn is_integer(number: f64) -> bool {
    let whole = number.trunc();
    let is_nearly_whole = number >= 1.0 && (number - whole) / (number + whole) < INTEGER_TOLERANCE;
    number.abs() <= MAX_EXACT_INTEGER && (number == whole || is_nearly_whole)
}
