//! The path of a field within an object, as messages show it: `spec.containers[0].resources.limits[cpu]`.

use std::fmt;

/// How many characters of a field's name or a map's key a path shows by default. Both may come from a client.
const MAX_NAME_CHARACTERS: usize = 400;

/// The path from the root of a walk to the value that is being visited.
///
/// Each step borrows its parent from the caller's stack frame, so a path costs nothing until it is printed.
#[derive(Clone, Copy)]
pub enum FieldPath<'a> {
    /// Where the walk began, with the text that messages show for it. The text is empty for a whole object.
    Root(&'a str),
    /// A field of an object, shown as `parent.name`.
    Field(&'a FieldPath<'a>, &'a str),
    /// An entry of a map, shown as `parent[key]`.
    Key(&'a FieldPath<'a>, &'a str),
    /// An item of a list, shown as `parent[0]`.
    Index(&'a FieldPath<'a>, usize),
}

impl FieldPath<'_> {
    /// The path of a whole object.
    pub const ROOT: FieldPath<'static> = FieldPath::Root("");

    /// The path as text, except that a whole object is `<nil>`, which is how apimachinery prints a nil path.
    pub fn to_string_or_nil(&self) -> String {
        match self {
            Self::Root("") => "<nil>".to_owned(),
            _ => self.to_string(),
        }
    }

    /// Shows the path with each field's name cut to `max_characters`. The keys of maps keep the default limit.
    pub fn with_name_limit(&self, max_characters: usize) -> impl fmt::Display {
        fmt::from_fn(move |formatter| self.write(formatter, max_characters))
    }

    /// The number of steps from the root.
    pub(crate) fn depth(&self) -> usize {
        match self {
            Self::Root(_) => 0,
            Self::Field(parent, _) | Self::Key(parent, _) | Self::Index(parent, _) => 1 + parent.depth(),
        }
    }

    fn write(&self, formatter: &mut fmt::Formatter<'_>, max_name_characters: usize) -> fmt::Result {
        match self {
            Self::Root(text) => formatter.write_str(text),
            Self::Field(Self::Root(""), name) => formatter.write_str(truncate(name, max_name_characters)),
            Self::Field(parent, name) => {
                parent.write(formatter, max_name_characters)?;
                write!(formatter, ".{}", truncate(name, max_name_characters))
            }
            Self::Key(parent, key) => {
                parent.write(formatter, max_name_characters)?;
                write!(formatter, "[{}]", truncate(key, MAX_NAME_CHARACTERS))
            }
            Self::Index(parent, index) => {
                parent.write(formatter, max_name_characters)?;
                write!(formatter, "[{index}]")
            }
        }
    }
}

impl fmt::Display for FieldPath<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(formatter, MAX_NAME_CHARACTERS)
    }
}

fn truncate(text: &str, max_characters: usize) -> &str {
    match text.char_indices().nth(max_characters) {
        Some((end, _)) => &text[..end],
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_step_has_its_own_punctuation() {
        let spec = FieldPath::Field(&FieldPath::ROOT, "spec");
        let item = FieldPath::Index(&spec, 2);
        let limits = FieldPath::Field(&item, "limits");
        let cpu = FieldPath::Key(&limits, "cpu");
        assert_eq!(cpu.to_string(), "spec[2].limits[cpu]");
        assert_eq!(cpu.with_name_limit(2).to_string(), "sp[2].li[cpu]");
        assert_eq!(FieldPath::ROOT.to_string_or_nil(), "<nil>");
    }
}
