//! Runs the stories in `tests/scripts`. `RAFT_REWRITE=1` regenerates their output; then review the diff.
//!
//! A script is blocks of commands, each followed by `---` and what it prints, up to a blank line. Nodes poll, sync and
//! apply after every command, unless told not to. Messages wait until a command delivers them. A heartbeat is 10
//! ticks and an election timeout 100. An entry reads `index@term`.
//!
//! | Command | Effect |
//! | --- | --- |
//! | `cluster nodes=N [leader=ID] [append_bytes=N] [window_bytes=N] [window=N]` | Starts a cluster |
//! | `tick N ID..`, `run N` | Ticks some nodes; or ticks all, settling after each tick |
//! | `campaign ID` | The others forget their leader, and this node ticks until it asks for pre-votes |
//! | `deliver ID..`, `settle` | Delivers what waits for each in turn; or everything, until all is quiet |
//! | `drop ID`, `delay ID`, `copy ID`, `replay` | Loses, sets aside or copies what waits for a node; brings it back |
//! | `isolate ID..`, `heal` | Cuts a group off from the rest; mends every link |
//! | `hold ID..`, `sync ID`, `release ID..` | Stalls disks; finishes one write; lets them run |
//! | `lag ID..`, `catch-up ID..` | Stops and resumes applying |
//! | `crash ID..`, `start ID..`, `wipe ID` | Loses what is unsynced; starts a node, old or new; empties its disk |
//! | `forget-commit ID` | Clears the commit index on a disk |
//! | `propose ID DATA..`, `read ID..` | Requests, as one batch |
//! | `change ID voter:N` (or `learner:N`, `remove:N`), `transfer ID TO` | Asks a leader to change or hand over |
//! | `down ID PEER`, `unreachable ID PEER`, `step-down ID` | Reports trouble to a node |
//! | `compact ID`, `snapshot arrives` (or `fails`) | Drops the applied log; ends the oldest transfer |
//! | `status`, `log ID..`, `followers ID`, `min-match` | Prints |
//! | `trace COMMAND` | Also prints each message delivered |

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use keelson_raft::{Body, CampaignType, Entry, EntryKind, Index, MemberId, Message, Raft};

use crate::cluster::{Cluster, ConfirmedRead, DiskImage, Node, Snapshot, config};
use crate::memory_log::MemoryLog;

#[test]
fn scripts() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scripts");
    let paths: BTreeSet<_> = fs::read_dir(directory).unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        println!("{}", path.display());
        let expected = fs::read_to_string(&path).unwrap();
        let actual = play(&expected);
        if std::env::var_os("RAFT_REWRITE").is_some() {
            fs::write(&path, actual).unwrap();
        } else {
            assert!(actual == expected, "{} now gives:\n{actual}", path.display());
        }
    }
}

/// The script with its output made afresh.
fn play(script: &str) -> String {
    let mut story = Story::new(Cluster::new(config(0), 0));
    let mut text = String::new();
    let mut lines = script.lines();
    while let Some(line) = lines.next() {
        text += &format!("{line}\n");
        if line == "---" {
            // This skips the old output.
            let ended_by_blank = lines.any(str::is_empty);
            if story.output.is_empty() {
                story.output.push("(nothing)".into());
            }
            text.extend(story.output.drain(..).map(|line| line + "\n"));
            if ended_by_blank {
                text.push('\n');
            }
        } else if !line.is_empty() && !line.starts_with('#') {
            story.command(&Vec::from_iter(line.split_whitespace()));
        }
    }
    assert_eq!(story.output, [""; 0], "the last block has no `---`");
    text
}

/// The state of a script that is being played.
struct Story {
    cluster: Cluster,
    /// The nodes that can reach only each other.
    isolated: BTreeSet<MemberId>,
    /// The nodes whose disks are stalled.
    held: BTreeSet<MemberId>,
    /// The nodes that apply nothing.
    lagging: BTreeSet<MemberId>,
    delayed: Vec<Message>,
    tracing: bool,
    /// What the commands since the last `---` have printed.
    output: Vec<String>,
}

fn node(word: &str) -> MemberId {
    MemberId(word.parse().unwrap())
}

fn nodes(words: &[&str]) -> Vec<MemberId> {
    words.iter().map(|word| node(word)).collect()
}

impl Story {
    fn new(cluster: Cluster) -> Story {
        Story {
            cluster,
            isolated: BTreeSet::new(),
            held: BTreeSet::new(),
            lagging: BTreeSet::new(),
            delayed: Vec::new(),
            tracing: false,
            output: Vec::new(),
        }
    }

