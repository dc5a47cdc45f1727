//! `du`: the bytes of keys and values by prefix, read through the public API at one revision.
//!
//! Live bytes come from ranges. History is what compaction would free: every value that a retained event replaced,
//! and the keys of deletions. Memory is bounded by one batch of values and by the number of rows.

use std::cmp::Reverse;
use std::collections::HashMap;

use bytes::Bytes;
use clap::Args;
use keelson_api::mvcc::event::EventType;
use keelson_api::{methods, mvcc, pb};
use unicode_width::UnicodeWidthStr;

use super::kv;
use crate::cli;
use crate::failure::Result;
use crate::output::json::Object;
use crate::output::{self, Format, Output, Progress};
use crate::store::{self, Store};
use crate::watcher::Replay;

/// etcd walks the rest of the range for every page, so pages are long, and hold only keys.
const KEYS_PER_PAGE: i64 = 4096;
const VALUES_PER_READ: usize = 64;
const MAX_ROWS: usize = 100_000;
const MAX_LABEL_BYTES: usize = 256;
const BAR_CELLS: u64 = 30;

#[derive(Args)]
pub struct Du {
    /// Count only the keys that begin with this
    #[arg(value_parser = cli::bytes())]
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
        let depth = self.depth.unwrap_or(if prefix.is_empty() { 2 } else { 1 });
        let (mut tally, revision, compacted) = store.patiently(count(store, prefix, depth)).await?;
        let rows = tally.keep_largest(if self.limit == 0 { usize::MAX } else { self.limit });

        let row_json = |(label, usage): &(Bytes, Usage)| usage.json(Object::default().field("prefix", label));
        let json = Object::default()
            .field("revision", &revision)
            .field("compact_revision", &compacted)
            .field("prefixes", &rows.iter().map(row_json).collect::<Vec<_>>())
            .field("other", &tally.other.json(Object::default()))
            .field("total", &tally.total.json(Object::default()));
        let mut rows: Vec<_> = rows.iter().map(|(label, usage)| (output::printable(label, &[]), *usage)).collect();
        rows.extend((tally.other != Usage::default()).then(|| ("(other)".into(), tally.other)));
        if out.format == Format::Table {
            rows.push(("(total)".into(), tally.total));
            return out.rows(&json, &TITLES, &rows.iter().map(|(label, usage)| usage.cells(label)).collect::<Vec<_>>());
        }
        out.show(&json, |lines| chart(&rows, tally.total).iter().for_each(|line| lines.text(line)))
    }
}

pub struct Largest {
    pub revision: i64,
    pub prefixes: Vec<(String, Usage)>,
    pub total: Usage,
}

/// The first rows of `du` without arguments.
pub async fn largest(store: &Store, rows: usize) -> Result<Largest> {
    let (mut tally, revision, _) = store.patiently(count(store, Bytes::new(), 2)).await?;
    let prefixes = tally
        .keep_largest(rows)
        .into_iter()
        .map(|(label, usage)| (output::printable(&label, &[]), usage));
    Ok(Largest { revision, prefixes: prefixes.collect(), total: tally.total })
}

/// Gives the revision that it read at, and the compacted one, too.
async fn count(store: &Store, prefix: Bytes, depth: usize) -> Result<(Tally, i64, i64)> {
    let mut tally = Tally { skip: prefix.len(), depth, ..Default::default() };
    let range = kv::prefix_range(prefix);
    let revision = count_live(store, range.clone(), &mut tally).await?;
    let compacted = count_history(store, range, revision, &mut tally).await?;
    Ok((tally, revision, compacted))
}

/// Gives the revision that it read at.
async fn count_live(store: &Store, (key, range_end): (Bytes, Bytes), tally: &mut Tally) -> Result<i64> {
    let bar = Progress::Count.start("Reading keys");
    let mut page = pb::RangeRequest { key, range_end, limit: KEYS_PER_PAGE, keys_only: true, ..Default::default() };
    loop {
        let keys = store.client.call(&methods::RANGE, page.clone()).await?;
        if page.revision == 0 {
            page.revision = store::revision(&keys.header);
            bar.set_length(keys.count.unsigned_abs());
        }
        for batch in keys.kvs.chunks(VALUES_PER_READ) {
            page.key = [&batch[batch.len() - 1].key[..], b"\0"].concat().into();
            let key = batch[0].key.clone();
            let range_end = page.key.clone();
            let revision = page.revision;
            let values = pb::RangeRequest { key, range_end, revision, ..Default::default() };
            for kv in store.client.call(&methods::RANGE, values).await?.kvs {
                tally.add(&kv.key, Usage { keys: 1, live_bytes: size(&kv), ..Default::default() });
            }
            bar.inc(batch.len() as u64);
        }
        if !keys.more || keys.kvs.is_empty() {
            return Ok(page.revision);
        }
    }
}

