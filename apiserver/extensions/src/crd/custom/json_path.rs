//! Kubernetes' dialect of JSONPath, as printer columns use it.
//!
//! It is not that of RFC 9535: a name runs up to the next delimiter, `\.` is a dot within one, and a filter is a single
//! comparison that a missing value fails.

use std::cmp::Ordering;

use keelson_model::ValueExt;
use serde_json::Value;

const MAX_STEPS: usize = 100;
/// How many values one cell may look at. Consecutive wildcards and `..` multiply the work.
const MAX_VISITS: usize = 1_000_000;
const DELIMITERS: [char; 10] = ['.', ',', '[', ']', '$', '@', '{', '}', ' ', '\t'];
/// The operators of a filter. The longer ones come first, so that `<=` is not read as `<`.
const OPERATORS: [(&str, Operator); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

type Operator = fn(Ordering) -> bool;

/// A parsed path.
pub struct JsonPath {
    steps: Vec<Step>,
}

enum Step {
    Field(String),
    /// Every field or item.
    Wildcard,
    /// The value, and every one within it.
    RecursiveDescent,
    /// A range of a list's items. A negative index counts from the end.
    Slice {
        start: i64,
        end: Option<i64>,
        stride: usize,
    },
    Union(Vec<JsonPath>),
    /// The items for which `left` exists and, if there is a comparison, passes it.
    Filter {
        left: Operand,
        comparison: Option<(Operator, Operand)>,
    },
}

enum Operand {
    Path(JsonPath),
    Literal(Value),
}

impl JsonPath {
    /// Returns `None` for a path that is malformed or too long.
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        while let Some(first) = text.chars().next() {
            text = &text[first.len_utf8()..];
            match first {
                ' ' | '$' | '@' => {}
                '.' if text.starts_with('.') => {
                    steps.push(Step::RecursiveDescent);
                    // The second dot begins the next step, unless that step is in brackets.
                    if text.starts_with(".[") {
                        text = &text[1..];
                    }
                }
                '.' => steps.push(take_field_step(&mut text)),
                '[' => {
                    let terminator = if text.starts_with("?(") { ")]" } else { "]" };
                    let (inside, rest) = text.split_once(terminator)?;
                    text = rest;
                    steps.extend(parse_brackets(inside)?);
                }
                _ => return None,
            }
        }
        (steps.len() <= MAX_STEPS).then_some(Self { steps })
    }

    /// The first value that the path selects.
    pub fn first<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        find(&self.steps, value, &mut 0)
    }
}

/// Consumes a name, up to the next delimiter that is not escaped.
fn take_field_step(text: &mut &str) -> Step {
    let mut name = String::new();
    let mut characters = text.chars();
    while let Some(next) = characters.next().filter(|next| !DELIMITERS.contains(next)) {
        name.extend(if next == '\\' { characters.next() } else { Some(next) });
        *text = characters.as_str();
    }
    if name == "*" { Step::Wildcard } else { Step::Field(name) }
}

fn parse_brackets(inside: &str) -> Option<Vec<Step>> {
    if let Some(test) = inside.strip_prefix("?(") {
        return parse_filter(test).map(|step| vec![step]);
    }
    if inside.contains(',') {
        let choices = inside.split(',').map(|choice| parse_brackets(choice.trim()).map(|steps| JsonPath { steps }));
        return Some(vec![Step::Union(choices.collect::<Option<_>>()?)]);
    }
    if let Some(name) = inside.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        // Upstream reads a quoted name as a path, so a dot in it needs its backslash too.
        return JsonPath::parse(&format!(".{name}")).map(|path| path.steps);
    }
    Some(vec![parse_slice(inside)?])
}

/// Reads `*`, an index, or `start:end:stride`, any part of which may be left out.
fn parse_slice(text: &str) -> Option<Step> {
    let mut parts = Vec::new();
    for part in text.split(':') {
        let is_omitted = part.is_empty() || text == "*";
        parts.push(if is_omitted { None } else { Some(part.parse::<i64>().ok()?) });
    }
    let (start, end, stride) = match parts[..] {
        [None] => (None, None, 1),
        [Some(-1)] => (Some(-1), None, 1),
        [Some(index)] => (Some(index), index.checked_add(1), 1),
        [start, end] | [start, end, None] => (start, end, 1),
        [start, end, Some(stride @ 1..)] => (start, end, usize::try_from(stride).ok()?),
        _ => return None,
    };
    Some(Step::Slice { start: start.unwrap_or(0), end, stride })
}

