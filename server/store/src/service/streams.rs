//! What all streaming calls have in common: when they must end, and how long their clients may stall.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use keelson_api::{Code, Error};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Session;
use super::session::ServedBy;
use crate::shared::{Shared, run_blocking};

/// A stream over one view keeps that view's segments on the disk, so its client may not pause for longer than this.
const MAX_STALL: Duration = Duration::from_secs(120);

type Responses<T> = BoxStream<'static, Result<T, Error>>;

impl Session {
    /// Admits a streaming call, and then passes its `responses` on. The stream ends after their first error, or with an
    /// error of its own when this member can no longer serve it.
    pub(super) fn supervise<T: Send + 'static>(self, served_by: ServedBy, responses: Responses<T>) -> Responses<T> {
        let session = self.clone();
        let admission = async move {
            match session.admit(served_by).await {
                Ok(()) => responses,
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        };
        let responses = admission.flatten_stream().boxed();
        let must_end = async move { self.reason_to_end().await }.boxed();

        // `try_unfold` drops its state, and so the handler, at the first error.
        let supervised = stream::try_unfold((responses, must_end), |(mut responses, mut must_end)| async move {
            let next = tokio::select! {
                biased;
                reason = &mut must_end => return Err(reason),
                next = responses.next() => next.transpose()?,
            };
            Ok(next.map(|response| (response, (responses, must_end))))
        });
        supervised.boxed()
    }

    /// Completes when the member is stopping or has been removed. For a caller that needs a leader, it also completes
    /// when there has been none for an election timeout.
    async fn reason_to_end(&self) -> Error {
        let shared = &self.shared;
        let is_leaving = |shared: &Shared| {
            shared.is_stopping() || shared.published.load().cluster.is_removed(shared.identity.member_id())
        };
        loop {
            shared
                .wait_until(|shared| is_leaving(shared) || (self.needs_leader && !shared.has_leader()))
                .await;
            if is_leaving(shared) {
                return Error::Stopped;
            }
            // An ordinary election is not worth breaking a stream for.
            let settled = shared.wait_until(|shared| is_leaving(shared) || shared.has_leader());
            if timeout(shared.settings.election, settled).await.is_err() {
                return Error::NoLeader;
            }
        }
    }
}

/// Streams the items of an iterator that may block. The iterator runs on the blocking pool, just ahead of the client.
///
/// If the client stalls, the iterator is dropped with all that it holds, and the stream ends with an error.
pub(super) fn from_blocking<T: Send + 'static>(
    items: impl Iterator<Item = Result<T, Error>> + Send + 'static,
) -> Responses<T> {
    from_blocking_within(MAX_STALL, items)
}

fn from_blocking_within<T: Send + 'static>(
    max_stall: Duration,
    mut items: impl Iterator<Item = Result<T, Error>> + Send + 'static,
) -> Responses<T> {
    // The iterator's end is sent as `None`, so that a channel that merely closes means a stall.
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Ok((item, rest)) = run_blocking(move || (items.next(), items)).await {
            let is_end = item.is_none();
            let was_taken = matches!(timeout(max_stall, sender.send(item)).await, Ok(Ok(())));
            if is_end || !was_taken {
                return;
            }
            items = rest;
        }
    });

    let responses = stream::try_unfold(receiver, move |mut receiver| async move {
        let Some(item) = receiver.recv().await else {
            return Err(Error::Other(Code::Aborted, format!("the stream was not read for {max_stall:?}")));
        };
        Ok(item.transpose()?.map(|item| (item, receiver)))
    });
    responses.boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stalled_client_has_its_iterator_dropped_and_gets_an_error() {
        let (hold, released) = tokio::sync::oneshot::channel::<()>();
        let items = std::iter::repeat_with(move || Ok(hold.is_closed()));
        let unread = from_blocking_within(Duration::from_millis(1), items);
        assert!(timeout(MAX_STALL, released).await.unwrap().is_err());
        let codes: Vec<_> = unread.map(|item| item.map_err(|error| error.code())).collect().await;
        assert_eq!(codes, [Ok(false), Err(Code::Aborted)]);
    }
}
