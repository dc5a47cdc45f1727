//! `inspect`.

use std::path::PathBuf;

use clap::Args;
use keelson_api::pb;
use keelson_backup::Inspected;

use crate::failure::Result;
use crate::output::json::Object;
use crate::output::{Output, Progress, size};

#[derive(Args)]
pub struct Inspect {
    /// The --data-dir of `keelson store` or `keelson up`
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Inspect {
    pub fn run(self, out: Output) -> Result {
        let spinner = Progress::Waiting.start("Checking");
        let Inspected { files, identity, state } =
            keelson_backup::inspect(&crate::up::store_directory(&self.directory))?;
        let view = &files.view;
        let applied = files.applied.index;
        let revision = view.revision();
        let hash = view.hash(view.revision());
        let keys = view.versions().filter(|version| version.is_current()).count() as u64;
        let versions = view.versions().count() as u64;
        let leases = state.leases.len() as u64;
        let later = files.last.index.distance_from(applied);
        let committed = files.hard_state.commit.distance_from(applied);
        let members: Vec<pb::Member> = state.cluster.members.values().map(Into::into).collect();
        drop(spinner);

        let json = Object::default()
            .field("cluster_id", &identity.cluster_id)
            .field("member_id", &identity.member_id)
            .field("term", &files.hard_state.term.0)
            .field("last_index", &files.last.index.0)
            .field("commit_index", &files.hard_state.commit.0)
            .field("checkpoint_index", &applied.0)
            .field("torn", &files.torn)
            .field("revision", &revision.0)
            .field("compact_revision", &view.compacted().0)
            .field("hash", &hash)
            .field("keys", &keys)
            .field("versions", &versions)
            .field("size", &files.size)
            .field("size_in_use", &files.size_in_use)
            .field("leases", &leases)
            .field("auth_enabled", &state.auth.enabled)
            .field("members", &members)
            .field("alarms", &state.alarms);
        out.show(&json, |lines| {
            let mut line = |title: &str, text: String| lines.text(format!("{title:<12}{text}"));
            line("Member", format!("{:x} of cluster {:x}", identity.member_id, identity.cluster_id));
            line("Log", format!("ends at entry {} of term {}", files.last.index, files.last.term));
            if files.torn {
                line("", "a half-written batch follows, which the next start will drop".into());
            }
            line("Checkpoint", format!("at entry {applied}; {later} entries follow it, {committed} known committed"));
            let compacted = match view.compacted().0 {
                ..0 => "never compacted".into(),
                compacted => format!("compacted at {compacted}"),
            };
            line("  Revision", format!("{revision}, {compacted}"));
            line("  Hash", hash.to_string());
            line("  Keys", format!("{keys}, in {versions} versions"));
            line("  Size", format!("{}, {} in use", size(files.size), size(files.size_in_use)));
            line("  Leases", leases.to_string());
            line("  Auth", if state.auth.enabled { "on" } else { "off" }.into());
            for pb::Member { id, name, peer_ur_ls, is_learner, .. } in &members {
                let role = if *is_learner { "  Learner" } else { "  Voter" };
                line(role, format!("{id:x}, {name}, {}", peer_ur_ls.join(",")));
            }
            for alarm in &state.alarms {
                line("  Alarm", format!("{} on {:x}", alarm.alarm().as_str_name(), alarm.member_id));
            }
            lines.text("No damage found");
        })
    }
}
