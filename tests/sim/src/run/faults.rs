//! What goes wrong. Each run draws its own few kinds of fault, which strike at random times and at critical moments.

use fastrand::Rng;

use super::Run;
use crate::world::Actor;
use crate::{Count, MILLISECOND, Stop, Time, World, one_in, pick};

#[derive(Clone, Copy, PartialEq)]
enum FaultKind {
    /// The process dies, and the operating system keeps its unsynced writes.
    Kill,
    /// The machine stops, and unsynced writes may be lost or torn.
    PowerCut,
    /// A power cut on every machine at once.
    Blackout,
    /// The process stops cleanly, and starts again.
    Shutdown,
    /// The process dies at one of its next few disk operations.
    CrashAtIo,
    FailedSync,
    /// Disk operations wait.
    StuckDisk,
    /// The disk fills up or, if it is full already, gets its room back.
    FullDisk,
    /// The machine is cut off from all others.
    Isolate,
    /// The machines are partitioned into two random groups.
    Split,
    /// Most of the machine's links lose messages, in one direction.
    OneWay,
    /// Most of the machine's links delay messages, in one direction.
    LateLink,
    /// The machine's clock jumps forward.
    ClockJump,
    /// The member's thread is not scheduled.
    Pause,
}

/// The faults of one run.
pub(super) struct Faults {
    /// A kind that is listed twice is twice as likely.
    kinds: Vec<FaultKind>,
    /// The longest time between two timed faults.
    max_gap: Time,
    /// One critical moment in this many brings a fault. Zero means none.
    critical_moment_odds: u32,
    /// Whether the run is to flip bits in a file. That happens once, and only if the cluster can lose a member.
    pub flips_bits: bool,
    pub has_flipped_bits: bool,
}

impl Faults {
    pub fn new(random: &mut Rng) -> Self {
        use FaultKind::*;
        let mut kinds = vec![
            Kill, PowerCut, Blackout, Shutdown, CrashAtIo, CrashAtIo, FailedSync, StuckDisk, FullDisk, Isolate,
            Isolate, Split, OneWay, LateLink, ClockJump, Pause,
        ];
        random.shuffle(&mut kinds);
        kinds.truncate(pick(random, &[2, 4, 8, 16]));
        Self {
            kinds,
            max_gap: pick(random, &[200, 500, 1000]) * MILLISECOND,
            critical_moment_odds: pick(random, &[0, 8, 3]),
            flips_bits: one_in(random, 4),
            has_flipped_bits: false,
        }
    }
}

impl Run {
    /// Injects a fault, at the leader more often than elsewhere, and sets the timer for the next.
    pub(super) fn inject_timed_fault(&mut self) {
        let gap = self.world.random.u64(..self.faults.max_gap);
        self.world.set_timer(gap, Actor::Faults);

        let any_machine = self.world.random.usize(..self.world.machines.len());
        let victim = match self.world.leader() {
            Some(leader) if self.world.random.bool() => leader,
            _ => any_machine,
        };
        self.inject_fault(victim);
        if self.faults.flips_bits && !self.faults.has_flipped_bits && self.world.settings.members >= 3 {
            self.flip_bits(any_machine);
        }
    }

    /// May inject a fault at a machine that is at a critical moment.
    pub(super) fn maybe_inject_fault(&mut self, machine: usize) {
        if one_in(&mut self.world.random, self.faults.critical_moment_odds) {
            self.inject_fault(machine);
        }
    }

