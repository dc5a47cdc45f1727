//! The paths that a rule's `fieldPath` and a selectable field are given by, such as `.spec.labels['a.b']`.

use super::{AdditionalProperties, Node};

const DELIMITERS: [char; 3] = ['.', '[', ']'];

/// Which steps a path may have.
#[derive(Clone, Copy, PartialEq)]
pub enum Notation {
    /// Only `.name`, as in a selectable field.
    Dots,
    /// Also `['name']`, as in a rule's `fieldPath`.
    DotsAndBrackets,
}

/// The field that a path leads to.
pub struct Resolved<'a> {
    /// The field as errors name it, such as `spec.labels[a.b]`.
    pub name: String,
    /// `None` for the entry of a map whose values have no schema.
    pub node: Option<&'a Node>,
}

/// Why a path leads to no field. Clients see these messages.
#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("does not refer to a valid field")]
    UnknownField,
    #[error("unexpected end of JSON path")]
    UnexpectedEnd,
    #[error("expected a name in single quotes, and then ]")]
    MalformedBrackets,
    #[error("array notation is not allowed")]
    BracketsNotAllowed,
    #[error("expected [ or . but got: {0}")]
    UnexpectedToken(String),
}

/// Follows `path` through the schemas below `start`.
pub fn resolve<'a>(path: &str, start: &'a Node, notation: Notation) -> Result<Resolved<'a>, PathError> {
    let mut resolved = Resolved { name: String::new(), node: Some(start) };
    let mut rest = path;
    while !rest.is_empty() {
        let (name, after) = parse_step(rest, notation)?;
        rest = after;

        let node = resolved.node.ok_or(PathError::UnknownField)?;
        let is_map =
            node.properties.is_empty() && !matches!(node.additional_properties, AdditionalProperties::Unspecified);
        if is_map {
            resolved.name += &format!("[{name}]");
            resolved.node = node.map_values();
        } else {
            if !resolved.name.is_empty() {
                resolved.name.push('.');
            }
            resolved.name += &name;
            resolved.node = Some(node.property(&name).ok_or(PathError::UnknownField)?);
        }
    }
    Ok(resolved)
}

/// Reads the first step of `path`. Returns the step's name, and the rest of the path.
fn parse_step(path: &str, notation: Notation) -> Result<(String, &str), PathError> {
    match path.split_at_checked(1) {
        Some((".", "")) => Err(PathError::UnexpectedEnd),
        Some((".", rest)) => {
            let (name, rest) = split_token(rest);
            Ok((name.to_owned(), rest))
        }
        Some(("[", _)) if notation == Notation::Dots => Err(PathError::BracketsNotAllowed),
        Some(("[", rest)) => parse_quoted_name(rest).ok_or(PathError::MalformedBrackets),
        _ => {
            let (token, _) = split_token(path);
            Err(PathError::UnexpectedToken(token.to_owned()))
        }
    }
}

/// Splits before the next delimiter. A delimiter at the very start is a token in itself.
fn split_token(text: &str) -> (&str, &str) {
    let delimiter = text.find(DELIMITERS).unwrap_or(text.len());
    text.split_at(delimiter.max(text.ceil_char_boundary(1)))
}

/// Reads `'name']`. Returns the name, and what follows the bracket.
fn parse_quoted_name(text: &str) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('\'')?.chars();
    let mut name = String::new();
    loop {
        match characters.next()? {
            '\'' => return Some((name, characters.as_str().strip_prefix(']')?)),
            '\\' => name.push(unescape(characters.next()?)?),
            plain => name.push(plain),
        }
    }
}

fn unescape(escaped: char) -> Option<char> {
    match escaped {
        'a' => Some('\x07'),
        'b' => Some('\x08'),
        'f' => Some('\x0c'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'v' => Some('\x0b'),
        '\'' | '\\' => Some(escaped),
        _ => None,
    }
}
