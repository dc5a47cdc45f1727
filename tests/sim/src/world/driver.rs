//! Drives a member as the server does. What the server leaves to other threads happens here at some later time.

use std::sync::atomic::Ordering;
use std::time::Duration;

use keelson_member::{Fault, Input};

use super::machine::Process;
use super::{Event, Ticket, Work, World};
use crate::{MILLISECOND, Time, Verdict};

/// How long one thread usually takes to wake another.
pub(super) const HAND_OVER: Time = 20;

impl Process {
    fn clock(&self, now: Time) -> Duration {
        Duration::from_micros((now - self.started) * self.clock_rate / 100 + self.clock_skew)
    }

    fn replicate(&mut self, now: Time) -> Result<(), Fault> {
        self.member.set_time(self.clock(now))?;
        self.inputs.drain(..).try_for_each(|input| self.member.handle(input))?;
        self.member.replicate()
    }
}

impl World {
    pub(super) fn input(&mut self, machine: usize, input: Input<Ticket>) {
        if let Some(process) = &mut self.machines[machine].process {
            process.inputs.push(input);
            if !process.mid_turn {
                process.wake_at = process.wake_at.min(self.now + HAND_OVER);
            }
        }
    }

    pub(super) fn input_after(&mut self, delay: Time, machine: usize, input: Input<Ticket>) {
        if self.machines[machine].process.is_some() {
            self.after(delay, Event::Local(machine, Work::Input(input)));
        }
    }

    /// One pass of the member's loop, or the half of it that a stall leaves.
    pub(super) fn turn(&mut self, at: usize) -> Verdict {
        let Some(process) = &mut self.machines[at].process else {
            return Ok(());
        };
        if !std::mem::take(&mut process.mid_turn) {
            let before = self.position(at);
            let Some(process) = &mut self.machines[at].process else {
                return Ok(());
            };
            if let Err(fault) = process.replicate(self.now) {
                return self.fault(at, fault);
            }
            self.observe_raft(at, before)?;
            self.carry_out(at)?;
            let stall = self.stall();
            if let Some(process) = self.machines[at].process.as_mut().filter(|_| stall > 0) {
                // A driver may also begin the next pass without applying.
                (process.mid_turn, process.wake_at) = (self.random.bool(), self.now + stall);
                return Ok(());
            }
        }
        let Some(process) = &mut self.machines[at].process else {
            return Ok(());
        };
        if let Err(fault) = process.member.apply() {
            return self.fault(at, fault);
        }
        let sleep = process.member.next_wake().saturating_sub(process.clock(self.now)).as_micros() as Time;
        let sleep = if process.inputs.is_empty() {
            sleep * 100 / process.clock_rate
        } else {
            0
        };
        process.wake_at = self.now + sleep + HAND_OVER;
        let stops = process.stopping.is_some() && process.member.prepare_to_close();
        self.carry_out(at)?;
        if stops { self.close(at) } else { Ok(()) }
    }

    fn carry_out(&mut self, at: usize) -> Verdict {
        let Some(process) = &mut self.machines[at].process else {
            return Ok(());
        };
        let outputs = std::mem::take(process.member.outputs());
        if let Some(published) = outputs.published {
            let old = std::mem::replace(&mut process.published, published);
            if process.published.view.revision() > old.view.revision() && process.hub.has_watchers() {
                self.dispatch_soon(at);
            }
            self.observe_published(at)?;
        }
        for (to, message) in outputs.messages {
            self.send(at, to, message);
        }
        if let Some(write) = outputs.write {
            let delay = self.delay(self.settings.write_delay / 2);
            self.after(delay, Event::Local(at, Work::Write(write)));
        }
        if let Some(task) = outputs.task {
            let delay = self.delay(self.settings.task_delay / 2);
            self.after(delay, Event::Local(at, Work::Task(task)));
        }
        outputs.snapshots.into_iter().for_each(|snapshot| self.begin_transfer(at, snapshot));
        let mut replies = outputs.replies.into_iter();
        let answered = replies.try_for_each(|(ticket, result)| self.reply(at, ticket, result));
        drop(replies);
        answered.or_else(|error| self.fault(at, error.into()))
    }

    pub(super) fn work(&mut self, at: usize, work: Work) -> Verdict {
        let stuck = self.machines[at].disk_stuck_until.saturating_sub(self.now);
        match work {
            Work::Input(input) => self.input(at, input),
            Work::Dispatch => return self.dispatch(at),
            _ if stuck > 0 => self.after(stuck.min(10 * MILLISECOND), Event::Local(at, work)),
            Work::Write(write) => {
                let delay = self.delay(self.settings.write_delay / 2);
                self.input_after(delay, at, Input::Written(write.run()));
            }
            Work::Task(task) => {
                let delay = self.delay(self.settings.task_delay / 2);
                self.input_after(delay, at, Input::TaskDone(task.run()));
            }
            Work::Receive(transfer, staging) => return self.receive(at, transfer, *staging),
        }
        Ok(())
    }

    /// The dispatch takes whichever view is the newest by then, and so skips some.
    fn dispatch_soon(&mut self, at: usize) {
        let Some(process) = &mut self.machines[at].process else { return };
        if !std::mem::replace(&mut process.dispatch_due, true) {
            let delay = self.delay(self.settings.network_delay);
            self.after(delay, Event::Local(at, Work::Dispatch));
        }
    }

    pub(super) fn heed_nudge(&mut self, at: usize) {
        if self.machines[at]
            .process
            .as_ref()
            .is_some_and(|process| process.nudged.swap(false, Ordering::Relaxed))
        {
            self.dispatch_soon(at);
        }
    }

    fn dispatch(&mut self, at: usize) -> Verdict {
        let Some(process) = &mut self.machines[at].process else {
            return Ok(());
        };
        process.dispatch_due = false;
        if let Err(error) = process.hub.dispatch(&process.published.view) {
            return self.fault(at, error.into());
        }
        self.wake_streams(at);
        Ok(())
    }
}
