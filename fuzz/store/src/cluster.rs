//! Three real members on disks in memory, whose messages and I/O take no time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Options, Staging};
use keelson_member::state::{MemberRecord, SavedState};
use keelson_member::{Config, Fault, Identity, InitialState, Input, Member, PeerMessage, Reply, Request, TICK, Waiter};
use keelson_raft::{LogId, MemberId};

use crate::checks;

pub const IDS: [MemberId; 3] = [MemberId(1), MemberId(2), MemberId(3)];

pub struct Nobody;

impl Waiter for Nobody {
    fn is_abandoned(&self) -> bool {
        false
    }
}

struct Machine {
    disk: SimDisk,
    member: Member<Nobody>,
    now: Duration,
    /// The term, commit index and revision, none of which may go back while it runs.
    seen: [u64; 3],
    /// The newest entry that it has known to be committed, which may never be replaced.
    committed: LogId,
}

#[derive(Default)]
pub struct Cluster {
    machines: BTreeMap<MemberId, Machine>,
    starts: u64,
    /// Whether a Raft message has come from outside. Raft trusts its peers, so the members may then disagree.
    pub deceived: bool,
    /// Each message's sender, receiver and bytes.
    pub sent: Vec<(MemberId, MemberId, Bytes)>,
    delivered: usize,
}

fn options() -> Options {
    Options { segment_bytes: 4096, checkpoint_entries: 16, reserve_bytes: 16, ..Options::default() }
}

pub fn encode(message: PeerMessage) -> Bytes {
    let mut chunks = Vec::new();
    message.encode(&mut chunks);
    chunks.concat().into()
}

impl Cluster {
    /// With a leader. It is the same every time.
    pub fn new() -> Self {
        let mut cluster = Self::default();
        let mut state = SavedState::default();
        let record = |id: u64| MemberRecord { id, peer_urls: vec![id.to_string()], ..MemberRecord::default() };
        state.cluster.members = IDS.map(|MemberId(id)| (id, record(id))).into();
        for id in IDS {
            let disk = SimDisk::new(id.0);
            let identity = Identity { cluster_id: 1, member_id: id.0, incarnation: id.0, token: String::new() };
            let staging = Staging::new(Arc::new(disk.clone()), &options());
            let initial = InitialState::new(&state);
            keelson_member::create_directory(staging, &identity, initial, 1).unwrap();
            cluster.start(id, disk, LogId::default());
        }
        for _ in 0..100 {
            cluster.pass(TICK);
            if cluster.leader().is_some() {
                return cluster;
            }
        }
        panic!("no leader is elected");
    }

    fn start(&mut self, id: MemberId, disk: SimDisk, committed: LogId) {
        self.starts += 1;
        let config = Config {
            name: id.to_string(),
            client_urls: Vec::new(),
            heartbeat: TICK,
            election: 5 * TICK,
            quota_bytes: 1 << 20,
            strict_reconfig: true,
            force_new_cluster: false,
            seed: self.starts,
        };
        let opened = Engine::open(Arc::new(disk.clone()), options()).expect("a member reads what it wrote").unwrap();
        match Member::start(config, opened) {
            Ok(member) => {
                self.machines.insert(id, Machine { disk, member, now: Duration::ZERO, seen: [0; 3], committed });
            }
            Err(fault) => self.stopped(id, &fault),
        }
    }

    /// Whatever it had applied, it must apply again alike.
    pub fn cut_power(&mut self, id: MemberId) {
        let Some(Machine { disk, member, committed, .. }) = self.machines.remove(&id) else {
            return;
        };
        let raft = member.raft();
        let engine = member.engine();
        disk.cut_power();
        self.start(id, disk, committed);
        let Some((new_raft, new)) =
            self.machines.get(&id).map(|machine| (machine.member.raft(), machine.member.engine()))
        else {
            return;
        };
        assert_eq!((new_raft.term(), new_raft.hard_state().vote), (raft.term(), raft.hard_state().vote));
        assert_eq!(new.log().last(), engine.log().last());
        if new.applied() == engine.applied() {
            assert_eq!(checks::records(new.view()).unwrap(), checks::records(engine.view()).unwrap());
        }
    }

