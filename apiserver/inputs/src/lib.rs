//! What an administrator gives a server: flags, and the files that they name.

pub mod command_line;
pub mod files;

use clap::Arg;
use clap::builder::BoolishValueParser;

/// Flags as Go programs read them.
pub trait GoStyle {
    /// On when it stands alone, and takes a value only after `=`.
    fn switch(self) -> Self;
    fn file(self) -> Self;
}

impl GoStyle for Arg {
    fn switch(self) -> Self {
        let alone = self.num_args(0..=1).require_equals(true).default_missing_value("true");
        alone.value_parser(BoolishValueParser::new()).hide_possible_values(true).value_name("BOOL")
    }

    fn file(self) -> Self {
        self.value_name("FILE")
    }
}
