//! Label selectors: `a=b,c!=d,e,!f,g in (h,i),j notin (k),l>1`.

use std::iter::{self, Peekable};

use serde_json::json;

use crate::{DecodeError, names};

const SYMBOLS: [&str; 9] = ["!=", "==", "=", "!", "(", ")", ",", "<", ">"];

/// Requirements that must all hold.
#[derive(Debug, Default)]
pub struct LabelSelector(Vec<(String, Test)>);

#[derive(Debug)]
enum Test {
    Exists(bool),
    In(Vec<String>),
    NotIn(Vec<String>),
    Greater(i64),
    Less(i64),
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, DecodeError> {
        let invalid = |cause| DecodeError(format!("unable to parse requirement in label selector {text:?}: {cause}"));
        let mut tokens = tokens(text).peekable();
        let mut requirements = Vec::new();
        while tokens.peek().is_some() {
            if !requirements.is_empty() && tokens.next() != Some(",") {
                return Err(invalid("expected ','"));
            }
            requirements.push(requirement(&mut tokens).map_err(invalid)?);
        }
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// As `LabelSelectorRequirement`s. Comparisons, which have no such form, are left out.
    pub fn requirements(&self) -> Vec<serde_json::Value> {
        let requirement = |(key, test): &(String, Test)| {
            Some(match test {
                Test::Exists(true) => json!({"key": key, "operator": "Exists"}),
                Test::Exists(false) => json!({"key": key, "operator": "DoesNotExist"}),
                Test::In(values) => json!({"key": key, "operator": "In", "values": values}),
                Test::NotIn(values) => json!({"key": key, "operator": "NotIn", "values": values}),
                Test::Greater(_) | Test::Less(_) => return None,
            })
        };
        self.0.iter().filter_map(requirement).collect()
    }

    /// `label` gives the object's value for a key.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let among = |values: &[String]| value.is_some_and(|value| values.iter().any(|each| each == value));
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Exists(wanted) => value.is_some() == *wanted,
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Greater(bound) => number().is_some_and(|number| number > *bound),
                Test::Less(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)).map(|symbol| symbol.len());
        let ends_word = |character: char| character.is_ascii_whitespace() || "!=(),<>".contains(character);
        let token;
        (token, rest) = rest.split_at(symbol.or_else(|| rest.find(ends_word)).unwrap_or(rest.len()));
        (!token.is_empty()).then_some(token)
    })
}

fn requirement<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<(String, Test), &'static str> {
    let negated = tokens.next_if_eq(&"!").is_some();
    let key = tokens.next().ok_or("expected a key")?;
    names::qualified_name(key).map_err(|_| "a key must be a valid label key")?;
    let number = |text: String| text.parse().map_err(|_| "'<' and '>' need an integer");
    let test = match tokens.next_if(|token| !negated && *token != ",") {
        None => Test::Exists(!negated),
        Some("=" | "==") => Test::In(vec![value(tokens)?]),
        Some("!=") => Test::NotIn(vec![value(tokens)?]),
        Some("in") => Test::In(values(tokens)?),
        Some("notin") => Test::NotIn(values(tokens)?),
        Some(">") => Test::Greater(number(value(tokens)?)?),
        Some("<") => Test::Less(number(value(tokens)?)?),
        Some(_) => return Err("expected one of: =, ==, !=, in, notin, <, >"),
    };
    Ok((key.to_owned(), test))
}

/// No word stands for the empty value.
fn value<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<String, &'static str> {
    let value = tokens.next_if(|token| !SYMBOLS.contains(token)).unwrap_or_default();
    names::label_value(value)
        .map(|()| value.to_owned())
        .map_err(|_| "a value must be a valid label value")
}

fn values<'a>(tokens: &mut Peekable<impl Iterator<Item = &'a str>>) -> Result<Vec<String>, &'static str> {
    tokens.next_if_eq(&"(").ok_or("expected '('")?;
    let mut values = vec![value(tokens)?];
    while tokens.next_if_eq(&",").is_some() {
        values.push(value(tokens)?);
    }
    tokens.next_if_eq(&")").map(|_| values).ok_or("expected ')'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_matches_what_it_should() {
        let labels = [("app", "web"), ("rank", "10"), ("blank", "")];
        let matches = |text| {
            let label = |key: &str| labels.iter().find(|label| label.0 == key).map(|label| label.1);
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
    fn nonsense_is_refused() {
        for text in ["=a", ",", "a,", "a=b c", "!a=b", "a in b", "a in (b", "a>b", "a/b/c", "a=é", "a=(b)"] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
    }
}
