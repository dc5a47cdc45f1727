//! Checks a value against OpenAPI's keywords.
//!
//! On an update, the faults of a part that has not changed are forgiven. That is called ratcheting.

use std::fmt::Display;

use keelson_model::FieldPath;
use keelson_model::go_format::{BadValue, GoFloat, Quoted};
use keelson_model::status::FieldErrors;
use serde_json::{Map, Number, Value};

use super::{Bounds, Constraints, Node, Others, Past};

/// The largest integer that a double holds exactly.
const MAX_EXACT: f64 = 9_007_199_254_740_991.0;

/// What is being checked.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Object,
    Status,
    /// A schema's default, by its place in the definition.
    Default(&'a str),
}

/// One value under check.
#[derive(Clone, Copy)]
struct Spot<'a> {
    subject: Subject<'a>,
    value: &'a Value,
    past: Option<Past<'a>>,
    trail: &'a FieldPath<'a>,
}

impl Node {
    pub fn check_values(&self, subject: Subject, value: &Value, past: Option<Past>, errors: &mut FieldErrors) {
        self.check_part(Spot { subject, value, past, trail: &FieldPath::ROOT }, errors);
    }

    /// Like the other checks it gives a score for how much of the schema was reached, by which the nearest of several
    /// failed alternatives is chosen.
    fn check_part(&self, spot: Spot, errors: &mut FieldErrors) -> usize {
        let mut own = FieldErrors::default();
        let score = self.check(spot, &mut own);
        if !own.is_empty() && !spot.past.is_some_and(|past| past.unchanged(spot.value)) {
            errors.append(own);
        }
        score
    }

    fn check(&self, spot: Spot, errors: &mut FieldErrors) -> usize {
        let mut score = 5 + usize::from(self.check_type(spot, errors));
        let constraints = self.constraints.as_deref();
        if let Some(constraints) = constraints {
            score += constraints.check_before_parts(spot, errors);
        }
        match (spot.value, self.items()) {
            (Value::Object(fields), _) => score += self.check_fields(fields, spot, errors),
            (Value::Array(items), Some(node)) => {
                let before = spot.past.and_then(Past::items);
                for (index, value) in items.iter().enumerate() {
                    let past = before.as_ref().and_then(|before| before.find(value));
                    score += node
                        .check_part(Spot { value, past, trail: &FieldPath::Index(spot.trail, index), ..spot }, errors);
                }
            }
            _ => {}
        }
        if let Some(constraints) = constraints {
            constraints.check_after_parts(spot, errors);
        }
        score
    }

    fn check_fields(&self, fields: &Map<String, Value>, spot: Spot, errors: &mut FieldErrors) -> usize {
        let mut score = 0;
        for (name, value) in fields {
            if let Some(node) = self.field(name) {
                // These two change with the version that is asked for, so they are never forgiven.
                let names_kind = matches!((spot.trail, name.as_str()), (FieldPath::Root(_), "apiVersion" | "kind"));
                let past = spot.past.filter(|_| !names_kind).and_then(|past| past.field(name));
                score +=
                    node.check_part(Spot { value, past, trail: &FieldPath::Field(spot.trail, name), ..spot }, errors);
            } else if matches!(self.others, Others::Refused) {
                let why = format!("{} in body is a forbidden property", FieldPath::Field(spot.trail, name));
                errors.invalid(spot.field(), name.as_str(), &why);
            }
        }
        score
    }

    fn check_type(&self, spot: Spot, errors: &mut FieldErrors) -> bool {
        let either = self.int_or_string && !matches!(spot.subject, Subject::Default(_));
        let wanted = if either { "integer,string" } else { &self.kind };
        let found = match spot.value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_i64() => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let format = self.constraints.as_ref().and_then(|constraints| constraints.format.as_ref());
        let formatted = format.is_some();
        let fits = match (found, wanted) {
            ("null", _) => self.nullable || wanted.is_empty(),
            ("integer" | "string", "integer,string") | ("integer", "number") => true,
            ("number", "integer" | "integer,string") => spot.value.as_f64().is_some_and(is_whole),
            // Upstream leaves these to the format, which looks only at strings.
            ("string" | "array", "" | "string" | "array" | "object" | "boolean") if formatted => true,
            _ => found == wanted || wanted.is_empty() && !formatted,
        };
        if !fits {
            // Where there is a format, upstream compares formats, and only a number has one.
            let (wanted, found) = match (format, found) {
                (Some(format), "integer") => (&*format.name, "int64"),
                (Some(format), "number") => (&*format.name, "float64"),
                (Some(format), "boolean" | "object") => (&*format.name, ""),
                _ => (wanted, found),
            };
            let why = format_args!("{} in body must be of type {wanted}: {found:?}", spot.trail);
            errors.type_invalid(spot.field(), found, why);
        }
        fits
    }
}

