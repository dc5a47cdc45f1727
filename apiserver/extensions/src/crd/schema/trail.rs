//! Where a walk is in an object.

use std::fmt;

/// It lives on the stack, and costs nothing until it is printed.
#[derive(Clone, Copy)]
pub enum Trail<'a> {
    /// What causes call the value at which the walk began. Empty for a whole object.
    Start(&'a str),
    Field(&'a Trail<'a>, &'a str),
    Key(&'a Trail<'a>, &'a str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    pub const ROOT: Trail<'static> = Trail::Start("");

    /// As the field of a cause.
    pub fn name(&self) -> String {
        if matches!(self, Self::Start("")) {
            "<nil>".to_owned()
        } else {
            self.to_string()
        }
    }
}

impl fmt::Display for Trail<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start(name) => formatter.write_str(name),
            Self::Field(Self::Start(""), name) => write!(formatter, "{name:.400}"),
            Self::Field(parent, name) => write!(formatter, "{parent}.{name:.400}"),
            Self::Key(parent, key) => write!(formatter, "{parent}[{key:.400}]"),
            Self::Index(parent, index) => write!(formatter, "{parent}[{index}]"),
        }
    }
}
