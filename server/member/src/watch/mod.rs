//! Watches.
//!
//! A client's [`WatchStream`] has any number of watchers, and each of them is either *live* or *behind*:
//! - A live watcher is registered with the [`Hub`]. The hub encodes each new event once, and puts it in the inbox of
//!   every stream that has a live watcher of its key.
//! - A watcher is behind if it starts in the past, or if its stream's inbox was full. Nothing is queued for it. It
//!   reads history from the index at its client's pace, and goes live when it has caught up.
//!
//! Invariants:
//! - A watcher has been given every event before its next revision, and none from that revision on.
//! - A watcher goes live only if no dispatch has begun on its next revision, so it skips nothing in the changeover.
//! - A revision is never split between responses, except into fragments that are marked as such.
//! - Progress is reported only up to a revision that every watcher concerned has been given whole.
//!
//! Permissions, and the pace at which a client is served, are left to the driver.

mod catch_up;
mod event;
mod hub;
mod inbox;
mod progress;
mod stream;

pub use self::event::WatchResponse;
pub use self::hub::Hub;
pub use self::stream::WatchStream;
