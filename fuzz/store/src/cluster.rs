//! Three real members on disks in memory, whose messages and I/O take no time. After each input a member runs until it
//! is at rest, and is then checked.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Options, Revision, Staging};
use keelson_member::state::{MemberRecord, SavedState};
use keelson_member::{Config, Fault, Identity, InitialState, Input, Member, PeerMessage, Reply, Request, TICK, Waiter};
use keelson_raft::{Index, LogId, MemberId, Term};

use crate::checks;

pub const MEMBER_IDS: [MemberId; 3] = [MemberId(1), MemberId(2), MemberId(3)];

/// Past these limits, something is taken to go on for ever.
const MAX_TICKS_TO_ELECT: usize = 100;
const MAX_MESSAGES_PER_INPUT: usize = 2000;
const MAX_STEPS_TO_REST: usize = 1000;

/// Stands in for the client of a request whose reply nobody reads.
pub struct NoClient;

impl Waiter for NoClient {
    fn is_abandoned(&self) -> bool {
        false
    }
}

/// A message that a member has sent.
#[derive(Clone)]
pub struct SentMessage {
    pub from: MemberId,
    pub to: MemberId,
    pub bytes: Bytes,
}

#[derive(Default)]
pub struct Cluster {
    /// The members that are running. One that has stopped is not started again.
    machines: BTreeMap<MemberId, Machine>,
    /// How many times a member has started, which gives each start its own seed.
    start_count: u64,
    /// Whether a Raft message has come from outside. Raft trusts its peers, so the members may then disagree.
    pub has_forged_raft_message: bool,
    /// Every message so far, of which the first `delivered` have been delivered.
    pub sent: Vec<SentMessage>,
    delivered: usize,
}

struct Machine {
    disk: SimDisk,
    member: Member<NoClient>,
    now: Duration,
    /// As of the last check.
    progress: Progress,
    /// The newest entry that the member has known to be committed, in any of its runs. It may never be replaced.
    committed: LogId,
}

/// The numbers that may not go back while a member runs.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    term: Term,
    commit: Index,
    revision: Revision,
}

fn options() -> Options {
    Options { segment_bytes: 4096, checkpoint_entries: 16, reserve_bytes: 16, ..Options::default() }
}

pub fn encode_message(message: PeerMessage) -> Bytes {
    let mut chunks = Vec::new();
    message.encode(&mut chunks);
    chunks.concat().into()
}

impl Cluster {
    /// A new cluster that has elected a leader. It is the same every time.
    pub fn new() -> Self {
        let mut state = SavedState::default();
        for MemberId(id) in MEMBER_IDS {
            let record = MemberRecord { id, peer_urls: vec![id.to_string()], ..MemberRecord::default() };
            state.cluster.members.insert(id, record);
        }

        let mut cluster = Self::default();
        for id in MEMBER_IDS {
            let disk = SimDisk::new(id.0);
            let identity = Identity { cluster_id: 1, member_id: id.0, incarnation: id.0, token: String::new() };
            let staging = Staging::new(Arc::new(disk.clone()), &options());
            keelson_member::create_directory(staging, &identity, InitialState::new(&state), 1).unwrap();
            cluster.start(id, disk, LogId::default());
        }

        for _ in 0..MAX_TICKS_TO_ELECT {
            cluster.advance_time(TICK);
            if cluster.leader().is_some() {
                return cluster;
            }
        }
        panic!("no leader is elected");
    }

    pub fn leader(&self) -> Option<&Member<NoClient>> {
        self.machines.values().map(|machine| &machine.member).find(|member| member.raft().is_leader())
    }

    /// The member must be running.
    pub fn member(&self, id: MemberId) -> &Member<NoClient> {
        &self.machines[&id].member
    }

    /// Moves every member's clock on, and delivers all messages that follow from that.
    pub fn advance_time(&mut self, time: Duration) {
        for id in MEMBER_IDS {
            if let Some(machine) = self.machines.get_mut(&id) {
                machine.now += time;
            }
            self.run_member(id, None);
        }
        self.deliver_messages();
    }

    /// Gives one member an input, and delivers all messages that follow from that.
    pub fn give_input(&mut self, id: MemberId, input: Input<NoClient>) {
        self.run_member(id, Some(input));
        self.deliver_messages();
    }

    /// Restarts a member after a power cut. It was at rest, so it must have lost nothing, and whatever it applies again
    /// must come out the same.
    pub fn cut_power(&mut self, id: MemberId) {
        let Some(Machine { disk, member: before, committed, .. }) = self.machines.remove(&id) else {
            return;
        };
        disk.cut_power();
        self.start(id, disk, committed);
        let Some(Machine { member: after, .. }) = self.machines.get(&id) else {
            return;
        };

        assert_eq!(after.raft().term(), before.raft().term());
        assert_eq!(after.raft().hard_state().vote, before.raft().hard_state().vote);
        assert_eq!(after.engine().log().last(), before.engine().log().last());
        if after.engine().applied() == before.engine().applied() {
            let records = |member: &Member<NoClient>| checks::read_records(member.engine().view()).unwrap();
            assert_eq!(records(after), records(&before));
        }
    }