impl Constraints {
    /// The keywords whose causes come before those of the value's fields or items.
    fn check_before_parts(&self, spot: Spot, errors: &mut FieldErrors) -> usize {
        let score = if spot.value.is_null() {
            0
        } else {
            self.check_junctors(spot, errors)
        };
        match spot.value {
            Value::String(text) => self.check_text(text, spot, errors),
            Value::Number(number) => self.check_number(number, spot, errors),
            _ => {}
        }
        if !spot.value.is_array() {
            self.check_choices(spot, errors);
        }
        if let Value::Object(fields) = spot.value {
            self.property_count.check(fields.len(), "properties", spot, errors);
        }
        score
    }

    fn check_after_parts(&self, spot: Spot, errors: &mut FieldErrors) {
        match spot.value {
            Value::Array(items) => {
                self.item_count.check(items.len(), "items", spot, errors);
                self.check_choices(spot, errors);
            }
            Value::Object(fields) => {
                for name in self.required.iter().filter(|name| !fields.contains_key(*name)) {
                    errors.required(Spot { trail: &FieldPath::Field(spot.trail, name), ..spot }.field(), "");
                }
            }
            _ => {}
        }
    }

    fn check_choices(&self, spot: Spot, errors: &mut FieldErrors) {
        if self.choices.is_empty() || self.choices.iter().any(|choice| is_choice(spot.value, choice)) {
            return;
        }
        let word = |choice: &Value| choice.as_str().map_or_else(|| BadValue::json(choice).to_string(), str::to_owned);
        errors.unsupported(spot.field(), spot.value.clone(), &self.choices.iter().map(word).collect::<Vec<_>>());
    }

    fn check_text(&self, text: &str, spot: Spot, errors: &mut FieldErrors) {
        let length = if self.length.min.or(self.length.max).is_some() {
            text.chars().count() as i64
        } else {
            0
        };
        if let Some(max) = self.length.max.filter(|max| length > *max) {
            errors.too_long(spot.field(), usize::try_from(max).unwrap_or(0));
        } else if let Some(min) = self.length.min.filter(|min| length < *min) {
            spot.should(format_args!("be at least {min} chars long"), errors);
        } else if let Some((source, compiled)) = &self.pattern {
            match compiled.get_or_init(|| keelson_cel::Regex::new(source)) {
                Ok(regex) if regex.is_match(text) => {}
                Ok(_) => spot.should(format_args!("match '{source}'"), errors),
                // Only a definition that another server stored can have such a pattern.
                Err(why) => spot.should(format_args!("match '{source}, but pattern is invalid: {why}'"), errors),
            }
        }
        let early = self.format_of_defaults.as_ref().filter(|_| matches!(spot.subject, Subject::Default(_)));
        if let Some(format) = self.format.as_ref().or(early).filter(|format| !format.accepts(text)) {
            let why = format!("{} in body must be of type {}: {}", spot.trail, format.name, Quoted(text));
            errors.type_invalid(spot.field(), text, &why);
        }
    }

    fn check_number(&self, number: &Number, spot: Spot, errors: &mut FieldErrors) {
        let double = number.as_f64().unwrap_or_default();
        // Upstream compares an integer with the whole part of a limit or a factor.
        let compare = |limit: f64| number.as_i64().map_or(double.total_cmp(&limit), |whole| whole.cmp(&(limit as i64)));
        let shown = |limit: f64| {
            if number.is_i64() {
                (limit as i64).to_string()
            } else {
                GoFloat(limit).to_string()
            }
        };
        if let Some(factor) = self.multiple_of {
            let factor = if number.is_i64() { factor.trunc() } else { factor };
            let divides = match number.as_i64() {
                _ if factor <= 0.0 => false,
                Some(whole) => whole % (factor as i64) == 0,
                _ if factor < 1.0 => is_whole(1.0 / factor * double),
                _ => is_whole(double / factor),
            };
            if factor <= 0.0 {
                let why = format!("factor MultipleOf declared for {} must be positive: {}", spot.trail, shown(factor));
                errors.invalid(spot.field(), factor, &why);
            } else if !divides {
                spot.should(format_args!("be a multiple of {}", shown(factor)), errors);
            }
        }
        for (limit, side, word) in [(self.minimum, 1, "greater"), (self.maximum, -1, "less")] {
            if let Some((limit, exclusive)) = limit
                && compare(limit) as i8 * side < i8::from(exclusive)
            {
                spot.should(
                    format_args!("be {word} than {}{}", if exclusive { "" } else { "or equal to " }, shown(limit)),
                    errors,
                );
            }
        }
    }

