//! `du`: the bytes of keys and values by prefix, read through the public API at one revision.
//!
//! Live bytes come from range requests. History is what a compaction would free: every value that a retained event
//! replaced, and the keys of deletions. Memory is bounded by one batch of values and by the number of rows.

use std::collections::HashMap;

use bytes::Bytes;
use clap::Args;
use keelson_api::mvcc::event::EventType;
use keelson_api::{methods, mvcc, pb};
use unicode_width::UnicodeWidthStr;

use crate::cli;
use crate::failure::Result;
use crate::keys::KeyRange;
use crate::output::json::Object;
use crate::output::{self, Format, Output, Progress};
use crate::store::{self, Store};
use crate::watcher::Replay;

/// etcd walks the rest of the range for every page, so pages are long, and hold only keys.
const KEYS_PER_PAGE: i64 = 4096;
const VALUES_PER_READ: usize = 64;
/// When a tally has this many rows, the smaller half of them is folded into "(other)".
const MAX_ROWS: usize = 100_000;
const MAX_LABEL_BYTES: usize = 256;
/// Without a prefix, two segments give one row for each Kubernetes resource, such as `/registry/pods/`.
const DEPTH_WITHOUT_PREFIX: usize = 2;
/// The width of the largest row's bar, in characters.
const BAR_WIDTH: u64 = 30;
const TITLES: [&str; 5] = ["PREFIX", "KEYS", "LIVE", "OLD REVISIONS", "HISTORY"];

#[derive(Args)]
pub struct Du {
    /// Count only the keys that begin with this
    #[arg(value_parser = cli::bytes_parser())]
    prefix: Option<Bytes>,
    /// Group by this many path segments after PREFIX [default: 1, or 2 without PREFIX]
    #[arg(long)]
    depth: Option<usize>,
    /// Show this many prefixes and sum up the rest; 0 shows all
    #[arg(long, default_value_t = 20)]
    limit: usize,
}

impl Du {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let prefix = self.prefix.unwrap_or_default();
        let default_depth = if prefix.is_empty() { DEPTH_WITHOUT_PREFIX } else { 1 };
        let max_rows = if self.limit == 0 { usize::MAX } else { self.limit };
        let summary = summarize(store, prefix, self.depth.unwrap_or(default_depth), max_rows).await?;

        let json = summary.to_json();
        let mut rows = summary.rows;
        if summary.other != Usage::default() {
            rows.push(Row { label: "(other)".into(), usage: summary.other });
        }
        if out.format == Format::Table {
            rows.push(Row::total(summary.total));
            let cells: Vec<_> = rows.iter().map(Row::cells).collect();
            return out.print_rows(&json, &TITLES, &cells);
        }
        out.print(&json, |lines| lines.push_texts(draw_chart(&rows, summary.total)))
    }
}

/// Where the space goes, as of one revision.
pub struct Summary {
    pub revision: i64,
    compacted_revision: i64,
    /// The largest prefixes, largest first.
    pub rows: Vec<Row>,
    /// The sum of the prefixes that have no row.
    other: Usage,
    pub total: Usage,
}

impl Summary {
    fn to_json(&self) -> Object {
        let row_json = |row: &Row| row.usage.add_fields_to(Object::default().field("prefix", &row.label));
        Object::default()
            .field("revision", &self.revision)
            .field("compact_revision", &self.compacted_revision)
            .field("prefixes", &Vec::from_iter(self.rows.iter().map(row_json)))
            .field("other", &self.other.add_fields_to(Object::default()))
            .field("total", &self.total.add_fields_to(Object::default()))
    }
}

/// What `du` finds without arguments, cut to `max_rows`.
pub async fn summarize_store(store: &Store, max_rows: usize) -> Result<Summary> {
    summarize(store, Bytes::new(), DEPTH_WITHOUT_PREFIX, max_rows).await
}

async fn summarize(store: &Store, prefix: Bytes, depth: usize, max_rows: usize) -> Result<Summary> {
    let mut tally = Tally { prefix_length: prefix.len(), depth, ..Default::default() };
    let range = KeyRange::with_prefix(prefix);
    let counting = async {
        let revision = count_live(store, range.clone(), &mut tally).await?;
        let compacted_revision = count_history(store, range, revision, &mut tally).await?;
        let rows = tally.take_largest(max_rows);
        Ok(Summary { revision, compacted_revision, rows, other: tally.other, total: tally.total })
    };
    store.with_explicit_timeout(counting).await
}

