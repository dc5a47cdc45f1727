//! `history`: a key as it stood at the compacted revision, then each change since.

use bytes::Bytes;
use clap::Args;
use keelson_api::mvcc::event::EventType;
use keelson_api::{methods, mvcc, pb};

use crate::cli;
use crate::failure::Result;
use crate::output::json::Object;
use crate::output::{Format, Output};
use crate::store::{self, Store};
use crate::watcher::Replay;

#[derive(Args)]
pub struct History {
    #[arg(value_parser = cli::bytes())]
    key: Bytes,
}

impl History {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let mut rows = Vec::new();
        let show = |event: mvcc::Event| {
            let Some(kv) = &event.kv else { return Ok(()) };
            let kind = event.r#type().as_str_name();
            if out.format == Format::Table {
                let lease = format!("{:x}", kv.lease);
                let size = kv.value.len().to_string();
                rows.push(vec![kv.mod_revision.to_string(), kind.into(), kv.version.to_string(), lease, size]);
                return Ok(());
            }
            out.show(&event, |lines| {
                lines.text(format!("{} {kind}", kv.mod_revision));
                lines.value(&kv.value);
            })
        };
        store.patiently(self.visit(store, show)).await?;
        match out.format {
            Format::Table => out.rows(&Object::default(), &["revision", "event", "version", "lease", "bytes"], &rows),
            _ => Ok(()),
        }
    }

    async fn visit(self, store: &Store, mut each: impl FnMut(mvcc::Event) -> Result) -> Result {
        let read = pb::RangeRequest { key: self.key.clone(), ..Default::default() };
        let now = store.call(&methods::RANGE, pb::RangeRequest { count_only: true, ..read.clone() }).await?;
        let mut replay = Replay::start(store, (self.key, Bytes::new()), store::revision(&now.header), false).await?;
        if replay.compacted > 0 {
            for kv in store.call(&methods::RANGE, pb::RangeRequest { revision: replay.compacted, ..read }).await?.kvs {
                each(mvcc::Event { r#type: EventType::Put.into(), kv: Some(kv), prev_kv: None })?;
            }
        }
        while let Some(events) = replay.next().await? {
            events.into_iter().try_for_each(&mut each)?;
        }
        Ok(())
    }
}
