//! Who gets a second turn: a mutator that asked for one, if the object changed after its first.

use serde_json::Value;

/// The record of one series of mutators, over both rounds. `K` names a mutator.
pub struct Turns<K> {
    rounds: usize,
    /// Those who asked, in the order of their turns. The object has changed since the first `overtaken` of them.
    asked: Vec<K>,
    overtaken: usize,
    saw_change: bool,
    /// The object as the series left it, kept only while it could make a difference.
    left: Option<Value>,
}

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self { rounds: 0, asked: Vec::new(), overtaken: 0, saw_change: false, left: None }
    }
}

impl<K: PartialEq> Turns<K> {
    /// 0 or 1.
    pub fn round(&self) -> usize {
        self.rounds
    }

    pub fn begin(&mut self, object: &Value) {
        if self.left.take().is_some_and(|left| left != *object) {
            self.note_change();
        }
    }

    pub fn is_due(&self, mutator: &K) -> bool {
        self.rounds == 0 || self.asked[..self.overtaken].contains(mutator)
    }

    pub fn note_change(&mut self) {
        (self.overtaken, self.saw_change) = (self.asked.len(), true);
    }

    /// After the mutator's own change has been noted.
    pub fn ask_again(&mut self, mutator: K) {
        self.asked.push(mutator);
    }

    pub fn end(&mut self, object: &Value) {
        self.left = (self.rounds == 0 && self.overtaken < self.asked.len()).then(|| object.clone());
        self.rounds += 1;
    }

    pub fn saw_change(&self) -> bool {
        self.saw_change
    }
}