/// Counts the current keys and values, and returns the revision at which it read them.
async fn count_live(store: &Store, range: KeyRange, tally: &mut Tally) -> Result<i64> {
    let bar = Progress::Count.start("Reading keys");
    let KeyRange { key, range_end } = range;
    let mut next_page =
        pb::RangeRequest { key, range_end, limit: KEYS_PER_PAGE, keys_only: true, ..Default::default() };
    loop {
        let page = store.client.call(&methods::RANGE, next_page.clone()).await?;
        // The first page fixes the revision of every later read.
        if next_page.revision == 0 {
            next_page.revision = store::revision_of(&page.header);
            bar.set_length(page.count.unsigned_abs());
        }

        for batch in page.kvs.chunks(VALUES_PER_READ) {
            let last_key = &batch[batch.len() - 1].key;
            let after_batch = Bytes::from([&last_key[..], b"\0"].concat());
            let read_values = pb::RangeRequest {
                key: batch[0].key.clone(),
                range_end: after_batch.clone(),
                revision: next_page.revision,
                ..Default::default()
            };
            for kv in store.client.call(&methods::RANGE, read_values).await?.kvs {
                tally.add(&kv.key, Usage { keys: 1, live_bytes: bytes_of(&kv), ..Default::default() });
            }
            next_page.key = after_batch;
            bar.inc(batch.len() as u64);
        }
        if !page.more || page.kvs.is_empty() {
            return Ok(next_page.revision);
        }
    }
}

/// Counts the old revisions up to `revision`, and returns the compacted revision.
async fn count_history(store: &Store, range: KeyRange, revision: i64, tally: &mut Tally) -> Result<i64> {
    let bar = Progress::Count.start("Reading revisions");
    let mut replay = Replay::start(store, range, revision, true).await?;
    bar.set_length(revision.abs_diff(replay.compacted));
    while let Some(events) = replay.next().await? {
        for event in &events {
            let Some(kv) = &event.kv else { continue };
            let is_deletion = event.r#type() == EventType::Delete;
            if event.prev_kv.is_none() && (is_deletion || kv.version > 1) {
                // The replaced value is missing. Either it was written in this same revision, which is harmless, or a
                // compaction has overtaken the replay. In that case this read fails, and so no wrong sum is printed.
                let read_before =
                    pb::RangeRequest { key: kv.key.clone(), revision: kv.mod_revision - 1, ..Default::default() };
                store.client.call(&methods::RANGE, read_before).await?;
            }
            if let Some(replaced) = &event.prev_kv {
                tally.add(&kv.key, Usage::of_old_revision(replaced));
            }
            if is_deletion {
                tally.add(&kv.key, Usage::of_old_revision(kv));
            }
            bar.set_position(kv.mod_revision.abs_diff(replay.compacted));
        }
    }
    Ok(replay.compacted)
}

fn bytes_of(kv: &mvcc::KeyValue) -> u64 {
    (kv.key.len() + kv.value.len()) as u64
}

/// What some keys take. The bytes are those of keys and values, without the store's own overhead.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub keys: u64,
    pub live_bytes: u64,
    old_revisions: u64,
    pub history_bytes: u64,
}

impl Usage {
    fn of_old_revision(kv: &mvcc::KeyValue) -> Self {
        Self { old_revisions: 1, history_bytes: bytes_of(kv), ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.keys += other.keys;
        self.live_bytes += other.live_bytes;
        self.old_revisions += other.old_revisions;
        self.history_bytes += other.history_bytes;
    }

    fn bytes(self) -> u64 {
        self.live_bytes + self.history_bytes
    }

    fn add_fields_to(self, object: Object) -> Object {
        object
            .field("keys", &self.keys)
            .field("live_bytes", &self.live_bytes)
            .field("old_revisions", &self.old_revisions)
            .field("history_bytes", &self.history_bytes)
    }
}

/// The usage under one prefix.
#[derive(Debug, PartialEq)]
pub struct Row {
    label: Bytes,
    pub usage: Usage,
}

impl Row {
    fn total(usage: Usage) -> Self {
        Self { label: "(total)".into(), usage }
    }

    pub fn printable_label(&self) -> String {
        output::printable(&self.label, &[])
    }

    /// One cell for each of `TITLES`.
    fn cells(&self) -> Vec<String> {
        vec![
            self.printable_label(),
            self.usage.keys.to_string(),
            output::format_size(self.usage.live_bytes),
            self.usage.old_revisions.to_string(),
            output::format_size(self.usage.history_bytes),
        ]
    }
}

/// Sums usage by prefix. `total` is always exact, and is the sum of `by_label`, `other` and the rows taken out.
#[derive(Default)]
struct Tally {
    /// The length of the prefix that every key has.
    prefix_length: usize,
    /// How many path segments after that prefix belong to a label.
    depth: usize,
    by_label: HashMap<Bytes, Usage>,
    /// The sum of the rows that have been dropped.
    other: Usage,
    total: Usage,
}

impl Tally {
    fn add(&mut self, key: &[u8], usage: Usage) {
        if self.by_label.len() >= MAX_ROWS {
            let kept = self.take_largest(MAX_ROWS / 2);
            self.by_label = kept.into_iter().map(|row| (row.label, row.usage)).collect();
        }
        // The label is copied, so that a row does not keep a whole response alive.
        let label = Bytes::copy_from_slice(self.label(key));
        self.by_label.entry(label).or_default().add(usage);
        self.total.add(usage);
    }

