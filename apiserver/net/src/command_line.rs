//! Rewrites a command line written for one of Kubernetes' programs, so that clap reads it as Go would.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};

/// The flags for which an empty value does not mean the same as leaving the flag out.
const MEANINGFUL_WHEN_EMPTY: [&str; 3] = ["admission-control", "controllers", "etcd-prefix"];

/// One argument of the rewritten command line. A long flag and its value are joined as `--name=value`.
struct Argument {
    /// The name of the long flag, or `None` for any other argument.
    flag_name: Option<String>,
    text: OsString,
}

/// Rewrites `arguments` for `command` by the rules of Go's flags:
///
/// - `_` in a flag's name means `-`.
/// - The argument after a flag is its value, even if it begins with `-`.
/// - `--help` and `--version` accept a value, and `false` cancels them.
/// - An empty value leaves the flag unset. Scripts that fill in templates rely on that.
pub fn normalise(command: &Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut rewritten = Vec::<Argument>::new();
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let Some(long_flag) = argument.to_str().and_then(|text| text.strip_prefix("--")) else {
            rewritten.push(Argument { flag_name: None, text: argument });
            continue;
        };
        let (name, mut value) = match long_flag.split_once('=') {
            Some((name, value)) => (name.replace('_', "-"), Some(OsString::from(value))),
            None => (long_flag.replace('_', "-"), None),
        };

        if name == "help" || name == "version" {
            if value.as_ref().is_some_and(|value| value == "false") {
                continue;
            }
            value = None;
        }

        let definition = command.get_arguments().find(|flag| flag.get_long() == Some(&name));
        if value.is_none() && definition.is_some_and(takes_next_argument) {
            value = arguments.next();
        }

        let is_empty = value.as_ref().is_some_and(|value| value.is_empty());
        if let Some(definition) = definition
            && is_empty
            && !MEANINGFUL_WHEN_EMPTY.contains(&name.as_str())
        {
            // The last value of a repeated flag counts, so an empty one cancels the earlier ones. A flag that
            // collects its values keeps them.
            if !matches!(definition.get_action(), ArgAction::Append) {
                rewritten.retain(|earlier| earlier.flag_name.as_ref() != Some(&name));
            }
            continue;
        }

        let mut text = OsString::from(format!("--{name}"));
        if let Some(value) = value {
            text.push("=");
            text.push(value);
        }
        rewritten.push(Argument { flag_name: Some(name), text });
    }
    rewritten.into_iter().map(|argument| argument.text).collect()
}

/// Whether the flag's value may be the next argument. A boolean flag takes a value only after `=`.
fn takes_next_argument(flag: &Arg) -> bool {
    flag.get_action().takes_values() && !flag.is_require_equals_set()
}

#[cfg(test)]
mod tests {
    use keelson_text::flags::GoStyle;

    use super::*;

    #[test]
    fn a_command_line_is_read_as_go_reads_it() {
        let flag = |name: &'static str| Arg::new(name).long(name);
        let flags = [flag("a-file"), flag("list").action(ArgAction::Append), flag("on").switch(), flag("controllers")];
        let command = Command::new("test").args(flags);
        for (given, expected) in [
            (&["--a_file", "-x_y", "--on", "-v", "2"][..], &["--a-file=-x_y", "--on", "-v", "2"][..]),
            (&["--a-file=x", "--list=x", "--a-file", "", "--list="], &["--list=x"]),
            (&["--help=false", "--version=raw"], &["--version"]),
            (&["--controllers=", "--unknown=", "--a-file"], &["--controllers=", "--unknown=", "--a-file"]),
        ] {
            assert_eq!(normalise(&command, given.iter().map(OsString::from)), expected);
        }
    }
}
