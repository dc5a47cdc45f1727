//! Builds a value from the events of a YAML parser, with aliases and merge keys, and words errors as Go's parser does.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::{Document, scalars};
use crate::budget::Budget;
use crate::fields::{MAX_DEPTH, StrictErrors, depth};
use crate::{DecodeError, normalize_numbers};

const STANDARD_TAGS: &str = "tag:yaml.org,2002:";
/// The most text that is parsed again for the sake of comments with no space before them.
const MAX_REPARSED_BYTES: usize = 16 << 20;

enum Fault {
    Syntax(ScanError),
    Content(DecodeError),
}

impl From<DecodeError> for Fault {
    fn from(malformed: DecodeError) -> Self {
        Self::Content(malformed)
    }
}

fn fault(what: impl std::fmt::Display) -> Fault {
    Fault::Content(DecodeError(format!("yaml: {what}")))
}

pub(super) fn read(bytes: &[u8]) -> Result<Document, DecodeError> {
    let mut text = decode(bytes)?;
    let mut reparsed = 0;
    loop {
        let error = match Builder::new(&text).first_document() {
            Ok(document) => return Ok(document),
            Err(Fault::Content(malformed)) => return Err(malformed),
            Err(Fault::Syntax(error)) => error,
        };
        // Go takes `"text"# remark`, which the parser cannot be told to.
        reparsed += text.len();
        match unseparated_comment(&text, &error) {
            Some(at) if reparsed <= MAX_REPARSED_BYTES => text.to_mut().insert(at, ' '),
            _ => return Err(explain(&error)),
        }
    }
}

/// UTF-8, or UTF-16 after a byte order mark, which is what PowerShell writes.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
        match (text, rest) {
            (Ok(text), []) => Ok(Cow::Owned(text)),
            _ => Err("incomplete UTF-16 character"),
        }
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map(Cow::Borrowed).map_err(|error| match error.error_len() {
            None => "incomplete UTF-8 octet sequence",
            Some(_) if matches!(bytes[error.valid_up_to()], 0xC0..0xF8) => "invalid trailing UTF-8 octet",
            Some(_) => "invalid leading UTF-8 octet",
        }),
    };
    let text = text.map_err(|why| DecodeError(format!("yaml: {why}")))?;
    if text.contains(|each: char| each.is_control() && !matches!(each, '\t' | '\n' | '\r' | '\u{85}')) {
        return Err(DecodeError("yaml: control characters are not allowed".to_owned()));
    }
    Ok(text)
}

/// The byte at which the `#` stands.
fn unseparated_comment(text: &str, error: &ScanError) -> Option<usize> {
    if *error.kind() != ErrorKind::CommentNotSeparated {
        return None;
    }
    let from = error.marker().byte_offset()?;
    Some(from + text.get(from..)?.find('#')?)
}

fn explain(error: &ScanError) -> DecodeError {
    use ErrorKind::*;
    let line = error.marker().line();
    // Go counts lines from zero for faults of structure, and names no line for a fault in the first.
    let line_from_zero = line.saturating_sub(1);
    let (shown_line, what) = match error.kind() {
        ExpectedBlockMappingKey | InvalidIndentation => (line_from_zero, "did not find expected key"),
        ExpectedBlockSequenceEntry => (line_from_zero, "did not find expected '-' indicator"),
        ExpectedNodeContent => (line_from_zero, "did not find expected node content"),
        ExpectedFlowSequenceSeparator => (line_from_zero, "did not find expected ',' or ']'"),
        ExpectedFlowMappingSeparator => (line_from_zero, "did not find expected ',' or '}'"),
        UnclosedFlowCollection { open: '[' } | MismatchedFlowCollectionEnd { open: '[', .. } => {
            (line, "did not find expected ',' or ']'")
        }
        UnclosedFlowCollection { .. } | MismatchedFlowCollectionEnd { .. } => {
            (line, "did not find expected ',' or '}'")
        }
        MappingValueNotAllowed | InvalidColonPlacement => (line, "mapping values are not allowed in this context"),
        BlockSequenceEntryNotAllowed => (line, "block sequence entries are not allowed in this context"),
        SimpleKeyExpected | InvalidSimpleKey => (line, "could not find expected ':'"),
        UnexpectedCharacter { .. } | TabNotAllowed | TabInBlockIndentation => {
            (line, "found character that cannot start any token")
        }
        TabInIndentation | TabInPlainScalar => (line, "found a tab character that violates indentation"),
        UnclosedQuotedScalar => (line, "found unexpected end of stream"),
        UnknownQuotedScalarEscape => (line, "found unknown escape character"),
        RecursionLimitExceeded => (line, "exceeded max depth"),
        _ => (line, &*error.info()),
    };
    DecodeError(if line > 1 {
        format!("yaml: line {shown_line}: {what}")
    } else {
        format!("yaml: {what}")
    })
}

struct Builder<'t> {
    text: &'t str,
    parser: Parser<'t, StrInput<'t>>,
    /// By the parser's number. A value is entered once it is complete.
    anchors: HashMap<usize, Value>,
    strict_errors: StrictErrors,
    budget: Budget,
}

