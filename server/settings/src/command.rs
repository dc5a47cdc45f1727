//! The command line of `keelson store`, built from the table of flags.

use std::ffi::OsString;

use clap::{Arg, Command, value_parser};
use keelson_text::flags::GoStyle;

use crate::flags::{self, EXPERIMENTAL_PREFIX, Effect, Flag, Syntax};

/// The command line of `keelson store`. [`Settings::from_matches`](crate::Settings::from_matches) reads the result.
pub fn command() -> Command {
    Command::new("store")
        .about("Runs one member of a store that speaks etcd v3")
        .after_help("Each flag may also be set by a variable: --data-dir by ETCD_DATA_DIR.")
        // Installers and test scripts read the first line of `etcd --version`.
        .display_name("etcd")
        .version(format!("Version: {}\nKeelson Version: {}", crate::ETCD_VERSION, env!("CARGO_PKG_VERSION")))
        .args_override_self(true)
        .args(flags::all().map(to_arg))
}

fn to_arg(flag: &Flag) -> Arg {
    let arg = Arg::new(flag.name).long(flag.name).alias(format!("{EXPERIMENTAL_PREFIX}{}", flag.name));
    let arg = match flag.effect {
        Effect::Obeyed { default: "" | "false", help } => arg.help(help),
        Effect::Obeyed { default, help } => arg.help(format!("{help} [default: {default}]")),
        Effect::Ignored | Effect::Obsolete | Effect::Refused { .. } => arg.hide(true),
    };
    let arg = match flag.syntax {
        Syntax::Switch => arg.switch(),
        Syntax::Value(placeholder) => arg.allow_negative_numbers(true).value_name(placeholder),
    };
    // Every value stays text, to be parsed in the same way as those of variables and of the configuration file.
    arg.value_parser(value_parser!(String))
}

/// Rewrites `-name` as `--name` if that is one of our flags, since Go programs accept both. Any other argument is
/// returned unchanged.
pub fn with_two_dashes(argument: OsString) -> OsString {
    let Some(after_dash) = argument.to_str().and_then(|text| text.strip_prefix('-')) else {
        return argument;
    };
    let name = after_dash.split_once('=').map_or(after_dash, |(name, _value)| name);
    let name = name.strip_prefix(EXPERIMENTAL_PREFIX).unwrap_or(name);
    if flags::find(name).is_some() || name == "help" || name == "version" {
        OsString::from_iter(["-".into(), argument])
    } else {
        argument
    }
}
