//! The events that are still to happen, in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Time;

/// A priority queue from which events can also be removed early, as when their machine stops.
pub(super) struct EventQueue<E> {
    heap: BinaryHeap<Reverse<Key>>,
    /// The events, which are too large to move about in the heap. A slot is empty if it is free, or if its event was
    /// removed early. In the second case the slot's key stays in the heap, and nothing happens when it is due.
    slots: Vec<Option<E>>,
    free_slots: Vec<usize>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    time: Time,
    /// Events of the same time happen in the order in which they were scheduled.
    sequence: u64,
    slot: usize,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self { heap: BinaryHeap::new(), slots: Vec::new(), free_slots: Vec::new() }
    }

    /// `sequence` must be higher at each call.
    pub fn push(&mut self, time: Time, sequence: u64, event: E) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[slot] = Some(event);
        self.heap.push(Reverse(Key { time, sequence, slot }));
    }

    /// When the next event is due, or `Time::MAX` if there is none.
    pub fn next_time(&self) -> Time {
        self.heap.peek().map_or(Time::MAX, |Reverse(key)| key.time)
    }

    /// Moves past the next event, and returns it unless it was removed early.
    pub fn pop(&mut self) -> Option<E> {
        let Reverse(key) = self.heap.pop()?;
        self.free_slots.push(key.slot);
        self.slots[key.slot].take()
    }

    /// Removes the events that match, and returns them in an order that is arbitrary but the same in every replay.
    pub fn remove_where(&mut self, matches: impl Fn(&E) -> bool) -> Vec<E> {
        self.slots.iter_mut().filter_map(|slot| slot.take_if(|event| matches(event))).collect()
    }
}