    fn check_junctors(&self, spot: Spot, errors: &mut FieldErrors) -> usize {
        let attempt = |node: &Node| {
            let mut faults = FieldErrors::default();
            (node.check(spot, &mut faults), faults)
        };
        let mut score = 0;
        for (nodes, exclusive) in [(&self.any_of, false), (&self.one_of, true)] {
            let mut passed = 0;
            let mut nearest = None::<(usize, FieldErrors)>;
            for (reached, faults) in nodes.iter().map(attempt) {
                if faults.is_empty() {
                    (passed, score) = (passed + 1, score + reached);
                    if !exclusive {
                        break;
                    }
                } else if nearest.as_ref().is_none_or(|nearest| reached > nearest.0) {
                    nearest = Some((reached, faults));
                }
            }
            match (passed, nearest) {
                (0, Some((reached, faults))) => {
                    let one = "validate one and only one schema (oneOf). Found none valid";
                    spot.must(if exclusive { one } else { "validate at least one schema (anyOf)" }, errors);
                    errors.append(faults);
                    score += reached;
                }
                (0 | 1, _) => {}
                _ => spot.must(
                    format_args!("validate one and only one schema (oneOf). Found {passed} valid alternatives"),
                    errors,
                ),
            }
        }
        let mut failed = 0;
        for (reached, faults) in self.all_of.iter().map(attempt) {
            score += reached;
            failed += usize::from(!faults.is_empty());
            errors.append(faults);
        }
        if failed > 0 {
            let none = if failed == self.all_of.len() { ". None validated" } else { "" };
            spot.must(format_args!("validate all the schemas (allOf){none}"), errors);
        }
        if self.not.as_ref().is_some_and(|node| attempt(node).1.is_empty()) {
            spot.must("not validate the schema (not)", errors);
        }
        score
    }
}

impl Bounds {
    fn check(self, count: usize, noun: &str, spot: Spot, errors: &mut FieldErrors) {
        if let Some(min) = self.min.filter(|min| (count as i64) < *min) {
            errors.invalid(spot.field(), count, format!("{} in body should have at least {min} {noun}", spot.trail));
        }
        if let Some(max) = self.max.filter(|max| count as i64 > *max) {
            errors.too_many(spot.field(), count, usize::try_from(max).unwrap_or(0));
        }
    }
}

impl Spot<'_> {
    fn start(&self) -> FieldPath<'_> {
        FieldPath::Root(match self.subject {
            Subject::Object => "",
            Subject::Status => "status",
            Subject::Default(place) => place,
        })
    }

    fn field(&self) -> String {
        match (self.start(), self.trail) {
            (start, FieldPath::Root(_)) => start.to_string_or_nil(),
            (FieldPath::Root(""), trail) => trail.to_string(),
            (start, trail) => format!("{start}.{trail}"),
        }
    }

    fn should(&self, what: impl Display, errors: &mut FieldErrors) {
        errors.invalid(self.field(), self.value.clone(), format!("{} in body should {what}", self.trail));
    }

    /// A junctor's verdict names its place only in the message.
    fn must(&self, what: impl Display, errors: &mut FieldErrors) {
        errors.invalid(
            self.start().to_string_or_nil(),
            "",
            format_args!("{} must {what}", Quoted(&self.trail.to_string())),
        );
    }
}

/// Upstream first converts a number to the type of the choice, as Go does: to its whole part, or to the character that
/// has it as its code.
fn is_choice(value: &Value, choice: &Value) -> bool {
    match (value, choice) {
        (Value::Null, _) => false,
        (Value::Number(number), Value::Number(whole)) if number.is_f64() && whole.is_i64() => {
            number.as_f64().map(f64::trunc) == whole.as_f64()
        }
        (Value::Number(number), Value::String(text)) => {
            let character = number.as_u64().and_then(|code| char::from_u32(code.try_into().ok()?));
            character.is_some_and(|character| text.chars().eq([character]))
        }
        _ => value == choice,
    }
}

/// With upstream's tolerance for what division loses.
fn is_whole(number: f64) -> bool {
    let below = number.trunc();
    number.abs() <= MAX_EXACT && (number == below || number >= 1.0 && (number - below) / (number + below) < 1e-9)
}
