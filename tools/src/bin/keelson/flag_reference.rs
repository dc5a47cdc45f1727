//! Generates `docs/flags.md` from the flags themselves, and fails if the page in the repository differs.
//!
//! After changing a flag, run `KEELSON_REWRITE=1 cargo test -p keelson --bin keelson` and review the diff.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command};

const INTRODUCTION: &str = "\
# Flags

This page is generated from the programs' own flags, and says what `--help` says. The other pages explain how to use
them. A `DURATION` or `TIME` is written as in Go, such as `500ms` or `1h30m`, and may also count days, as in `30d`. A
`BOOL` flag is on when it stands alone, and takes a value only after `=`.
";

#[test]
fn the_manual_lists_every_flag_as_it_is() {
    let mut page = INTRODUCTION.to_owned();
    write_command(&mut page, &crate::command(), "keelson");
    write_command(&mut page, &keelson_ctl::command(), "keelctl");

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/flags.md");
    if std::env::var_os("KEELSON_REWRITE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    let committed = std::fs::read_to_string(&path).unwrap();
    assert!(committed == page, "docs/flags.md is out of date: run this test with KEELSON_REWRITE=1");
}

/// Writes a section for `command` if it has flags, and then the sections of its subcommands.
fn write_command(page: &mut String, command: &Command, name: &str) {
    let mut flags_by_heading = BTreeMap::<Option<&str>, Vec<&Arg>>::new();
    for flag in command.get_arguments() {
        if flag.get_long().is_some() && !flag.is_hide_set() {
            flags_by_heading.entry(flag.get_help_heading()).or_default().push(flag);
        }
    }

    if !flags_by_heading.is_empty() {
        let about = command.get_about().unwrap_or_else(|| panic!("`{name}` has no description"));
        writeln!(page, "\n## {name}\n\n{about}.").unwrap();
    }
    for (heading, flags) in flags_by_heading {
        if let Some(heading) = heading {
            writeln!(page, "\n### {heading}").unwrap();
        }
        page.push_str("\n| Flag | Default | Meaning |\n| --- | --- | --- |\n");
        for flag in flags {
            write_row(page, flag);
        }
    }

    for subcommand in command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()) {
        write_command(page, subcommand, &format!("{name} {}", subcommand.get_name()));
    }
}

fn write_row(page: &mut String, flag: &Arg) {
    let help = flag.get_help().unwrap_or_else(|| panic!("{} has no help", flag.get_id())).to_string();
    // A default that clap cannot know, because it depends on other flags, stands at the end of the help.
    let (meaning, default) = match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning, escape(default.trim_end_matches(']'))),
        None => (help.as_str(), declared_default(flag)),
    };
    writeln!(page, "| `{}` | {default} | {}{} |", usage(flag), escape(meaning), choices(flag)).unwrap();
}

/// A sentence that lists the values of a flag that takes one of a few words.
fn choices(flag: &Arg) -> String {
    let values = flag.get_possible_values();
    if values.is_empty() || flag.is_hide_possible_values_set() || !flag.get_action().takes_values() {
        return String::new();
    }
    let visible = values.iter().filter(|value| !value.is_hide_set());
    let names: Vec<_> = visible.map(|value| format!("`{}`", value.get_name())).collect();
    format!(". Values: {}", names.join(", "))
}

/// The flag as it is typed, such as `-w, --write-out FORMAT`.
fn usage(flag: &Arg) -> String {
    let mut usage = String::new();
    if let Some(short) = flag.get_short() {
        write!(usage, "-{short}, ").unwrap();
    }
    write!(usage, "--{}", flag.get_long().unwrap()).unwrap();
    if let Some([value, ..]) = flag.get_value_names()
        && flag.get_action().takes_values()
    {
        if flag.is_require_equals_set() {
            write!(usage, "[={value}]").unwrap();
        } else {
            write!(usage, " {value}").unwrap();
        }
    }
    usage.replace('|', "\\|")
}

fn declared_default(flag: &Arg) -> String {
    let values: Vec<_> = flag.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    let values = values.join(",");
    if values.is_empty() || flag.is_hide_default_value_set() {
        return String::new();
    }
    format!("`{values}`")
}

/// Escapes what Markdown would take for the end of a cell, or outside a code span for emphasis or a tag.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    let mut in_code = false;
    for character in text.chars() {
        match character {
            '`' => in_code = !in_code,
            '|' => escaped.push('\\'),
            '*' | '<' if !in_code => escaped.push('\\'),
            _ => {}
        }
        escaped.push(character);
    }
    escaped
}
