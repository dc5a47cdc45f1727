//! The Watch service: drives one `WatchStream` at its client's pace.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, Fuse};
use futures_util::{Stream, StreamExt, TryStreamExt};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, pb};
use keelson_member::state::Access;
use keelson_member::watch::{WatchResponse, WatchStream};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::Session;
use super::budget::{MEDIUM_BYTES, Sending};
use crate::shared::blocking;

/// The most that a response with events holds beside them.
const RESPONSE_HEAD_BYTES: usize = 64;

struct Watching {
    session: Session,
    /// They may end while the responses go on.
    requests: Fuse<BoxStream<'static, Result<pb::WatchRequest, Error>>>,
    progress: Interval,
    /// The room of the responses that are queued, if they needed any.
    sending: Option<Arc<Sending>>,
}

impl Session {
    pub fn watch(
        self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> BoxStream<'static, Result<pb::WatchResponse, Error>> {
        let responses = self.clone().watch_encoded(requests.map(Ok).boxed());
        let responses = responses.map_ok(|(response, _)| response.decode()).boxed();
        crate::fatal::ScopedStream::new(self.supervise(false, responses)).boxed()
    }

    pub(super) fn watch_encoded(
        self,
        requests: BoxStream<'static, Result<pb::WatchRequest, Error>>,
    ) -> impl Stream<Item = Result<(WatchResponse, Option<Arc<Sending>>), Error>> {
        let settings = &self.shared.settings;
        let period = settings.watch_progress_interval;
        let mut progress = tokio::time::interval_at(Instant::now() + period, period);
        progress.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let fragment_bytes = settings.max_message_bytes() - RESPONSE_HEAD_BYTES;
        let watchers = Box::new(WatchStream::new(self.shared.hub.clone(), fragment_bytes));
        let watching = Watching { session: self, requests: requests.fuse(), progress, sending: None };
        stream::try_unfold((watching, watchers), |(mut watching, watchers)| async move {
            let (response, watchers) = watching.next(watchers).await?;
            let sending = if watchers.has_queued() {
                watching.sending.clone()
            } else {
                watching.sending.take()
            };
            Ok(Some(((response, sending), (watching, watchers))))
        })
    }
}

impl Watching {
    async fn next(&mut self, mut watchers: Box<WatchStream>) -> Result<(WatchResponse, Box<WatchStream>), Error> {
        let shared = self.session.shared.clone();
        loop {
            if let Some(mut response) = watchers.next_response() {
                shared.sign(&mut response.head.header);
                return Ok((response, watchers));
            }
            tokio::select! {
                biased;
                Some(request) = self.requests.next() => self.take(request?, &mut watchers).await,
                _ = self.progress.tick() => watchers.notify_progress(),
                () = std::future::ready(()), if watchers.is_behind() => watchers = self.catch_up(watchers).await?,
                () = watchers.changed() => {}
            }
        }
    }

    /// A step is small, unless one revision is large. Such a step waits for room, and is then taken again.
    async fn catch_up(&mut self, mut watchers: Box<WatchStream>) -> Result<Box<WatchStream>, Error> {
        let shared = &self.session.shared;
        let state = shared.state();
        let max_bytes = if self.session.recipient.is_some() {
            MEDIUM_BYTES as usize
        } else {
            usize::MAX
        };
        let attempt = move || (watchers.catch_up_within(&state.view, max_bytes), watchers, state);
        let (too_large, mut watchers, state) = blocking(attempt).await?;
        let Some(size) = too_large.map_err(|error| shared.refusal(error))? else {
            return Ok(watchers);
        };

        let again = move || (watchers.catch_up(&state.view), watchers);
        let ((result, watchers), sending) = self.session.recipient().build_part(size.memory(), again).await?;
        result.map_err(|error| shared.refusal(error))?;
        self.sending = Some(sending);
        Ok(watchers)
    }

    async fn take(&mut self, request: pb::WatchRequest, watchers: &mut WatchStream) {
        if matches!(request.request_union, Some(RequestUnion::CreateRequest(_))) {
            // Lets this member catch up, if that is all that the token lacks. The verdict is given below.
            let _ = self.session.authorize(|_| Ok(())).await;
        }
        let state = self.session.shared.state();
        watchers.handle(request, &state.view, |span| {
            self.session.check(&state, |permit| permit.check_span(Access::Read, span)).map(drop)
        });
    }
}
