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
//! | `status`, `log ID..`, `followers ID`, `floor` | Prints |
//! | `trace COMMAND` | Also prints each message delivered |

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use keelson_raft::{Body, Entry, EntryKind, Index, MemberId, Message, Refusal};

use crate::cluster::{Cluster, Image, config};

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
            let ended_by_blank = lines.any(str::is_empty);
            if story.output.is_empty() {
                story.output.push("(nothing)".into());
            }
            text.extend(story.output.drain(..).map(|line| line + "\n"));
            text.extend(ended_by_blank.then_some('\n'));
        } else if !line.is_empty() && !line.starts_with('#') {
            story.command(&Vec::from_iter(line.split_whitespace()));
        }
    }
    assert_eq!(story.output, [""; 0], "the last block has no `---`");
    text
}

struct Story {
    cluster: Cluster,
    isolated: BTreeSet<MemberId>,
    held: BTreeSet<MemberId>,
    lagging: BTreeSet<MemberId>,
    delayed: Vec<Message>,
    tracing: bool,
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
        let (isolated, held, lagging, delayed, output) = Default::default();
        Story { cluster, isolated, held, lagging, delayed, tracing: false, output }
    }

    fn command(&mut self, words: &[&str]) {
        match *words {
            ["trace", ref command @ ..] => {
                self.tracing = true;
                self.command(command);
                self.tracing = false;
            }
            ["cluster", ref options @ ..] => self.create(options),
            ["tick", count, ref ids @ ..] => (0..count.parse().unwrap()).for_each(|_| self.tick(&nodes(ids))),
            ["run", count] => (0..count.parse().unwrap()).for_each(|_| {
                self.tick(&self.cluster.running());
                self.settle();
            }),
            ["campaign", id] => self.campaign(node(id)),
            ["deliver", ref ids @ ..] => nodes(ids).into_iter().for_each(|id| self.deliver(id)),
            ["settle"] => self.settle(),
            ["drop", id] => _ = self.take_messages(node(id)),
            ["delay" | "copy", id] => {
                let messages = self.take_messages(node(id));
                self.cluster.network.extend(messages.iter().filter(|_| words[0] == "copy").cloned());
                self.delayed.extend(messages);
            }
            ["replay"] => self.cluster.network.append(&mut self.delayed),
            ["isolate", ref ids @ ..] => self.isolated = nodes(ids).into_iter().collect(),
            ["heal"] => self.isolated.clear(),
            ["hold", ref ids @ ..] => self.held.extend(nodes(ids)),
            ["sync", id] => assert!(self.cluster.sync(node(id)), "n{id} is writing nothing"),
            ["release", ref ids @ ..] => self.held.retain(|id| !nodes(ids).contains(id)),
            ["lag", ref ids @ ..] => self.lagging.extend(nodes(ids)),
            ["catch-up", ref ids @ ..] => self.lagging.retain(|id| !nodes(ids).contains(id)),
            ["crash", ref ids @ ..] => nodes(ids).into_iter().for_each(|id| self.cluster.crash(id)),
            ["start", ref ids @ ..] => nodes(ids).into_iter().for_each(|id| self.cluster.start(id)),
            ["forget-commit", id] => self.cluster.node(node(id)).disk.hard_state.commit = Index(0),
            ["wipe", id] => self.cluster.node(node(id)).disk = Image::default(),
            ["propose", id, ref data @ ..] => {
                data.iter().for_each(|data| self.propose(node(id), EntryKind::Command, data))
            }
            ["change", id, change] => self.propose(node(id), EntryKind::Membership, change),
            ["read", ref ids @ ..] => nodes(ids).into_iter().for_each(|id| self.cluster.read(id)),
            ["transfer", id, to] => {
                let result = self.cluster.input(node(id), |raft, _| raft.transfer_leadership(node(to))).unwrap();
                self.print_refusal(node(id), result.err());
            }
            ["down", id, peer] => self.cluster.input(node(id), |raft, _| raft.report_peer_down(node(peer))).unwrap(),
            ["unreachable", id, peer] => {
                self.cluster.input(node(id), |raft, _| raft.report_unreachable(node(peer))).unwrap()
            }
            ["step-down", id] => self.cluster.input(node(id), |raft, _| raft.step_down()).unwrap(),
            ["compact", id] => self.cluster.compact(node(id), self.cluster.nodes[&node(id)].applied),
            ["snapshot", outcome @ ("arrives" | "fails")] => {
                let snapshot = self.cluster.snapshots.remove(0);
                let to = snapshot.to;
                let last = snapshot.last;
                let installed = self.cluster.end_snapshot(snapshot, outcome == "arrives");
                self.output
                    .push(format!("n{to} {} {last}", if installed { "installs" } else { "does not install" }));
            }
            _ => self.print(words),
        }
        self.work();
    }

    fn print(&mut self, words: &[&str]) {
        let all = &self.cluster.nodes;
        match *words {
            ["status"] => self.output.extend(all.iter().map(|(id, node)| {
                let Some(raft) = &node.raft else { return format!("n{id} down") };
                if let Some(fault) = raft.fault() {
                    return format!("n{id} stops: {fault}");
                }
                let role = match raft.leader() {
                    Some(leader) if leader == *id => "leader".into(),
                    Some(leader) => format!("follows n{leader}"),
                    None if raft.hard_state().vote == Some(*id) => "voted self".into(),
                    None => "leaderless".into(),
                };
                format!("n{id} {role:10} term={} commit={}", raft.term(), raft.commit_index())
            })),
            ["log", ref ids @ ..] => self.output.extend(nodes(ids).iter().map(|id| {
                let log = &all[id].log;
                let base = if log.base.index.0 == 0 {
                    String::new()
                } else {
                    format!(" after {}", log.base)
                };
                format!("n{id} log{base} {}", entries(&log.entries))
            })),
            ["followers", id] => self.output.extend(all[&node(id)].raft().followers().map(|follower| {
                let state = if follower.recent_active { "active" } else { "silent" };
                format!("n{} matched={} {state}", follower.id, follower.match_index)
            })),
            ["floor"] => self
                .output
                .extend(all.iter().map(|(id, node)| format!("n{id} floor={}", node.raft().min_match_index()))),
            _ => panic!("unknown command {words:?}"),
        }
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
            if self.cluster.network[before..]
                .iter()
                .any(|message| matches!(message.body, Body::VoteRequest { .. }))
            {
                return;
            }
        }
        self.output.push(format!("n{id} does not campaign"));
    }

    fn propose(&mut self, id: MemberId, kind: EntryKind, data: &str) {
        let result = self.cluster.propose(id, kind, data);
        self.print_refusal(id, result.err());
    }

    fn print_refusal(&mut self, id: MemberId, refusal: Option<Refusal>) {
        self.output.extend(refusal.map(|refusal| format!("n{id} refuses: {refusal}")));
    }

    fn tick(&mut self, ids: &[MemberId]) {
        ids.iter().for_each(|&id| self.cluster.input(id, |raft, _| raft.tick()).unwrap());
        self.work();
    }

    fn take_messages(&mut self, to: MemberId) -> Vec<Message> {
        self.cluster.network.extract_if(.., |message| message.to == to).collect()
    }

    fn deliver(&mut self, to: MemberId) {
        for message in self.take_messages(to) {
            if self.tracing && self.cluster.running().contains(&to) {
                self.output.push(format!("n{} -> n{to} {}", message.from, describe(&message)));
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
        for (id, read, index) in self.cluster.answers.drain(..) {
            self.output.push(format!("n{id} may serve read {read} at index {index}"));
        }
        for snapshot in &self.cluster.snapshots[snapshots..] {
            self.output.push(format!("n{} starts a snapshot for n{}", snapshot.from, snapshot.to));
        }
    }
}

fn entries(entries: &[Entry]) -> String {
    let entry = |entry: &Entry| format!("{} {}", entry.id(), entry.data.escape_ascii()).trim_end().to_owned();
    format!("[{}]", Vec::from_iter(entries.iter().map(entry)).join(", "))
}

fn describe(message: &Message) -> String {
    match &message.body {
        Body::VoteRequest { ballot, last, .. } => format!("{ballot:?} vote? term={} last={last}", message.term),
        Body::VoteReply { granted, .. } => if *granted { "yes" } else { "no" }.into(),
        Body::TimeoutNow => "take over".into(),
        Body::Append { prev, entries, .. } if entries.is_empty() => format!("probe {prev}"),
        Body::Append { entries: sent, .. } => format!("append {}", entries(sent)),
        Body::Found { index, .. } => format!("found {index}"),
        Body::Reject { hint, .. } => format!("reject, try {hint}"),
        Body::Ack { index } => format!("ack {index}"),
        Body::Notice { status } => format!("commit {}", status.commit),
        Body::Heartbeat { round, .. } => format!("heartbeat round={round}"),
        Body::HeartbeatReply { round, acked } => format!("alive round={round} ack={acked}"),
        Body::ReadRequest { read } => format!("read {}?", read.id),
        Body::ReadReply { read, index } => format!("read {} at {index}", read.id),
        Body::Outdated => format!("the term is {}", message.term),
    }
}
