//! What every thread of a member shares: the state that the member last published, and the way to send it requests.
//!
//! Readers take the published state without a lock and never wait for the member. Everything else is a request, which
//! holds a slot until it is answered, so that a busy member pushes back on its callers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keelson_api::{Code, Error, pb};
use keelson_engine::Revision;
use keelson_member::watch::Hub;
use keelson_member::{Caller, Failure, Identity, Input, Member, Op, Proposer, Published, Reply, Request};
use keelson_settings::Settings;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use crate::dispatch::Dispatcher;
use crate::driver::{Driver, Event};
use crate::metrics::Metrics;
use crate::service::Tokens;
use crate::{fatal, lanes};

/// The most requests that may wait on the member. Further requests wait for a slot.
const REQUEST_SLOTS: usize = 16 << 10;
/// A write takes one more slot for each this many bytes, so that the slots bound memory too.
const BYTES_PER_SLOT: usize = 16 << 10;
/// The least time between two warnings about callers, so that whoever can reach a port cannot fill the log.
const CALLER_WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// The member's answer to a request.
pub(crate) type Outcome = Result<Reply, Error>;

/// The caller of one request. The member keeps it with the request, and hands it back with the outcome.
pub(crate) struct Waiter {
    reply: oneshot::Sender<Outcome>,
    /// The number of the lane on which the caller waits, or `None` if it waits on some other thread.
    pub lane: Option<usize>,
    _slots: OwnedSemaphorePermit,
}

impl Waiter {
    /// Wakes the caller, unless it has gone, and frees the request's slots.
    pub fn answer(self, outcome: Outcome) {
        let _ = self.reply.send(outcome);
    }
}

impl keelson_member::Waiter for Waiter {
    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

/// The parts of a running member that any thread may use.
pub(crate) struct Shared {
    pub settings: Settings,
    pub identity: Identity,
    /// How long a request may wait for a slot, and then again for its outcome.
    pub request_timeout: Duration,
    /// The member's latest state. Only the driver replaces it, before it answers any request that led to that state.
    pub published: ArcSwap<Published>,
    /// The live watchers.
    pub hub: Arc<Hub>,
    pub dispatcher: Dispatcher,
    pub driver: Driver,
    pub tokens: Tokens,
    pub metrics: Metrics,
    /// Whether the scrub's latest pass found a value that fails its checksum.
    pub has_damage: AtomicBool,
    proposer: Proposer,
    /// Notified when the leader, the members or the alarms change, and when stopping begins.
    changes: watch::Sender<()>,
    stopping: AtomicBool,
    request_slots: Arc<Semaphore>,
    last_caller_warning: Mutex<Option<Instant>>,
    /// Has room for one error: the first, which [`Store::fault`](crate::Store::fault) reports.
    faults: mpsc::Sender<crate::Error>,
}

impl Shared {
    /// `member` has just started, and has published `first_state`.
    pub fn new(
        settings: Settings,
        member: &Member<Waiter>,
        first_state: Arc<Published>,
        request_timeout: Duration,
        driver: Driver,
        faults: mpsc::Sender<crate::Error>,
    ) -> Self {
        let dispatcher = Dispatcher::new();
        Self {
            identity: member.identity().clone(),
            request_timeout,
            published: ArcSwap::new(first_state),
            hub: Arc::new(Hub::new(dispatcher.waker())),
            dispatcher,
            driver,
            tokens: Tokens::new(settings.token_ttl),
            metrics: Metrics::new(),
            has_damage: AtomicBool::new(false),
            proposer: member.proposer().clone(),
            changes: watch::Sender::new(()),
            stopping: AtomicBool::new(false),
            request_slots: Arc::new(Semaphore::new(REQUEST_SLOTS)),
            last_caller_warning: Mutex::new(None),
            faults,
            settings,
        }
    }

    /// The latest state that this member has published. It may be behind the cluster's.
    pub fn state(&self) -> Arc<Published> {
        self.published.load_full()
    }

    /// A state with every write that any member acknowledged before this call.
    pub async fn linearizable_state(&self) -> Result<Arc<Published>, Error> {
        let state = self.state();
        if state.stats.leads_alone {
            return Ok(state);
        }
        self.request(Request::Barrier).await?;
        Ok(self.state())
    }

    /// A state that is no older than any that this member has served, even before its restart.
    pub async fn serializable_state(&self) -> Result<Arc<Published>, Error> {
        let state = self.state();
        if state.stats.may_have_gone_back {
            return self.linearizable_state().await;
        }
        Ok(state)
    }

    pub fn is_leader(&self) -> bool {
        self.published.load().stats.leader == Some(self.identity.member_id())
    }

    pub fn has_leader(&self) -> bool {
        self.published.load().stats.leader.is_some()
    }

