//! Field selectors: `a=b,c!=d`, where a backslash protects `\`, `,` and `=` in a value.

use crate::DecodeError;

#[derive(Debug, PartialEq, Eq)]
pub struct FieldTerm {
    pub field: String,
    pub equal: bool,
    pub value: String,
}

pub fn parse_fields(text: &str) -> Result<Vec<FieldTerm>, DecodeError> {
    let mut escaped = false;
    let terms = text.split(|character| {
        let separates = character == ',' && !escaped;
        escaped = character == '\\' && !escaped;
        separates
    });
    let invalid = |term| DecodeError(format!("invalid field selector {text:?}: cannot understand {term:?}"));
    terms
        .filter(|term| !term.is_empty())
        .map(|term| parse_term(term).ok_or_else(|| invalid(term)))
        .collect()
}

fn parse_term(term: &str) -> Option<FieldTerm> {
    let (left, right) = term.split_once('=')?;
    let (field, equal, right) = match left.strip_suffix('!') {
        Some(field) => (field, false, right),
        None => (left, true, right.strip_prefix('=').unwrap_or(right)),
    };
    let mut value = String::new();
    let mut characters = right.chars();
    while let Some(character) = characters.next() {
        value.push(match character {
            '\\' => characters.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
            '=' => return None,
            plain => plain,
        });
    }
    Some(FieldTerm { field: field.to_owned(), equal, value })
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