fn parse_filter(text: &str) -> Option<Step> {
    let Some(position) = text.find(['=', '!', '<', '>']) else {
        return Some(Step::Filter { left: parse_operand(text)?, comparison: None });
    };
    let (left, rest) = text.split_at(position);
    let (operator, right) =
        OPERATORS.iter().find_map(|(sign, operator)| Some((*operator, rest.strip_prefix(sign)?)))?;
    Some(Step::Filter { left: parse_operand(left)?, comparison: Some((operator, parse_operand(right)?)) })
}

fn parse_operand(text: &str) -> Option<Operand> {
    let text = text.trim();
    match text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(word) => Some(Operand::Literal(word.into())),
        None if text.starts_with(['@', '.']) => JsonPath::parse(text).map(Operand::Path),
        None => text.parse().ok().map(Operand::Literal),
    }
}

/// Searches depth first for the first value that `steps` select. `visits` counts the values looked at so far.
fn find<'a>(steps: &[Step], value: &'a Value, visits: &mut usize) -> Option<&'a Value> {
    *visits += 1;
    let Some((step, rest)) = steps.split_first() else {
        return Some(value);
    };
    if *visits > MAX_VISITS {
        return None;
    }
    let mut children = value.items().iter().chain(value.entries().map(|(_, child)| child));
    match step {
        Step::Field(name) => find(rest, value.get(name)?, visits),
        Step::Wildcard => children.find_map(|child| find(rest, child, visits)),
        Step::RecursiveDescent => {
            find(rest, value, visits).or_else(|| children.find_map(|child| find(steps, child, visits)))
        }
        Step::Slice { start, end, stride } => {
            let items = value.as_array()?;
            let position =
                |index: i64| usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok();
            let chosen = items.get(position(*start)?..end.map_or(Some(items.len()), position)?)?;
            chosen.iter().step_by(*stride).find_map(|item| find(rest, item, visits))
        }
        Step::Union(choices) => {
            choices.iter().find_map(|choice| find(rest, find(&choice.steps, value, visits)?, visits))
        }
        Step::Filter { left, comparison } => value.items().iter().find_map(|item| {
            let found = left.evaluate(item, visits)?;
            let passes = match comparison {
                Some((operator, right)) => operator(compare(found, right.evaluate(item, visits)?)?),
                None => true,
            };
            if passes { find(rest, item, visits) } else { None }
        }),
    }
}

impl Operand {
    fn evaluate<'a>(&'a self, item: &'a Value, visits: &mut usize) -> Option<&'a Value> {
        match self {
            Self::Path(path) => find(&path.steps, item, visits),
            Self::Literal(value) => Some(value),
        }
    }
}

fn compare(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_match_is_found() {
        let object =
            json!({"a-b": {"x.io/y": 1}, "list": [{"k": "p", "n": 2}, {"n": 3}, {"k": "q", "n": 4, "on": true}]});
        for (path, expected) in [
            (r".a-b.x\.io/y", Some(1)),
            (r".a-b['x\.io/y']", Some(1)),
            (".a-b.*", Some(1)),
            (".list[*].n", Some(2)),
            (".list[-1].n", Some(4)),
            (".list[1:].n", Some(3)),
            (".list[7,1].n", Some(3)),
            ("..n", Some(2)),
            (r#".list[?(@.k=="q")].n"#, Some(4)),
            (".list[?(@.k != 'p')].n", Some(4)),
            (".list[?(@.n>2)].n", Some(3)),
            (".list[?(@.on)].n", Some(4)),
            (".list[3].n", None),
            (".absent.n", None),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().first(&object).and_then(Value::as_i64), expected, "{path}");
        }
        assert!(
            [".a[", ".a[x]", ".a[?(@.b = 1)]", ".a b", &".a".repeat(101)]
                .iter()
                .all(|path| JsonPath::parse(path).is_none())
        );
    }
}
