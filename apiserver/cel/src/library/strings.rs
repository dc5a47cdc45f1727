//! Functions of strings. Positions count characters, not bytes.

use super::Table;
use crate::EvaluationError;
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val, fail};

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Contains, "string:contains(string) bool", |_, a| {
        Ok(a[0].text()?.contains(a[1].text()?).into())
    });
    table.priced(Price::Affix, "string:startsWith(string) bool", |_, a| {
        Ok(a[0].text()?.starts_with(a[1].text()?).into())
    });
    table.priced(Price::Affix, "string:endsWith(string) bool", |_, a| Ok(a[0].text()?.ends_with(a[1].text()?).into()));
    table.add("string:charAt(int) string", |m, a| {
        let text = a[0].text()?;
        let start = offset(&a[0], &a[1], m)?;
        m.text(text[start..].chars().take(1).collect::<String>())
    });
    for from in ["", ", int"] {
        table.priced(Price::Walk, &format!("string:indexOf(string{from}) int"), |m, a| search(m, a, true));
        table.priced(Price::Walk, &format!("string:lastIndexOf(string{from}) int"), |m, a| search(m, a, false));
        table.priced(Price::Copy, &format!("string:substring(int{from}) string"), substring);
        table.priced(Price::Replace, &format!("string:replace(string, string{from}) string"), replace);
        table.priced(Price::Split, &format!("string:split(string{from}) list<string>"), split);
    }
    table.priced(Price::Copy, "string:lowerAscii() string", |m, a| m.text(a[0].text()?.to_ascii_lowercase()));
    table.priced(Price::Copy, "string:upperAscii() string", |m, a| m.text(a[0].text()?.to_ascii_uppercase()));
    table.priced(Price::Copy, "string:trim() string", |m, a| m.text(a[0].text()?.trim()));
    table.priced(Price::Join, "list<string>:join() string", join);
    table.priced(Price::Join, "list<string>:join(string) string", join);
    table.priced(Price::Quote, "strings.quote(string) string", |m, a| m.text(quoted(a[0].text()?)));
    table.priced(Price::Copy, "jsonpatch.escapeKey(string) string", |m, a| {
        m.text(a[0].text()?.replace('~', "~0").replace('/', "~1"))
    });
}

/// The byte at which a position is. The end is a position too.
fn offset(text: &Val, position: &Val, meter: &Meter) -> Result<usize, EvaluationError> {
    let text = text.text()?;
    let position = position.int()?;
    let mut starts = text.char_indices().map(|(start, _)| start).chain([text.len()]);
    let found = usize::try_from(position).ok().and_then(|position| starts.nth(position));
    meter.work(found.unwrap_or(text.len()) / 4)?;
    found.ok_or_else(|| fail(format!("index out of range: {position}")))
}

/// A negative limit, or none, means no limit.
pub fn limit(given: Option<&Val>) -> Result<usize, EvaluationError> {
    Ok(given.map_or(Ok(-1), Val::int)?.try_into().unwrap_or(usize::MAX))
}

fn search<'a>(meter: &Meter, arguments: &[Val<'a>], forward: bool) -> Outcome<'a> {
    let text = arguments[0].text()?;
    let wanted = arguments[1].text()?;
    meter.read(wanted.len())?;
    let from = match arguments.get(2) {
        Some(position) if position.int()? > meter.size(&arguments[0])? as i64 => {
            return Ok(Val::Int(-1));
        }
        Some(position) => offset(&arguments[0], position, meter)?,
        None if forward => 0,
        None => text.len(),
    };
    let found = match forward {
        true => text[from..].find(wanted).map(|start| from + start),
        false if from == text.len() && arguments.len() == 3 && !wanted.is_empty() => None,
        false => text[..text.floor_char_boundary(from + wanted.len())].rfind(wanted),
    };
    Ok(Val::Int(found.map_or(-1, |start| text[..start].chars().count() as i64)))
}

fn substring<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let text = arguments[0].text()?;
    let start = offset(&arguments[0], &arguments[1], meter)?;
    let end = arguments.get(2).map_or(Ok(text.len()), |end| offset(&arguments[0], end, meter))?;
    let Some(part) = text.get(start..end) else {
        let [start, end] = [start, end].map(|offset| text[..offset].chars().count());
        return Err(fail(format!("invalid substring range. start: {start}, end: {end}")));
    };
    meter.text(part)
}

fn replace<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let text = arguments[0].text()?;
    let old = arguments[1].text()?;
    let new = arguments[2].text()?;
    meter.read(old.len())?;
    let count = text.matches(old).take(limit(arguments.get(3))?).count();
    meter.work(count.saturating_mul(new.len()))?;
    meter.text(text.replacen(old, new, count))
}

fn split<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let mut rest = arguments[0].text()?;
    let separator = arguments[1].text()?;
    let most = limit(arguments.get(2))?;
    meter.read(separator.len())?;
    let mut pieces = Vec::new();
    while pieces.len() < most && !(rest.is_empty() && separator.is_empty()) {
        let cut = if separator.is_empty() {
            Some(rest.split_at(rest.ceil_char_boundary(1)))
        } else {
            rest.split_once(separator)
        };
        let cut = cut.filter(|_| pieces.len() + 1 < most);
        meter.slots(1)?;
        pieces.push(meter.text(cut.map_or(rest, |(piece, _)| piece))?);
        let Some((_, after)) = cut else { break };
        rest = after;
    }
    Ok(pieces.into())
}

fn join<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let separator = arguments.get(1).map_or(Ok(""), Val::text)?;
    let mut joined = String::new();
    for (place, item) in arguments[0].list()?.iter().enumerate() {
        let item = item?;
        meter.work(2 + separator.len() + item.length())?;
        joined.extend([if place == 0 { "" } else { separator }, item.text()?]);
    }
    meter.joined(joined.chars().count())?;
    Ok(joined.into())
}

pub fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for each in text.chars() {
        match each {
            '\x07'..='\r' => out.extend(['\\', char::from(b"abtnvfr"[each as usize - 7])]),
            '\\' | '"' => out.extend(['\\', each]),
            _ => out.push(each),
        }
    }
    out + "\""
}
