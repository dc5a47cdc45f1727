//! Which mutators run a second time.
//!
//! Every matching mutator runs in the first pass. In the second pass a mutator runs only if its `reinvocationPolicy` is
//! `IfNeeded`, and the object has changed since it ran.

use serde_json::Value;

/// There is never a third pass, even if the second changes the object.
pub const MUTATION_PASSES: usize = 2;

/// The state of one series of mutators, either the policies or the webhooks, over both passes. `Key` names a mutator.
pub struct Reinvocation<Key> {
    finished_passes: usize,
    /// The mutators that have run and asked to be reinvoked, in the order in which they ran.
    requests: Vec<Key>,
    /// The object has changed since this many of `requests` ran. They are always the first ones.
    outdated: usize,
    saw_change: bool,
    /// The object as the first pass left it. It is kept only if a change by anyone else would outdate a further
    /// request.
    object_after_first_pass: Option<Value>,
}

impl<Key> Default for Reinvocation<Key> {
    fn default() -> Self {
        Self {
            finished_passes: 0,
            requests: Vec::new(),
            outdated: 0,
            saw_change: false,
            object_after_first_pass: None,
        }
    }
}

impl<Key: PartialEq> Reinvocation<Key> {
    /// The number of the current pass, from 0.
    pub fn pass(&self) -> usize {
        self.finished_passes
    }

    /// Notes whether anything outside this series has changed the object since the last pass.
    pub fn begin_pass(&mut self, object: &Value) {
        if self.object_after_first_pass.take().is_some_and(|earlier| earlier != *object) {
            self.note_change();
        }
    }

    pub fn should_run(&self, mutator: &Key) -> bool {
        self.finished_passes == 0 || self.requests[..self.outdated].contains(mutator)
    }

    pub fn note_change(&mut self) {
        self.outdated = self.requests.len();
        self.saw_change = true;
    }

    /// Call this after noting the mutator's own change, which must not count as a reason to run it again.
    pub fn request_reinvocation(&mut self, mutator: Key) {
        self.requests.push(mutator);
    }

    pub fn end_pass(&mut self, object: &Value) {
        if self.finished_passes == 0 && self.outdated < self.requests.len() {
            self.object_after_first_pass = Some(object.clone());
        }
        self.finished_passes += 1;
    }

    pub fn saw_change(&self) -> bool {
        self.saw_change
    }
}
