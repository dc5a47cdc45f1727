//! The spellings that Kubernetes allows for names, label keys and label values, like apimachinery's `util/validation`.
//!
//! Each check is written out by hand. The regular expressions appear only in the messages, which are upstream's.

use std::borrow::Cow;
use std::fmt;

const MAX_LABEL_BYTES: usize = 63;
const MAX_SUBDOMAIN_BYTES: usize = 253;

/// The result of checking a text against a rule.
pub type Check = Result<(), Violations>;

/// One message for each way in which a text breaks a rule. There is at least one.
#[derive(Debug, PartialEq, Eq)]
pub struct Violations(Vec<Cow<'static, str>>);

impl Violations {
    /// The messages, in the order in which the checks ran.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|violation| &**violation)
    }

    /// Puts `prefix` before each message.
    #[must_use]
    pub fn prefixed(self, prefix: &str) -> Self {
        Self(self.iter().map(|violation| format!("{prefix}{violation}").into()).collect())
    }

    /// Joins all the messages into one.
    #[must_use]
    pub fn joined(self, separator: &str) -> Self {
        self.0.join(separator).into()
    }
}

impl From<&'static str> for Violations {
    fn from(violation: &'static str) -> Self {
        Self(vec![violation.into()])
    }
}

impl From<String> for Violations {
    fn from(violation: String) -> Self {
        Self(vec![violation.into()])
    }
}

impl fmt::Display for Violations {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("; "))
    }
}

/// Passes if `holds` is true, and otherwise fails with `message`.
pub fn require(holds: bool, message: &'static str) -> Check {
    if holds { Ok(()) } else { Err(message.into()) }
}

/// Combines checks. It fails with the violations of all of them, in order.
pub fn all(checks: impl IntoIterator<Item = Check>) -> Check {
    let mut violations = Vec::new();
    for check in checks {
        if let Err(found) = check {
            violations.extend(found.0);
        }
    }
    if violations.is_empty() {
        Ok(())
    } else {
        Err(Violations(violations))
    }
}

/// Checks the length in bytes, although the message says characters, as upstream's does.
pub fn max_length(text: &str, max: usize) -> Check {
    if text.len() <= max {
        Ok(())
    } else {
        Err(format!("must be no more than {max} characters").into())
    }
}

/// The message for a rule that upstream checks with a regular expression, like its `RegexError`.
pub struct Pattern {
    /// The rule in words.
    pub rule: &'static str,
    /// Texts that follow the rule.
    pub examples: &'static [&'static str],
    /// The regular expression that the message quotes. It is never compiled.
    pub regex: &'static str,
}

impl Pattern {
    /// Passes if `holds` is true, and otherwise fails with this message.
    pub fn require(&self, holds: bool) -> Check {
        if holds { Ok(()) } else { Err(self.to_string().into()) }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (", self.rule)?;
        for (index, example) in self.examples.iter().enumerate() {
            let lead = if index == 0 { "e.g." } else { " or" };
            write!(formatter, "{lead} '{example}', ")?;
        }
        write!(formatter, "regex used for validation is '{}')", self.regex)
    }
}

const DNS_1123_LABEL: Pattern = Pattern {
    rule: "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and \
           end with an alphanumeric character",
    examples: &["my-name", "123-abc"],
    regex: "[a-z0-9]([-a-z0-9]*[a-z0-9])?",
};
const DNS_1035_LABEL: Pattern = Pattern {
    rule: "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic \
           character, and end with an alphanumeric character",
    examples: &["my-name", "abc-123"],
    regex: "[a-z]([-a-z0-9]*[a-z0-9])?",
};
const DNS_1123_SUBDOMAIN: Pattern = Pattern {
    rule: "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and must \
           start and end with an alphanumeric character",
    examples: &["example.com"],
    regex: r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
};
const WILDCARD_SUBDOMAIN: Pattern = Pattern {
    rule: "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain, which must \
           consist of lower case alphanumeric characters, '-' or '.' and end with an alphanumeric character",
    examples: &["*.example.com"],
    regex: r"\*\.[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*",
};
const NAME_PART: Pattern = Pattern {
    rule: "must consist of alphanumeric characters, '-', '_' or '.', and must start and end with an alphanumeric \
           character",
    examples: &["MyName", "my.name", "123-abc"],
    regex: "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]",
};
const LABEL_VALUE: Pattern = Pattern {
    rule: "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and must \
           start and end with an alphanumeric character",
    examples: &["MyValue", "my_value", "12345"],
    regex: "(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?",
};
const DATA_KEY: Pattern = Pattern {
    rule: "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    examples: &["key.name", "KEY_NAME", "key-name"],
    regex: "[-._a-zA-Z0-9]+",
};

/// Checks an RFC 1123 label, such as the name of a namespace or a container.
pub fn dns_label(text: &str) -> Check {
    let spelling = if is_dns_label(text) {
        Ok(())
    } else if is_dns_subdomain(text) {
        Err("must not contain dots".into())
    } else {
        DNS_1123_LABEL.require(false)
    };
    all([max_length(text, MAX_LABEL_BYTES), spelling])
}

/// Checks a DNS label that begins with a letter, such as a Service's name.
pub fn dns_1035_label(text: &str) -> Check {
    let is_valid = is_dns_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase());
    all([max_length(text, MAX_LABEL_BYTES), DNS_1035_LABEL.require(is_valid)])
}