    /// The start of `key` that names its row: the common prefix, any slashes after it, and `depth` segments.
    fn label<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        let prefix_length = self.prefix_length.min(key.len());
        let rest = &key[prefix_length..];
        let slashes = rest.iter().take_while(|&&byte| byte == b'/').count();
        let segments = rest[slashes..].split_inclusive(|&byte| byte == b'/').take(self.depth);
        let length = slashes + segments.map(<[u8]>::len).sum::<usize>();
        &key[..prefix_length + length.min(MAX_LABEL_BYTES)]
    }

    /// Empties `by_label`. Returns its `count` largest rows in order, and adds the rest to `other`.
    fn take_largest(&mut self, count: usize) -> Vec<Row> {
        let mut rows: Vec<_> = self.by_label.drain().map(|(label, usage)| Row { label, usage }).collect();
        rows.sort_by(|a, b| b.usage.bytes().cmp(&a.usage.bytes()).then_with(|| a.label.cmp(&b.label)));
        for dropped in rows.drain(count.min(rows.len())..) {
            self.other.add(dropped.usage);
        }
        rows
    }
}

/// The simple format: aligned columns, with a bar after each row.
fn draw_chart(rows: &[Row], total: Usage) -> Vec<String> {
    struct Line {
        cells: Vec<String>,
        bar: String,
    }
    let largest_bytes = rows.iter().map(|row| row.usage.bytes()).fold(1, u64::max);
    let mut lines = vec![Line { cells: TITLES.map(String::from).to_vec(), bar: "█ live  ░ history".into() }];
    lines.extend(rows.iter().map(|row| Line { cells: row.cells(), bar: draw_bar(row.usage, largest_bytes) }));
    lines.push(Line { cells: Row::total(total).cells(), bar: String::new() });

    let column_width = |column: usize| lines.iter().map(|line| line.cells[column].width()).fold(0, usize::max);
    let widths: Vec<usize> = (0..TITLES.len()).map(column_width).collect();
    lines
        .iter()
        .map(|line| format!("{}  {}", align(&line.cells, &widths), line.bar).trim_end().to_owned())
        .collect()
}

/// Aligns the first cell, which is the label, to the left, and the numbers to the right.
fn align(cells: &[String], widths: &[usize]) -> String {
    let label = &cells[0];
    let mut line = format!("{label}{}", " ".repeat(widths[0] - label.width()));
    for (cell, &width) in cells.iter().zip(widths).skip(1) {
        line += &format!("  {cell:>width$}");
    }
    line
}

fn draw_bar(usage: Usage, largest_bytes: u64) -> String {
    let rounded_width = |bytes: u64| ((bytes * BAR_WIDTH + largest_bytes / 2) / largest_bytes) as usize;
    let live_width = rounded_width(usage.live_bytes);
    let history_width = rounded_width(usage.bytes()) - live_width;
    "█".repeat(live_width) + &"░".repeat(history_width)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(label: &'static str, usage: Usage) -> Row {
        Row { label: label.into(), usage }
    }

    fn live(live_bytes: u64) -> Usage {
        Usage { keys: 1, live_bytes, ..Default::default() }
    }

    #[test]
    fn keys_are_grouped_by_the_segments_after_the_prefix() {
        for (prefix, depth, key, label) in [
            ("", 2, "/registry/pods/default/web", "/registry/pods/"),
            ("", 2, "compact_rev_key", "compact_rev_key"),
            ("/registry", 1, "/registry/pods/default/web", "/registry/pods/"),
            ("/registry/pods/", 1, "/registry/pods/default/web", "/registry/pods/default/"),
            ("a/", 0, "a/b/c", "a/"),
            ("a/b", 1, "a/b", "a/b"),
        ] {
            let tally = Tally { prefix_length: prefix.len(), depth, ..Default::default() };
            assert_eq!(tally.label(key.as_bytes()), label.as_bytes());
        }
    }

    #[test]
    fn too_many_rows_lose_the_smallest_and_no_bytes() {
        let mut tally = Tally { depth: 1, ..Default::default() };
        tally.add(b"early", live(500));
        for index in 0..MAX_ROWS + 10 {
            tally.add(index.to_string().as_bytes(), live(1));
        }
        tally.add(b"late", live(900));
        assert!(tally.by_label.len() < MAX_ROWS);
        assert_eq!(tally.take_largest(2), [row("late", live(900)), row("early", live(500))]);
        assert_eq!(tally.other.live_bytes, MAX_ROWS as u64 + 10);
        assert_eq!(tally.total.live_bytes, tally.other.live_bytes + 1400);
    }

    #[test]
    fn bars_are_scaled_to_the_largest_row() {
        let busy = Usage { keys: 2, live_bytes: 1000, old_revisions: 4, history_bytes: 2000 };
        let total = Usage { keys: 3, live_bytes: 1300, ..busy };
        let expected = [
            "PREFIX   KEYS    LIVE  OLD REVISIONS  HISTORY  █ live  ░ history",
            "/busy/      2  1.0 kB              4   2.0 kB  ██████████░░░░░░░░░░░░░░░░░░░░",
            "/quiet/     1   300 B              0      0 B  ███",
            "(total)     3  1.3 kB              4   2.0 kB",
        ];
        assert_eq!(draw_chart(&[row("/busy/", busy), row("/quiet/", live(300))], total), expected);
    }
}
