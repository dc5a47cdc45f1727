//! Printing, in the formats of `--write-out`.
//!
//! Pipes and files get keys and values byte for byte. A terminal never gets a control character from the store.

pub mod json;
mod table;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use keelson_api::mvcc;

use self::json::Json;
use crate::failure::{BROKEN_PIPE, Failure, Result, UNSUPPORTED, fail};
use crate::quoting;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Simple,
    Json,
    Table,
    Fields,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub format: Format,
    pub hex: bool,
    pub terminal: bool,
}

impl Output {
    pub fn new(format: &str, hex: bool) -> Result<Self> {
        let format = match format {
            "simple" => Format::Simple,
            "json" => Format::Json,
            "table" => Format::Table,
            "fields" => Format::Fields,
            _ => return fail(UNSUPPORTED, "unsupported output format"),
        };
        Ok(Self { format, hex, terminal: io::stdout().is_terminal() })
    }

    /// Prints an answer that has a simple form, which `simple` writes, and a JSON form.
    pub fn show(self, json: &impl Json, simple: impl FnOnce(&mut Lines)) -> Result {
        let mut lines = self.lines();
        match self.format {
            Format::Simple => simple(&mut lines),
            Format::Json => lines.text(json::to_string(json)),
            Format::Table => return fail(UNSUPPORTED, "table not supported as output format"),
            Format::Fields => return fail(UNSUPPORTED, "fields not supported as output format"),
        }
        lines.print()
    }

    /// Prints an answer whose simple form is one line.
    pub fn say(self, json: &impl Json, line: impl AsRef<[u8]>) -> Result {
        self.show(json, |lines| lines.text(line))
    }

    /// Prints an answer made of rows: a table, or cells between commas.
    pub fn rows(self, json: &impl Json, titles: &[&str], rows: &[Vec<String>]) -> Result {
        if self.format == Format::Table {
            return write(table::draw(titles, rows).as_bytes());
        }
        self.show(json, |lines| rows.iter().for_each(|row| lines.text(row.join(", "))))
    }

    /// Prints a line that is the same in every format.
    pub fn line(self, line: impl AsRef<[u8]>) -> Result {
        let mut lines = self.lines();
        lines.text(line);
        lines.print()
    }

    pub fn lines(self) -> Lines {
        Lines { output: self, bytes: Vec::new() }
    }
}

/// Lines on their way to standard output.
pub struct Lines {
    output: Output,
    pub bytes: Vec<u8>,
}

impl Lines {
    pub fn text(&mut self, line: impl AsRef<[u8]>) {
        self.push(line.as_ref(), &['\t']);
    }

    pub fn key(&mut self, key: &[u8]) {
        self.push(&self.encode(key), &[]);
    }

    /// Values are often documents, so they keep their lines and tabs.
    pub fn value(&mut self, value: &[u8]) {
        self.push(&self.encode(value), &['\n', '\t']);
    }

    pub fn key_value(&mut self, kv: &mvcc::KeyValue) {
        self.key(&kv.key);
        self.value(&kv.value);
    }

    pub fn encode<'a>(&self, data: &'a [u8]) -> Cow<'a, [u8]> {
        if self.output.hex {
            quoting::hex(data).into_bytes().into()
        } else {
            data.into()
        }
    }

    fn push(&mut self, line: &[u8], allowed: &[char]) {
        if self.output.terminal {
            self.bytes.extend(printable(line, allowed).bytes());
        } else {
            self.bytes.extend(line);
        }
        self.bytes.push(b'\n');
    }

    pub fn print(self) -> Result {
        write(&self.bytes)
    }
}

pub fn write(bytes: &[u8]) -> Result {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(BROKEN_PIPE, ""),
        _ => Failure::from(error).context("failed to write the output"),
    })
}

/// Prints to standard error, where a failure has nowhere to be reported.
pub fn warn(message: impl AsRef<[u8]>) {
    _ = writeln!(io::stderr(), "{}", printable(message.as_ref(), &['\n']));
}

/// Escapes bytes that are not UTF-8, and control characters other than those `allowed`.
pub fn printable(bytes: &[u8], allowed: &[char]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() && !allowed.contains(&c) {
                text += &quoting::escape(c);
            } else {
                text.push(c);
            }
        }
        text += &quoting::hex(chunk.invalid());
    }
    text
}

/// A size as etcdctl words it: `999 B`, `1.2 kB`, `20 kB`.
pub fn size(bytes: u64) -> String {
    if bytes < 10 {
        return format!("{bytes} B");
    }
    let power = bytes.ilog(1000);
    let amount = (bytes as f64 / 1000f64.powi(power as i32) * 10.0).round() / 10.0;
    let unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize];
    format!("{amount:.0$} {unit}", usize::from(amount < 10.0))
}

/// How long work shows how far it has come.
pub enum Progress {
    Bytes,
    Count,
    Waiting,
}

impl Progress {
    /// Drawn on standard error, only if that is a terminal, until it is dropped.
    pub fn start(self, message: &str) -> ProgressBar {
        let template = match self {
            Self::Bytes => "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
            Self::Count => "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
            Self::Waiting => "{spinner} {msg}, {elapsed}",
        };
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_message(printable(message.as_bytes(), &[]))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_terminal_gets_escapes() {
        let kv =
            mvcc::KeyValue { key: "k\n".into(), value: b"\x1b[2J\r\n\xc2\x9b\xff"[..].into(), ..Default::default() };
        let print = |hex, terminal| {
            let mut lines = Output { format: Format::Simple, hex, terminal }.lines();
            lines.key_value(&kv);
            lines.bytes
        };
        assert_eq!(print(false, false), b"k\n\n\x1b[2J\r\n\xc2\x9b\xff\n");
        assert_eq!(print(false, true), b"k\\x0a\n\\x1b[2J\\x0d\n\\u009b\\xff\n");
        assert!(print(true, false).starts_with(b"\\x6b\\x0a\n\\x1b\\x5b"));
    }

    #[test]
    fn sizes_have_two_or_three_digits() {
        let sizes = [0, 9, 999, 1000, 9949, 9950, 20_480, 2_147_483_648, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "9 B", "999 B", "1.0 kB", "9.9 kB", "10 kB", "20 kB", "2.1 GB", "18 EB"]);
    }
}
