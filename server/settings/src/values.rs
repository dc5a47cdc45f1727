//! The values that were given, by flag name, and a reader for each syntax of value.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use keelson_text::go;

use crate::error::Cause;
use crate::flags::{self, Effect, Flag};
use crate::{Error, Url};

/// Longer durations are cut to this, so that adding one to an `Instant` cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(u32::MAX as u64);

/// The text of each flag that was given, from whichever source. No text is empty.
///
/// The readers fall back on a flag's default. They panic for a name that has neither a value nor a default.
#[derive(Default)]
pub(crate) struct Values(BTreeMap<&'static str, String>);

/// What a value should have been.
#[derive(Debug, thiserror::Error)]
enum Expected {
    #[error("it must be true or false")]
    Boolean,
    #[error("it must be a whole number in {range}")]
    Number { range: String },
    #[error("it must be {}", .0.join(" or "))]
    OneOf(Vec<&'static str>),
}

impl Values {
    pub fn set(&mut self, flag: &Flag, text: String) {
        self.0.insert(flag.name, text);
    }

    /// The value exactly as it was given, if it was.
    pub fn given(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The flags that were given, sorted by name.
    pub fn given_flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.0.keys().filter_map(|name| flags::find(name))
    }

    /// The value without spaces around it, or else the flag's default.
    pub fn text(&self, name: &str) -> &str {
        if let Some(text) = self.given(name) {
            return text.trim();
        }
        match flags::find(name).map(|flag| flag.effect) {
            Some(Effect::Obeyed { default, .. }) => default,
            _ => panic!("--{name} is not among the flags that have a default"),
        }
    }

    /// Reads a value with `parse`, and names the flag if that fails.
    pub fn parse_with<T, E: Into<Cause>>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T, Error> {
        let text = self.text(name);
        parse(text).map_err(|cause| Error::InvalidValue { flag: name.into(), text: text.into(), cause: cause.into() })
    }

    pub fn switch(&self, name: &str) -> Result<bool, Error> {
        self.parse_with(name, |text| parse_switch(text).ok_or(Expected::Boolean))
    }

    pub fn number<N: FromStr + PartialOrd>(&self, name: &str, range: impl RangeBounds<N> + Debug) -> Result<N, Error> {
        self.parse_with(name, |text| match text.parse() {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => Err(Expected::Number { range: format!("{range:?}") }),
        })
    }

    /// A duration in Go's syntax, or `None` if it is zero or is not given.
    pub fn duration(&self, name: &str) -> Result<Option<Duration>, Error> {
        if self.text(name).is_empty() {
            return Ok(None);
        }
        let duration = self.parse_with(name, go::parse_duration)?;
        if duration.is_zero() {
            return Ok(None);
        }
        Ok(Some(duration.min(MAX_DURATION)))
    }

    /// The meaning of the word that was given, in any case, among `choices` of words and their meanings.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&'static str, T)]) -> Result<T, Error> {
        self.parse_with(name, |text| match choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
            Some((_, meaning)) => Ok(*meaning),
            None => Err(Expected::OneOf(choices.iter().map(|(word, _)| *word).collect())),
        })
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        split_list(self.text(name)).map(String::from).collect()
    }

    pub fn urls(&self, name: &str) -> Result<Vec<Url>, Error> {
        self.parse_with(name, |text| split_list(text).map(Url::from_str).collect())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        match self.text(name) {
            "" => None,
            path => Some(path.into()),
        }
    }
}

/// The items of a list with commas, without spaces around them and without the empty ones.
pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Reads Go's booleans, and the words that YAML adds for the configuration file, in any case.
pub(crate) fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "yes" | "on" => Some(true),
        "no" | "off" => Some(false),
        word => go::parse_bool(word),
    }
}
