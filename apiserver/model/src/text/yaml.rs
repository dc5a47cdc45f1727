//! Builds a JSON value from the events of a YAML parser, and expands aliases and merge keys on the way.
//!
//! The work is bounded: the value nests at most [`MAX_DEPTH`] levels, and whatever an anchor or an alias copies is
//! charged to the request's [`Budget`] before it is copied. What a scalar means is left to [`scalars`].

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, StrInput, Tag};

use super::yaml_errors::YamlError;
use super::{Document, scalars};
use crate::budget::Budget;
use crate::value_ext::{MAX_DEPTH, depth};
use crate::{DecodeError, StrictErrors, normalize_numbers};

/// What `!!` stands for in a tag.
const STANDARD_TAG_PREFIX: &str = "tag:yaml.org,2002:";
/// The most text, in all, that is parsed again because of comments that have no space before them.
const MAX_REPARSED_BYTES: usize = 16 << 20;

pub(super) fn read(bytes: &[u8]) -> Result<Document, DecodeError> {
    decode_text(bytes).and_then(parse).map_err(DecodeError::from_display)
}

fn parse(mut text: Cow<str>) -> Result<Document, YamlError> {
    let mut reparsed_bytes = 0;
    loop {
        let error = match Builder::new(&text).build_first_document() {
            Err(YamlError::Syntax(error)) => error,
            result => return result,
        };
        // Go accepts `"text"# comment`, and our parser has no option to. So insert the space and start again.
        reparsed_bytes += text.len();
        match unseparated_comment_offset(&text, &error) {
            Some(offset) if reparsed_bytes <= MAX_REPARSED_BYTES => text.to_mut().insert(offset, ' '),
            _ => return Err(YamlError::Syntax(error)),
        }
    }
}

/// If `error` is about a comment that has no space before it, gives the offset of its `#`.
fn unseparated_comment_offset(text: &str, error: &ScanError) -> Option<usize> {
    if *error.kind() != ErrorKind::CommentNotSeparated {
        return None;
    }
    let start = error.marker().byte_offset()?;
    Some(start + text.get(start..)?.find('#')?)
}

/// Decodes UTF-8, or UTF-16 after a byte order mark, which is what PowerShell writes.
fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, YamlError> {
    let text: Cow<str> = match bytes {
        [0xFF, 0xFE, rest @ ..] => decode_utf16(rest, u16::from_le_bytes)?.into(),
        [0xFE, 0xFF, rest @ ..] => decode_utf16(rest, u16::from_be_bytes)?.into(),
        _ => decode_utf8(bytes)?.into(),
    };
    if text.contains(|character: char| character.is_control() && !matches!(character, '\t' | '\n' | '\r' | '\u{85}')) {
        return Err(YamlError::ControlCharacter);
    }
    Ok(text)
}

fn decode_utf16(bytes: &[u8], code_unit: fn([u8; 2]) -> u16) -> Result<String, YamlError> {
    let (pairs, odd_byte) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(code_unit)).collect() {
        Ok(text) if odd_byte.is_empty() => Ok(text),
        _ => Err(YamlError::Encoding("incomplete UTF-16 character")),
    }
}

fn decode_utf8(bytes: &[u8]) -> Result<&str, YamlError> {
    str::from_utf8(bytes).map_err(|error| {
        YamlError::Encoding(match error.error_len() {
            None => "incomplete UTF-8 octet sequence",
            Some(_) if matches!(bytes[error.valid_up_to()], 0xC0..0xF8) => "invalid trailing UTF-8 octet",
            Some(_) => "invalid leading UTF-8 octet",
        })
    })
}

/// Builds values from events. In its methods, `level` is the number of sequences and mappings that are open.
struct Builder<'t> {
    text: &'t str,
    parser: Parser<'t, StrInput<'t>>,
    /// The anchored values, by the parser's number for their anchor. A value is entered only once it is complete, so
    /// an alias that finds nothing here lies inside the value that it refers to.
    anchors: HashMap<usize, Value>,
    strict_errors: StrictErrors,
    budget: Budget,
}

impl<'t> Builder<'t> {
    fn new(text: &'t str) -> Self {
        let options = granit_parser::options! {
            bom_inside_document_as_content: true,
            block_scalar_eof_without_line_feed: true,
            block_scalar_indent_at_least_one: true,
            emit_unresolved_aliases: true,
            emit_comments: false,
        };
        Self {
            text,
            parser: Parser::new_from_str_with_options(text, options),
            anchors: HashMap::new(),
            strict_errors: StrictErrors::default(),
            budget: Budget::for_request(),
        }
    }

    /// Builds the first document that is not empty. Nothing after that document is read.
    fn build_first_document(mut self) -> Result<Document, YamlError> {
        let mut value = Value::Null;
        while value.is_null() {
            match self.next_event()? {
                (Event::StreamEnd { .. }, _) => break,
                (Event::DocumentStart { .. }, _) => {
                    let (event, span) = self.next_event()?;
                    value = self.build_node(event, &span, 0)?;
                }
                _ => {}
            }
        }
        // Upstream turns YAML into JSON text, in which 1.0 is 1.
        normalize_numbers(&mut value);
        Ok(Document { value, strict_errors: self.strict_errors })
    }

