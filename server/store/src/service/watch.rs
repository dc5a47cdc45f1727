//! The Watch service: drives the watchers of one stream at their client's pace.
//!
//! [`WatchStream`] decides what each watcher gets. This module feeds it the client's requests and the timer for
//! progress notifications, and runs its reads of history on the blocking pool.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, Fuse};
use futures_util::{Stream, StreamExt, TryStreamExt};
use keelson_api::pb::watch_request::RequestUnion;
use keelson_api::{Error, pb};
use keelson_member::state::Access;
use keelson_member::watch::{WatchResponse, WatchStream};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::Session;
use super::budget::{MEDIUM_BYTES, PendingResponse};
use super::session::ServedBy;
use crate::fatal::ScopedStream;
use crate::shared::run_blocking;

/// The most bytes that a response with events holds beside those events.
const RESPONSE_HEAD_BYTES: usize = 64;

/// A response whose events are encoded already.
pub(super) struct EncodedResponse {
    pub response: WatchResponse,
    /// Set if the events hold a reservation, which must last until they are sent.
    pub pending: Option<Arc<PendingResponse>>,
}

impl Session {
    /// Serves a stream of watch requests. The responses go on after the requests have ended, until they are dropped.
    pub fn watch(
        self,
        requests: BoxStream<'static, pb::WatchRequest>,
    ) -> BoxStream<'static, Result<pb::WatchResponse, Error>> {
        let encoded = self.clone().watch_encoded(requests.map(Ok).boxed());
        let responses = encoded.map_ok(|encoded| encoded.response.decode()).boxed();
        // The caller's thread need not be the store's, yet it changes the hub that all watchers share.
        ScopedStream::new(self.supervise(ServedBy::Voters, responses)).boxed()
    }

    pub(super) fn watch_encoded(
        self,
        requests: BoxStream<'static, Result<pb::WatchRequest, Error>>,
    ) -> impl Stream<Item = Result<EncodedResponse, Error>> {
        let settings = &self.shared.settings;
        let period = settings.watch_progress_interval;
        let mut progress_timer = tokio::time::interval_at(Instant::now() + period, period);
        progress_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let fragment_bytes = settings.max_message_bytes() - RESPONSE_HEAD_BYTES;
        let watchers = Box::new(WatchStream::new(self.shared.hub.clone(), fragment_bytes));

        let call = WatchCall { session: self, requests: requests.fuse(), progress_timer, pending: None };
        stream::try_unfold((call, watchers), |(mut call, watchers)| async move {
            let (response, watchers) = call.next_response(watchers).await?;
            // The responses of one large catch-up share its reservation, and the last of them takes it along.
            let pending = if watchers.has_queued() {
                call.pending.clone()
            } else {
                call.pending.take()
            };
            Ok(Some((EncodedResponse { response, pending }, (call, watchers))))
        })
    }
}

/// One call of Watch. Its watchers are passed by value instead of being a field, since they travel to the blocking pool
/// and back.
struct WatchCall {
    session: Session,
    requests: Fuse<BoxStream<'static, Result<pb::WatchRequest, Error>>>,
    progress_timer: Interval,
    /// The reservation for the responses that are queued, if they needed one.
    pending: Option<Arc<PendingResponse>>,
}

impl WatchCall {
    /// Does whatever is due, until the watchers have a response.
    async fn next_response(
        &mut self,
        mut watchers: Box<WatchStream>,
    ) -> Result<(WatchResponse, Box<WatchStream>), Error> {
        loop {
            if let Some(mut response) = watchers.next_response() {
                self.session.shared.complete_header(&mut response.head.header);
                return Ok((response, watchers));
            }
            tokio::select! {
                biased;
                Some(request) = self.requests.next() => self.handle_request(request?, &mut watchers).await,
                _ = self.progress_timer.tick() => watchers.notify_progress(),
                () = std::future::ready(()), if watchers.is_behind() => watchers = self.catch_up(watchers).await?,
                () = watchers.changed() => {}
            }
        }
    }

    /// Reads some history for the watchers that are behind.
    ///
    /// That takes little memory, unless a single revision is large. The first attempt then gives up and reports the
    /// size, and the second runs once that much has been reserved.
    async fn catch_up(&mut self, mut watchers: Box<WatchStream>) -> Result<Box<WatchStream>, Error> {
        let shared = &self.session.shared;
        let state = shared.state();
        let max_bytes = match self.session.recipient {
            Some(_) => MEDIUM_BYTES as usize,
            None => usize::MAX,
        };
        let first_attempt = move || (watchers.catch_up_within(&state.view, max_bytes), watchers, state);
        let (result, mut watchers, state) = run_blocking(first_attempt).await?;
        let Some(needed) = result.map_err(|error| shared.handle_read_failure(error))? else {
            return Ok(watchers);
        };

        let second_attempt = move || (watchers.catch_up(&state.view), watchers);
        let recipient = self.session.remote_recipient();
        let ((result, watchers), pending) = recipient.build_stream_message(needed.memory(), second_attempt).await?;
        result.map_err(|error| shared.handle_read_failure(error))?;
        self.pending = Some(pending);
        Ok(watchers)
    }

    async fn handle_request(&mut self, request: pb::WatchRequest, watchers: &mut WatchStream) {
        if matches!(request.request_union, Some(RequestUnion::CreateRequest(_))) {
            // The token may be newer than this member's state, and this call lets the member catch up. Its result is
            // not needed, since the check below refuses the watcher in a response of its own.
            let _ = self.session.require_user().await;
        }
        let state = self.session.shared.state();
        watchers.handle(request, &state.view, |span| {
            self.session.authorize_in(&state, |permit| permit.check_span(Access::Read, span)).map(drop)
        });
    }
}
