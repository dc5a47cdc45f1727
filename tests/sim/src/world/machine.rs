//! A machine's life: its data directory is made, its process starts and ends, and its disk and clock misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keelson_engine::disk::SimDisk;
use keelson_engine::{Engine, Error, Revision, Staging};
use keelson_member::state::SavedState;
use keelson_member::watch::Hub;
use keelson_member::{Config, Fault, Identity, InitialState, Input, Member, Published};
use keelson_raft::{Index, MemberId};

use super::invariants::Vote;
use super::{Event, ReplyTo, Work, World};
use crate::{Count, Failure, MILLISECOND, Time, Verdict, one_in};

/// The place where one member runs. It outlives the member's processes.
pub(crate) struct Machine {
    pub id: MemberId,
    pub disk: SimDisk,
    /// `None` while the member is down.
    pub process: Option<Process>,
    /// A retired machine is not started again. Its member is removed, or has lost its data.
    pub retired: bool,
    /// The disk has been set to fail, so the process may stop with an I/O error.
    pub io_may_fail: bool,
    /// Bits were flipped on the disk, so the process may stop and report damage.
    pub damaged: bool,
    /// The data directory was replaced by an empty one, so the process may stop and report lost data.
    pub wiped: bool,
    /// The disk has little or no room left.
    pub disk_limited: bool,
    /// Why the process last stopped by itself.
    pub fault: Option<Fault>,
    /// The member takes no step before this time. Reads that need no step are still served.
    pub paused_until: Time,
    /// No disk work begins before this time.
    pub disk_stalled_until: Time,
    /// The newest term and vote that the disk has held.
    pub(super) vote: Vote,
    /// The highest revision at which any of the machine's processes would have answered a serializable read.
    pub served_revision: Revision,
}

/// One run of a member, from its start until it stops.
pub(crate) struct Process {
    /// Differs at each start, on any machine.
    pub number: u64,
    pub member: Member<ReplyTo>,
    /// What the member last published for readers.
    pub published: Arc<Published>,
    pub hub: Arc<Hub>,
    /// Set by the hub when it wants a dispatch although nothing new was published.
    pub hub_wants_dispatch: Arc<AtomicBool>,
    pub dispatch_scheduled: bool,
    /// The inputs that wait for the member's next step.
    pub inputs: Vec<Input<ReplyTo>>,
    /// When the member takes its next step, unless the machine is paused.
    pub wake_at: Time,
    /// Whether the member's thread has stalled within a step, after replicating and before applying.
    pub stalled_before_apply: bool,
    /// Set while the process shuts down cleanly: how long it will then stay down.
    pub restart_after: Option<Time>,
    /// The entries up to here have been compared with what other members committed.
    pub checked_commit: Index,
    pub started_at: Time,
    /// How fast the process's clock runs, as a percentage of true time.
    pub clock_percent: u64,
    /// The sum of the clock's jumps.
    pub clock_skew: Time,
}

/// How a process ends without warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The operating system lives on. It keeps unsynced writes, and refuses connections to the process.
    Kill,
    /// Unsynced writes may be lost or torn, and peers hear only silence.
    PowerCut,
}

/// How a member comes to be in its cluster.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Founder,
    Joiner,
}

impl Machine {
    pub fn next_step_time(&self) -> Time {
        self.process.as_ref().map_or(Time::MAX, |process| process.wake_at.max(self.paused_until))
    }

    /// Log segments are numbered from one, so those up to the newest that are missing have been freed.
    pub fn segments_freed(&self) -> u64 {
        let files = self.disk.files();
        let numbers: Vec<u64> = files.iter().filter_map(|(name, _)| name.strip_prefix("log-")?.parse().ok()).collect();
        numbers.last().map_or(0, |newest| newest - numbers.len() as u64)
    }
}

impl World {
    pub(super) fn add_founding_machine(&mut self, id: MemberId) {
        self.add_machine(id, Origin::Founder);
    }

    pub(crate) fn add_joining_machine(&mut self, id: MemberId) {
        self.add_machine(id, Origin::Joiner);
    }

