//! A machine's life: its directory is made, its process starts and ends, and its disk and clock misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Error, Revision, Staging};
use keelson_member::state::SavedState;
use keelson_member::watch::Hub;
use keelson_member::{Config, Fault, Identity, InitialState, Input, Member, Published};
use keelson_raft::{Index, MemberId, Term};

use super::{Event, Ticket, Work, World};
use crate::{Count, Failure, MILLISECOND, Time, Verdict, one_in};

pub(crate) struct Machine {
    pub id: MemberId,
    pub disk: SimDisk,
    pub process: Option<Process>,
    /// It is not started again.
    pub retired: bool,
    /// What has been done to it, and so which faults it may stop with.
    pub io_may_fail: bool,
    pub damaged: bool,
    pub wiped: bool,
    pub disk_limited: bool,
    /// Why its process last stopped by itself.
    pub fault: Option<Fault>,
    /// The member's thread, and not those that serve reads.
    pub paused_until: Time,
    pub disk_stuck_until: Time,
    /// The newest term and vote that it has had on its disk.
    pub vote: (Term, Option<MemberId>),
    /// The highest revision at which any of its processes would have answered a serializable read.
    pub served: Revision,
}

pub(crate) struct Process {
    /// Differs at each start.
    pub number: u64,
    pub member: Member<Ticket>,
    pub published: Arc<Published>,
    pub hub: Arc<Hub>,
    pub nudged: Arc<AtomicBool>,
    pub dispatch_due: bool,
    pub inputs: Vec<Input<Ticket>>,
    pub wake_at: Time,
    /// Whether its thread stalled between replicating and applying.
    pub mid_turn: bool,
    /// Set while it winds down: when to start again.
    pub stopping: Option<Time>,
    /// Its commit index, when last compared with the others'.
    pub checked: Index,
    pub started: Time,
    pub clock_rate: u64,
    pub clock_skew: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Kill,
    PowerCut,
}

impl Machine {
    pub fn next_turn(&self) -> Time {
        self.process.as_ref().map_or(Time::MAX, |process| process.wake_at.max(self.paused_until))
    }

    /// Log segments are numbered from one.
    pub fn segments_freed(&self) -> u64 {
        let numbers: Vec<u64> = self
            .disk
            .files()
            .iter()
            .filter_map(|(name, _)| name.strip_prefix("log-")?.parse().ok())
            .collect();
        numbers.last().map_or(0, |newest| newest - numbers.len() as u64)
    }
}

impl World {
    pub(crate) fn add_machine(&mut self, id: MemberId, joins: bool) {
        let disk = self.make_directory(id, joins);
        self.machines.push(Machine {
            id,
            disk,
            process: None,
            retired: false,
            io_may_fail: false,
            damaged: false,
            wiped: false,
            disk_limited: false,
            fault: None,
            paused_until: 0,
            disk_stuck_until: 0,
            vote: (Term::default(), None),
            served: Revision::ZERO,
        });
        self.start_after(self.machines.len() - 1, 0);
    }

    fn make_directory(&mut self, member_id: MemberId, joins: bool) -> SimDisk {
        let disk = SimDisk::new(self.random.u64(..));
        let incarnation = self.random.u64(1..);
        let identity =
            Identity { cluster_id: self.cluster_id, member_id: member_id.0, incarnation, token: String::new() };
        let state = SavedState { cluster: (*self.roster).clone(), ..SavedState::default() };
        let staging = Staging::new(Arc::new(disk.clone()), &self.settings.options);
        let initial = InitialState { joins_existing: joins, ..InitialState::new(&state) };
        keelson_member::create_directory(staging, &identity, initial, self.random.u32(..))
            .expect("a new disk takes a directory");
        disk
    }

    /// Gives a stopped machine an empty directory under its old id.
    pub fn wipe(&mut self, at: usize) {
        let disk = self.make_directory(self.id(at), true);
        let machine = &mut self.machines[at];
        (machine.disk, machine.wiped, machine.vote) = (disk, true, (Term::default(), None));
        machine.served = Revision::ZERO;
    }

    pub fn start_after(&mut self, machine: usize, delay: Time) {
        self.after(delay, Event::Start(machine));
    }

    pub(super) fn start(&mut self, at: usize) -> Verdict {
        if self.machines[at].process.is_some() || self.machines[at].retired {
            return Ok(());
        }
        let mut member = match self.open(at) {
            Ok(member) => member,
            Err(fault) => return self.fault(at, fault),
        };
        let published = member.outputs().published.take().expect("a member publishes when it starts");
        let nudged = Arc::new(AtomicBool::new(false));
        let flag = nudged.clone();
        self.machines[at].process = Some(Process {
            number: self.number(),
            member,
            published,
            hub: Arc::new(Hub::new(move || flag.store(true, Ordering::Relaxed))),
            nudged,
            dispatch_due: false,
            inputs: Vec::new(),
            wake_at: self.now,
            mid_turn: false,
            stopping: None,
            checked: Index::ZERO,
            started: self.now,
            clock_rate: self.random.u64(self.settings.slowest_clock..=100),
            clock_skew: 0,
        });
        self.observe_published(at)
    }

