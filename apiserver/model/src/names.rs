//! The spellings that Kubernetes allows for names, label keys and label values, with upstream's words for each fault.

use std::borrow::Cow;
use std::fmt;

pub type Check = Result<(), Violations>;

/// Each way in which a text breaks a rule. There is at least one.
#[derive(Debug, PartialEq, Eq)]
pub struct Violations(Vec<Cow<'static, str>>);

impl Violations {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|fault| &**fault)
    }

    /// The same faults, each with `prefix` before it.
    #[must_use]
    pub fn prefixed(self, prefix: &str) -> Self {
        Self(self.iter().map(|fault| format!("{prefix}{fault}").into()).collect())
    }

    /// One fault that names them all.
    #[must_use]
    pub fn joined(self, separator: &str) -> Self {
        self.0.join(separator).into()
    }
}

impl From<&'static str> for Violations {
    fn from(fault: &'static str) -> Self {
        Self(vec![fault.into()])
    }
}

impl From<String> for Violations {
    fn from(fault: String) -> Self {
        Self(vec![fault.into()])
    }
}

impl fmt::Display for Violations {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("; "))
    }
}

/// Passes if `holds`, and otherwise fails with that message.
pub fn require(holds: bool, otherwise: &'static str) -> Check {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// The faults of every one of `checks`, in order.
pub fn all(checks: impl IntoIterator<Item = Check>) -> Check {
    let mut faults = Vec::new();
    for check in checks {
        if let Err(found) = check {
            faults.extend(found.0);
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Violations(faults)) }
}

pub fn max_length(text: &str, max: usize) -> Check {
    if text.len() <= max {
        Ok(())
    } else {
        Err(format!("must be no more than {max} characters").into())
    }
}

/// How upstream explains a rule that it checks by a regular expression.
pub struct Pattern {
    pub rule: &'static str,
    pub examples: &'static [&'static str],
    pub regex: &'static str,
}

impl Pattern {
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

const LABEL: Pattern = Pattern {
    rule: "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and must start and \
           end with an alphanumeric character",
    examples: &["my-name", "123-abc"],
    regex: "[a-z0-9]([-a-z0-9]*[a-z0-9])?",
};
const LETTER_LABEL: Pattern = Pattern {
    rule: "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic \
           character, and end with an alphanumeric character",
    examples: &["my-name", "abc-123"],
    regex: "[a-z]([-a-z0-9]*[a-z0-9])?",
};
const SUBDOMAIN: Pattern = Pattern {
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

pub fn dns_label(text: &str) -> Check {
    let spelling = if is_dns_label(text) {
        Ok(())
    } else if is_dns_subdomain(text) {
        Err("must not contain dots".into())
    } else {
        LABEL.require(false)
    };
    all([max_length(text, 63), spelling])
}

/// A DNS label that begins with a letter, as a Service's name does.
pub fn dns_1035_label(text: &str) -> Check {
    let fits = is_dns_label(text) && text.starts_with(|first: char| first.is_ascii_lowercase());
    all([max_length(text, 63), LETTER_LABEL.require(fits)])
}

/// The name of a kind, such as `CronJob`.
pub fn kind(text: &str) -> Check {
    dns_1035_label(&text.to_lowercase())
        .map_err(|faults| faults.joined(",").prefixed("may have mixed case, but should otherwise match: "))
}

pub fn dns_subdomain(text: &str) -> Check {
    all([max_length(text, 253), SUBDOMAIN.require(is_dns_subdomain(text))])
}

/// Such as `*.example.com`.
pub fn wildcard_subdomain(text: &str) -> Check {
    let fits = text.strip_prefix("*.").is_some_and(is_dns_subdomain);
    all([max_length(text, 253), WILDCARD_SUBDOMAIN.require(fits)])
}

/// What stands for the beginning of a DNS name when it is checked. It may end with a dash, since more will follow.
/// As upstream, this replaces the character before the dash too.
pub fn mask_trailing_dash(prefix: &str) -> Cow<'_, str> {
    match prefix.strip_suffix('-') {
        Some(stem) if !stem.is_empty() => format!("{}a", &stem[..stem.floor_char_boundary(stem.len() - 1)]).into(),
        _ => prefix.into(),
    }
}

/// A label key or a finalizer: a name, perhaps after a DNS subdomain and a slash.
pub fn qualified_name(text: &str) -> Check {
    let Some((prefix, name)) = text.split_once('/') else {
        return name_part(text);
    };
    if name.contains('/') {
        let hint = "with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')";
        return Err(format!("a qualified name {NAME_PART} {hint}").into());
    }
    let prefix = require(!prefix.is_empty(), "must be non-empty").and_then(|()| dns_subdomain(prefix));
    all([prefix.map_err(|faults| faults.prefixed("prefix part ")), name_part(name)])
}

fn name_part(name: &str) -> Check {
    all([require(!name.is_empty(), "must be non-empty"), max_length(name, 63), NAME_PART.require(is_word(name))])
        .map_err(|faults| faults.prefixed("name part "))
}

pub fn label_value(text: &str) -> Check {
    all([max_length(text, 63), LABEL_VALUE.require(text.is_empty() || is_word(text))])
}

/// A key of a ConfigMap or a Secret, which may become a file's name.
pub fn data_key(text: &str) -> Check {
    let dots = match text {
        "." => Err("must not be '.'".into()),
        ".." => Err("must not be '..'".into()),
        _ => require(!text.starts_with(".."), "must not start with '..'"),
    };
    all([max_length(text, 253), DATA_KEY.require(!text.is_empty() && text.bytes().all(is_word_byte)), dots])
}

/// What any name must satisfy to be part of a URL and of a key in the store.
pub fn path_segment(text: &str) -> Check {
    require(text != ".", "may not be '.'")?;
    require(text != "..", "may not be '..'")?;
    path_segment_prefix(text)
}

pub fn path_segment_prefix(text: &str) -> Check {
    all([require(!text.contains('/'), "may not contain '/'"), require(!text.contains('%'), "may not contain '%'")])
}

fn is_dns_subdomain(text: &str) -> bool {
    text.split('.').all(is_dns_label)
}

fn is_dns_label(text: &str) -> bool {
    has_plain_ends(text) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn is_word(text: &str) -> bool {
    has_plain_ends(text) && text.bytes().all(is_word_byte)
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

fn has_plain_ends(text: &str) -> bool {
    let plain = |character: char| character.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain)
}
