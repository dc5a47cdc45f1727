//! Carries a snapshot from a leader to a follower in three steps: the offer, the bytes, and the install. Each step may
//! come late, or fail.

use bytes::Bytes;
use keelson_engine::{Error, Staging};
use keelson_member::{Input, OutgoingSnapshot, Reply, Request};

use super::{Event, Notice, ReplyTo, Work, World};
use crate::Verdict;

/// A snapshot on its way between two machines.
pub(super) struct Transfer {
    from: usize,
    /// The number of the sending process. The transfer breaks if that process ends.
    from_process: u64,
    to: usize,
    snapshot: OutgoingSnapshot,
}

impl World {
    pub(super) fn begin_transfer(&mut self, from: usize, snapshot: OutgoingSnapshot) {
        let (Some(to), Some(from_process)) = (self.machine_of(snapshot.to), self.process_number(from)) else {
            self.input(from, Input::SnapshotEnded(snapshot.to));
            return;
        };
        let number = self.next_sequence();
        self.snapshot_transfers.insert(number, Transfer { from, from_process, to, snapshot });
        let delay = self.random_delay(self.settings.network_delay);
        self.schedule(delay, Event::SnapshotOffer { transfer: number });
    }

    pub(super) fn process_number(&self, machine: usize) -> Option<u64> {
        self.process(machine).map(|process| process.number)
    }

    fn is_broken(&self, transfer: &Transfer) -> bool {
        self.is_cut(transfer.from, transfer.to) || self.process_number(transfer.from) != Some(transfer.from_process)
    }

    /// The first step: the follower is asked whether it wants the snapshot.
    pub(super) fn offer_snapshot(&mut self, number: u64) {
        let Some(transfer) = self.snapshot_transfers.get(&number) else { return };
        if self.is_broken(transfer) || self.process(transfer.to).is_none() {
            self.end_transfer(number);
            return;
        }
        let OutgoingSnapshot { term, ref writer, .. } = transfer.snapshot;
        let offer = Request::OfferSnapshot { from: self.id(transfer.from), term, last: writer.meta().applied };
        self.input(transfer.to, Input::Request(offer, ReplyTo::SnapshotTransfer(number)));
    }

    /// Handles the follower's reply to the offer or to the install. Only an accepted offer has a further step.
    pub(super) fn handle_transfer_reply(&mut self, follower: usize, number: u64, reply: Option<Reply>) {
        match reply {
            Some(Reply::Staging(staging)) => {
                let work = Work::ReceiveSnapshot { transfer: number, staging };
                self.schedule_work(self.settings.task_delay, follower, work);
            }
            _ => self.end_transfer(number),
        }
    }

    /// The second step: the bytes arrive, cut short if the transfer has broken. If they are whole, the install follows.
    pub(super) fn receive_snapshot(&mut self, follower: usize, number: u64, staging: Staging) -> Verdict {
        let is_broken = self.snapshot_transfers.get(&number).is_some_and(|transfer| self.is_broken(transfer));
        let Some(transfer) = self.snapshot_transfers.get_mut(&number) else {
            return Ok(());
        };
        let leader = transfer.from;
        let term = transfer.snapshot.term;
        let mut bytes = match transfer.snapshot.writer.by_ref().collect::<Result<Vec<Bytes>, _>>() {
            Ok(pieces) => pieces.concat(),
            Err(error) => {
                self.end_transfer(number);
                return self.handle_fault(leader, error.into());
            }
        };
        if is_broken {
            bytes.truncate(self.random.usize(..bytes.len()));
        }

        match staging.receive(&bytes[..]) {
            Ok(staged) => {
                let install = Request::InstallSnapshot { from: self.id(leader), term, staged: Box::new(staged) };
                let delay = self.random_delay(self.settings.task_delay);
                self.input_after(delay, follower, Input::Request(install, ReplyTo::SnapshotTransfer(number)));
                self.notices.extend([Notice::CriticalMoment(follower), Notice::CriticalMoment(leader)]);
            }
            Err(Error::BadSnapshot { .. }) if is_broken => self.end_transfer(number),
            Err(Error::DiskFull { .. }) => self.end_transfer(number),
            Err(error) => self.handle_fault(follower, error.into())?,
        }
        Ok(())
    }

    /// Ends a transfer, whether it succeeded or not, and tells the sender if that still runs.
    fn end_transfer(&mut self, number: u64) {
        if let Some(Transfer { from, from_process, snapshot, .. }) = self.snapshot_transfers.remove(&number)
            && self.process_number(from) == Some(from_process)
        {
            let delay = self.random_delay(self.settings.network_delay);
            self.input_after(delay, from, Input::SnapshotEnded(snapshot.to));
        }
    }

    pub(super) fn end_transfers_to(&mut self, machine: usize) {
        let incoming = self.snapshot_transfers.iter().filter(|(_, transfer)| transfer.to == machine);
        let numbers: Vec<u64> = incoming.map(|(&number, _)| number).collect();
        for number in numbers {
            self.end_transfer(number);
        }
    }
}
