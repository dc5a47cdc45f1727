//! `inspect`: checks the files of a stopped member, and prints what they hold. It changes nothing.

use std::path::PathBuf;

use clap::Args;
use keelson_api::pb;
use keelson_backup::Inspected;

use crate::failure::Result;
use crate::output::json::Object;
use crate::output::{Lines, Output, Progress, format_size};

#[derive(Args)]
pub struct Inspect {
    /// The --data-dir of `keelson store` or `keelson up`
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Inspect {
    pub fn run(self, out: Output) -> Result {
        let spinner = Progress::Spinner.start("Checking");
        let inspected = keelson_backup::inspect(&crate::up::store_directory(&self.directory))?;
        let contents = Contents::of(&inspected);
        drop(spinner);
        out.print(&to_json(&inspected, &contents), |lines| push_report(&inspected, &contents, lines))
    }
}

/// What both formats print about the last checkpoint, and takes a pass over it to find.
struct Contents {
    hash: u32,
    keys: u64,
    versions: u64,
    members: Vec<pb::Member>,
}

impl Contents {
    fn of(inspected: &Inspected) -> Self {
        let view = &inspected.files.view;
        Self {
            hash: view.hash(view.revision()),
            keys: view.versions().filter(|version| version.is_current()).count() as u64,
            versions: view.versions().count() as u64,
            members: inspected.state.cluster.members.values().map(Into::into).collect(),
        }
    }
}

fn to_json(inspected: &Inspected, contents: &Contents) -> Object {
    let Inspected { files, identity, state } = inspected;
    Object::default()
        .field("cluster_id", &identity.cluster_id)
        .field("member_id", &identity.member_id)
        .field("term", &files.hard_state.term.0)
        .field("last_index", &files.last.index.0)
        .field("commit_index", &files.hard_state.commit.0)
        .field("checkpoint_index", &files.applied.index.0)
        .field("torn", &files.torn)
        .field("revision", &files.view.revision().0)
        .field("compact_revision", &files.view.compacted().0)
        .field("hash", &contents.hash)
        .field("keys", &contents.keys)
        .field("versions", &contents.versions)
        .field("size", &files.size)
        .field("size_in_use", &files.size_in_use)
        .field("leases", &(state.leases.len() as u64))
        .field("auth_enabled", &state.auth.enabled)
        .field("members", &contents.members)
        .field("alarms", &state.alarms)
}

fn push_report(inspected: &Inspected, contents: &Contents, lines: &mut Lines) {
    let Inspected { files, identity, state } = inspected;
    let mut line = |title: &str, text: String| lines.push_text(format!("{title:<12}{text}"));
    line("Member", format!("{:x} of cluster {:x}", identity.member_id, identity.cluster_id));
    line("Log", format!("ends at entry {} of term {}", files.last.index, files.last.term));
    if files.torn {
        line("", "a half-written batch follows, which the next start will drop".into());
    }

    let applied = files.applied.index;
    let later = files.last.index.distance_from(applied);
    let committed = files.hard_state.commit.distance_from(applied);
    line("Checkpoint", format!("at entry {applied}; {later} entries follow it, {committed} known committed"));

    // The indented lines are as of the checkpoint.
    let compacted = match files.view.compacted().0 {
        ..0 => "never compacted".into(),
        revision => format!("compacted at {revision}"),
    };
    line("  Revision", format!("{}, {compacted}", files.view.revision()));
    line("  Hash", contents.hash.to_string());
    line("  Keys", format!("{}, in {} versions", contents.keys, contents.versions));
    line("  Size", format!("{}, {} in use", format_size(files.size), format_size(files.size_in_use)));
    line("  Leases", state.leases.len().to_string());
    line("  Auth", if state.auth.enabled { "on" } else { "off" }.into());
    for pb::Member { id, name, peer_ur_ls, is_learner, .. } in &contents.members {
        let role = if *is_learner { "  Learner" } else { "  Voter" };
        line(role, format!("{id:x}, {name}, {}", peer_ur_ls.join(",")));
    }
    for alarm in &state.alarms {
        line("  Alarm", format!("{} on {:x}", alarm.alarm().as_str_name(), alarm.member_id));
    }
    lines.push_text("No damage found");
}
