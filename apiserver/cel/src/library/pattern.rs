//! The functions that take a regular expression: `matches`, `find` and `findAll`.

use std::sync::Arc;

use super::overload::Implementation::{Binary, Ternary};
use super::overload::Library;
use super::strings::{NO_LIMIT, read_limit};
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};
use crate::regex::{MAX_COMPILED_BYTES, Regex, RegexError};

/// A limit on the compiled size that is enough for most regular expressions.
const USUAL_COMPILED_BYTES: usize = 32 << 10;
/// The work for compiling, for each byte of the source.
const WORK_PER_SOURCE_BYTE: usize = 256;
/// Each match that is found counts as reading this many bytes, besides those of the text.
const BYTES_PER_MATCH: usize = 512;

pub(super) fn register(library: &mut Library) {
    library.method("string.matches(string) -> bool", CostRule::RegexMatch, Binary(matches));
    library.function("matches(string, string) -> bool", CostRule::RegexMatch, Binary(matches));
    library.method("string.find(string) -> string", CostRule::RegexFind, Binary(find));
    library.method("string.findAll(string) -> list<string>", CostRule::RegexFind, Binary(find_all));
    library.method("string.findAll(string, int) -> list<string>", CostRule::RegexFind, Ternary(find_up_to));
}

fn matches(meter: &Meter, text: &Val, pattern: &Val) -> Outcome<'static> {
    let pattern = Pattern::from_argument(meter, pattern, "")?;
    Ok(Val::Bool(pattern.regex.is_match(text.as_str()?)))
}

/// Gives the first match, or an empty string if there is none.
fn find(meter: &Meter, text: &Val, pattern: &Val) -> Outcome<'static> {
    match find_matches(meter, text, pattern, 1)?.pop() {
        Some(first) => Ok(first),
        None => meter.new_string(""),
    }
}

fn find_all(meter: &Meter, text: &Val, pattern: &Val) -> Outcome<'static> {
    find_up_to(meter, text, pattern, &NO_LIMIT)
}

fn find_up_to(meter: &Meter, text: &Val, pattern: &Val, limit: &Val) -> Outcome<'static> {
    Ok(find_matches(meter, text, pattern, read_limit(limit)?)?.into())
}

fn find_matches(meter: &Meter, text: &Val, pattern: &Val, limit: usize) -> Result<Vec<Val<'static>>> {
    let pattern = Pattern::from_argument(meter, pattern, "Illegal regex: ")?;
    pattern.regex.find_all(text.as_str()?, limit, |matched, following_bytes| {
        // Each search may read to the end of the text before it settles on a short match.
        meter.add_read(BYTES_PER_MATCH + following_bytes / 4)?;
        meter.new_string(matched)
    })
}

/// A compiled regular expression, with the string that it was compiled from.
#[derive(Debug)]
pub struct Pattern {
    source: String,
    regex: Regex,
}

impl Pattern {
    pub fn compile(source: &str) -> std::result::Result<Arc<Self>, RegexError> {
        Self::compile_within(source, MAX_COMPILED_BYTES)
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    fn compile_within(source: &str, max_bytes: usize) -> std::result::Result<Arc<Self>, RegexError> {
        Ok(Arc::new(Self { source: source.to_owned(), regex: Regex::with_size_limit(source, max_bytes)? }))
    }

    /// The pattern in an argument. A literal was compiled with its expression, and any other string is compiled here.
    /// If that fails, `error_prefix` goes before the message.
    fn from_argument(meter: &Meter, argument: &Val, error_prefix: &str) -> Result<Arc<Self>> {
        if let Val::Pattern(pattern) = argument {
            return Ok(Arc::clone(pattern));
        }
        let source = argument.as_str()?;
        if let Some(last) = &*meter.last_pattern.borrow()
            && last.source == source
        {
            return Ok(Arc::clone(last));
        }

        // The work must be added before it is done, and depends on the size limit. So a small limit is tried first.
        meter.add_work(USUAL_COMPILED_BYTES / 4 + WORK_PER_SOURCE_BYTE * source.len())?;
        let mut compiled = Self::compile_within(source, USUAL_COMPILED_BYTES);
        if compiled.as_ref().is_err_and(RegexError::is_too_large) {
            meter.add_work(MAX_COMPILED_BYTES / 4)?;
            compiled = Self::compile(source);
        }
        let pattern = compiled.map_err(|error| failure(format!("{error_prefix}{error}")))?;
        meter.last_pattern.replace(Some(Arc::clone(&pattern)));
        Ok(pattern)
    }
}
