//! `'%d of %s'.format([n, name])`.

use super::strings::quoted;
use super::{Table, plain_text};
use crate::EvaluationError;
use crate::check::{Kind, Ty};
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val, fail};

const MAX_PRECISION: usize = 1000;

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Scan, "string:format(list<dyn>) string", format);
}

enum Piece<'f> {
    Text(&'f str),
    /// The letter, and the digits after the point.
    Clause(char, usize),
}

fn next_piece<'f>(rest: &mut &'f str) -> Result<Piece<'f>, EvaluationError> {
    let Some(clause) = rest.strip_prefix('%') else {
        let (text, after) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
        *rest = after;
        return Ok(Piece::Text(text));
    };
    if let Some(after) = clause.strip_prefix('%') {
        *rest = after;
        return Ok(Piece::Text("%"));
    }
    let wrong = |why: &str| fail(format!("could not parse formatting clause: {why}"));
    let (precision, clause) = match clause.strip_prefix('.') {
        Some(digits) => {
            let (digits, after) = digits.split_at(digits.bytes().take_while(u8::is_ascii_digit).count());
            let precision = digits.parse().ok().filter(|precision| *precision <= MAX_PRECISION);
            (precision.ok_or_else(|| wrong("the precision must be a number of at most 1000"))?, after)
        }
        None => (6, clause),
    };
    let letter = clause.chars().next().ok_or_else(|| fail("unexpected end of string"))?;
    *rest = clause
        .strip_prefix(['s', 'd', 'f', 'e', 'b', 'x', 'X', 'o'])
        .ok_or_else(|| wrong(&format!("unrecognized formatting clause \"{letter}\"")))?;
    Ok(Piece::Clause(letter, precision))
}

fn suits(letter: char, kind: Kind) -> Result<(), EvaluationError> {
    let whole = matches!(kind, Kind::Int | Kind::Uint);
    let suits = match letter {
        's' => kind.is_ordered() || matches!(kind, Kind::Null | Kind::Type | Kind::List | Kind::Map),
        'f' | 'e' => matches!(kind, Kind::Double | Kind::String),
        'b' => whole || kind == Kind::Bool,
        'x' | 'X' => whole || matches!(kind, Kind::String | Kind::Bytes),
        _ => whole,
    };
    if suits { Ok(()) } else { Err(unsuited(letter, kind.name())) }
}

fn unsuited(letter: char, name: &str) -> EvaluationError {
    let rule = match letter {
        'd' => "decimal clause can only be used on integers",
        'o' => "octal clause can only be used on integers",
        'f' => "fixed-point clause can only be used on doubles",
        'e' => "scientific clause can only be used on doubles",
        'b' => "only integers and bools can be formatted as binary",
        'x' | 'X' => "only integers, byte buffers, and strings can be formatted as hex",
        _ => {
            "string clause can only be used on strings, bools, bytes, ints, doubles, maps, lists, types, durations, \
              and timestamps"
        }
    };
    fail(format!("error during formatting: {rule}, was given {name}"))
}

/// Checks a literal format against the types of its arguments.
pub fn check_format(mut format: &str, types: &[&Ty]) -> Result<(), EvaluationError> {
    fn printable(letter: char, ty: &Ty) -> Result<(), EvaluationError> {
        match (ty, ty.kind()) {
            (Ty::Object(_), _) => Err(unsuited(letter, &ty.to_string())),
            (_, kind) => kind.map_or(Ok(()), |kind| suits(letter, kind)),
        }
    }
    let mut used = 0;
    while !format.is_empty() {
        if let Piece::Clause(letter, _) = next_piece(&mut format)? {
            printable(letter, types.get(used).ok_or_else(|| fail(format!("index {used} out of range")))?)?;
            used += 1;
        }
    }
    if used < types.len() {
        return Err(fail(format!(
            "too many arguments supplied to string.format (expected {used}, got {})",
            types.len()
        )));
    }
    Ok(())
}