    fn stopped(&mut self, id: MemberId, fault: &Fault) {
        let explained = match fault {
            // A command can remove a member, or announce it with another directory.
            Fault::Removed | Fault::LostData => true,
            Fault::UnknownEntry(_) | Fault::Consensus(_) => self.deceived,
            _ => false,
        };
        assert!(explained, "member {id} stops: {fault}");
        self.machines.remove(&id);
    }

    pub fn leader(&self) -> Option<&Member<Nobody>> {
        self.machines.values().map(|machine| &machine.member).find(|member| member.raft().is_leader())
    }

    pub fn member(&self, id: MemberId) -> &Member<Nobody> {
        &self.machines[&id].member
    }

    pub fn pass(&mut self, time: Duration) {
        for id in IDS {
            self.machines.entry(id).and_modify(|machine| machine.now += time);
            self.turn(id, None);
        }
        self.deliver();
    }

    pub fn input(&mut self, id: MemberId, input: Input<Nobody>) {
        self.turn(id, Some(input));
        self.deliver();
    }

    fn deliver(&mut self) {
        for _ in 0..2000 {
            let Some((from, to, bytes)) = self.sent.get(self.delivered).cloned() else {
                return;
            };
            self.delivered += 1;
            let message = PeerMessage::decode(bytes).expect("a member's own message is readable");
            self.turn(to, Some(Input::Peer { from, message }));
        }
        assert!(self.deceived, "the members never stop talking");
        self.delivered = self.sent.len();
    }

    fn turn(&mut self, id: MemberId, input: Option<Input<Nobody>>) {
        let Some(machine) = self.machines.get_mut(&id) else { return };
        match machine.turn(input, &mut self.sent) {
            Ok(()) => machine.check(),
            Err(fault) => self.stopped(id, &fault),
        }
    }

    /// Members that have applied as much hold the same keys, leases, users, alarms and members.
    pub fn check(mut self) {
        let mut backups = BTreeMap::new();
        for Machine { member, .. } in self.machines.values_mut() {
            checks::view(member.engine().view());
            member.handle(Input::Request(Request::Backup, Nobody)).unwrap();
            // A removed member gives none.
            let Some((_, Ok(Reply::Backup(backup)))) = member.outputs().replies.pop() else {
                continue;
            };
            let applied = backup.meta().applied.index;
            let backup: Vec<_> = backup.map(Result::unwrap).collect();
            assert!(self.deceived || *backups.entry(applied).or_insert(backup.clone()) == backup, "members diverge");
        }
    }
}

impl Machine {
    fn turn(&mut self, input: Option<Input<Nobody>>, sent: &mut Vec<(MemberId, MemberId, Bytes)>) -> Result<(), Fault> {
        let member = &mut self.member;
        let mut inputs = Vec::from_iter(input);
        let id = member.identity().member_id();
        for _ in 0..1000 {
            member.set_time(self.now)?;
            inputs.drain(..).try_for_each(|input| member.handle(input))?;
            member.replicate()?;
            member.apply()?;
            let out = std::mem::take(member.outputs());
            sent.extend(out.messages.into_iter().map(|(to, message)| (id, to, encode(message))));
            inputs.extend(out.write.map(|write| Input::Written(write.run())));
            inputs.extend(out.task.map(|task| Input::TaskDone(task.run())));
            inputs.extend(out.snapshots.iter().map(|snapshot| Input::SnapshotEnded(snapshot.to)));
            if inputs.is_empty() && member.next_wake() > self.now {
                return Ok(());
            }
        }
        panic!("member {id} never comes to rest");
    }

    fn check(&mut self) {
        let raft = self.member.raft();
        let engine = self.member.engine();
        let log = engine.log();
        let commit = raft.commit_index();
        assert!(engine.applied().index <= commit && commit <= log.last().index);
        assert!(log.last().term <= raft.term());
        let now = [raft.term().0, commit.0, engine.view().revision().0 as u64];
        assert!(self.seen.iter().zip(&now).all(|(seen, now)| seen <= now), "{:?} went back to {now:?}", self.seen);
        let LogId { index, term } = self.committed;
        assert!(index < log.base().index || log.term(index) == Some(term), "a committed entry is replaced");
        if commit > index {
            self.committed = LogId { index: commit, term: log.term(commit).unwrap() };
        }
        self.seen = now;
    }
}
