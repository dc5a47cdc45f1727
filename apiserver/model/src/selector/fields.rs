//! Field selectors, such as `a=b,c!=d`. In a value, a backslash escapes `\`, `,` and `=`.
//!
//! Which fields a resource can be selected by is left to its kind.

use crate::DecodeError;

/// One requirement of a field selector.
#[derive(Debug, PartialEq, Eq)]
pub struct FieldTerm {
    /// The field's path, such as `spec.nodeName`.
    pub field: String,
    /// True for `=` and `==`, and false for `!=`.
    pub equal: bool,
    /// The value to compare with, without its escapes.
    pub value: String,
}

/// Reads a `fieldSelector` parameter into terms that must all hold. Empty terms are skipped.
pub fn parse_fields(selector: &str) -> Result<Vec<FieldTerm>, DecodeError> {
    let mut terms = Vec::new();
    for text in split_terms(selector).filter(|text| !text.is_empty()) {
        let Some(term) = parse_term(text) else {
            return Err(DecodeError(format!("invalid field selector {selector:?}: cannot understand {text:?}")));
        };
        terms.push(term);
    }
    Ok(terms)
}

/// Splits a selector at each comma that is not escaped.
fn split_terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_escaped = false;
    selector.split(move |character| {
        let is_separator = character == ',' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        is_separator
    })
}

fn parse_term(text: &str) -> Option<FieldTerm> {
    let (left, right) = text.split_once('=')?;
    if let Some(field) = left.strip_suffix('!') {
        return Some(FieldTerm { field: field.to_owned(), equal: false, value: unescape(right)? });
    }
    let value = right.strip_prefix('=').unwrap_or(right);
    Some(FieldTerm { field: left.to_owned(), equal: true, value: unescape(value)? })
}

/// Returns `None` for an unknown escape, and for an `=` that is not escaped.
fn unescape(escaped: &str) -> Option<String> {
    let mut value = String::new();
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => value.push(characters.next().filter(|next| matches!(next, '\\' | ',' | '='))?),
            '=' => return None,
            _ => value.push(character),
        }
    }
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_and_escapes() {
        let term = |field: &str, equal, value: &str| FieldTerm { field: field.into(), equal, value: value.into() };
        let expected = vec![term("a", true, "x=1,\\"), term("b", false, ""), term("c", true, "d")];
        assert_eq!(parse_fields(r"a=x\=1\,\\,b!=,c==d,"), Ok(expected));
        for bad in ["a", "a=b=c", r"a=\b", r"a=b\", "a in (b)"] {
            assert!(parse_fields(bad).is_err(), "{bad}");
        }
    }
}
