//! The functions of strings. An index counts characters, as in CEL, while an offset counts bytes.

use super::overload::Implementation::{Binary, Quaternary, Ternary, Unary};
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};

pub(super) fn register(library: &mut Library) {
    library.method("string.contains(string) -> bool", CostRule::Contains, Binary(contains));
    library.method("string.startsWith(string) -> bool", CostRule::PrefixOrSuffix, Binary(starts_with));
    library.method("string.endsWith(string) -> bool", CostRule::PrefixOrSuffix, Binary(ends_with));

    library.method("string.charAt(int) -> string", CostRule::Constant, Binary(char_at));
    library.method("string.indexOf(string) -> int", CostRule::Traverse, Binary(index_of));
    library.method("string.indexOf(string, int) -> int", CostRule::Traverse, Ternary(index_of_from));
    library.method("string.lastIndexOf(string) -> int", CostRule::Traverse, Binary(last_index_of));
    library.method("string.lastIndexOf(string, int) -> int", CostRule::Traverse, Ternary(last_index_of_from));
    library.method("string.substring(int) -> string", CostRule::ScanAndCopy, Binary(substring_from));
    library.method("string.substring(int, int) -> string", CostRule::ScanAndCopy, Ternary(substring));

    library.method("string.replace(string, string) -> string", CostRule::Replace, Ternary(replace_all));
    library.method("string.replace(string, string, int) -> string", CostRule::Replace, Quaternary(replace));
    library.method("string.split(string) -> list<string>", CostRule::Split, Binary(split_all));
    library.method("string.split(string, int) -> list<string>", CostRule::Split, Ternary(split));
    library.method("list<string>.join() -> string", CostRule::Join, Unary(join_without_separator));
    library.method("list<string>.join(string) -> string", CostRule::Join, Binary(join));

    library.method("string.lowerAscii() -> string", CostRule::ScanAndCopy, Unary(lower_ascii));
    library.method("string.upperAscii() -> string", CostRule::ScanAndCopy, Unary(upper_ascii));
    library.method("string.trim() -> string", CostRule::ScanAndCopy, Unary(trim));
    library.function("strings.quote(string) -> string", CostRule::Quote, Unary(quote));
    library.function("jsonpatch.escapeKey(string) -> string", CostRule::ScanAndCopy, Unary(escape_json_pointer_key));
}

/// What the functions that take a limit are given for none.
pub(super) const NO_LIMIT: Val<'static> = Val::Int(-1);
const NOT_FOUND: Val<'static> = Val::Int(-1);

fn contains(_: &Meter, text: &Val, part: &Val) -> Outcome<'static> {
    Ok(Val::Bool(text.as_str()?.contains(part.as_str()?)))
}

fn starts_with(_: &Meter, text: &Val, prefix: &Val) -> Outcome<'static> {
    Ok(Val::Bool(text.as_str()?.starts_with(prefix.as_str()?)))
}

fn ends_with(_: &Meter, text: &Val, suffix: &Val) -> Outcome<'static> {
    Ok(Val::Bool(text.as_str()?.ends_with(suffix.as_str()?)))
}

/// The index just past the last character is allowed, and gives an empty string.
fn char_at(meter: &Meter, text: &Val, index: &Val) -> Outcome<'static> {
    let text = text.as_str()?;
    let start = offset_of(meter, text, index)?;
    meter.new_string(text[start..].chars().take(1).collect::<String>())
}

fn index_of(meter: &Meter, text: &Val, part: &Val) -> Outcome<'static> {
    let (text, part) = search_arguments(meter, text, part)?;
    Ok(search_result(text, text.find(part)))
}

/// Finds the first occurrence that begins at or after the index `from`.
fn index_of_from(meter: &Meter, string: &Val, part: &Val, from: &Val) -> Outcome<'static> {
    let (text, part) = search_arguments(meter, string, part)?;
    if from.as_int()? > meter.size_of(string)? as i64 {
        return Ok(NOT_FOUND);
    }
    let start = offset_of(meter, text, from)?;
    Ok(search_result(text, text[start..].find(part).map(|offset| start + offset)))
}

fn last_index_of(meter: &Meter, text: &Val, part: &Val) -> Outcome<'static> {
    let (text, part) = search_arguments(meter, text, part)?;
    Ok(search_result(text, text.rfind(part)))
}

/// Finds the last occurrence that begins at or before the index `from`.
fn last_index_of_from(meter: &Meter, string: &Val, part: &Val, from: &Val) -> Outcome<'static> {
    let (text, part) = search_arguments(meter, string, part)?;
    if from.as_int()? > meter.size_of(string)? as i64 {
        return Ok(NOT_FOUND);
    }
    let last_start = offset_of(meter, text, from)?;
    // Upstream finds nothing but the empty string when it is told to search from the very end.
    if last_start == text.len() && !part.is_empty() {
        return Ok(NOT_FOUND);
    }
    let end = text.floor_char_boundary(last_start + part.len());
    Ok(search_result(text, text[..end].rfind(part)))
}

/// Reads the two strings of a search. Upstream's cost covers only the first, so this adds the work for the second.
fn search_arguments<'v>(meter: &Meter, text: &'v Val, part: &'v Val) -> Result<(&'v str, &'v str)> {
    let text = text.as_str()?;
    let part = part.as_str()?;
    meter.add_read(part.len())?;
    Ok((text, part))
}

