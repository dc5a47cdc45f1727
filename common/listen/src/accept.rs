//! The loop that takes connections from a listener of any kind.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use crate::{Callers, Slot};

/// A listener stays ready while `accept` fails for want of files or memory, so trying again at once would spin.
const FAILURE_PAUSE: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);
/// A connection that waits this long for its slot is worth a warning.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// The endless stream of what `poll_accept` gives. While the callers' share of files is used up, one connection waits
/// here and the rest in the kernel's queue.
pub fn accept_all<S: Send + 'static>(
    callers: Callers,
    poll_accept: impl FnMut(&mut Context<'_>) -> Poll<io::Result<S>> + Send + 'static,
) -> BoxStream<'static, (S, Slot)> {
    let warnings = Warnings { last: None };
    let next = stream::unfold((poll_accept, warnings), move |(mut poll_accept, mut warnings)| async move {
        let socket = loop {
            match poll_fn(&mut poll_accept).await {
                Ok(socket) => break socket,
                // The caller gave up in the kernel's queue, which says nothing of the next one.
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => tokio::task::yield_now().await,
                Err(error) => {
                    if warnings.is_due() {
                        tracing::warn!(?callers, %error, "cannot accept a connection");
                    }
                    tokio::time::sleep(FAILURE_PAUSE).await;
                }
            }
        };
        let mut take = std::pin::pin!(Slot::take(callers));
        let slot = loop {
            match tokio::time::timeout(LONG_WAIT, &mut take).await {
                Ok(slot) => break slot,
                Err(_) if warnings.is_due() => {
                    tracing::warn!(?callers, "new connections wait, since their share of the open files is used up");
                }
                Err(_) => {}
            }
        };
        Some(((socket, slot), (poll_accept, warnings)))
    });
    next.boxed()
}

/// Keeps whoever can reach a port from filling the log.
struct Warnings {
    last: Option<Instant>,
}

impl Warnings {
    fn is_due(&mut self) -> bool {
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
