//! The method `format` of strings, as in `'%d of %s'.format([count, name])`.
//!
//! A clause is `%`, an optional precision such as `.2`, and a letter that says how to write the next argument.

use super::overload::Implementation::Binary;
use super::overload::Library;
use super::scalar_text;
use super::strings::string_literal;
use crate::EvaluationError;
use crate::check::{Kind, Ty};
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 1000;
/// The work for writing an item of a list or a map, apart from its text.
const WORK_PER_ITEM: usize = 32;

pub(super) fn register(library: &mut Library) {
    library.method("string.format(list<dyn>) -> string", CostRule::Scan, Binary(format));
}

fn format(meter: &Meter, template: &Val, arguments: &Val) -> Outcome<'static> {
    let mut rest = template.as_str()?;
    let arguments = arguments.as_list()?;
    let mut result = String::new();
    let mut next_argument = 0;
    while !rest.is_empty() {
        match take_piece(&mut rest)? {
            Piece::Text(text) => result.push_str(text),
            Piece::Clause { style, precision } => {
                let argument = arguments.get(next_argument).ok_or_else(|| missing_argument(next_argument))??;
                next_argument += 1;
                let text = format_argument(style, precision, &argument, meter)?;
                meter.add_work(text.len())?;
                result.push_str(&text);
            }
        }
    }
    meter.new_string(result)
}

/// Checks a literal template against the types of its arguments, when the expression is compiled.
pub fn check_format(template: &str, argument_types: &[&Ty]) -> Result<()> {
    let mut rest = template;
    let mut clause_count = 0;
    while !rest.is_empty() {
        let Piece::Clause { style, .. } = take_piece(&mut rest)? else { continue };
        let ty = argument_types.get(clause_count).ok_or_else(|| missing_argument(clause_count))?;
        clause_count += 1;
        if let Ty::Object(object) = ty {
            return Err(style.type_error(object.name()));
        }
        if let Some(kind) = ty.kind() {
            style.check_kind(kind)?;
        }
    }
    let argument_count = argument_types.len();
    if clause_count < argument_count {
        let message =
            format!("too many arguments supplied to string.format (expected {clause_count}, got {argument_count})");
        return Err(failure(message));
    }
    Ok(())
}

fn missing_argument(index: usize) -> EvaluationError {
    failure(format!("index {index} out of range"))
}

enum Piece<'t> {
    Text(&'t str),
    Clause { style: Style, precision: usize },
}

/// What the letter of a clause asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    String,
    Decimal,
    FixedPoint,
    Scientific,
    Binary,
    LowerHex,
    UpperHex,
    Octal,
}

/// Takes the next piece from the start of a template.
fn take_piece<'t>(template: &mut &'t str) -> Result<Piece<'t>> {
    if let Some(after) = template.strip_prefix("%%") {
        *template = after;
        return Ok(Piece::Text("%"));
    }
    let Some(mut clause) = template.strip_prefix('%') else {
        let (text, after) = template.split_at(template.find('%').unwrap_or(template.len()));
        *template = after;
        return Ok(Piece::Text(text));
    };

    let invalid = |problem: &str| failure(format!("could not parse formatting clause: {problem}"));
    let mut precision = DEFAULT_PRECISION;
    if let Some(after_point) = clause.strip_prefix('.') {
        let (digits, after) = after_point.split_at(after_point.bytes().take_while(u8::is_ascii_digit).count());
        precision = match digits.parse() {
            Ok(precision) if precision <= MAX_PRECISION => precision,
            _ => return Err(invalid(&format!("the precision must be a number of at most {MAX_PRECISION}"))),
        };
        clause = after;
    }

    let letter = clause.chars().next().ok_or_else(|| failure("unexpected end of string"))?;
    let style =
        Style::from_letter(letter).ok_or_else(|| invalid(&format!("unrecognized formatting clause \"{letter}\"")))?;
    *template = &clause[letter.len_utf8()..];
    Ok(Piece::Clause { style, precision })
}

impl Style {
    fn from_letter(letter: char) -> Option<Self> {
        Some(match letter {
            's' => Self::String,
            'd' => Self::Decimal,
            'f' => Self::FixedPoint,
            'e' => Self::Scientific,
            'b' => Self::Binary,
            'x' => Self::LowerHex,
            'X' => Self::UpperHex,
            'o' => Self::Octal,
            _ => return None,
        })
    }

    fn check_kind(self, kind: Kind) -> Result<()> {
        let is_integer = matches!(kind, Kind::Int | Kind::Uint);
        let is_allowed = match self {
            Self::String => kind.is_comparable() || matches!(kind, Kind::Null | Kind::Type | Kind::List | Kind::Map),
            // The strings that are allowed are `NaN`, `Infinity` and `-Infinity`.
            Self::FixedPoint | Self::Scientific => matches!(kind, Kind::Double | Kind::String),
            Self::Binary => is_integer || kind == Kind::Bool,
            Self::LowerHex | Self::UpperHex => is_integer || matches!(kind, Kind::String | Kind::Bytes),
            Self::Decimal | Self::Octal => is_integer,
        };
        if is_allowed {
            Ok(())
        } else {
            Err(self.type_error(kind.type_name()))
        }
    }

