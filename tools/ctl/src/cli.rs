//! The command line, read by the rules that etcdctl's users rely on.

use std::ffi::OsString;
use std::num::ParseIntError;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, CommandFactory, Parser};
use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;

use crate::commands::Verb;
use crate::failure::{BAD_ARGUMENTS, FAILED, Result, fail};

/// Reads, writes and looks after Keelson's store, or any etcd v3 cluster.
#[derive(Parser)]
#[command(name = "keelctl", version)]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub globals: Globals,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Global options (each also a variable: --dial-timeout is ETCDCTL_DIAL_TIMEOUT)")]
pub struct Globals {
    /// Members to talk to: host:port, or http, https, unix or unixs URLs
    #[arg(long, global = true, value_delimiter = ',', default_value = "127.0.0.1:2379")]
    pub endpoints: Vec<String>,
    /// Talk to the store of the `keelson up` that has this directory. It has no variable
    #[arg(long, global = true, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Whether a flag, and not merely a variable, names endpoints or certificates.
    #[arg(skip)]
    pub flags_name_store: bool,
    /// Trust the authorities in this PEM file, and not the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub cacert: Option<PathBuf>,
    /// Present this client certificate
    #[arg(long, global = true, value_name = "FILE")]
    pub cert: Option<PathBuf>,
    /// The private key of --cert
    #[arg(long, global = true, value_name = "FILE", id = "key-file")]
    pub key: Option<PathBuf>,
    /// Accept any server certificate, which lets anyone pose as the store
    #[arg(long, global = true)]
    pub insecure_skip_tls_verify: bool,
    /// If false, use TLS for host:port endpoints even when no certificate is named
    #[arg(long, global = true, default_value = "true")]
    pub insecure_transport: bool,
    /// Log in as this user; a password that is not given is asked for
    #[arg(long, global = true, value_name = "NAME[:PASSWORD]")]
    pub user: Option<String>,
    /// The password of --user, whose name may then hold a colon
    #[arg(long, global = true)]
    pub password: Option<String>,
    /// Time allowed for making one connection
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration, default_value = "2s")]
    pub dial_timeout: Duration,
    /// Time allowed for one request [default: 5s, and no limit for long work]
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration)]
    pub command_timeout: Option<Duration>,
    /// Ping a connection that has been silent this long: at least 10s, or 0 for never
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration, default_value = "10s")]
    pub keepalive_time: Duration,
    /// Time allowed for the answer to a ping
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_duration, default_value = "6s")]
    pub keepalive_timeout: Duration,
    /// Output format: simple, json, table or fields
    #[arg(long, short, global = true, value_name = "FORMAT", default_value = "simple")]
    pub write_out: String,
    /// Print keys and values in hexadecimal
    #[arg(long, global = true)]
    pub hex: bool,
    /// Accepted only to be refused: if its variable were ignored, requests would go to the wrong cluster.
    #[arg(long, short, global = true, hide = true)]
    pub discovery_srv: Option<String>,
    /// Accepted for scripts that pass it; errors always name their cause.
    #[arg(long, global = true, hide = true)]
    pub debug: bool,
}

impl Cli {
    /// Parses a command line. Returns `None` if it only asked for help or the version, which has then been printed.
    pub fn read(words: impl IntoIterator<Item = OsString>) -> Result<Option<Self>> {
        let Some((mut cli, matches)) = parse_with_matches::<Self>(words)? else {
            return Ok(None);
        };
        let is_on_command_line = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
        cli.globals.flags_name_store = ["endpoints", "cacert", "cert", "key-file"].into_iter().any(is_on_command_line);
        Ok(Some(cli))
    }
}

/// Parses one line of the input of `txn` or `watch -i`, by the same rules as [`Cli::read`].
pub fn parse<T: Parser>(words: impl IntoIterator<Item = OsString>) -> Result<Option<T>> {
    Ok(parse_with_matches(words)?.map(|(parsed, _)| parsed))
}

fn parse_with_matches<T: Parser>(words: impl IntoIterator<Item = OsString>) -> Result<Option<(T, ArgMatches)>> {
    let matches = like_etcdctl(T::command()).try_get_matches_from(words);
    match matches.and_then(|matches| Ok((T::from_arg_matches(&matches)?, matches))) {
        Ok(parsed) => Ok(Some(parsed)),
        Err(error) if is_help_or_version(&error) => {
            crate::output::write(error.to_string().as_bytes())?;
            Ok(None)
        }
        Err(error) => fail(exit_code(&error), error.to_string().trim_start_matches("error: ").trim_end()),
    }
}

