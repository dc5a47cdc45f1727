//! The spellings that Kubernetes allows for names, label keys and label values.

/// `Err` says what the text must be.
pub type Check = Result<(), &'static str>;

pub fn dns_label(text: &str) -> Check {
    require(text.len() <= 63, "must be no more than 63 characters")?;
    require(
        is_dns_label(text),
        "a lowercase RFC 1123 label must consist of a-z, 0-9 and '-', with a letter or digit at each end",
    )
}

pub fn dns_subdomain(text: &str) -> Check {
    require(text.len() <= 253, "must be no more than 253 characters")?;
    require(
        text.split('.').all(is_dns_label),
        "a lowercase RFC 1123 subdomain must consist of a-z, 0-9, '-' and '.', with a letter or digit at each end \
         and on both sides of each '.'",
    )
}

/// A label key or a finalizer: a name, perhaps after a DNS subdomain and a slash.
pub fn qualified_name(text: &str) -> Check {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    require(
        prefix.is_none_or(|prefix| dns_subdomain(prefix).is_ok()),
        "prefix part must be a lowercase DNS subdomain",
    )?;
    require(name.len() <= 63, "name part must be no more than 63 characters")?;
    require(
        is_word(name),
        "name part must consist of letters, digits, '-', '_' and '.', with a letter or digit at each end",
    )
}

pub fn label_value(text: &str) -> Check {
    require(text.len() <= 63, "must be no more than 63 characters")?;
    require(
        text.is_empty() || is_word(text),
        "a valid label must be empty, or consist of letters, digits, '-', '_' and '.', with a letter or digit at each \
         end",
    )
}

/// A key of a ConfigMap or a Secret, which may become a file's name.
pub fn data_key(text: &str) -> Check {
    require(text.len() <= 253, "must be no more than 253 characters")?;
    require(
        !text.is_empty() && text.bytes().all(is_word_byte),
        "a valid config key must consist of letters, digits, '-', '_' and '.'",
    )?;
    require(text != "." && !text.starts_with(".."), "must not be '.' or start with '..'")
}

/// What any name must satisfy to be part of a URL and of a key in the store.
pub fn path_segment(text: &str) -> Check {
    require(text != "." && text != "..", "may not be '.' or '..'")?;
    require(!text.contains(['/', '%']), "may not contain '/' or '%'")
}

/// Passes if `holds`, and otherwise fails with that message.
pub fn require(holds: bool, otherwise: &'static str) -> Check {
    if holds { Ok(()) } else { Err(otherwise) }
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
