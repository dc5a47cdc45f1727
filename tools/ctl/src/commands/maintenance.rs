//! `compaction`, `defrag` and `alarm`: the three steps that win space back.

use clap::{Args, Subcommand};
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{methods, pb};

use crate::failure::{FAILED, Result, fail};
use crate::output::{self, Output, Progress};
use crate::store::Store;

#[derive(Args)]
pub struct Compaction {
    /// The oldest revision to keep
    revision: i64,
    /// Wait until the old revisions are gone
    #[arg(long)]
    physical: bool,
}

impl Compaction {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let Self { revision, physical } = self;
        let request = pb::CompactionRequest { revision, physical };
        if physical {
            let _spinner = Progress::Waiting.start("Compacting");
            store.patiently(async { Ok(store.client.call(&methods::COMPACT, request).await?) }).await?;
        } else {
            store.call(&methods::COMPACT, request).await?;
        }
        out.line(format!("compacted revision {revision}"))
    }
}

#[derive(Args)]
pub struct Defrag {
    /// Visit every member of the cluster
    #[arg(long)]
    cluster: bool,
}

impl Defrag {
    /// One member at a time, because etcd serves nothing meanwhile.
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let mut outcome = Ok(());
        for endpoint in store.endpoints(self.cluster).await? {
            let defragment = async {
                let _spinner = Progress::Waiting.start(&format!("Defragmenting {endpoint}"));
                Ok(store.at(&endpoint)?.client.call(&methods::DEFRAGMENT, pb::DefragmentRequest {}).await?)
            };
            match store.patiently(defragment).await {
                Ok(_) => out.line(format!("Finished defragmenting etcd member[{endpoint}]"))?,
                Err(cause) => {
                    output::warn(format!("Failed to defragment etcd member[{endpoint}] ({})", cause.message));
                    outcome = fail(FAILED, "");
                }
            }
        }
        outcome
    }
}

#[derive(Subcommand)]
pub enum Alarm {
    /// Print every alarm
    List,
    /// Clear every alarm, and print those cleared
    Disarm,
}

impl Alarm {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let mut response = store.call(&methods::ALARM, pb::AlarmRequest::default()).await?;
        if let Self::Disarm = self {
            for pb::AlarmMember { member_id, alarm } in std::mem::take(&mut response).alarms {
                let request = pb::AlarmRequest { action: AlarmAction::Deactivate.into(), member_id, alarm };
                response.alarms.extend(store.call(&methods::ALARM, request).await?.alarms);
            }
        }
        out.show(&response, |lines| {
            for alarm in &response.alarms {
                let member = if alarm.member_id == 0 {
                    String::new()
                } else {
                    format!("memberID:{} ", alarm.member_id)
                };
                lines.text(format!("{member}alarm:{} ", alarm.alarm().as_str_name()));
            }
        })
    }
}
