//! `matches`, `find` and `findAll`.

use std::sync::Arc;

use super::Table;
use super::strings::limit;
use crate::EvaluationError;
use crate::cost::{Meter, Price};
use crate::regex::{MAX_COMPILED_BYTES, Regex, RegexError};
use crate::run::{Outcome, Val, fail};

/// The room in bytes that is enough for most compiled expressions.
const SMALL: usize = 32 << 10;

#[derive(Debug)]
pub struct Pattern {
    source: String,
    regex: Regex,
}

impl Pattern {
    pub fn new(source: &str) -> Result<Arc<Self>, RegexError> {
        Self::within(source, MAX_COMPILED_BYTES)
    }

    fn within(source: &str, room: usize) -> Result<Arc<Self>, RegexError> {
        Ok(Arc::new(Self { source: source.to_owned(), regex: Regex::within(source, room)? }))
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// A literal was compiled with its expression. Any other string is compiled now, at a price.
    /// `prefix` goes before the message of one that does not compile.
    fn of(value: &Val, meter: &Meter, prefix: &str) -> Result<Arc<Self>, EvaluationError> {
        if let Val::Pattern(pattern) = value {
            return Ok(pattern.clone());
        }
        let source = value.text()?;
        if let Some(last) = meter.pattern.borrow().as_ref().filter(|last| last.source == source) {
            return Ok(last.clone());
        }
        meter.work(SMALL / 4 + 256 * source.len())?;
        let compiled = match Self::within(source, SMALL) {
            Err(error) if error.is_too_large() => {
                meter.work(MAX_COMPILED_BYTES / 4)?;
                Self::new(source)
            }
            other => other,
        };
        let pattern = compiled.map_err(|error| fail(format!("{prefix}{error}")))?;
        Ok(meter.pattern.borrow_mut().insert(pattern).clone())
    }
}

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Match, "string:matches(string) bool", matches);
    table.priced(Price::Match, "matches(string, string) bool", matches);
    table.priced(Price::Find, "string:find(string) string", |m, a| {
        find(m, a, 1)?.pop().map_or_else(|| m.text(""), Ok)
    });
    table.priced(Price::Find, "string:findAll(string) list<string>", find_all);
    table.priced(Price::Find, "string:findAll(string, int) list<string>", find_all);
}

fn matches<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    Ok(Pattern::of(&arguments[1], meter, "")?.regex.is_match(arguments[0].text()?).into())
}

fn find_all<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    Ok(find(meter, arguments, limit(arguments.get(2))?)?.into())
}

fn find(meter: &Meter, arguments: &[Val], limit: usize) -> Result<Vec<Val<'static>>, EvaluationError> {
    let pattern = Pattern::of(&arguments[1], meter, "Illegal regex: ")?;
    pattern.regex.find_all(arguments[0].text()?, limit, |found, following| {
        // Each search may read to the text's end before it settles on a short match.
        meter.read(512 + following / 4)?;
        meter.text(found)
    })
}