type Located<'t> = (Event<'t>, Span);

impl<'t> Builder<'t> {
    fn new(text: &'t str) -> Self {
        let options = granit_parser::options! {
            bom_inside_document_as_content: true,
            block_scalar_eof_without_line_feed: true,
            block_scalar_indent_at_least_one: true,
            emit_unresolved_aliases: true,
            emit_comments: false,
        };
        let parser = Parser::new_from_str_with_options(text, options);
        Self {
            text,
            parser,
            anchors: HashMap::new(),
            strict_errors: StrictErrors::default(),
            budget: Budget::for_request(),
        }
    }

    fn next(&mut self) -> Result<Located<'t>, Fault> {
        self.parser
            .next_event()
            .ok_or_else(|| fault("found unexpected end of stream"))?
            .map_err(Fault::Syntax)
    }

    /// Passes over empty documents, and reads nothing after the first other one.
    fn first_document(mut self) -> Result<Document, Fault> {
        let mut value = Value::Null;
        while value.is_null() {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => break,
                (Event::DocumentStart { .. }, _) => {
                    let first = self.next()?;
                    value = self.node(first, 0)?;
                }
                _ => {}
            }
        }
        // Upstream turns YAML into JSON text, in which 1.0 is 1.
        normalize_numbers(&mut value);
        Ok(Document { value, strict_errors: self.strict_errors })
    }

    /// `level` is how many lists and maps are open.
    fn node(&mut self, (event, span): Located<'t>, level: usize) -> Result<Value, Fault> {
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => scalar(&value, style, tag.as_deref())?,
            Event::SequenceStart { .. } | Event::MappingStart { .. } if level == MAX_DEPTH => return Err(too_deep()),
            Event::SequenceStart { .. } => self.sequence(level + 1)?,
            Event::MappingStart { .. } => self.mapping(level + 1)?,
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &span, level),
            Event::UnresolvedAlias { name, .. } => {
                return Err(fault(format!("unknown anchor '{name:.256}' referenced")));
            }
            _ => return Err(fault("did not find expected node content")),
        };
        if let Some(anchor) = anchor {
            self.budget.charge_contents(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, span: &Span, level: usize) -> Result<Value, Fault> {
        let Some(value) = self.anchors.get(&anchor) else {
            let written = span.start.byte_offset().zip(span.end.byte_offset());
            let name = written.and_then(|(start, end)| self.text.get(start + 1..end)).unwrap_or_default();
            return Err(fault(format!("anchor '{name:.256}' value contains itself")));
        };
        self.budget
            .charge_contents(value)
            .map_err(|why| fault(format!("document contains excessive aliasing: {why}")))?;
        if level + depth(value) > MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(value.clone())
    }

    fn sequence(&mut self, level: usize) -> Result<Value, Fault> {
        let mut items = Vec::new();
        loop {
            let item = match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(items.into()),
                first => self.node(first, level)?,
            };
            self.budget.charge_item(&item)?;
            items.push(item);
        }
    }

    fn mapping(&mut self, level: usize) -> Result<Value, Fault> {
        let mut fields = Map::new();
        let mut merged = Map::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd { .. }, _) => break,
                (event, _) if is_merge_key(&event) => None,
                first => Some(self.node(first, level)?),
            };
            let first = self.next()?;
            let line = first.1.start.line();
            let value = self.node(first, level)?;
            self.budget.charge_field(&value)?;
            let Some(key) = key else {
                merge(&mut merged, value, &mut self.budget)?;
                continue;
            };
            let is_quoted = key.is_string();
            let key = scalars::key(key)?;
            if fields.contains_key(&key) {
                self.strict_errors.add_yaml_duplicate(line, &key, is_quoted);
            }
            fields.insert(key, value);
        }
        for (key, value) in merged {
            fields.entry(key).or_insert(value);
        }
        Ok(fields.into())
    }
}

fn too_deep() -> Fault {
    fault(format!("exceeded max depth of {MAX_DEPTH}"))
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, DecodeError> {
    match tag {
        Some(tag) => scalars::tagged(&tag.suffix_in_namespace(STANDARD_TAGS).unwrap_or_default(), text),
        None if matches!(style, ScalarStyle::Plain { .. }) => scalars::plain(text),
        None => Ok(text.into()),
    }
}

fn is_merge_key(event: &Event) -> bool {
    match event.tag() {
        Some(tag) => tag.suffix_in_namespace(STANDARD_TAGS).is_some_and(|name| name == "merge"),
        None => matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))),
    }
}

/// Of a list of maps the first wins, and of two merge keys the second.
fn merge(merged: &mut Map<String, Value>, value: Value, budget: &mut Budget) -> Result<(), Fault> {
    let sources = if let Value::Array(items) = value { items } else { vec![value] };
    for source in sources.into_iter().rev() {
        let Value::Object(fields) = source else {
            return Err(fault("map merge requires map or sequence of maps as the value"));
        };
        for (key, value) in fields {
            budget.charge_value()?;
            merged.insert(key, value);
        }
    }
    Ok(())
}
