//! Drives a member as the server does. What the server leaves to other threads happens here at some later time.
//!
//! A step of a member has two halves: it takes its inputs and replicates, and then it applies. The outputs are carried
//! out after each half. Any of that can end the process, so each part looks the process up again.

use std::sync::atomic::Ordering;
use std::time::Duration;

use keelson_member::{Fault, Input};

use super::machine::Process;
use super::{Event, ReplyTo, Work, World};
use crate::{MILLISECOND, Time, Verdict};

/// How long one thread usually takes to wake another.
const WAKE_DELAY: Time = 20;
/// How often work that waits for a stalled disk looks again, since a test may free the disk early.
const STALLED_DISK_RETRY: Time = 10 * MILLISECOND;

impl Process {
    /// What the process's own clock reads at the true time `now`.
    fn clock(&self, now: Time) -> Duration {
        Duration::from_micros((now - self.started_at) * self.clock_percent / 100 + self.clock_skew)
    }

    fn replicate(&mut self, now: Time) -> Result<(), Fault> {
        self.member.set_time(self.clock(now))?;
        for input in self.inputs.drain(..) {
            self.member.handle(input)?;
        }
        self.member.replicate()
    }

    /// How long the member may sleep, in true time.
    fn sleep_time(&self, now: Time) -> Time {
        if !self.inputs.is_empty() {
            return 0;
        }
        let by_own_clock = self.member.next_wake().saturating_sub(self.clock(now)).as_micros() as Time;
        by_own_clock * 100 / self.clock_percent
    }
}

impl World {
    /// Queues an input for the machine's member and wakes it, unless it is down.
    pub(super) fn input(&mut self, machine: usize, input: Input<ReplyTo>) {
        if let Some(process) = &mut self.machines[machine].process {
            process.inputs.push(input);
            if !process.stalled_before_apply {
                process.wake_at = process.wake_at.min(self.now + WAKE_DELAY);
            }
        }
    }

    /// Queues an input later, if the process that is running now still runs then.
    pub(super) fn input_after(&mut self, delay: Time, machine: usize, input: Input<ReplyTo>) {
        if self.process(machine).is_some() {
            self.schedule(delay, Event::Local { machine, work: Work::Input(input) });
        }
    }

    /// One step of the member, or the half of it that comes before or after a stall.
    pub(super) fn step_member(&mut self, machine: usize) -> Verdict {
        let before = self.raft_position(machine);
        let Some(process) = &mut self.machines[machine].process else {
            return Ok(());
        };
        if process.stalled_before_apply {
            process.stalled_before_apply = false;
            return self.apply(machine);
        }

        if let Err(fault) = process.replicate(self.now) {
            return self.handle_fault(machine, fault);
        }
        self.check_raft(machine, before)?;
        self.carry_out_outputs(machine)?;

        let stall = self.random_stall();
        if stall > 0
            && let Some(process) = &mut self.machines[machine].process
        {
            // After the stall the step either goes on or is left unfinished, as a driver may skip applying.
            process.stalled_before_apply = self.random.bool();
            process.wake_at = self.now + stall;
            return Ok(());
        }
        self.apply(machine)
    }

    /// The second half of a step.
    fn apply(&mut self, machine: usize) -> Verdict {
        let Some(process) = &mut self.machines[machine].process else {
            return Ok(());
        };
        if let Err(fault) = process.member.apply() {
            return self.handle_fault(machine, fault);
        }
        process.wake_at = self.now + process.sleep_time(self.now) + WAKE_DELAY;
        let can_close = process.restart_after.is_some() && process.member.prepare_to_close();
        self.carry_out_outputs(machine)?;
        if can_close {
            self.finish_shutdown(machine)?;
        }
        Ok(())
    }

    fn carry_out_outputs(&mut self, machine: usize) -> Verdict {
        let Some(process) = &mut self.machines[machine].process else {
            return Ok(());
        };
        let outputs = std::mem::take(process.member.outputs());
        if let Some(published) = outputs.published {
            let has_new_revision = published.view.revision() > process.published.view.revision();
            process.published = published;
            if has_new_revision && process.hub.has_watchers() {
                self.schedule_dispatch(machine);
            }
            self.check_published(machine)?;
        }
        for (to, message) in outputs.messages {
            self.send(machine, to, message);
        }

        // Half of the time for disk work passes before it touches the disk, and half before the member hears of it.
        if let Some(write) = outputs.write {
            self.schedule_work(self.settings.write_delay / 2, machine, Work::Write(write));
        }
        if let Some(task) = outputs.task {
            self.schedule_work(self.settings.task_delay / 2, machine, Work::Task(task));
        }
        for snapshot in outputs.snapshots {
            self.begin_transfer(machine, snapshot);
        }

        // The replies that are left after an error are dropped with the iterator, before the process is stopped.
        let replied = outputs
            .replies
            .into_iter()
            .try_for_each(|(reply_to, result)| self.reply(machine, reply_to, result));
        replied.or_else(|error| self.handle_fault(machine, error.into()))
    }

    pub(super) fn do_work(&mut self, machine: usize, work: Work) -> Verdict {
        let stalled_for = self.machines[machine].disk_stalled_until.saturating_sub(self.now);
        match work {
            Work::Input(input) => self.input(machine, input),
            Work::Dispatch => self.dispatch(machine)?,
            // All other work needs the disk.
            _ if stalled_for > 0 => self.schedule(stalled_for.min(STALLED_DISK_RETRY), Event::Local { machine, work }),
            Work::Write(write) => {
                let delay = self.random_delay(self.settings.write_delay / 2);
                self.input_after(delay, machine, Input::Written(write.run()));
            }
            Work::Task(task) => {
                let delay = self.random_delay(self.settings.task_delay / 2);
                self.input_after(delay, machine, Input::TaskDone(task.run()));
            }
            Work::ReceiveSnapshot { transfer, staging } => self.receive_snapshot(machine, transfer, *staging)?,
        }
        Ok(())
    }

    /// Has the watch hub dispatch soon. It then takes whichever view is the newest, and so skips some views.
    fn schedule_dispatch(&mut self, machine: usize) {
        if let Some(process) = &mut self.machines[machine].process
            && !process.dispatch_scheduled
        {
            process.dispatch_scheduled = true;
            self.schedule_work(self.settings.network_delay, machine, Work::Dispatch);
        }
    }

    pub(super) fn dispatch_if_hub_asked(&mut self, machine: usize) {
        if self
            .process(machine)
            .is_some_and(|process| process.hub_wants_dispatch.swap(false, Ordering::Relaxed))
        {
            self.schedule_dispatch(machine);
        }
    }

    fn dispatch(&mut self, machine: usize) -> Verdict {
        let Some(process) = &mut self.machines[machine].process else {
            return Ok(());
        };
        process.dispatch_scheduled = false;
        if let Err(error) = process.hub.dispatch(&process.published.view) {
            return self.handle_fault(machine, error.into());
        }
        self.wake_streams(machine);
        Ok(())
    }
}