/// Gives the compacted revision.
async fn count_history(store: &Store, range: (Bytes, Bytes), revision: i64, tally: &mut Tally) -> Result<i64> {
    let bar = Progress::Count.start("Reading revisions");
    let mut replay = Replay::start(store, range, revision, true).await?;
    bar.set_length(revision.abs_diff(replay.compacted));
    while let Some(events) = replay.next().await? {
        for event in &events {
            let Some(kv) = &event.kv else { continue };
            let deleted = event.r#type() == EventType::Delete;
            if event.prev_kv.is_none() && (deleted || kv.version > 1) {
                // A compaction has overtaken us, and this read fails; or the key was created in this same revision.
                let before =
                    pb::RangeRequest { key: kv.key.clone(), revision: kv.mod_revision - 1, ..Default::default() };
                store.client.call(&methods::RANGE, before).await?;
            }
            for old in event.prev_kv.iter().chain(deleted.then_some(kv)) {
                tally.add(&kv.key, Usage { old_revisions: 1, history_bytes: size(old), ..Default::default() });
            }
            bar.set_position(kv.mod_revision.abs_diff(replay.compacted));
        }
    }
    Ok(replay.compacted)
}

fn size(kv: &mvcc::KeyValue) -> u64 {
    (kv.key.len() + kv.value.len()) as u64
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub keys: u64,
    pub live_bytes: u64,
    old_revisions: u64,
    pub history_bytes: u64,
}

const TITLES: [&str; 5] = ["PREFIX", "KEYS", "LIVE", "OLD REVISIONS", "HISTORY"];

impl Usage {
    fn add(&mut self, other: Self) {
        self.keys += other.keys;
        self.live_bytes += other.live_bytes;
        self.old_revisions += other.old_revisions;
        self.history_bytes += other.history_bytes;
    }

    fn bytes(self) -> u64 {
        self.live_bytes + self.history_bytes
    }

    fn json(self, object: Object) -> Object {
        let object = object.field("keys", &self.keys).field("live_bytes", &self.live_bytes);
        object.field("old_revisions", &self.old_revisions).field("history_bytes", &self.history_bytes)
    }

    fn cells(self, label: &str) -> Vec<String> {
        let live = output::size(self.live_bytes);
        let history = output::size(self.history_bytes);
        vec![label.into(), self.keys.to_string(), live, self.old_revisions.to_string(), history]
    }
}

#[derive(Default)]
struct Tally {
    /// The length of the prefix that every key has.
    skip: usize,
    depth: usize,
    rows: HashMap<Bytes, Usage>,
    /// What was in the rows that have been dropped.
    other: Usage,
    total: Usage,
}

impl Tally {
    fn add(&mut self, key: &[u8], usage: Usage) {
        if self.rows.len() >= MAX_ROWS {
            self.rows = self.keep_largest(MAX_ROWS / 2).into_iter().collect();
        }
        // A copy, so that a row does not keep a whole response alive.
        self.rows.entry(Bytes::copy_from_slice(self.label(key))).or_default().add(usage);
        self.total.add(usage);
    }

    fn label<'a>(&self, key: &'a [u8]) -> &'a [u8] {
        let rest = key.get(self.skip..).unwrap_or_default();
        let leading = rest.iter().take_while(|&&byte| byte == b'/').count();
        let segments = rest[leading..].split_inclusive(|&byte| byte == b'/').take(self.depth);
        let length = leading + segments.map(<[u8]>::len).sum::<usize>();
        &key[..key.len() - rest.len() + length.min(MAX_LABEL_BYTES)]
    }

    /// Takes out the rows, and gives the largest, in order.
    fn keep_largest(&mut self, count: usize) -> Vec<(Bytes, Usage)> {
        let mut rows: Vec<_> = self.rows.drain().collect();
        rows.sort_by(|a, b| (Reverse(a.1.bytes()), &a.0).cmp(&(Reverse(b.1.bytes()), &b.0)));
        rows.drain(count.min(rows.len())..).for_each(|(_, usage)| self.other.add(usage));
        rows
    }
}

fn chart(rows: &[(String, Usage)], total: Usage) -> Vec<String> {
    let largest = rows.iter().map(|(_, usage)| usage.bytes()).fold(1, u64::max);
    let cells = |bytes: u64| ((bytes * BAR_CELLS + largest / 2) / largest) as usize;
    let bar = |usage: &Usage| {
        "█".repeat(cells(usage.live_bytes)) + &"░".repeat(cells(usage.bytes()) - cells(usage.live_bytes))
    };
    let mut table = vec![(TITLES.map(String::from).to_vec(), "█ live  ░ history".to_owned())];
    table.extend(rows.iter().map(|(label, usage)| (usage.cells(label), bar(usage))));
    table.push((total.cells("(total)"), String::new()));
    let widths: [usize; 5] =
        std::array::from_fn(|column| table.iter().map(|row| row.0[column].width()).fold(0, usize::max));
    let line = |(cells, bar): &(Vec<String>, String)| {
        let label = format!("{}{}", cells[0], " ".repeat(widths[0] - cells[0].width()));
        let numbers: String =
            cells.iter().zip(widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}")).collect();
        format!("{label}{numbers}  {bar}").trim_end().to_owned()
    };
    table.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
            let tally = Tally { skip: prefix.len(), depth, ..Default::default() };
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
        assert!(tally.rows.len() < MAX_ROWS);
        assert_eq!(tally.keep_largest(2), [("late".into(), live(900)), ("early".into(), live(500))]);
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
        assert_eq!(chart(&[("/busy/".into(), busy), ("/quiet/".into(), live(300))], total), expected);
    }
}