    /// Members that have applied as much must hold the same keys, leases, users, alarms and members. A backup has all
    /// of those.
    pub fn assert_members_agree(mut self) {
        let mut backups_by_applied = BTreeMap::new();
        for Machine { member, .. } in self.machines.values_mut() {
            checks::assert_consistent(member.engine().view());
            member.handle(Input::Request(Request::Backup, NoClient)).unwrap();
            // A member that has been removed gives none.
            let Some((_, Ok(Reply::Backup(writer)))) = member.outputs().replies.pop() else {
                continue;
            };
            let applied = writer.meta().applied.index;
            let backup: Vec<_> = writer.map(Result::unwrap).collect();
            let first = backups_by_applied.entry(applied).or_insert_with(|| backup.clone());
            assert!(self.has_forged_raft_message || *first == backup, "members diverge");
        }
    }

    fn start(&mut self, id: MemberId, disk: SimDisk, committed: LogId) {
        self.start_count += 1;
        let config = Config {
            name: id.to_string(),
            client_urls: Vec::new(),
            heartbeat: TICK,
            election: 5 * TICK,
            quota_bytes: 1 << 20,
            strict_reconfig: true,
            force_new_cluster: false,
            seed: self.start_count,
        };
        let opened = Engine::open(Arc::new(disk.clone()), options()).expect("a member reads what it wrote").unwrap();
        match Member::start(config, opened) {
            Ok(member) => {
                let machine = Machine { disk, member, now: Duration::ZERO, progress: Progress::default(), committed };
                self.machines.insert(id, machine);
            }
            Err(fault) => self.stop(id, &fault),
        }
    }

    /// Takes out a member that has stopped by itself, which it may do only for a reason that the input can have given.
    fn stop(&mut self, id: MemberId, fault: &Fault) {
        let is_explained = match fault {
            // A command can remove a member, or announce it with another directory.
            Fault::Removed | Fault::LostData => true,
            Fault::UnknownEntry(_) | Fault::Consensus(_) => self.has_forged_raft_message,
            _ => false,
        };
        assert!(is_explained, "member {id} stops: {fault}");
        self.machines.remove(&id);
    }

    fn deliver_messages(&mut self) {
        for _ in 0..MAX_MESSAGES_PER_INPUT {
            let Some(SentMessage { from, to, bytes }) = self.sent.get(self.delivered).cloned() else {
                return;
            };
            self.delivered += 1;
            let message = PeerMessage::decode(bytes).expect("a member's own message is readable");
            self.run_member(to, Some(Input::Peer { from, message }));
        }
        assert!(self.has_forged_raft_message, "the members never stop talking");
        self.delivered = self.sent.len();
    }

    fn run_member(&mut self, id: MemberId, input: Option<Input<NoClient>>) {
        let Some(machine) = self.machines.get_mut(&id) else {
            return;
        };
        match machine.run_until_idle(input, &mut self.sent) {
            Ok(()) => machine.check_progress(),
            Err(fault) => self.stop(id, &fault),
        }
    }
}

impl Machine {
    /// Does the member's I/O on the spot. Its snapshots are not carried: each transfer just ends.
    fn run_until_idle(&mut self, input: Option<Input<NoClient>>, sent: &mut Vec<SentMessage>) -> Result<(), Fault> {
        let member = &mut self.member;
        let from = member.identity().member_id();
        let mut inputs = Vec::from_iter(input);
        for _ in 0..MAX_STEPS_TO_REST {
            member.set_time(self.now)?;
            for input in inputs.drain(..) {
                member.handle(input)?;
            }
            member.replicate()?;
            member.apply()?;

            let outputs = std::mem::take(member.outputs());
            for (to, message) in outputs.messages {
                sent.push(SentMessage { from, to, bytes: encode_message(message) });
            }
            inputs.extend(outputs.write.map(|write| Input::Written(write.run())));
            inputs.extend(outputs.task.map(|task| Input::TaskDone(task.run())));
            inputs.extend(outputs.snapshots.iter().map(|snapshot| Input::SnapshotEnded(snapshot.to)));
            if inputs.is_empty() && member.next_wake() > self.now {
                return Ok(());
            }
        }
        panic!("member {from} never comes to rest");
    }

    /// Checks what must hold of one member, whatever it has been told.
    fn check_progress(&mut self) {
        let raft = self.member.raft();
        let engine = self.member.engine();
        let log = engine.log();
        let before = self.progress;
        let now = Progress { term: raft.term(), commit: raft.commit_index(), revision: engine.view().revision() };
        assert!(engine.applied().index <= now.commit && now.commit <= log.last().index);
        assert!(log.last().term <= now.term);
        assert!(
            before.term <= now.term && before.commit <= now.commit && before.revision <= now.revision,
            "{before:?} went back to {now:?}"
        );
        self.progress = now;

        let LogId { index, term } = self.committed;
        assert!(index < log.base().index || log.term(index) == Some(term), "a committed entry is replaced");
        if now.commit > index {
            self.committed = LogId { index: now.commit, term: log.term(now.commit).unwrap() };
        }
    }
}
