//! Rewrites a command line for one of Kubernetes' programs, so that clap reads it as Go would.

use std::ffi::OsString;

use clap::{ArgAction, Command};

/// The flags for which an empty value means something else than leaving the flag out.
const MEANINGFUL_WHEN_EMPTY: [&str; 3] = ["admission-control", "controllers", "etcd-prefix"];

/// One argument, or one flag with its value.
struct Word {
    flag: Option<String>,
    text: OsString,
}

/// - `_` in a flag's name is `-`.
/// - The word after a flag is its value, even if it begins with `-`.
/// - `--help` and `--version` take a value, and `false` takes them back.
/// - An empty value leaves the flag unset. Scripts that fill in templates rely on that.
pub fn normalise(command: &Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words = Vec::<Word>::new();
    let mut arguments = arguments.into_iter();
    while let Some(argument) = arguments.next() {
        let Some(text) = argument.to_str().and_then(|text| text.strip_prefix("--")) else {
            words.push(Word { flag: None, text: argument });
            continue;
        };
        let (name, mut value) = match text.split_once('=') {
            Some((name, value)) => (name.replace('_', "-"), Some(OsString::from(value))),
            None => (text.replace('_', "-"), None),
        };
        if matches!(name.as_str(), "help" | "version") && value.take().is_some_and(|value| value == "false") {
            continue;
        }
        let known = command.get_arguments().find(|flag| flag.get_long() == Some(&name));
        if value.is_none()
            && known.is_some_and(|flag| flag.get_action().takes_values() && !flag.is_require_equals_set())
        {
            value = arguments.next();
        }

        let is_empty = value.as_ref().is_some_and(|value| value.is_empty());
        if let Some(flag) = known
            && is_empty
            && !MEANINGFUL_WHEN_EMPTY.contains(&name.as_str())
        {
            // The last of a repeated flag counts, unless its values add up.
            if !matches!(flag.get_action(), ArgAction::Append) {
                words.retain(|word| word.flag.as_ref() != Some(&name));
            }
            continue;
        }
        let mut text = OsString::from(format!("--{name}"));
        if let Some(value) = value {
            text.push("=");
            text.push(value);
        }
        words.push(Word { flag: Some(name), text });
    }
    words.into_iter().map(|word| word.text).collect()
}

#[cfg(test)]
mod tests {
    use clap::Arg;

    use super::*;
    use keelson_text::flags::GoStyle;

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
