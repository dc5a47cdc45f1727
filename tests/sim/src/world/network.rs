//! Carries members' messages as bytes. A link keeps their order, unless the settings make the network unreliable.

use bytes::Bytes;
use keelson_member::{Input, PeerMessage};
use keelson_raft::MemberId;

use super::{Event, World};
use crate::{Failure, Time, Verdict, one_in};

/// One direction between two machines.
#[derive(Default)]
pub(super) struct Link {
    /// Messages are lost until this time.
    cut_until: Time,
    /// No message that is sent arrives before this time.
    delayed_until: Time,
    /// When the latest message arrives. The next arrives no earlier, which keeps the order.
    last_arrival: Time,
}

impl World {
    /// Messages from one machine to another are lost for this long. A later call replaces the time.
    pub fn cut_link(&mut self, from: usize, to: usize, duration: Time) {
        self.links.entry((from, to)).or_default().cut_until = self.now + duration;
    }

    /// Messages that one machine sends to another within this time arrive when it is over.
    pub fn delay_link(&mut self, from: usize, to: usize, duration: Time) {
        self.links.entry((from, to)).or_default().delayed_until = self.now + duration;
    }

    /// Cuts all of a machine's links, in both directions.
    pub fn isolate(&mut self, machine: usize, duration: Time) {
        for other in 0..self.machines.len() {
            self.cut_link(machine, other, duration);
            self.cut_link(other, machine, duration);
        }
    }

    /// Ends every cut and every delay. Messages that are already on their way keep their times.
    pub fn mend_links(&mut self) {
        self.links.clear();
    }

    pub(super) fn is_cut(&self, from: usize, to: usize) -> bool {
        self.links.get(&(from, to)).is_some_and(|link| link.cut_until > self.now)
    }

    pub(super) fn send(&mut self, from: usize, receiver: MemberId, message: PeerMessage) {
        let Some(to) = self.machine_of(receiver) else { return };
        let fault_odds = self.settings.message_fault_odds;
        if self.is_cut(from, to) || one_in(&mut self.random, fault_odds) {
            // The sender's transport notices only some losses.
            if one_in(&mut self.random, 8) {
                self.input_after(self.settings.network_delay, from, Input::Unreachable(receiver));
            }
            return;
        }

        let mut chunks = Vec::with_capacity(4);
        message.encode(&mut chunks);
        let bytes = Bytes::from(chunks.concat());
        self.add_to_digest(crc32fast::hash(&bytes).into());

        let mut delay = self.in_order_delay(from, to);
        if one_in(&mut self.random, fault_odds / 2) {
            // The message comes late, by up to four election timeouts. Half of the time a copy also comes on time.
            if self.random.bool() {
                self.schedule(delay, Event::Message { from, to, bytes: bytes.clone() });
            }
            delay += self.random.u64(..4 * self.settings.election) >> self.random.u8(..6);
        }
        self.schedule(delay, Event::Message { from, to, bytes });
    }

    /// A random delay with which a message does not overtake those before it on its link.
    fn in_order_delay(&mut self, from: usize, to: usize) -> Time {
        let usual = self.settings.network_delay;
        let arrival = self.now + self.random.u64(usual / 2..=usual * 2);
        let link = self.links.entry((from, to)).or_default();
        link.last_arrival = arrival.max(link.last_arrival).max(link.delayed_until);
        link.last_arrival - self.now
    }

    pub(super) fn deliver(&mut self, from: usize, to: usize, bytes: Bytes) -> Verdict {
        let Some(message) = PeerMessage::decode(bytes) else {
            return Err(Failure::Fault("a message does not decode".into()));
        };
        if self.is_cut(from, to) {
            return Ok(());
        }
        if self.process(to).is_some() {
            self.input(to, Input::Peer { from: self.id(from), message });
        } else if one_in(&mut self.random, 4) && !self.is_cut(to, from) {
            self.input_after(self.settings.network_delay, from, Input::PeerDown(self.id(to)));
        }
        Ok(())
    }

    /// A process has gone but its machine is up, so the peers that can hear from the machine soon know.
    pub(super) fn refuse_connections(&mut self, machine: usize) {
        for peer in 0..self.machines.len() {
            if !self.is_cut(machine, peer) {
                let delay = self.random_delay(4 * self.settings.network_delay);
                self.input_after(delay, peer, Input::PeerDown(self.id(machine)));
            }
        }
    }
}