    fn type_error(self, type_name: &str) -> EvaluationError {
        let rule = match self {
            Self::Decimal => "decimal clause can only be used on integers",
            Self::Octal => "octal clause can only be used on integers",
            Self::FixedPoint => "fixed-point clause can only be used on doubles",
            Self::Scientific => "scientific clause can only be used on doubles",
            Self::Binary => "only integers and bools can be formatted as binary",
            Self::LowerHex | Self::UpperHex => "only integers, byte buffers, and strings can be formatted as hex",
            Self::String => {
                "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, \
                 and timestamps"
            }
        };
        failure(format!("error during formatting: {rule}, was given {type_name}"))
    }
}

fn format_argument(style: Style, precision: usize, value: &Val, meter: &Meter) -> Result<String> {
    style.check_kind(value.kind())?;
    match style {
        Style::String => match value {
            Val::Bytes(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
            _ => scalar_text(value).map_or_else(|| format_as_literal(value, meter), Ok),
        },
        Style::FixedPoint | Style::Scientific => match value {
            Val::Double(number) if !number.is_finite() => Ok(number.to_string().replace("inf", "∞")),
            Val::Double(number) if style == Style::Scientific => Ok(format_scientific(*number, precision)),
            Val::Double(number) => Ok(format_fixed_point(*number, precision)),
            Val::String(text) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
                Ok(text.replace("Infinity", "∞"))
            }
            _ => Err(style.type_error("string")),
        },
        Style::UpperHex => Ok(format_digits(style, value)?.to_ascii_uppercase()),
        Style::Decimal | Style::Binary | Style::LowerHex | Style::Octal => format_digits(style, value),
    }
}

/// Writes an integer, a boolean, or the bytes of a string in the base of `style`.
fn format_digits(style: Style, value: &Val) -> Result<String> {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let in_base = |magnitude: u64| match style {
        Style::Binary => format!("{magnitude:b}"),
        Style::Octal => format!("{magnitude:o}"),
        Style::LowerHex | Style::UpperHex => format!("{magnitude:x}"),
        _ => magnitude.to_string(),
    };
    Ok(match value {
        Val::String(text) => hex(text.as_bytes()),
        Val::Bytes(bytes) => hex(bytes),
        Val::Bool(flag) => in_base(u64::from(*flag)),
        Val::Int(number) if *number < 0 => format!("-{}", in_base(number.unsigned_abs())),
        Val::Int(number) => in_base(number.unsigned_abs()),
        _ => in_base(value.as_uint()?),
    })
}

/// Writes a number with commas between the thousands, such as `1,234.50`, since upstream uses the American locale.
fn format_fixed_point(number: f64, precision: usize) -> String {
    let mut text = format!("{number:.precision$}");
    let digits_start = usize::from(text.starts_with('-'));
    let mut group_start = text.find('.').unwrap_or(text.len());
    while group_start > digits_start + 3 {
        group_start -= 3;
        text.insert(group_start, ',');
    }
    text
}

/// Writes a number such as `1.234500×10⁰³`. Upstream always gives six decimals, and takes the precision for a width.
fn format_scientific(number: f64, width: usize) -> String {
    const SUPERSCRIPTS: [char; 10] = ['⁰', '¹', '²', '³', '⁴', '⁵', '⁶', '⁷', '⁸', '⁹'];

    let plain = format!("{number:.6e}");
    let (mantissa, exponent) = plain.split_once('e').unwrap_or_default();
    let mut text = format!("{mantissa}×10");
    if exponent.starts_with('-') {
        text.push('⁻');
    }
    for digit in format!("{:0>2}", exponent.trim_start_matches('-')).bytes() {
        text.push(SUPERSCRIPTS[usize::from(digit - b'0')]);
    }
    format!("{text:>width$}")
}

/// Writes a value as `%s` does inside a list or a map, where it looks like a literal of CEL.
fn format_as_literal(value: &Val, meter: &Meter) -> Result<String> {
    Style::String.check_kind(value.kind())?;
    let plain = || scalar_text(value).unwrap_or_default();
    let text = match value {
        Val::Null => "null".to_owned(),
        Val::Double(number) if number.is_finite() => format!("{number:.6}"),
        Val::Double(_) | Val::String(_) => string_literal(&plain()),
        Val::Bytes(bytes) => format!("b{}", string_literal(&String::from_utf8_lossy(bytes))),
        Val::Duration(_) => format!("duration(\"{}\")", plain()),
        Val::Timestamp(_) => format!("timestamp(\"{}\")", plain()),
        Val::List(list) => {
            let items: Result<Vec<_>> = list.iter().map(|item| format_as_literal(&item?, meter)).collect();
            format!("[{}]", items?.join(", "))
        }
        Val::Map(map) => {
            let mut entries = Vec::new();
            for (key, value) in map.iter() {
                entries.push((format_as_literal(&key, meter)?, format_as_literal(&value?, meter)?));
            }
            entries.sort();
            let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{key}:{value}")).collect();
            format!("{{{}}}", entries.join(", "))
        }
        _ => plain(),
    };
    meter.add_work(WORK_PER_ITEM + text.len())?;
    Ok(text)
}