    /// What to tell an operator if the scrub has found damage. Only the log names the file.
    pub fn damage(&self) -> Option<&'static str> {
        let has_damage = self.has_damage.load(Ordering::Relaxed);
        has_damage.then_some("the scrub has found damage in this member's files")
    }

    /// Waits until `condition` holds. It is checked again only when the leader, the members or the alarms change, and
    /// when stopping begins.
    pub async fn wait_until(&self, condition: impl Fn(&Self) -> bool) {
        let mut changes = self.changes.subscribe();
        while !condition(self) && changes.changed().await.is_ok() {}
    }

    /// Makes every [`Self::wait_until`] check its condition again.
    pub fn notify_change(&self) {
        self.changes.send_replace(());
    }

    /// The header of a response that is as of `revision`. It is an `Option` because every response's field is one.
    pub fn header(&self, revision: Revision) -> Option<pb::ResponseHeader> {
        let Identity { cluster_id, member_id, .. } = self.identity;
        let raft_term = self.published.load().stats.term.0;
        Some(pb::ResponseHeader { cluster_id, member_id, revision: revision.0, raft_term })
    }

    /// The header of a response that is as of the latest published revision.
    pub fn current_header(&self) -> Option<pb::ResponseHeader> {
        self.header(self.published.load().view.revision())
    }

    /// Adds the IDs and the term to a header in which the member has set only the revision.
    pub fn complete_header(&self, header: &mut Option<pb::ResponseHeader>) {
        *header = self.header(header.map_or(Revision::ZERO, |header| Revision(header.revision)));
    }

    /// Queues one input for the member's own thread.
    pub fn send_input(&self, input: Input<Waiter>) {
        self.driver.post(Event::single(input));
    }

    /// Sends the member a request, and waits for its outcome.
    pub async fn request(&self, request: Request) -> Outcome {
        let bytes = match &request {
            Request::Write(proposal) => proposal.size(),
            _ => 0,
        };
        let slot_count = (1 + bytes / BYTES_PER_SLOT).min(REQUEST_SLOTS) as u32;
        let slots = match self.request_slots.clone().try_acquire_many_owned(slot_count) {
            Ok(slots) => slots,
            // Boxed, so that the futures of all other requests stay small.
            Err(_) => Box::pin(self.wait_for_slots(slot_count)).await?,
        };

        let (reply, outcome) = oneshot::channel();
        let waiter = Waiter { reply, lane: lanes::current(), _slots: slots };
        if let Some(input) = lanes::add_to_batch(Input::Request(request, waiter)) {
            self.send_input(input);
        }
        outcome.await.unwrap_or(Err(Error::Stopped))
    }

    async fn wait_for_slots(&self, count: u32) -> Result<OwnedSemaphorePermit, Error> {
        let acquire = self.request_slots.clone().acquire_many_owned(count);
        let slots = tokio::time::timeout(self.request_timeout, acquire).await.map_err(|_| Error::TooManyRequests)?;
        slots.map_err(|_| Error::Stopped)
    }

    /// Proposes a write, and waits until this member has applied it.
    pub async fn write(&self, caller: Caller, op: Op) -> Outcome {
        self.request(Request::Write(self.proposer.propose(caller, op))).await
    }

    /// Whether a warning about a caller may be logged now. If it may, the next interval begins.
    pub fn may_warn_of_caller(&self) -> bool {
        let mut last = self.last_caller_warning.lock();
        if last.is_some_and(|last| last.elapsed() < CALLER_WARNING_INTERVAL) {
            return false;
        }
        *last = Some(Instant::now());
        true
    }

    /// Makes listeners close, and streams end.
    pub fn begin_stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.notify_change();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Reports that the member cannot go on, upon which the process exits. Only the first error is kept.
    pub fn fail(&self, error: impl Into<crate::Error>) {
        let _ = self.faults.try_send(error.into());
    }

    /// Whether a fault waits to be reported, or the store has been dropped without being stopped.
    pub fn has_failed(&self) -> bool {
        self.faults.capacity() == 0 || self.faults.is_closed()
    }

    /// The client's error for a read that failed. Damage also stops the member, so that the others serve in its place.
    pub fn handle_read_failure(&self, failure: impl Into<Failure>) -> Error {
        match failure.into() {
            Failure::Refused(error) => error,
            Failure::Storage(error) => {
                self.fail(error);
                Error::Other(Code::Unavailable, "this member's data is damaged, and it is stopping".into())
            }
        }
    }
}

/// Runs work that may take long, or wait for the disk, away from the threads that serve connections.
///
/// Work whose caller has gone before it starts is skipped. The result is an error only if the runtime is shutting down.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let (sender, result) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        if !sender.is_closed() {
            let _ = sender.send(fatal::scope(work));
        }
    });
    result.await.map_err(|_| Error::Other(Code::Internal, "the work was cut short".into()))
}