/// keelctl's verbs and flags.
pub fn command() -> Command {
    like_etcdctl(Cli::command())
}

fn is_help_or_version(error: &clap::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    )
}

/// etcdctl has one exit code for an unknown verb or a bad flag, and another for bad positional arguments.
fn exit_code(error: &clap::Error) -> u8 {
    let is_about_flag = error.get(ContextKind::InvalidArg).is_some_and(|arg| arg.to_string().starts_with('-'));
    match error.kind() {
        ErrorKind::InvalidSubcommand => FAILED,
        ErrorKind::MissingRequiredArgument | ErrorKind::ArgumentConflict => BAD_ARGUMENTS,
        _ if is_about_flag => FAILED,
        _ => BAD_ARGUMENTS,
    }
}

/// Lets a flag repeat, a switch take `=true` or `=false`, and a global flag come from its variable.
fn like_etcdctl(command: Command) -> Command {
    command
        .args_override_self(true)
        .mut_args(|arg| with_variable(with_go_switch(arg)))
        .mut_subcommands(like_etcdctl)
}

/// Gives a boolean flag Go's syntax, and leaves any other argument as it is.
fn with_go_switch(mut arg: Arg) -> Arg {
    if !matches!(arg.get_action(), ArgAction::SetTrue) {
        return arg;
    }
    if arg.get_default_values().is_empty() {
        arg = arg.default_value("false").hide_default_value(true);
    }
    arg.action(ArgAction::Set).switch().required(false)
}

/// Lets a global flag take its value from its `ETCDCTL_` variable, if that is set.
fn with_variable(arg: Arg) -> Arg {
    if !arg.is_global_set() || arg.get_id() == "data_dir" {
        return arg;
    }
    let variable = format!("ETCDCTL_{}", arg.get_long().unwrap_or_default().to_uppercase().replace('-', "_"));
    if variable_value(&variable).is_none() {
        return arg;
    }
    arg.env(variable).hide_env(true)
}

/// The value of an environment variable. An empty variable counts as unset.
pub fn variable_value(name: &str) -> Option<Bytes> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.into_vec().into())
}

/// Parses a key or a value, which need not be UTF-8.
pub fn bytes_parser() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().map(|word| Bytes::from(word.into_vec()))
}

/// An argument that should be a hexadecimal id, and is not.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum IdError {
    #[error("bad member ID ({0}), expecting ID in Hex")]
    Member(ParseIntError),
    #[error("bad lease ID ({0}), expecting ID in Hex")]
    Lease(ParseIntError),
}

pub fn parse_member_id(text: &str) -> Result<u64, IdError> {
    u64::from_str_radix(text, 16).map_err(IdError::Member)
}

pub fn parse_lease_id(text: &str) -> Result<i64, IdError> {
    i64::from_str_radix(text, 16).map_err(IdError::Lease)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Option<Cli>> {
        Cli::read(line.split(' ').map(OsString::from))
    }

    #[test]
    fn the_verbs_are_well_formed() {
        command().debug_assert();
    }

    #[test]
    fn global_flags_go_anywhere_and_switches_take_values() {
        let line = "keelctl -w table --hex member --endpoints a:1,b:2 list --insecure-transport=false -w json \
                    --command-timeout 1m1.5s";
        let globals = read(line).unwrap().unwrap().globals;
        assert_eq!(globals.endpoints, ["a:1", "b:2"]);
        assert_eq!((globals.hex, globals.insecure_transport, &*globals.write_out), (true, false, "json"));
        assert_eq!(globals.command_timeout, Some(Duration::from_millis(61_500)));
    }

    #[test]
    fn mistakes_get_etcdctls_exit_codes() {
        for (line, code) in [
            ("keelctl bogus", FAILED),
            ("keelctl get a --bogus", FAILED),
            ("keelctl get a --limit x", FAILED),
            ("keelctl get", BAD_ARGUMENTS),
            ("keelctl lease revoke zz", BAD_ARGUMENTS),
            ("keelctl member remove 1 2", BAD_ARGUMENTS),
            ("keelctl member add name", BAD_ARGUMENTS),
            ("keelctl --data-dir up snapshot restore file", BAD_ARGUMENTS),
        ] {
            assert_eq!(read(line).err().map(|failure| failure.code), Some(code), "{line}");
        }
    }
}
