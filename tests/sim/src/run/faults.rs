//! What goes wrong. Each run has its own few kinds of fault, which strike at random and at delicate moments.

use fastrand::Rng;

use super::{FAULTS, Run};
use crate::{Count, MILLISECOND, Stop, Time, one_in, pick};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Kill,
    PowerCut,
    /// Of every machine at once.
    Blackout,
    Shutdown,
    CrashAtIo,
    FailedSync,
    StuckDisk,
    FullDisk,
    Isolate,
    Split,
    OneWay,
    LateLink,
    ClockJump,
    Pause,
}

pub(super) struct Faults {
    kinds: Vec<Kind>,
    /// The longest gap between two faults.
    gap: Time,
    /// One delicate moment in this many brings a fault. Zero is none.
    ambushes: u32,
    /// Whether a bit is to be flipped. That happens once, and only where the cluster can lose a member.
    pub flips: bool,
    pub flipped: bool,
}

impl Faults {
    pub fn new(random: &mut Rng) -> Self {
        use Kind::*;
        let mut kinds = vec![
            Kill, PowerCut, Blackout, Shutdown, CrashAtIo, CrashAtIo, FailedSync, StuckDisk, FullDisk, Isolate,
            Isolate, Split, OneWay, LateLink, ClockJump, Pause,
        ];
        random.shuffle(&mut kinds);
        kinds.truncate(pick(random, &[2, 4, 8, 16]));
        let gap = pick(random, &[200, 500, 1000]) * MILLISECOND;
        Self { kinds, gap, ambushes: pick(random, &[0, 8, 3]), flips: one_in(random, 4), flipped: false }
    }
}

impl Run {
    pub(super) fn strike(&mut self) {
        let gap = self.world.random.u64(..self.faults.gap);
        self.world.set_timer(gap, FAULTS);
        let any = self.world.random.usize(..self.world.machines.len());
        let at = self.world.leader().filter(|_| self.world.random.bool()).unwrap_or(any);
        self.harm(at);
        if self.faults.flips && !self.faults.flipped && self.world.settings.members >= 3 {
            self.flip_a_bit(any);
        }
    }

    pub(super) fn ambush(&mut self, machine: usize) {
        if one_in(&mut self.world.random, self.faults.ambushes) {
            self.harm(machine);
        }
    }

    fn harm(&mut self, at: usize) {
        let world = &mut self.world;
        let time = world.random.u64(..6 * world.settings.election) >> pick(&mut world.random, &[0, 0, 1, 4]);
        let machines = 0..world.machines.len();
        let machine = &mut world.machines[at];
        let kind = pick(&mut world.random, &self.faults.kinds);
        match kind {
            Kind::Kill => self.crash(at, Stop::Kill, time),
            Kind::PowerCut => self.crash(at, Stop::PowerCut, time),
            Kind::Blackout => machines.for_each(|at| {
                let time = self.world.random.u64(..=time / 2);
                self.crash(at, Stop::PowerCut, time);
            }),
            Kind::Shutdown => machine.process.iter_mut().for_each(|process| process.stopping = Some(time)),
            Kind::CrashAtIo => {
                let operations = world.random.u64(..40);
                world.crash_at_io(at, operations);
            }
            Kind::FailedSync => {
                machine.io_may_fail = true;
                machine.disk.fail_next_sync();
            }
            Kind::FullDisk => {
                // A disk that is full already gets its room back.
                machine.disk_limited ^= true;
                machine
                    .disk
                    .set_available(if machine.disk_limited { world.random.u64(..4096) } else { u64::MAX });
            }
            Kind::StuckDisk => world.stick_disk(at, time),
            Kind::Pause => world.pause(at, time),
            Kind::ClockJump => world.jump_clock(at, time * 2),
            Kind::Isolate => world.isolate(at, time),
            Kind::Split => {
                let sides = world.random.u64(..);
                for (from, to) in machines.clone().flat_map(|from| machines.clone().map(move |to| (from, to))) {
                    if (sides >> (from % 64) ^ sides >> (to % 64)) & 1 == 1 {
                        world.cut(from, to, time);
                    }
                }
            }
            Kind::OneWay | Kind::LateLink => {
                let outward = world.random.bool();
                for other in machines {
                    let (from, to) = if outward { (at, other) } else { (other, at) };
                    match kind {
                        _ if one_in(&mut world.random, 4) => {}
                        Kind::OneWay => world.cut(from, to, time),
                        _ => world.hold(from, to, time),
                    }
                }
            }
        }
        match kind {
            Kind::Isolate | Kind::Split | Kind::OneWay => self.world.count(Count::Partitions),
            Kind::StuckDisk | Kind::Pause => self.world.count(Count::Pauses),
            Kind::ClockJump => self.world.count(Count::ClockJumps),
            _ => {}
        }
    }

    fn crash(&mut self, at: usize, how: Stop, down_for: Time) {
        if self.world.published(at).is_some() {
            self.world.count(if how == Stop::Kill { Count::Kills } else { Count::PowerCuts });
        }
        self.world.interrupt_io(at);
        self.world.stop(at, how);
        if one_in(&mut self.world.random, 6) {
            let operations = self.world.random.u64(..8);
            self.world.crash_at_io(at, operations);
        }
        self.world.start_after(at, down_for);
    }

    fn flip_a_bit(&mut self, at: usize) {
        let machine = &mut self.world.machines[at];
        let random = &mut self.world.random;
        if machine.io_may_fail || machine.process.is_none() {
            return;
        }
        let mut files = machine.disk.files();
        files.retain(|(name, size)| name != "reserve" && *size > 0);
        let (name, size) = &files[random.usize(..files.len())];
        // Several, since most bytes of a file are never read again.
        machine.disk.damage(name, |bytes| {
            (0..random.u8(1..16)).for_each(|_| bytes[random.usize(..*size)] ^= 1 << random.u8(..8))
        });
        (machine.damaged, self.faults.flipped) = (true, true);
    }

    /// A crash that is already set for some I/O may still come.
    pub(super) fn stop_faults(&mut self) {
        self.calm = true;
        let world = &mut self.world;
        (world.settings.unreliable, world.settings.stalls) = (0, 0);
        world.mend_links();
        for machine in &mut world.machines {
            (machine.paused_until, machine.disk_stuck_until, machine.disk_limited) = (0, 0, false);
            machine.disk.set_available(u64::MAX);
        }
    }
}
