//! `history`: a key as it stood at the compacted revision, then each change since.

use bytes::Bytes;
use clap::Args;
use keelson_api::mvcc::event::EventType;
use keelson_api::{methods, mvcc, pb};

use crate::cli;
use crate::failure::Result;
use crate::keys::KeyRange;
use crate::output::json::Object;
use crate::output::{Format, Output};
use crate::store::{self, Store};
use crate::watcher::Replay;

#[derive(Args)]
pub struct History {
    #[arg(value_parser = cli::bytes_parser())]
    key: Bytes,
}

impl History {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        if out.format != Format::Table {
            let printing = for_each_event(store, self.key, |event| print_event(&event, out));
            return store.with_explicit_timeout(printing).await;
        }

        // A table's columns are as wide as their widest cell, so nothing can be printed before the end.
        let mut rows = Vec::new();
        let collecting = for_each_event(store, self.key, |event| {
            rows.extend(table_row(&event));
            Ok(())
        });
        store.with_explicit_timeout(collecting).await?;
        out.print_rows(&Object::default(), &["revision", "event", "version", "lease", "bytes"], &rows)
    }
}

/// Visits the key's retained revisions, oldest first. A value that survived the last compaction comes first, as a put.
async fn for_each_event(store: &Store, key: Bytes, mut visit: impl FnMut(mvcc::Event) -> Result) -> Result {
    let read_key = pb::RangeRequest { key: key.clone(), ..Default::default() };
    let current = store.call(&methods::RANGE, pb::RangeRequest { count_only: true, ..read_key.clone() }).await?;
    let mut replay = Replay::start(store, KeyRange::single(key), store::revision_of(&current.header), false).await?;

    if replay.compacted > 0 {
        let oldest = store.call(&methods::RANGE, pb::RangeRequest { revision: replay.compacted, ..read_key }).await?;
        for kv in oldest.kvs {
            visit(mvcc::Event { r#type: EventType::Put.into(), kv: Some(kv), prev_kv: None })?;
        }
    }
    while let Some(events) = replay.next().await? {
        for event in events {
            visit(event)?;
        }
    }
    Ok(())
}

fn print_event(event: &mvcc::Event, out: Output) -> Result {
    let Some(kv) = &event.kv else { return Ok(()) };
    out.print(event, |lines| {
        lines.push_text(format!("{} {}", kv.mod_revision, event.r#type().as_str_name()));
        lines.push_value(&kv.value);
    })
}

fn table_row(event: &mvcc::Event) -> Option<Vec<String>> {
    let kv = event.kv.as_ref()?;
    Some(vec![
        kv.mod_revision.to_string(),
        event.r#type().as_str_name().into(),
        kv.version.to_string(),
        format!("{:x}", kv.lease),
        kv.value.len().to_string(),
    ])
}
