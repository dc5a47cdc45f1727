//! Command-line flags as Go programs read them, since ours are given etcd's and Kubernetes' command lines.

use clap::Arg;
use clap::builder::BoolishValueParser;

/// Gives a flag the syntax that it has in a Go program.
pub trait GoStyle {
    /// A boolean flag. It is on when it stands alone, and takes a value only after `=`.
    fn switch(self) -> Self;

    /// A flag whose value is the path of a file.
    fn file(self) -> Self;
}

impl GoStyle for Arg {
    fn switch(self) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .value_name("BOOL")
    }

    fn file(self) -> Self {
        self.value_name("FILE")
    }
}