fn format<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let mut rest = arguments[0].text()?;
    let values = arguments[1].list()?;
    let mut out = String::new();
    let mut used = 0;
    while !rest.is_empty() {
        match next_piece(&mut rest)? {
            Piece::Text(text) => out += text,
            Piece::Clause(letter, precision) => {
                let value = values.get(used).ok_or_else(|| fail(format!("index {used} out of range")))??;
                let text = clause(letter, precision, &value, meter)?;
                meter.work(text.len())?;
                out += &text;
                used += 1;
            }
        }
    }
    meter.text(out)
}

fn clause(letter: char, precision: usize, value: &Val, meter: &Meter) -> Result<String, EvaluationError> {
    suits(letter, value.kind())?;
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let text = match (letter, value) {
        ('s', Val::Bytes(bytes)) => String::from_utf8_lossy(bytes).into_owned(),
        ('s', _) => match plain_text(value) {
            Some(text) => text,
            None => member(value, meter)?,
        },
        ('f' | 'e', Val::String(text)) if matches!(&**text, "NaN" | "Infinity" | "-Infinity") => {
            text.replace("Infinity", "∞")
        }
        ('f' | 'e', _) => real(letter, precision, value.double().map_err(|_| unsuited(letter, "string"))?),
        (_, Val::String(text)) => hex(text.as_bytes()),
        (_, Val::Bytes(bytes)) => hex(bytes),
        (_, Val::Bool(value)) => u8::from(*value).to_string(),
        (_, Val::Int(number)) if *number < 0 => format!("-{}", digits(letter, number.unsigned_abs())),
        (_, Val::Int(number)) => digits(letter, number.unsigned_abs()),
        _ => digits(letter, value.uint()?),
    };
    Ok(if letter == 'X' { text.to_ascii_uppercase() } else { text })
}

fn digits(letter: char, number: u64) -> String {
    match letter {
        'b' => format!("{number:b}"),
        'o' => format!("{number:o}"),
        'x' | 'X' => format!("{number:x}"),
        _ => number.to_string(),
    }
}

/// As American typesetting has it: `1,234.50` and `1.234500×10⁰³`.
fn real(letter: char, precision: usize, number: f64) -> String {
    if !number.is_finite() {
        return number.to_string().replace("inf", "∞");
    } else if letter == 'e' {
        // Upstream takes the precision for a width here.
        let text = format!("{number:.6e}");
        let (digits, power) = text.split_once('e').unwrap_or_default();
        let raised = |sign| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth((sign as usize).wrapping_sub('0' as usize)).unwrap_or('⁻');
        let (minus, power) = power.split_at(power.starts_with('-').into());
        let power: String = format!("{minus}{power:0>2}").chars().map(raised).collect();
        return format!("{:>precision$}", format!("{digits}×10{power}"));
    }
    let mut text = format!("{number:.precision$}");
    let first = usize::from(text.starts_with('-'));
    let mut end = text.find('.').unwrap_or(text.len());
    while end > first + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

/// A value as it is written inside a list or a map.
fn member(value: &Val, meter: &Meter) -> Result<String, EvaluationError> {
    suits('s', value.kind())?;
    let plain = || plain_text(value).unwrap_or_default();
    let text = match value {
        Val::Null => "null".to_owned(),
        Val::Double(number) if number.is_finite() => format!("{number:.6}"),
        Val::Double(_) | Val::String(_) => quoted(&plain()),
        Val::Bytes(bytes) => format!("b{}", quoted(&String::from_utf8_lossy(bytes))),
        Val::Duration(_) => format!("duration(\"{}\")", plain()),
        Val::Timestamp(_) => format!("timestamp(\"{}\")", plain()),
        Val::List(list) => {
            format!("[{}]", list.iter().map(|item| member(&item?, meter)).collect::<Result<Vec<_>, _>>()?.join(", "))
        }
        Val::Map(map) => {
            let entry = |(key, value): (Val, Outcome)| Ok((member(&key, meter)?, member(&value?, meter)?));
            let mut entries = map.iter().map(entry).collect::<Result<Vec<_>, EvaluationError>>()?;
            entries.sort();
            format!(
                "{{{}}}",
                entries.iter().map(|(key, value)| format!("{key}:{value}")).collect::<Vec<_>>().join(", ")
            )
        }
        _ => plain(),
    };
    meter.work(32 + text.len())?;
    Ok(text)
}