/// Checks the name of a kind, such as `CronJob`.
pub fn kind(text: &str) -> Check {
    dns_1035_label(&text.to_lowercase())
        .map_err(|violations| violations.joined(",").prefixed("may have mixed case, but should otherwise match: "))
}

/// Checks an RFC 1123 subdomain, which is what the names of most objects must be.
pub fn dns_subdomain(text: &str) -> Check {
    all([max_length(text, MAX_SUBDOMAIN_BYTES), DNS_1123_SUBDOMAIN.require(is_dns_subdomain(text))])
}

/// Checks a subdomain that begins with a wildcard, such as `*.example.com`.
pub fn wildcard_subdomain(text: &str) -> Check {
    let is_valid = text.strip_prefix("*.").is_some_and(is_dns_subdomain);
    all([max_length(text, MAX_SUBDOMAIN_BYTES), WILDCARD_SUBDOMAIN.require(is_valid)])
}

/// Prepares a `generateName` prefix for being checked as a DNS name. A prefix may end with a dash, since more follows.
///
/// The dash and the character before it are replaced by one letter, as in upstream's `maskTrailingDash`.
pub fn mask_trailing_dash(prefix: &str) -> Cow<'_, str> {
    match prefix.strip_suffix('-') {
        Some(stem) if !stem.is_empty() => {
            let last_character = stem.floor_char_boundary(stem.len() - 1);
            format!("{}a", &stem[..last_character]).into()
        }
        _ => prefix.into(),
    }
}

/// Checks a label key, an annotation key or a finalizer: a name, optionally after a DNS subdomain and a slash.
pub fn qualified_name(text: &str) -> Check {
    let Some((prefix, name)) = text.split_once('/') else {
        return name_part(text);
    };
    if name.contains('/') {
        let hint = "with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')";
        return Err(format!("a qualified name {NAME_PART} {hint}").into());
    }
    let prefix_check = require(!prefix.is_empty(), "must be non-empty")
        .and_then(|()| dns_subdomain(prefix))
        .map_err(|violations| violations.prefixed("prefix part "));
    all([prefix_check, name_part(name)])
}

/// Checks the part of a qualified name that follows the slash.
fn name_part(name: &str) -> Check {
    all([
        require(!name.is_empty(), "must be non-empty"),
        max_length(name, MAX_LABEL_BYTES),
        NAME_PART.require(is_name_part(name)),
    ])
    .map_err(|violations| violations.prefixed("name part "))
}

/// Checks the value of a label, which may be empty.
pub fn label_value(text: &str) -> Check {
    all([max_length(text, MAX_LABEL_BYTES), LABEL_VALUE.require(text.is_empty() || is_name_part(text))])
}

/// Checks a key of a ConfigMap or a Secret, which may become a file's name.
pub fn data_key(text: &str) -> Check {
    let dots = match text {
        "." => Err("must not be '.'".into()),
        ".." => Err("must not be '..'".into()),
        _ => require(!text.starts_with(".."), "must not start with '..'"),
    };
    let is_valid = !text.is_empty() && text.bytes().all(is_name_byte);
    all([max_length(text, MAX_SUBDOMAIN_BYTES), DATA_KEY.require(is_valid), dots])
}

/// Checks what every name must satisfy to be a segment of a URL and of a key in the store.
pub fn path_segment(text: &str) -> Check {
    require(text != ".", "may not be '.'")?;
    require(text != "..", "may not be '..'")?;
    path_segment_prefix(text)
}

/// Like [`path_segment`], for a `generateName` prefix. A prefix may be `.` or `..`, since more follows.
pub fn path_segment_prefix(text: &str) -> Check {
    all([require(!text.contains('/'), "may not contain '/'"), require(!text.contains('%'), "may not contain '%'")])
}

fn is_dns_subdomain(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

fn is_dns_label(text: &str) -> bool {
    has_alphanumeric_ends(text) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_name_part(text: &str) -> bool {
    has_alphanumeric_ends(text) && text.bytes().all(is_name_byte)
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn has_alphanumeric_ends(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(is_alphanumeric) && text.ends_with(is_alphanumeric)
}
