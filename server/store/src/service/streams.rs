//! What all streaming calls have in common: when they must end, and how long a reader may stall.

use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use keelson_api::{Code, Error};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Session;
use crate::shared::{Shared, blocking};

/// A stream over one view keeps that view's segments on the disk, so its reader may not pause for longer than this.
const STALL: Duration = Duration::from_secs(120);

impl Session {
    /// Runs `responses` until its first error, or until this member can no longer serve it.
    pub(super) fn supervise<T: Send + 'static>(
        self,
        for_learners: bool,
        responses: BoxStream<'static, Result<T, Error>>,
    ) -> BoxStream<'static, Result<T, Error>> {
        let session = self.clone();
        let admitted = async move {
            match session.admit(for_learners).await {
                Ok(()) => responses,
                Err(error) => stream::iter([Err(error)]).boxed(),
            }
        };
        let running = (admitted.flatten_stream().boxed(), async move { self.reason_to_end().await }.boxed());
        let step = |running: Option<(BoxStream<'static, Result<T, Error>>, _)>| async move {
            let (mut responses, mut ended) = running?;
            let next = tokio::select! {
                biased;
                reason = &mut ended => Err(reason),
                next = responses.next() => next?,
            };
            let running = next.is_ok().then_some((responses, ended));
            Some((next, running))
        };
        stream::unfold(Some(running), step).boxed()
    }

    async fn reason_to_end(&self) -> Error {
        let shared = &self.shared;
        let leaving = |shared: &Shared| {
            shared.is_stopping() || shared.published.load().cluster.removed.contains(&shared.identity.member_id)
        };
        let has_leader = |shared: &Shared| shared.published.load().stats.leader.is_some();
        loop {
            shared.until(|shared| leaving(shared) || (self.needs_leader && !has_leader(shared))).await;
            if leaving(shared) {
                return Error::Stopped;
            }
            // An ordinary election is not worth breaking a stream for.
            let settled = shared.until(|shared| leaving(shared) || has_leader(shared));
            if timeout(shared.settings.election, settled).await.is_err() {
                return Error::NoLeader;
            }
        }
    }
}

/// Streams what a slow iterator gives, working one item ahead of the reader.
pub(super) fn from_blocking<T: Send + 'static>(
    items: impl Iterator<Item = Result<T, Error>> + Send + 'static,
) -> BoxStream<'static, Result<T, Error>> {
    with_patience(STALL, items)
}

fn with_patience<T: Send + 'static>(
    stall: Duration,
    mut items: impl Iterator<Item = Result<T, Error>> + Send + 'static,
) -> BoxStream<'static, Result<T, Error>> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Ok((item, rest)) = blocking(move || (items.next(), items)).await {
            let last = item.is_none();
            if !matches!(timeout(stall, sender.send(item)).await, Ok(Ok(()))) || last {
                return;
            }
            items = rest;
        }
    });
    let step = move |receiver: Option<mpsc::Receiver<Option<Result<T, Error>>>>| async move {
        let mut receiver = receiver?;
        match receiver.recv().await {
            Some(item) => Some((item?, Some(receiver))),
            None => Some((Err(Error::Other(Code::Aborted, format!("the stream was not read for {stall:?}"))), None)),
        }
    };
    stream::unfold(Some(receiver), step).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_that_stalls_loses_its_hold_and_is_told_so() {
        let (hold, released) = tokio::sync::oneshot::channel::<()>();
        let items = std::iter::repeat_with(move || Ok(hold.is_closed()));
        let unread = with_patience(Duration::from_millis(1), items);
        assert!(timeout(STALL, released).await.unwrap().is_err());
        let codes: Vec<_> = unread.map(|item| item.map_err(|error| error.code())).collect().await;
        assert_eq!(codes, [Ok(false), Err(Code::Aborted)]);
    }
}
