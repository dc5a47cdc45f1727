//! Watches.
//!
//! A watcher is either live or behind. The [`Hub`] encodes each new event once and queues it for the live watchers of
//! its key. One that starts in the past, or whose queue is full, is behind: it holds nothing, reads history from the
//! index at its client's pace, and goes live again when it has caught up.
//!
//! Invariants:
//! - A watcher has been given every event before its `next` revision, and none from there on.
//! - A revision is never split between responses, except into marked fragments.
//! - Progress is reported only up to a revision that every watcher concerned has been given whole.

mod event;
mod hub;
mod stream;

pub use event::WatchResponse;
pub use hub::Hub;
pub use stream::WatchStream;