fn search_result(text: &str, offset: Option<usize>) -> Val<'static> {
    offset.map_or(NOT_FOUND, |offset| Val::Int(index_at(text, offset) as i64))
}

fn substring_from(meter: &Meter, text: &Val, start: &Val) -> Outcome<'static> {
    let text = text.as_str()?;
    meter.new_string(&text[offset_of(meter, text, start)?..])
}

fn substring(meter: &Meter, text: &Val, start: &Val, end: &Val) -> Outcome<'static> {
    let text = text.as_str()?;
    let start = offset_of(meter, text, start)?;
    let end = offset_of(meter, text, end)?;
    if start > end {
        let message =
            format!("invalid substring range. start: {}, end: {}", index_at(text, start), index_at(text, end));
        return Err(failure(message));
    }
    meter.new_string(&text[start..end])
}

fn replace_all(meter: &Meter, text: &Val, old: &Val, new: &Val) -> Outcome<'static> {
    replace(meter, text, old, new, &NO_LIMIT)
}

fn replace(meter: &Meter, text: &Val, old: &Val, new: &Val, limit: &Val) -> Outcome<'static> {
    let text = text.as_str()?;
    let old = old.as_str()?;
    let new = new.as_str()?;
    meter.add_read(old.len())?;
    // The result may be far larger than the arguments, so its work is added before it is built.
    let count = text.matches(old).take(read_limit(limit)?).count();
    meter.add_work(count.saturating_mul(new.len()))?;
    meter.new_string(text.replacen(old, new, count))
}

fn split_all(meter: &Meter, text: &Val, separator: &Val) -> Outcome<'static> {
    split(meter, text, separator, &NO_LIMIT)
}

/// Splits as Go's `strings.SplitN` does. The last of `limit` pieces holds all the rest. An empty separator splits
/// between characters.
fn split(meter: &Meter, text: &Val, separator: &Val, limit: &Val) -> Outcome<'static> {
    let mut rest = text.as_str()?;
    let separator = separator.as_str()?;
    let max_pieces = read_limit(limit)?;
    meter.add_read(separator.len())?;

    let mut pieces = Vec::new();
    while pieces.len() < max_pieces && !(separator.is_empty() && rest.is_empty()) {
        let is_last_allowed = pieces.len() + 1 == max_pieces;
        let cut = if is_last_allowed {
            None
        } else if separator.is_empty() {
            Some(rest.split_at(rest.ceil_char_boundary(1)))
        } else {
            rest.split_once(separator)
        };
        meter.add_values(1)?;
        let Some((piece, after)) = cut else {
            pieces.push(meter.new_string(rest)?);
            break;
        };
        pieces.push(meter.new_string(piece)?);
        rest = after;
    }
    Ok(pieces.into())
}

fn join_without_separator(meter: &Meter, list: &Val) -> Outcome<'static> {
    join_with(meter, list, "")
}

fn join(meter: &Meter, list: &Val, separator: &Val) -> Outcome<'static> {
    join_with(meter, list, separator.as_str()?)
}

fn join_with(meter: &Meter, list: &Val, separator: &str) -> Outcome<'static> {
    let mut joined = String::new();
    for (index, item) in list.as_list()?.iter().enumerate() {
        let item = item?;
        meter.add_work(2 + separator.len() + item.compared_bytes())?;
        if index > 0 {
            joined.push_str(separator);
        }
        joined.push_str(item.as_str()?);
    }
    meter.charge_join(joined.chars().count())?;
    Ok(joined.into())
}

fn lower_ascii(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.new_string(text.as_str()?.to_ascii_lowercase())
}

fn upper_ascii(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.new_string(text.as_str()?.to_ascii_uppercase())
}

fn trim(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.new_string(text.as_str()?.trim())
}

fn quote(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.new_string(string_literal(text.as_str()?))
}

fn escape_json_pointer_key(meter: &Meter, key: &Val) -> Outcome<'static> {
    meter.new_string(key.as_str()?.replace('~', "~0").replace('/', "~1"))
}

/// Writes `text` as a string literal of CEL.
pub(super) fn string_literal(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        match character {
            '\x07' => literal.push_str(r"\a"),
            '\x08' => literal.push_str(r"\b"),
            '\t' => literal.push_str(r"\t"),
            '\n' => literal.push_str(r"\n"),
            '\x0b' => literal.push_str(r"\v"),
            '\x0c' => literal.push_str(r"\f"),
            '\r' => literal.push_str(r"\r"),
            '\\' | '"' => literal.extend(['\\', character]),
            _ => literal.push(character),
        }
    }
    literal.push('"');
    literal
}

/// Reads an argument that limits a count. A negative number means no limit.
pub(super) fn read_limit(limit: &Val) -> Result<usize> {
    Ok(limit.as_int()?.try_into().unwrap_or(usize::MAX))
}

/// The offset of the character at `index`. The index just past the last character gives the text's length.
fn offset_of(meter: &Meter, text: &str, index: &Val) -> Result<usize> {
    let index = index.as_int()?;
    let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
    let offset = usize::try_from(index).ok().and_then(|index| offsets.nth(index));
    let scanned_bytes = offset.unwrap_or(text.len());
    meter.add_work(scanned_bytes / 4)?;
    offset.ok_or_else(|| failure(format!("index out of range: {index}")))
}

/// The index of the character at `offset`.
fn index_at(text: &str, offset: usize) -> usize {
    text[..offset].chars().count()
}