    fn command(&mut self, words: &[&str]) {
        match *words {
            ["trace", ref command @ ..] => {
                self.tracing = true;
                self.command(command);
                self.tracing = false;
            }
            ["cluster", ref options @ ..] => self.create(options),

            // Time.
            ["tick", count, ref ids @ ..] => {
                for _ in 0..count.parse().unwrap() {
                    self.tick(&nodes(ids));
                }
            }
            ["run", count] => {
                for _ in 0..count.parse().unwrap() {
                    self.tick(&self.cluster.running());
                    self.settle();
                }
            }
            ["campaign", id] => self.campaign(node(id)),

            // The network.
            ["deliver", ref ids @ ..] => {
                for id in nodes(ids) {
                    self.deliver(id);
                }
            }
            ["settle"] => self.settle(),
            ["drop", id] => _ = self.take_messages(node(id)),
            ["delay", id] => {
                let messages = self.take_messages(node(id));
                self.delayed.extend(messages);
            }
            ["copy", id] => {
                let messages = self.take_messages(node(id));
                self.cluster.network.extend(messages.clone());
                self.delayed.extend(messages);
            }
            ["replay"] => self.cluster.network.append(&mut self.delayed),
            ["isolate", ref ids @ ..] => self.isolated = nodes(ids).into_iter().collect(),
            ["heal"] => self.isolated.clear(),

            // Disks and processes.
            ["hold", ref ids @ ..] => self.held.extend(nodes(ids)),
            ["sync", id] => assert!(self.cluster.sync(node(id)), "n{id} is writing nothing"),
            ["release", ref ids @ ..] => self.held.retain(|id| !nodes(ids).contains(id)),
            ["lag", ref ids @ ..] => self.lagging.extend(nodes(ids)),
            ["catch-up", ref ids @ ..] => self.lagging.retain(|id| !nodes(ids).contains(id)),
            ["crash", ref ids @ ..] => {
                for id in nodes(ids) {
                    self.cluster.crash(id);
                }
            }
            ["start", ref ids @ ..] => {
                for id in nodes(ids) {
                    self.cluster.start(id);
                }
            }
            ["forget-commit", id] => self.cluster.node(node(id)).disk.hard_state.commit = Index(0),
            ["wipe", id] => self.cluster.node(node(id)).disk = DiskImage::default(),
            ["compact", id] => self.cluster.compact(node(id), self.cluster.nodes[&node(id)].applied),
            ["snapshot", "arrives"] => self.end_oldest_snapshot(true),
            ["snapshot", "fails"] => self.end_oldest_snapshot(false),

            // The caller's requests and reports.
            ["propose", id, ref commands @ ..] => {
                for command in commands {
                    self.propose(node(id), EntryKind::Command, command);
                }
            }
            ["change", id, change] => self.propose(node(id), EntryKind::Membership, change),
            ["read", ref ids @ ..] => {
                for id in nodes(ids) {
                    self.cluster.read(id);
                }
            }
            ["transfer", id, to] => {
                if let Err(error) = self.raft(id).transfer_leadership(node(to)) {
                    self.output.push(format!("n{id} refuses: {error}"));
                }
            }
            ["down", id, peer] => self.raft(id).report_peer_down(node(peer)),
            ["unreachable", id, peer] => self.raft(id).report_unreachable(node(peer)),
            ["step-down", id] => self.raft(id).step_down(),

            // Printing.
            ["status"] => self.output.extend(self.cluster.nodes.iter().map(|(&id, node)| describe_status(id, node))),
            ["log", ref ids @ ..] => {
                for id in nodes(ids) {
                    self.output.push(describe_log(id, &self.cluster.nodes[&id].log));
                }
            }
            ["followers", id] => {
                for follower in self.cluster.nodes[&node(id)].raft().followers() {
                    let activity = if follower.recent_active { "active" } else { "silent" };
                    self.output.push(format!("n{} match={} {activity}", follower.id, follower.match_index));
                }
            }
            ["min-match"] => {
                for (id, node) in &self.cluster.nodes {
                    self.output.push(format!("n{id} min-match={}", node.raft().min_match_index()));
                }
            }
            _ => panic!("unknown command {words:?}"),
        }
        self.work();
    }

    fn raft(&mut self, id: &str) -> &mut Raft {
        self.cluster.node(node(id)).raft.as_mut().expect("the node is up")
    }

    fn end_oldest_snapshot(&mut self, arrives: bool) {
        let snapshot = self.cluster.snapshots.remove(0);
        let Snapshot { to, last, .. } = snapshot;
        let installed = self.cluster.end_snapshot(snapshot, arrives);
        let outcome = if installed { "installs" } else { "does not install" };
        self.output.push(format!("n{to} {outcome} {last}"));
    }

    fn create(&mut self, options: &[&str]) {
        let mut config = config(0);
        let mut count = 0;
        let mut leader = None;
        for option in options {
            match option.split_once('=').unwrap() {
                ("nodes", value) => count = value.parse().unwrap(),
                ("leader", value) => leader = Some(node(value)),
                ("append_bytes", value) => config.max_append_bytes = value.parse().unwrap(),
                ("window_bytes", value) => config.max_inflight_bytes = value.parse().unwrap(),
                ("window", value) => config.max_inflight_appends = value.parse().unwrap(),
                _ => panic!("unknown option {option}"),
            }
        }
        self.cluster = Cluster::new(config, count);
        if let Some(leader) = leader {
            self.campaign(leader);
            self.settle();
        }
    }

