//! The phrases from which the checks build their messages.

pub fn join(items: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.as_ref().to_owned()).collect();
    items.join(separator)
}

/// Such as `"a", "b"`.
pub fn quoted(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("\"{}\"", join(items, "\", \""))
}

pub fn pluralize(noun: &str, count: usize) -> String {
    if count == 1 { noun.to_owned() } else { format!("{noun}s") }
}

/// Such as `volumes "a", "b"`.
pub fn named(noun: &str, names: &[&str]) -> String {
    format!("{} {}", pluralize(noun, names.len()), quoted(names))
}

/// Such as `container "a" uses hostPort 80`.
pub fn uses(noun: &str, names: &[&str], what: &str) -> String {
    let verb = if names.len() == 1 { "uses" } else { "use" };
    format!("{} {verb} {what}", named(noun, names))
}
