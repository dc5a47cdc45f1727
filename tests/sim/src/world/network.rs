//! Carries members' messages as bytes. A link keeps their order, unless the network is unreliable.

use bytes::Bytes;
use keelson_member::{Input, PeerMessage};
use keelson_raft::MemberId;

use super::{Event, World};
use crate::{Failure, Time, Verdict, one_in};

/// One direction between two machines.
#[derive(Default)]
pub(super) struct Link {
    cut_until: Time,
    held_until: Time,
    last_arrival: Time,
}

impl World {
    /// Messages from one machine to another are lost for this long. A shorter time mends the link.
    pub fn cut(&mut self, from: usize, to: usize, time: Time) {
        self.links.entry((from, to)).or_default().cut_until = self.now + time;
    }

    /// What is sent meanwhile arrives when this time is over.
    pub fn hold(&mut self, from: usize, to: usize, time: Time) {
        self.links.entry((from, to)).or_default().held_until = self.now + time;
    }

    pub fn isolate(&mut self, machine: usize, time: Time) {
        for other in 0..self.machines.len() {
            self.cut(machine, other, time);
            self.cut(other, machine, time);
        }
    }

    pub fn mend_links(&mut self) {
        self.links.clear();
    }

    pub(super) fn is_cut(&self, from: usize, to: usize) -> bool {
        self.links.get(&(from, to)).is_some_and(|link| link.cut_until > self.now)
    }

    pub(super) fn send(&mut self, from: usize, id: MemberId, message: PeerMessage) {
        let Some(to) = self.machine_of(id) else { return };
        let unreliable = self.settings.unreliable;
        if self.is_cut(from, to) || one_in(&mut self.random, unreliable) {
            if one_in(&mut self.random, 8) {
                self.input_after(self.settings.network_delay, from, Input::Unreachable(id));
            }
            return;
        }
        let mut parts = Vec::with_capacity(4);
        message.encode(&mut parts);
        let bytes = Bytes::from(parts.concat());
        self.trace(crc32fast::hash(&bytes).into());
        let usual = self.settings.network_delay;
        let arrival = self.now + self.random.u64(usual / 2..=usual * 2);
        let link = self.links.entry((from, to)).or_default();
        link.last_arrival = arrival.max(link.last_arrival).max(link.held_until);
        let mut delay = link.last_arrival - self.now;
        if one_in(&mut self.random, unreliable / 2) {
            if self.random.bool() {
                self.after(delay, Event::Message { from, to, bytes: bytes.clone() });
            }
            delay += self.random.u64(..4 * self.settings.election) >> self.random.u8(..6);
        }
        self.after(delay, Event::Message { from, to, bytes });
    }

    pub(super) fn deliver(&mut self, from: usize, to: usize, bytes: Bytes) -> Verdict {
        let message = PeerMessage::decode(bytes).ok_or_else(|| Failure("Fault: a message does not decode".into()))?;
        if self.is_cut(from, to) {
            return Ok(());
        }
        if self.machines[to].process.is_some() {
            self.input(to, Input::Peer { from: self.id(from), message });
        } else if one_in(&mut self.random, 4) && !self.is_cut(to, from) {
            self.input_after(self.settings.network_delay, from, Input::PeerDown(self.id(to)));
        }
        Ok(())
    }

    /// The process has gone but its machine is up, so those who can reach it soon know.
    pub(super) fn refuse_connections(&mut self, machine: usize) {
        for other in 0..self.machines.len() {
            if !self.is_cut(machine, other) {
                let delay = self.delay(4 * self.settings.network_delay);
                self.input_after(delay, other, Input::PeerDown(self.id(machine)));
            }
        }
    }
}
