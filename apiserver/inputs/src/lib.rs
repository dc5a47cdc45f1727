//! What an administrator gives a server: flags, and the files that they name.

pub mod files;

use std::path::PathBuf;

use clap::Arg;
use clap::builder::{BoolishValueParser, OsStringValueParser, TypedValueParser};

/// Flags as Go programs read them.
pub trait GoStyle {
    /// On when it stands alone, and takes a value only after `=`.
    fn switch(self) -> Self;
    /// A path, which may be empty.
    fn file(self) -> Self;
}

impl GoStyle for Arg {
    fn switch(self) -> Self {
        let alone = self.num_args(0..=1).require_equals(true).default_missing_value("true");
        alone.value_parser(BoolishValueParser::new()).hide_possible_values(true).value_name("BOOL")
    }

    fn file(self) -> Self {
        self.value_parser(OsStringValueParser::new().map(PathBuf::from)).value_name("FILE")
    }
}
