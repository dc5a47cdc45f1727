//! Kubernetes' dialect of JSONPath, as printer columns use it.
//!
//! It is not that of RFC 9535: a name runs up to the next delimiter, `\.` is a dot within one, and a filter is a single
//! comparison that a missing value fails.

use std::cmp::Ordering;

use keelson_model::ValueExt;
use serde_json::Value;

const MAX_STEPS: usize = 100;
/// How many values one cell may look at. Wildcards and `..` in a row multiply.
const MAX_VISITS: usize = 1_000_000;
const DELIMITERS: [char; 10] = ['.', ',', '[', ']', '$', '@', '{', '}', ' ', '\t'];
/// The longer ones come first.
const OPERATORS: [(&str, Operator); 6] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

type Operator = fn(Ordering) -> bool;

pub struct JsonPath(Vec<Step>);

enum Step {
    Field(String),
    /// Every field or item.
    Each,
    /// The value, and every one within it.
    Descend,
    /// Counted from the end if negative.
    Slice(i64, Option<i64>, usize),
    Union(Vec<JsonPath>),
    Filter(Operand, Option<(Operator, Operand)>),
}

enum Operand {
    Path(JsonPath),
    Literal(Value),
}

impl JsonPath {
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        while let Some(first) = text.chars().next() {
            text = &text[first.len_utf8()..];
            match first {
                ' ' | '$' | '@' => {}
                '.' if text.starts_with('.') => {
                    steps.push(Step::Descend);
                    text = text.strip_prefix(".[").map_or(text, |_| &text[1..]);
                }
                '.' => steps.push(field(&mut text)),
                '[' => {
                    let inside;
                    (inside, text) = if text.starts_with("?(") {
                        text.split_once(")]")
                    } else {
                        text.split_once(']')
                    }?;
                    steps.extend(bracketed(inside)?);
                }
                _ => return None,
            }
        }
        (steps.len() <= MAX_STEPS).then_some(Self(steps))
    }

    pub fn first<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        find(&self.0, value, &mut 0)
    }
}

fn field(text: &mut &str) -> Step {
    let mut name = String::new();
    let mut characters = text.chars();
    while let Some(next) = characters.next().filter(|next| !DELIMITERS.contains(next)) {
        name.extend(if next == '\\' { characters.next() } else { Some(next) });
        *text = characters.as_str();
    }
    if name == "*" { Step::Each } else { Step::Field(name) }
}

fn bracketed(inside: &str) -> Option<Vec<Step>> {
    if let Some(test) = inside.strip_prefix("?(") {
        return filter(test).map(|step| vec![step]);
    }
    if inside.contains(',') {
        let choices = inside.split(',').map(|choice| bracketed(choice.trim()).map(JsonPath));
        return Some(vec![Step::Union(choices.collect::<Option<_>>()?)]);
    }
    if let Some(name) = inside.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        // Upstream reads a quoted name as a path, so a dot in it needs its backslash too.
        return JsonPath::parse(&format!(".{name}")).map(|path| path.0);
    }
    let number = |part: &str| {
        if part.is_empty() || inside == "*" {
            Some(None)
        } else {
            part.parse().ok().map(Some)
        }
    };
    Some(vec![match inside.split(':').map(number).collect::<Option<Vec<Option<i64>>>>()?[..] {
        [Some(-1)] => Step::Slice(-1, None, 1),
        [Some(index)] => Step::Slice(index, index.checked_add(1), 1),
        [None] => Step::Slice(0, None, 1),
        [start, end] | [start, end, None] => Step::Slice(start.unwrap_or(0), end, 1),
        [start, end, Some(stride @ 1..)] => Step::Slice(start.unwrap_or(0), end, usize::try_from(stride).ok()?),
        _ => return None,
    }])
}

fn filter(test: &str) -> Option<Step> {
    let Some(at) = test.find(['=', '!', '<', '>']) else {
        return Some(Step::Filter(operand(test)?, None));
    };
    let (left, rest) = test.split_at(at);
    let (holds, right) = OPERATORS.iter().find_map(|(sign, holds)| Some((*holds, rest.strip_prefix(sign)?)))?;
    Some(Step::Filter(operand(left)?, Some((holds, operand(right)?))))
}

fn operand(text: &str) -> Option<Operand> {
    let text = text.trim();
    match text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
        Some(word) => Some(Operand::Literal(word.into())),
        None if text.starts_with(['@', '.']) => JsonPath::parse(text).map(Operand::Path),
        None => text.parse().ok().map(Operand::Literal),
    }
}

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
        Step::Each => children.find_map(|child| find(rest, child, visits)),
        Step::Descend => find(rest, value, visits).or_else(|| children.find_map(|child| find(steps, child, visits))),
        Step::Slice(start, end, stride) => {
            let items = value.as_array()?;
            let position =
                |index: i64| usize::try_from(if index < 0 { index + items.len() as i64 } else { index }).ok();
            let chosen = items.get(position(*start)?..end.map_or(Some(items.len()), position)?)?;
            chosen.iter().step_by(*stride).find_map(|item| find(rest, item, visits))
        }
        Step::Union(choices) => choices.iter().find_map(|choice| find(rest, find(&choice.0, value, visits)?, visits)),
        Step::Filter(left, comparison) => value.items().iter().find_map(|item| {
            let found = left.of(item, visits)?;
            let passes = match comparison {
                Some((holds, right)) => holds(compare(found, right.of(item, visits)?)?),
                None => true,
            };
            passes.then(|| find(rest, item, visits))?
        }),
    }
}

impl Operand {
    fn of<'a>(&'a self, item: &'a Value, visits: &mut usize) -> Option<&'a Value> {
        match self {
            Self::Path(path) => find(&path.0, item, visits),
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