    fn campaign(&mut self, id: MemberId) {
        for other in self.cluster.running().into_iter().filter(|&other| other != id) {
            self.cluster.input(other, |raft, _| raft.leader().map(|leader| raft.report_peer_down(leader)));
        }
        for _ in 0..400 {
            let before = self.cluster.network.len();
            self.tick(&[id]);
            let sent = &self.cluster.network[before..];
            if sent.iter().any(|message| matches!(message.body, Body::RequestVote { .. })) {
                return;
            }
        }
        self.output.push(format!("n{id} does not campaign"));
    }

    fn propose(&mut self, id: MemberId, kind: EntryKind, data: &str) {
        if let Err(error) = self.cluster.propose(id, kind, data) {
            self.output.push(format!("n{id} refuses: {error}"));
        }
    }

    fn tick(&mut self, ids: &[MemberId]) {
        for &id in ids {
            self.cluster.input(id, |raft, _| raft.tick()).unwrap();
        }
        self.work();
    }

    fn take_messages(&mut self, to: MemberId) -> Vec<Message> {
        self.cluster.network.extract_if(.., |message| message.to == to).collect()
    }

    fn deliver(&mut self, to: MemberId) {
        for message in self.take_messages(to) {
            if self.tracing && self.cluster.running().contains(&to) {
                self.output.push(format!("n{} -> n{to} {}", message.from, describe_message(&message)));
            }
            self.cluster.deliver(&message);
        }
        self.work();
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            let Some(message) = self.cluster.network.first() else { return };
            self.deliver(message.to);
        }
        panic!("the cluster does not settle");
    }

    /// Lets every node do all that it can without a message.
    fn work(&mut self) {
        let snapshots = self.cluster.snapshots.len();
        for id in self.cluster.running() {
            let mut busy = true;
            while busy {
                self.cluster.poll(id);
                busy = false;
                while !self.held.contains(&id) && self.cluster.sync(id) {
                    busy = true;
                }
                while !self.lagging.contains(&id) && self.cluster.apply(id) {
                    busy = true;
                }
            }
        }
        let isolated = &self.isolated;
        self.cluster
            .network
            .retain(|message| isolated.contains(&message.from) == isolated.contains(&message.to));
        for ConfirmedRead { node, id, index } in self.cluster.confirmed_reads.drain(..) {
            self.output.push(format!("n{node} may serve read {id} at index {index}"));
        }
        for snapshot in &self.cluster.snapshots[snapshots..] {
            self.output.push(format!("n{} starts a snapshot for n{}", snapshot.from, snapshot.to));
        }
    }
}

fn describe_status(id: MemberId, node: &Node) -> String {
    let Some(raft) = &node.raft else { return format!("n{id} down") };
    if let Some(fault) = raft.fault() {
        return format!("n{id} stops: {fault}");
    }
    let role = match raft.leader() {
        Some(leader) if leader == id => "leader".into(),
        Some(leader) => format!("follows n{leader}"),
        None if raft.hard_state().vote == Some(id) => "voted self".into(),
        None => "leaderless".into(),
    };
    format!("n{id} {role:10} term={} commit={}", raft.term(), raft.commit_index())
}

fn describe_log(id: MemberId, log: &MemoryLog) -> String {
    let entries = describe_entries(&log.entries);
    if log.base.index == Index(0) {
        format!("n{id} log {entries}")
    } else {
        format!("n{id} log after {} {entries}", log.base)
    }
}

fn describe_entries(entries: &[Entry]) -> String {
    let describe = |entry: &Entry| format!("{} {}", entry.id(), entry.data.escape_ascii()).trim_end().to_owned();
    format!("[{}]", Vec::from_iter(entries.iter().map(describe)).join(", "))
}

fn describe_message(message: &Message) -> String {
    match &message.body {
        Body::RequestVote { campaign_type, last_log, .. } => {
            let question = match campaign_type {
                CampaignType::PreVote => "pre-vote?",
                CampaignType::Election => "vote?",
                CampaignType::Transfer => "transfer vote?",
            };
            format!("{question} term={} last={last_log}", message.term)
        }
        Body::RequestVoteResponse { granted: true, .. } => "yes".into(),
        Body::RequestVoteResponse { granted: false, .. } => "no".into(),
        Body::TimeoutNow => "timeout now".into(),
        Body::AppendEntries { prev, entries, .. } if entries.is_empty() => format!("probe {prev}"),
        Body::AppendEntries { entries, .. } => format!("append {}", describe_entries(entries)),
        Body::ProbeAccepted { index, .. } => format!("probe accepted {index}"),
        Body::AppendRejected { hint, .. } => format!("reject, try {hint}"),
        Body::AppendAck { index } => format!("ack {index}"),
        Body::CommitNotice { status } => format!("commit {}", status.commit_index),
        Body::Heartbeat { round, .. } => format!("heartbeat round={round}"),
        Body::HeartbeatResponse { round, acked } => format!("heartbeat response round={round} ack={acked}"),
        Body::ReadIndex { read } => format!("read {}?", read.id),
        Body::ReadIndexResponse { read, index } => format!("read {} at {index}", read.id),
        Body::StaleTerm => format!("the term is {}", message.term),
    }
}
