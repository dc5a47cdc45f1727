//! Printing, in the formats of `--write-out`.
//!
//! Pipes and files get keys and values byte for byte. A terminal never gets a control character from the store, because
//! whoever can write a key could otherwise take over the terminal of whoever reads it.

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

/// How often a progress bar is drawn again.
pub const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// A value of `--write-out`. Every verb has the first two, and only some have the others.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Simple,
    Json,
    Table,
    Fields,
}

/// How to print to standard output.
#[derive(Clone, Copy)]
pub struct Output {
    pub format: Format,
    /// Whether `--hex` was given.
    pub hex: bool,
    is_terminal: bool,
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
        Ok(Self { format, hex, is_terminal: io::stdout().is_terminal() })
    }

    /// Prints a response either as `json`, or as the lines that `simple` writes.
    pub fn print(self, json: &impl Json, simple: impl FnOnce(&mut Lines)) -> Result {
        let mut lines = self.lines();
        match self.format {
            Format::Simple => simple(&mut lines),
            Format::Json => lines.push_text(json::to_string(json)),
            Format::Table => return fail(UNSUPPORTED, "table not supported as output format"),
            Format::Fields => return fail(UNSUPPORTED, "fields not supported as output format"),
        }
        lines.print()
    }

    /// Prints a response whose simple form is one line.
    pub fn print_message(self, json: &impl Json, message: impl AsRef<[u8]>) -> Result {
        self.print(json, |lines| lines.push_text(message))
    }

    /// Prints a response that also has a table form. Its simple form is each row's cells, between commas.
    pub fn print_rows(self, json: &impl Json, titles: &[&str], rows: &[Vec<String>]) -> Result {
        if self.format == Format::Table {
            return write(table::draw(titles, rows).as_bytes());
        }
        self.print(json, |lines| lines.push_texts(rows.iter().map(|row| row.join(", "))))
    }

    /// Prints a line that is the same in every format.
    pub fn print_line(self, line: impl AsRef<[u8]>) -> Result {
        let mut lines = self.lines();
        lines.push_text(line);
        lines.print()
    }

    pub fn lines(self) -> Lines {
        Lines { output: self, bytes: Vec::new() }
    }
}

/// Lines on their way to standard output. They are escaped as they are added, if that is a terminal.
pub struct Lines {
    output: Output,
    pub bytes: Vec<u8>,
}

impl Lines {
    /// Adds a line that `--hex` leaves alone.
    pub fn push_text(&mut self, line: impl AsRef<[u8]>) {
        self.push(line.as_ref(), &['\t']);
    }

    pub fn push_texts(&mut self, lines: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for line in lines {
            self.push_text(line);
        }
    }

    /// Values are often documents, so they keep their newlines and tabs even on a terminal.
    pub fn push_value(&mut self, value: &[u8]) {
        self.push(&self.hex_if_asked(value), &['\n', '\t']);
    }

    /// Adds the key on one line and the value on the next.
    pub fn push_key_value(&mut self, kv: &mvcc::KeyValue) {
        self.push(&self.hex_if_asked(&kv.key), &[]);
        self.push_value(&kv.value);
    }

    pub fn push_key_values<'a>(&mut self, kvs: impl IntoIterator<Item = &'a mvcc::KeyValue>) {
        for kv in kvs {
            self.push_key_value(kv);
        }
    }

    pub fn print(self) -> Result {
        write(&self.bytes)
    }

    fn hex_if_asked<'a>(&self, data: &'a [u8]) -> Cow<'a, [u8]> {
        if self.output.hex {
            quoting::escape_bytes(data).into_bytes().into()
        } else {
            data.into()
        }
    }

    fn push(&mut self, line: &[u8], allowed_controls: &[char]) {
        if self.output.is_terminal {
            self.bytes.extend(printable(line, allowed_controls).bytes());
        } else {
            self.bytes.extend(line);
        }
        self.bytes.push(b'\n');
    }
}

/// Writes to standard output without escaping anything. A closed pipe ends keelctl without a message.
pub fn write(bytes: &[u8]) -> Result {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(BROKEN_PIPE, ""),
        _ => Failure::from(error).context("failed to write the output"),
    })
}

/// Prints a line to standard error. If that fails, there is nowhere to report it.
pub fn warn(message: impl AsRef<[u8]>) {
    _ = writeln!(io::stderr(), "{}", printable(message.as_ref(), &['\n']));
}

/// Escapes the bytes that are not UTF-8, and every control character but those in `allowed_controls`.
pub fn printable(bytes: &[u8], allowed_controls: &[char]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() && !allowed_controls.contains(&character) {
                text += &quoting::escape_char(character);
            } else {
                text.push(character);
            }
        }
        text += &quoting::escape_bytes(chunk.invalid());
    }
    text
}

/// A size as etcdctl words it: `999 B`, `1.2 kB`, `20 kB`.
pub fn format_size(bytes: u64) -> String {
    if bytes < 10 {
        return format!("{bytes} B");
    }
    let power = bytes.ilog(1000);
    let unit = ["B", "kB", "MB", "GB", "TB", "PB", "EB"][power as usize];
    let exact = bytes as f64 / 1000f64.powi(power as i32);
    let amount = (exact * 10.0).round() / 10.0;
    let decimals = if amount < 10.0 { 1 } else { 0 };
    format!("{amount:.decimals$} {unit}")
}

/// The kinds of progress bar for long work.
pub enum Progress {
    /// So many bytes out of a total.
    Bytes,
    /// So many items out of a total.
    Count,
    /// Only the time so far, for work of unknown size.
    Spinner,
}

impl Progress {
    /// The bar is drawn on standard error, if that is a terminal, until it is dropped.
    pub fn start(self, message: &str) -> ProgressBar {
        let template = match self {
            Self::Bytes => "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
            Self::Count => "{msg} {wide_bar} {human_pos}/{human_len}, {eta} left",
            Self::Spinner => "{spinner} {msg}, {elapsed}",
        };
        let bar = ProgressBar::no_length()
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_message(printable(message.as_bytes(), &[]))
            .with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(REDRAW_INTERVAL);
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
        let print = |hex, is_terminal| {
            let mut lines = Output { format: Format::Simple, hex, is_terminal }.lines();
            lines.push_key_value(&kv);
            lines.bytes
        };
        assert_eq!(print(false, false), b"k\n\n\x1b[2J\r\n\xc2\x9b\xff\n");
        assert_eq!(print(false, true), b"k\\x0a\n\\x1b[2J\\x0d\n\\u009b\\xff\n");
        assert!(print(true, false).starts_with(b"\\x6b\\x0a\n\\x1b\\x5b"));
    }

    #[test]
    fn sizes_have_two_or_three_digits() {
        let sizes = [0, 9, 999, 1000, 9949, 9950, 20_480, 2_147_483_648, u64::MAX].map(format_size);
        assert_eq!(sizes, ["0 B", "9 B", "999 B", "1.0 kB", "9.9 kB", "10 kB", "20 kB", "2.1 GB", "18 EB"]);
    }
}
