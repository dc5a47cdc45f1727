//! The loop that takes connections from a listener of any kind.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use crate::{Callers, Slot};

/// The pause after `accept` fails. A listener stays ready while it lacks files or memory, so trying again at once would
/// spin.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);
/// The least time between two warnings about one listener.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// A connection that waits this long for its slot is worth a warning.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// The endless stream of the connections that `poll_accept` gives, each with its slot among the open files.
///
/// While the share of files for these `callers` is used up, one connection waits here and the rest wait in the
/// kernel's queue.
pub fn accept_all<S: Send + 'static>(
    callers: Callers,
    poll_accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<S>> + Send + 'static,
) -> BoxStream<'static, (S, Slot)> {
    let warnings = WarningLimiter { last: None };
    let connections = stream::unfold((poll_accept, warnings), move |(mut poll_accept, mut warnings)| async move {
        let socket = accept(callers, &mut poll_accept, &mut warnings).await;
        let slot = wait_for_slot(callers, &mut warnings).await;
        Some(((socket, slot), (poll_accept, warnings)))
    });
    connections.boxed()
}

/// Accepts one connection, trying again after every failure.
async fn accept<S>(
    callers: Callers,
    mut poll_accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<S>>,
    warnings: &mut WarningLimiter,
) -> S {
    loop {
        match poll_fn(&mut poll_accept).await {
            Ok(socket) => return socket,
            // This caller gave up in the kernel's queue, which says nothing about the next caller.
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => tokio::task::yield_now().await,
            Err(error) => {
                if warnings.may_warn() {
                    tracing::warn!(?callers, %error, "cannot accept a connection");
                }
                tokio::time::sleep(FAILURE_PAUSE).await;
            }
        }
    }
}

async fn wait_for_slot(callers: Callers, warnings: &mut WarningLimiter) -> Slot {
    let mut take = std::pin::pin!(Slot::take(callers));
    loop {
        if let Ok(slot) = tokio::time::timeout(LONG_WAIT, &mut take).await {
            return slot;
        }
        if warnings.may_warn() {
            tracing::warn!(?callers, "new connections wait, since their share of the open files is used up");
        }
    }
}

/// Spaces out warnings, so that whoever can reach a port cannot fill the log.
struct WarningLimiter {
    last: Option<Instant>,
}

impl WarningLimiter {
    /// Whether a warning is allowed now. If it is, the next interval begins.
    fn may_warn(&mut self) -> bool {
        let is_due = self.last.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.last = Some(Instant::now());
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_failed_accept_is_tried_again_only_after_a_pause() {
        let mut outcomes = [Err(rustix::io::Errno::MFILE.into()), Ok("second")].into_iter();
        let mut accepted = accept_all(Callers::Clients, move |_| Poll::Ready(outcomes.next().unwrap()));
        assert!(accepted.next().now_or_never().is_none());
        assert_eq!(accepted.next().await.unwrap().0, "second");
    }
}