    fn add_machine(&mut self, id: MemberId, origin: Origin) {
        let disk = self.make_data_directory(id, origin);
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
            disk_stalled_until: 0,
            vote: Vote::default(),
            served_revision: Revision::ZERO,
        });
        self.start_after(self.machines.len() - 1, 0);
    }

    fn make_data_directory(&mut self, member_id: MemberId, origin: Origin) -> SimDisk {
        let disk = SimDisk::new(self.random.u64(..));
        let incarnation = self.random.u64(1..);
        let identity =
            Identity { cluster_id: self.cluster_id, member_id: member_id.0, incarnation, token: String::new() };
        let state = SavedState { cluster: (*self.cluster).clone(), ..SavedState::default() };
        let initial = InitialState { joins_existing: origin == Origin::Joiner, ..InitialState::new(&state) };
        let staging = Staging::new(Arc::new(disk.clone()), &self.settings.options);
        keelson_member::create_directory(staging, &identity, initial, self.random.u32(..))
            .expect("a new disk takes a directory");
        disk
    }

    /// Gives a stopped machine an empty data directory under its old id, as a careless operator might.
    pub fn wipe(&mut self, machine: usize) {
        let disk = self.make_data_directory(self.id(machine), Origin::Joiner);
        let machine = &mut self.machines[machine];
        machine.disk = disk;
        machine.wiped = true;
        machine.vote = Vote::default();
        machine.served_revision = Revision::ZERO;
    }

    /// Starts the machine's member after a delay, unless it is running or retired by then.
    pub fn start_after(&mut self, machine: usize, delay: Time) {
        self.schedule(delay, Event::Start { machine });
    }

    pub(super) fn start(&mut self, machine: usize) -> Verdict {
        if self.process(machine).is_some() || self.machines[machine].retired {
            return Ok(());
        }
        let mut member = match self.open_member(machine) {
            Ok(member) => member,
            Err(fault) => return self.handle_fault(machine, fault),
        };
        let published = member.outputs().published.take().expect("a member publishes when it starts");
        let hub_wants_dispatch = Arc::new(AtomicBool::new(false));
        let hub = Hub::new({
            let hub_wants_dispatch = hub_wants_dispatch.clone();
            move || hub_wants_dispatch.store(true, Ordering::Relaxed)
        });
        self.machines[machine].process = Some(Process {
            number: self.next_sequence(),
            member,
            published,
            hub: Arc::new(hub),
            hub_wants_dispatch,
            dispatch_scheduled: false,
            inputs: Vec::new(),
            wake_at: self.now,
            stalled_before_apply: false,
            restart_after: None,
            checked_commit: Index::ZERO,
            started_at: self.now,
            clock_percent: self.random.u64(self.settings.min_clock_percent..=100),
            clock_skew: 0,
        });
        self.check_published(machine)
    }

    /// Recovers a member from the machine's disk.
    fn open_member(&mut self, machine: usize) -> Result<Member<ReplyTo>, Fault> {
        let settings = &self.settings;
        let config = Config {
            name: format!("m{machine}"),
            client_urls: vec![format!("client-{machine}")],
            heartbeat: Duration::from_micros(settings.heartbeat),
            election: Duration::from_micros(settings.election),
            quota_bytes: settings.quota_bytes,
            strict_reconfig: settings.strict_reconfig,
            force_new_cluster: settings.force_new_cluster,
            seed: self.random.u64(..),
        };
        let opened = Engine::open(Arc::new(self.machines[machine].disk.clone()), settings.options.clone())?;
        let opened = opened.ok_or(Fault::Malformed("directory"))?;
        if opened.torn {
            self.count(Count::Torn);
        }
        Member::start(config, opened)
    }

    /// Ends the machine's process, if there is one. Nothing that the process had in hand touches the disk again.
    pub fn stop(&mut self, machine: usize, how: Stop) {
        // Dropping the process runs destructors, which a real crash would not. The dead disk ignores them.
        self.machines[machine].disk.die_after(0);
        self.drop_process(machine);

        let stopped = &mut self.machines[machine];
        stopped.io_may_fail = false;
        stopped.paused_until = 0;
        match how {
            Stop::Kill => {
                stopped.disk.restart();
                self.refuse_connections(machine);
            }
            Stop::PowerCut => stopped.disk.cut_power(),
        }
    }

    /// Lets the machine's scheduled writes and tasks get some way, so that a crash which follows lands within them.
    pub(crate) fn interrupt_io(&mut self, machine: usize) {
        if self.machines[machine].io_may_fail {
            return;
        }
        let is_own_io = |event: &Event| match event {
            Event::Local { machine: owner, work: Work::Write(_) | Work::Task(_) } => *owner == machine,
            _ => false,
        };
        let disk = &self.machines[machine].disk;
        for event in self.events.remove_where(is_own_io) {
            match event {
                Event::Local { work: Work::Write(write), .. } => {
                    disk.die_after(self.random.u64(..3));
                    drop(write.run());
                }
                Event::Local { work: Work::Task(task), .. } => {
                    disk.die_after(self.random.u64(..12));
                    drop(task.run());
                }
                _ => {}
            }
        }
    }

    /// Drops the process, with its scheduled work and its connections.
    fn drop_process(&mut self, machine: usize) {
        self.machines[machine].process = None;
        self.events
            .remove_where(|event| matches!(event, Event::Local { machine: owner, .. } if *owner == machine));
        self.streams.retain(|_, stream| stream.machine != machine);
        self.abandon_calls_at(machine);
        self.end_transfers_to(machine);
    }

    /// Completes a clean shutdown, once the member has no disk work in flight.
    pub(super) fn finish_shutdown(&mut self, machine: usize) -> Verdict {
        let Some(process) = self.machines[machine].process.take() else {
            return Ok(());
        };
        if let Err(fault) = process.member.close() {
            return self.handle_fault(machine, fault);
        }
        self.count(Count::Shutdowns);
        self.stop(machine, Stop::Kill);
        self.start_after(machine, process.restart_after.unwrap_or(0));
        Ok(())
    }

    /// The process stops by itself, and is started again. That fails the run, unless something was done to the machine
    /// that explains the fault.
    pub(super) fn handle_fault(&mut self, machine: usize, fault: Fault) -> Verdict {
        let faulty = &mut self.machines[machine];
        match fault {
            Fault::Storage(Error::Io { .. }) if faulty.io_may_fail => self.count(Count::IoFaults),
            Fault::Storage(Error::Damaged { .. }) if faulty.damaged => {
                faulty.retired = true;
                self.count(Count::DamageReported);
            }
            Fault::LostData if faulty.wiped => faulty.retired = true,
            Fault::Removed if self.cluster.is_removed(faulty.id) => self.count(Count::Removed),
            _ => return Err(Failure::Fault(format!("machine {machine} stops for no reason: {fault}"))),
        }
        self.machines[machine].fault = Some(fault);

        let how = if self.random.bool() { Stop::Kill } else { Stop::PowerCut };
        self.stop(machine, how);
        // Now and then the recovery crashes too. A world without stalls is one that is meant to be free of faults.
        if one_in(&mut self.random, 4) && self.settings.stall_odds != 0 {
            let operations = self.random.u64(..6);
            self.crash_at_io(machine, operations);
        }
        let delay = self.random.u64(..100 * MILLISECOND);
        self.start_after(machine, delay);
        Ok(())
    }

    /// Why the machine's process last stopped by itself, if it ever has.
    pub fn fault_of(&self, machine: usize) -> Option<&Fault> {
        self.machines[machine].fault.as_ref()
    }

    /// Makes every disk operation after the next `operations` fail, which ends the process.
    pub(crate) fn crash_at_io(&mut self, machine: usize, operations: u64) {
        let machine = &mut self.machines[machine];
        if !machine.io_may_fail {
            machine.io_may_fail = true;
            machine.disk.die_after(operations);
        }
    }

    /// The member takes no step for this long. A later call replaces the time, so zero resumes the member.
    pub fn pause(&mut self, machine: usize, duration: Time) {
        self.machines[machine].paused_until = self.now + duration;
    }

    /// No write or task begins for this long. A later call replaces the time, so zero frees the disk.
    pub fn stall_disk(&mut self, machine: usize, duration: Time) {
        self.machines[machine].disk_stalled_until = self.now + duration;
    }

    /// Moves the process's clock forward. The history records the jump, since a lease may then end early.
    pub fn jump_clock(&mut self, machine: usize, distance: Time) {
        let now = self.next_timestamp();
        if let Some(process) = &mut self.machines[machine].process {
            process.clock_skew += distance;
            self.history.clock_jumps.push((now, Duration::from_micros(distance)));
        }
    }
}
