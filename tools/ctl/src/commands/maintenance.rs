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
            let _spinner = Progress::Spinner.start("Compacting");
            store.call_slow(&methods::COMPACT, request).await?;
        } else {
            store.call(&methods::COMPACT, request).await?;
        }
        out.print_line(format!("compacted revision {revision}"))
    }
}

#[derive(Args)]
pub struct Defrag {
    /// Visit every member of the cluster
    #[arg(long)]
    cluster: bool,
}

impl Defrag {
    /// Visits one member at a time, because a member of etcd serves nothing while it defragments.
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let mut outcome = Ok(());
        for endpoint in store.select_endpoints(self.cluster).await? {
            match defragment(store, &endpoint).await {
                Ok(()) => out.print_line(format!("Finished defragmenting etcd member[{endpoint}]"))?,
                Err(cause) => {
                    output::warn(format!("Failed to defragment etcd member[{endpoint}] ({})", cause.message));
                    outcome = fail(FAILED, "");
                }
            }
        }
        outcome
    }
}

async fn defragment(store: &Store, endpoint: &str) -> Result {
    let _spinner = Progress::Spinner.start(&format!("Defragmenting {endpoint}"));
    store.for_endpoint(endpoint)?.call_slow(&methods::DEFRAGMENT, pb::DefragmentRequest {}).await?;
    Ok(())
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
        let raised = store.call(&methods::ALARM, pb::AlarmRequest::default()).await?;
        let response = match self {
            Self::List => raised,
            Self::Disarm => disarm(store, raised.alarms).await?,
        };
        out.print(&response, |lines| lines.push_texts(response.alarms.iter().map(describe_alarm)))
    }
}

/// Clears the alarms one by one. The result lists those that were cleared, and has no header, as in etcdctl.
async fn disarm(store: &Store, alarms: Vec<pb::AlarmMember>) -> Result<pb::AlarmResponse> {
    let mut cleared = pb::AlarmResponse::default();
    for pb::AlarmMember { member_id, alarm } in alarms {
        let request = pb::AlarmRequest { action: AlarmAction::Deactivate.into(), member_id, alarm };
        cleared.alarms.extend(store.call(&methods::ALARM, request).await?.alarms);
    }
    Ok(cleared)
}

/// etcdctl prints protobuf's text format, which leaves out a zero and ends each field with a space.
fn describe_alarm(alarm: &pb::AlarmMember) -> String {
    let name = alarm.alarm().as_str_name();
    match alarm.member_id {
        0 => format!("alarm:{name} "),
        member_id => format!("memberID:{member_id} alarm:{name} "),
    }
}