    fn inject_fault(&mut self, machine: usize) {
        let world = &mut self.world;
        // Up to six election timeouts, and sometimes far less than one.
        let duration = world.random.u64(..6 * world.settings.election) >> pick(&mut world.random, &[0, 0, 1, 4]);
        let kind = pick(&mut world.random, &self.faults.kinds);
        match kind {
            FaultKind::Kill => crash(world, machine, Stop::Kill, duration),
            FaultKind::PowerCut => crash(world, machine, Stop::PowerCut, duration),
            FaultKind::Blackout => {
                for machine in 0..world.machines.len() {
                    let down_for = world.random.u64(..=duration / 2);
                    crash(world, machine, Stop::PowerCut, down_for);
                }
            }
            FaultKind::Shutdown => {
                if let Some(process) = &mut world.machines[machine].process {
                    process.restart_after = Some(duration);
                }
            }
            FaultKind::CrashAtIo => {
                let operations = world.random.u64(..40);
                world.crash_at_io(machine, operations);
            }
            FaultKind::FailedSync => {
                world.machines[machine].io_may_fail = true;
                world.machines[machine].disk.fail_next_sync();
            }
            FaultKind::FullDisk => toggle_full_disk(world, machine),
            FaultKind::StuckDisk => world.stall_disk(machine, duration),
            FaultKind::Pause => world.pause(machine, duration),
            FaultKind::ClockJump => world.jump_clock(machine, duration * 2),
            FaultKind::Isolate => world.isolate(machine, duration),
            FaultKind::Split => split(world, duration),
            FaultKind::OneWay => disturb_one_direction(world, machine, duration, World::cut_link),
            FaultKind::LateLink => disturb_one_direction(world, machine, duration, World::delay_link),
        }
        match kind {
            FaultKind::Isolate | FaultKind::Split | FaultKind::OneWay => world.count(Count::Partitions),
            FaultKind::StuckDisk | FaultKind::Pause => world.count(Count::Pauses),
            FaultKind::ClockJump => world.count(Count::ClockJumps),
            _ => {}
        }
    }

    /// Damages one of a running machine's files.
    fn flip_bits(&mut self, machine: usize) {
        let victim = &mut self.world.machines[machine];
        let random = &mut self.world.random;
        if victim.io_may_fail || victim.process.is_none() {
            return;
        }
        let mut files = victim.disk.files();
        files.retain(|(name, size)| name != "reserve" && *size > 0);
        let (name, size) = &files[random.usize(..files.len())];
        victim.disk.damage(name, |bytes| {
            // Several bits are flipped, since most bytes of a file are never read again.
            for _ in 0..random.u8(1..16) {
                let bit = random.u8(..8);
                let offset = random.usize(..*size);
                bytes[offset] ^= 1 << bit;
            }
        });
        victim.damaged = true;
        self.faults.has_flipped_bits = true;
    }

    /// Mends everything that can be mended. A crash that is already set for some disk operation may still come.
    pub(super) fn stop_faults(&mut self) {
        let world = &mut self.world;
        world.settings.message_fault_odds = 0;
        world.settings.stall_odds = 0;
        world.mend_links();
        for machine in &mut world.machines {
            machine.paused_until = 0;
            machine.disk_stalled_until = 0;
            machine.disk_limited = false;
            machine.disk.set_available(u64::MAX);
        }
    }
}

/// Stops a machine in the middle of its disk work, and starts it again later.
fn crash(world: &mut World, machine: usize, how: Stop, down_for: Time) {
    if world.process(machine).is_some() {
        world.count(match how {
            Stop::Kill => Count::Kills,
            Stop::PowerCut => Count::PowerCuts,
        });
    }
    world.interrupt_io(machine);
    world.stop(machine, how);
    // Now and then the recovery crashes too.
    if one_in(&mut world.random, 6) {
        let operations = world.random.u64(..8);
        world.crash_at_io(machine, operations);
    }
    world.start_after(machine, down_for);
}

fn toggle_full_disk(world: &mut World, machine: usize) {
    let victim = &mut world.machines[machine];
    victim.disk_limited = !victim.disk_limited;
    let available_bytes = if victim.disk_limited { world.random.u64(..4096) } else { u64::MAX };
    victim.disk.set_available(available_bytes);
}

fn split(world: &mut World, duration: Time) {
    // Each machine's side is one bit of this number.
    let sides = world.random.u64(..);
    let side_of = |machine: usize| (sides >> (machine % 64)) & 1;
    for from in 0..world.machines.len() {
        for to in 0..world.machines.len() {
            if side_of(from) != side_of(to) {
                world.cut_link(from, to, duration);
            }
        }
    }
}

/// Applies `disturb` to about three quarters of either the machine's outgoing links or its incoming links.
fn disturb_one_direction(
    world: &mut World,
    machine: usize,
    duration: Time,
    disturb: fn(&mut World, usize, usize, Time),
) {
    let outgoing = world.random.bool();
    for other in 0..world.machines.len() {
        if one_in(&mut world.random, 4) {
            continue;
        }
        if outgoing {
            disturb(world, machine, other, duration);
        } else {
            disturb(world, other, machine, duration);
        }
    }
}
