//! The ways in which the store's content gets into a cache.
//!
//! The assertions here are on what the reflector promises. It sorts what the store sends, so that no answer of a store
//! can trip them.

use std::ops::Range;
use std::sync::Arc;

use super::history::History;
use super::snapshot::{Objects, UnreadableValues, offload_if_long, set_object};
use super::{Entry, Event, State, Unreadable, WatchCache};
use crate::Revision;

/// A key's new content in the store.
pub(crate) struct Update {
    pub key: Arc<str>,
    pub revision: Revision,
    pub content: Content,
}

pub(crate) enum Content {
    Object(Arc<Entry>),
    Unreadable(Arc<Unreadable>),
    Deleted,
}

impl WatchCache {
    /// Starts over from a full read at `revision`. Watchers are closed, since they may have missed changes.
    ///
    /// This is the one way for the revision to go back, as it must when the store is restored from a backup.
    pub(crate) fn replace(&self, updates: Vec<Update>, revision: Revision) {
        let mut objects = Objects::new();
        let mut unreadable = UnreadableValues::new();
        for Update { key, content, .. } in offload_if_long(updates.into_iter()) {
            match content {
                Content::Object(entry) => _ = objects.insert_cow(key, entry),
                Content::Unreadable(value) => _ = unreadable.insert_cow(key, value),
                Content::Deleted => {}
            }
        }

        let mut state = self.state.write();
        state.watchers.close_all();
        state.objects = objects;
        state.unreadable = unreadable;
        state.history = History::starting_at(revision);
        self.next_generation();
        self.revision.send_replace(revision);
        self.decoded_ahead.lock().clear();
        self.wants_retry.notify_one();
    }

    /// Takes every change up to `revision` that the cache has not had yet. `updates` must be in the order of their
    /// revisions, and end no later than `revision`. Those that the cache has had are ignored.
    pub(crate) fn advance(&self, updates: Vec<Update>, revision: Revision) {
        let mut state = self.state.write();
        let before = self.revision();
        let has_updates = !updates.is_empty();
        for update in updates.into_iter().filter(|update| update.revision > before) {
            match update.content {
                Content::Object(entry) => state.set(update.key, update.revision, Some(entry)),
                Content::Deleted => state.set(update.key, update.revision, None),
                Content::Unreadable(unreadable) => {
                    state.set_unreadable(update.key, update.revision, unreadable);
                    self.wants_retry.notify_one();
                }
            }
        }
        state.history.trim();

        // A store may report progress to a revision that the cache has passed.
        let after = revision.max(before);
        let history_end = state.history.end();
        assert!(history_end <= after, "the history ends at revision {history_end}, after the cache's {after}");
        if has_updates {
            self.next_generation();
        }
        self.revision.send_replace(after);
        self.decoded_ahead.lock().retain(|decoded_at, _| *decoded_at > revision);
    }

    /// Takes the objects of values that were unreadable, except where a key has changed again since.
    pub(crate) fn recover(&self, mut entries: Vec<Arc<Entry>>) {
        let mut state = self.state.write();
        entries.retain(|entry| {
            let unreadable = state.unreadable.get(&entry.key);
            unreadable.is_some_and(|unreadable| Revision::of_key(&unreadable.stored) == entry.revision)
        });
        if entries.is_empty() {
            return;
        }
        for entry in entries {
            state.unreadable.remove_cow(&entry.key);
            state.objects.insert_cow(Arc::clone(&entry.key), entry);
        }
        state.restart_history(self.revision());
        self.next_generation();
    }

    /// Puts before the history all the changes that are later than the start of `revisions` and no later than its end.
    /// It does nothing unless the history still starts at that end. No event may involve an unreadable value.
    pub(crate) fn extend_history(&self, revisions: Range<Revision>, events: Vec<Event>) {
        let mut state = self.state.write();
        if state.history.start() == revisions.end {
            state.history.extend_back(revisions.start, events);
        }
    }

    fn next_generation(&self) {
        self.generation.send_modify(|generation| *generation += 1);
    }
}

impl State {
    /// Sets a key's object, or deletes the key for `None`, and tells the watchers.
    fn set(&mut self, key: Arc<str>, revision: Revision, new: Option<Arc<Entry>>) {
        let old = set_object(&mut self.objects, &key, new.clone());
        if self.unreadable.get(&key).is_some() {
            // What the key held before is not known, so there is no event. Nor is there a watcher that would want one.
            self.unreadable.remove_cow(&key);
            self.restart_history(revision);
            return;
        }
        let event = Event::new(key, revision, old, new);
        self.watchers.deliver(&event);
        self.history.push(event);
    }

    fn set_unreadable(&mut self, key: Arc<str>, revision: Revision, unreadable: Arc<Unreadable>) {
        self.objects.remove_cow(&key);
        self.restart_history(revision);
        self.watchers.fail_matching(&key, &unreadable.status());
        self.unreadable.insert_cow(key, unreadable);
    }

    /// Called whenever the unreadable values change, since no event can say so.
    fn restart_history(&mut self, revision: Revision) {
        let end = self.history.end();
        assert!(end <= revision, "the history ends at revision {end}, and cannot start over at {revision}");
        self.history = History::starting_at(revision);
        self.watchers.close_those_skipping_unreadable();
    }
}
