//! Label selectors as a query string has them, such as `a=b,c!=d,e,!f,g in (h,i),j notin (k),l>1`.

use std::iter::Peekable;

use serde_json::{Value, json};

use crate::{DecodeError, names};

/// The tokens that are not words. A symbol comes before any shorter symbol that it begins with.
const SYMBOLS: [&str; 9] = ["!=", "==", "=", "!", "(", ")", ",", "<", ">"];

/// A parsed `labelSelector` parameter. The default selects everything.
#[derive(Debug, Default)]
pub struct LabelSelector {
    /// An object is selected if all of these hold.
    requirements: Vec<Requirement>,
}

#[derive(Debug)]
struct Requirement {
    key: String,
    operator: Operator,
}

/// What a label's value must satisfy. `=` and `!=` are `In` and `NotIn` with a single value.
#[derive(Debug)]
enum Operator {
    Exists,
    DoesNotExist,
    In(Vec<String>),
    NotIn(Vec<String>),
    GreaterThan(i64),
    LessThan(i64),
}

#[derive(Debug, thiserror::Error)]
enum SyntaxError {
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("a key must be a valid label key")]
    InvalidKey,
    #[error("a value must be a valid label value")]
    InvalidValue,
    #[error("'<' and '>' need an integer")]
    NotAnInteger,
}

impl LabelSelector {
    /// Reads a selector, and checks the spelling of its keys and values.
    pub fn parse(text: &str) -> Result<Self, DecodeError> {
        let mut parser = Parser { tokens: Tokens { rest: text }.peekable() };
        match parser.parse_requirements() {
            Ok(requirements) => Ok(Self { requirements }),
            Err(error) => Err(DecodeError(format!("unable to parse requirement in label selector {text:?}: {error}"))),
        }
    }

    /// Whether the selector has no requirement, and so selects everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// The selector as a list of `LabelSelectorRequirement`s. `<` and `>` have no such form, and are left out.
    pub fn requirements(&self) -> Vec<Value> {
        self.requirements.iter().filter_map(Requirement::to_object).collect()
    }

    /// Whether the selector selects an object. `label` gives the value of the object's label with a given key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements
            .iter()
            .all(|requirement| requirement.operator.holds_for(label(&requirement.key)))
    }
}

impl Requirement {
    fn to_object(&self) -> Option<Value> {
        let key = &self.key;
        match &self.operator {
            Operator::Exists => Some(json!({"key": key, "operator": "Exists"})),
            Operator::DoesNotExist => Some(json!({"key": key, "operator": "DoesNotExist"})),
            Operator::In(values) => Some(json!({"key": key, "operator": "In", "values": values})),
            Operator::NotIn(values) => Some(json!({"key": key, "operator": "NotIn", "values": values})),
            Operator::GreaterThan(_) | Operator::LessThan(_) => None,
        }
    }
}

impl Operator {
    #[inline]
    fn holds_for(&self, label: Option<&str>) -> bool {
        let is_among = |values: &[String]| label.is_some_and(|label| values.iter().any(|value| value == label));
        let number = || label?.parse::<i64>().ok();
        match self {
            Self::Exists => label.is_some(),
            Self::DoesNotExist => label.is_none(),
            Self::In(values) => is_among(values),
            Self::NotIn(values) => !is_among(values),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// Splits a selector into symbols and words, and drops the white space between them.
struct Tokens<'a> {
    rest: &'a str,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_ascii_start();
        if text.is_empty() {
            return None;
        }
        let ends_word = |character: char| character.is_ascii_whitespace() || "!=(),<>".contains(character);
        let length = match SYMBOLS.iter().find(|symbol| text.starts_with(**symbol)) {
            Some(symbol) => symbol.len(),
            None => text.find(ends_word).unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at(length);
        self.rest = rest;
        Some(token)
    }
}

struct Parser<'a> {
    tokens: Peekable<Tokens<'a>>,
}

impl Parser<'_> {
    fn parse_requirements(&mut self) -> Result<Vec<Requirement>, SyntaxError> {
        let mut requirements = Vec::new();
        while self.tokens.peek().is_some() {
            if !requirements.is_empty() && !self.skip(",") {
                return Err(SyntaxError::Expected("','"));
            }
            requirements.push(self.parse_requirement()?);
        }
        Ok(requirements)
    }

    fn parse_requirement(&mut self) -> Result<Requirement, SyntaxError> {
        let is_negated = self.skip("!");
        let key = self.tokens.next().ok_or(SyntaxError::Expected("a key"))?;
        names::qualified_name(key).map_err(|_| SyntaxError::InvalidKey)?;
        let operator = if is_negated {
            Operator::DoesNotExist
        } else {
            self.parse_operator()?
        };
        Ok(Requirement { key: key.to_owned(), operator })
    }

    fn parse_operator(&mut self) -> Result<Operator, SyntaxError> {
        Ok(match self.tokens.next_if(|token| *token != ",") {
            None => Operator::Exists,
            Some("=" | "==") => Operator::In(vec![self.parse_value()?]),
            Some("!=") => Operator::NotIn(vec![self.parse_value()?]),
            Some("in") => Operator::In(self.parse_value_list()?),
            Some("notin") => Operator::NotIn(self.parse_value_list()?),
            Some(">") => Operator::GreaterThan(self.parse_integer()?),
            Some("<") => Operator::LessThan(self.parse_integer()?),
            Some(_) => return Err(SyntaxError::Expected("one of: =, ==, !=, in, notin, <, >")),
        })
    }

    /// Reads a label value. If no word follows, as in `a=,b`, the value is the empty string.
    fn parse_value(&mut self) -> Result<String, SyntaxError> {
        let value = self.tokens.next_if(|token| !SYMBOLS.contains(token)).unwrap_or_default();
        names::label_value(value).map_err(|_| SyntaxError::InvalidValue)?;
        Ok(value.to_owned())
    }

    fn parse_integer(&mut self) -> Result<i64, SyntaxError> {
        self.parse_value()?.parse().map_err(|_| SyntaxError::NotAnInteger)
    }

    fn parse_value_list(&mut self) -> Result<Vec<String>, SyntaxError> {
        if !self.skip("(") {
            return Err(SyntaxError::Expected("'('"));
        }
        let mut values = vec![self.parse_value()?];
        while self.skip(",") {
            values.push(self.parse_value()?);
        }
        if !self.skip(")") {
            return Err(SyntaxError::Expected("')'"));
        }
        Ok(values)
    }

    /// Consumes the next token if it is `symbol`, and returns whether it was.
    fn skip(&mut self, symbol: &str) -> bool {
        self.tokens.next_if(|token| *token == symbol).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_matches_what_it_should() {
        let labels = [("app", "web"), ("rank", "10"), ("blank", "")];
        let matches = |text| {
            let label = |key: &str| labels.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
            LabelSelector::parse(text).unwrap().matches(label)
        };
        for text in ["", " app = web , rank ", "x!=y", "!x", "blank=", "blank in (a,)", "x notin (a)", "rank>9"] {
            assert!(matches(text), "{text}");
        }
        for text in ["app==db", "x=", "app!=web", "!app", "app in ()", "app notin (a, web)", "rank<10", "app>1"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["=a", ",", "a,", "a=b c", "!a=b", "a in b", "a in (b", "a>b", "a/b/c", "a=é", "a=(b)"] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
    }
}