    fn open(&mut self, at: usize) -> Result<Member<Ticket>, Fault> {
        let settings = &self.settings;
        let config = Config {
            name: format!("m{at}"),
            client_urls: vec![format!("client-{at}")],
            heartbeat: Duration::from_micros(settings.heartbeat),
            election: Duration::from_micros(settings.election),
            quota_bytes: settings.quota_bytes,
            strict_reconfig: settings.strict_reconfig,
            force_new_cluster: settings.force_new_cluster,
            seed: self.random.u64(..),
        };
        let opened = Engine::open(Arc::new(self.machines[at].disk.clone()), settings.options.clone())?;
        let opened = opened.ok_or(Fault::Malformed("directory"))?;
        self.counts.add(Count::Torn, opened.torn.into());
        Member::start(config, opened)
    }

    /// Ends the process, if there is one. Nothing that it had in hand touches the disk again.
    pub fn stop(&mut self, at: usize, how: Stop) {
        self.machines[at].disk.die_after(0);
        self.forget_process(at);
        let machine = &mut self.machines[at];
        match how {
            Stop::Kill => machine.disk.restart(),
            Stop::PowerCut => machine.disk.cut_power(),
        }
        (machine.io_may_fail, machine.paused_until) = (false, 0);
        if how == Stop::Kill {
            self.refuse_connections(at);
        }
    }

    /// Lets a write or a task that is due get some way before the process ends.
    pub(crate) fn interrupt_io(&mut self, at: usize) {
        let is_io = |event: &mut Event| matches!(event, Event::Local(on, Work::Write(_) | Work::Task(_)) if *on == at);
        if self.machines[at].io_may_fail {
            return;
        }
        for event in self.events.iter_mut().filter_map(|event| event.take_if(is_io)) {
            let is_write = matches!(event, Event::Local(_, Work::Write(_)));
            self.machines[at].disk.die_after(self.random.u64(..if is_write { 3 } else { 12 }));
            match event {
                Event::Local(_, Work::Write(write)) => drop(write.run()),
                Event::Local(_, Work::Task(task)) => drop(task.run()),
                _ => {}
            }
        }
    }

    fn forget_process(&mut self, at: usize) {
        self.machines[at].process = None;
        for event in &mut self.events {
            event.take_if(|event| matches!(event, Event::Local(machine, _) if *machine == at));
        }
        self.streams.retain(|_, stream| stream.machine != at);
        self.drop_calls(at);
        self.drop_transfers(at);
    }

    /// Ends a process that has wound down.
    pub(super) fn close(&mut self, at: usize) -> Verdict {
        let Some(process) = self.machines[at].process.take() else {
            return Ok(());
        };
        if let Err(fault) = process.member.close() {
            return self.fault(at, fault);
        }
        self.count(Count::Shutdowns);
        self.stop(at, Stop::Kill);
        self.start_after(at, process.stopping.unwrap_or(0));
        Ok(())
    }

    /// The process stops by itself. That fails the run, unless something was done to the machine that explains it.
    pub(super) fn fault(&mut self, at: usize, fault: Fault) -> Verdict {
        let machine = &mut self.machines[at];
        match fault {
            Fault::Storage(Error::Io { .. }) if machine.io_may_fail => self.count(Count::IoFaults),
            Fault::Storage(Error::Damaged { .. }) if machine.damaged => {
                machine.retired = true;
                self.count(Count::DamageReported);
            }
            Fault::LostData if machine.wiped => machine.retired = true,
            Fault::Removed if self.roster.is_removed(machine.id) => self.count(Count::Removed),
            _ => return Err(Failure(format!("Fault: machine {at} stops for no reason: {fault}"))),
        }
        self.machines[at].fault = Some(fault);
        let how = if self.random.bool() { Stop::Kill } else { Stop::PowerCut };
        self.stop(at, how);
        if one_in(&mut self.random, 4) && self.settings.stalls != 0 {
            let operations = self.random.u64(..6);
            self.crash_at_io(at, operations);
        }
        let delay = self.random.u64(..100 * MILLISECOND);
        self.start_after(at, delay);
        Ok(())
    }

    pub fn fault_of(&self, machine: usize) -> Option<&Fault> {
        self.machines[machine].fault.as_ref()
    }

    /// Every I/O after this many fails, and the process then ends.
    pub(crate) fn crash_at_io(&mut self, at: usize, operations: u64) {
        let machine = &mut self.machines[at];
        if !std::mem::replace(&mut machine.io_may_fail, true) {
            machine.disk.die_after(operations);
        }
    }

    pub fn pause(&mut self, machine: usize, time: Time) {
        self.machines[machine].paused_until = self.now + time;
    }

    /// No write or task begins for this long. A shorter time frees the disk again.
    pub fn stick_disk(&mut self, machine: usize, time: Time) {
        self.machines[machine].disk_stuck_until = self.now + time;
    }

    pub fn jump_clock(&mut self, at: usize, by: Time) {
        let now = self.stamp();
        if let Some(process) = &mut self.machines[at].process {
            process.clock_skew += by;
            self.history.clock_jumps.push((now, Duration::from_micros(by)));
        }
    }
}