    fn next_event(&mut self) -> Result<(Event<'t>, Span), YamlError> {
        self.parser.next_event().ok_or(YamlError::UnexpectedEnd)?.map_err(YamlError::Syntax)
    }

    /// Builds the value that begins with `event`, and consumes the rest of that value's events.
    fn build_node(&mut self, event: Event<'t>, span: &Span, level: usize) -> Result<Value, YamlError> {
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => resolve_scalar(&value, style, tag.as_deref())?,
            Event::SequenceStart { .. } | Event::MappingStart { .. } if level == MAX_DEPTH => {
                return Err(YamlError::TooDeep);
            }
            Event::SequenceStart { .. } => self.build_sequence(level + 1)?,
            Event::MappingStart { .. } => self.build_mapping(level + 1)?,
            Event::Alias { anchor_id, .. } => return self.expand_alias(anchor_id, span, level),
            Event::UnresolvedAlias { name, .. } => return Err(YamlError::UnknownAnchor(name.to_string())),
            _ => return Err(YamlError::MissingContent),
        };
        if let Some(anchor) = anchor {
            self.budget.charge_contents(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn expand_alias(&mut self, anchor: usize, span: &Span, level: usize) -> Result<Value, YamlError> {
        let Some(value) = self.anchors.get(&anchor) else {
            // The event has only the anchor's number. The name is in the text, after the `*`.
            let offsets = span.start.byte_offset().zip(span.end.byte_offset());
            let name = offsets.and_then(|(start, end)| self.text.get(start + 1..end)).unwrap_or_default();
            return Err(YamlError::RecursiveAnchor(name.to_owned()));
        };
        self.budget.charge_contents(value).map_err(YamlError::ExcessiveAliasing)?;
        if level + depth(value) > MAX_DEPTH {
            return Err(YamlError::TooDeep);
        }
        Ok(value.clone())
    }

    fn build_sequence(&mut self, level: usize) -> Result<Value, YamlError> {
        let mut items = Vec::new();
        loop {
            let (event, span) = self.next_event()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(items.into());
            }
            let item = self.build_node(event, &span, level)?;
            self.budget.charge_item(&item)?;
            items.push(item);
        }
    }

    fn build_mapping(&mut self, level: usize) -> Result<Value, YamlError> {
        let mut fields = Map::new();
        // The fields that merge keys (`<<`) bring in. The mapping's own fields override them, wherever they stand.
        let mut inherited = Map::new();
        loop {
            let (key_event, key_span) = self.next_event()?;
            if matches!(key_event, Event::MappingEnd { .. }) {
                break;
            }
            if is_merge_key(&key_event) {
                let (sources, _) = self.build_field_value(level)?;
                self.inherit(&mut inherited, sources)?;
                continue;
            }

            let key = self.build_node(key_event, &key_span, level)?;
            let (value, line) = self.build_field_value(level)?;
            let key_is_string = key.is_string();
            let key = scalars::to_json_key(key)?;
            if fields.contains_key(&key) {
                self.strict_errors.add_yaml_duplicate(line, &key, key_is_string);
            }
            fields.insert(key, value);
        }
        for (key, value) in inherited {
            fields.entry(key).or_insert(value);
        }
        Ok(fields.into())
    }

    /// Builds the value that follows a key, and also returns the line on which the value begins.
    fn build_field_value(&mut self, level: usize) -> Result<(Value, usize), YamlError> {
        let (event, span) = self.next_event()?;
        let value = self.build_node(event, &span, level)?;
        self.budget.charge_field(&value)?;
        Ok((value, span.start.line()))
    }

    /// Adds the fields of a merge key's value, which is a mapping or a sequence of mappings. Within a sequence an
    /// earlier mapping wins, while a later merge key wins over an earlier one.
    fn inherit(&mut self, inherited: &mut Map<String, Value>, sources: Value) -> Result<(), YamlError> {
        let sources = match sources {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        for source in sources.into_iter().rev() {
            let Value::Object(fields) = source else {
                return Err(YamlError::InvalidMerge);
            };
            for (key, value) in fields {
                self.budget.charge_value()?;
                inherited.insert(key, value);
            }
        }
        Ok(())
    }
}

fn resolve_scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, YamlError> {
    match tag {
        Some(tag) => scalars::resolve_tagged(&tag.suffix_in_namespace(STANDARD_TAG_PREFIX).unwrap_or_default(), text),
        None if matches!(style, ScalarStyle::Plain { .. }) => scalars::resolve_plain(text),
        None => Ok(text.into()),
    }
}

fn is_merge_key(event: &Event) -> bool {
    match event.tag() {
        Some(tag) => tag.suffix_in_namespace(STANDARD_TAG_PREFIX).is_some_and(|name| name == "merge"),
        None => matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. }))),
    }
}
