//! Carries a snapshot from a leader to a follower: the offer, the bytes, and the install. Each step may come late.

use bytes::Bytes;
use keelson_engine::{Error, Staging};
use keelson_member::{Input, OutgoingSnapshot, Reply, Request};

use super::{Event, Notice, Ticket, Work, World};
use crate::Verdict;

pub(super) struct Transfer {
    from: usize,
    /// The number of the sender's process.
    process: u64,
    to: usize,
    snapshot: OutgoingSnapshot,
}

impl World {
    pub(super) fn begin_transfer(&mut self, from: usize, snapshot: OutgoingSnapshot) {
        let (Some(to), Some(process)) = (self.machine_of(snapshot.to), self.process_number(from)) else {
            return self.input(from, Input::SnapshotEnded(snapshot.to));
        };
        let number = self.number();
        let delay = self.delay(self.settings.network_delay);
        self.transfers.insert(number, Transfer { from, process, to, snapshot });
        self.after(delay, Event::Offer(number));
    }

    pub(super) fn process_number(&self, machine: usize) -> Option<u64> {
        self.machines[machine].process.as_ref().map(|process| process.number)
    }

    fn is_broken(&self, transfer: &Transfer) -> bool {
        self.is_cut(transfer.from, transfer.to) || self.process_number(transfer.from) != Some(transfer.process)
    }

    pub(super) fn offer(&mut self, number: u64) {
        let Some(transfer) = self.transfers.get(&number) else { return };
        if self.is_broken(transfer) || self.machines[transfer.to].process.is_none() {
            return self.end_transfer(number);
        }
        let OutgoingSnapshot { term, ref writer, .. } = transfer.snapshot;
        let offer = Request::OfferSnapshot { from: self.id(transfer.from), term, last: writer.meta().applied };
        self.input(transfer.to, Input::Request(offer, Ticket::Transfer(number)));
    }

    pub(super) fn transfer_replied(&mut self, at: usize, number: u64, reply: Option<Reply>) {
        let Some(Reply::Staging(staging)) = reply else {
            return self.end_transfer(number);
        };
        let delay = self.delay(self.settings.task_delay);
        self.after(delay, Event::Local(at, Work::Receive(number, staging)));
    }

    pub(super) fn receive(&mut self, at: usize, number: u64, staging: Staging) -> Verdict {
        let broken = self.transfers.get(&number).is_some_and(|transfer| self.is_broken(transfer));
        let Some(transfer) = self.transfers.get_mut(&number) else {
            return Ok(());
        };
        let from = transfer.from;
        let term = transfer.snapshot.term;
        let mut bytes = match transfer.snapshot.writer.by_ref().collect::<Result<Vec<Bytes>, _>>() {
            Ok(pieces) => pieces.concat(),
            Err(error) => {
                self.end_transfer(number);
                return self.fault(from, error.into());
            }
        };
        if broken {
            bytes.truncate(self.random.usize(..bytes.len()));
        }
        match staging.receive(&bytes[..]) {
            Ok(staged) => {
                let install = Request::InstallSnapshot { from: self.id(from), term, staged: Box::new(staged) };
                let delay = self.delay(self.settings.task_delay);
                self.input_after(delay, at, Input::Request(install, Ticket::Transfer(number)));
                self.notices.extend([Notice::Delicate(at), Notice::Delicate(from)]);
            }
            Err(Error::BadSnapshot { .. }) if broken => self.end_transfer(number),
            Err(Error::DiskFull { .. }) => self.end_transfer(number),
            Err(error) => return self.fault(at, error.into()),
        }
        Ok(())
    }

    fn end_transfer(&mut self, number: u64) {
        if let Some(Transfer { from, process, snapshot, .. }) = self.transfers.remove(&number)
            && self.process_number(from) == Some(process)
        {
            let delay = self.delay(self.settings.network_delay);
            self.input_after(delay, from, Input::SnapshotEnded(snapshot.to));
        }
    }

    pub(super) fn drop_transfers(&mut self, to: usize) {
        let numbers = self.transfers.iter().filter(|(_, transfer)| transfer.to == to).map(|(number, _)| *number);
        numbers.collect::<Vec<_>>().into_iter().for_each(|number| self.end_transfer(number));
    }
}
