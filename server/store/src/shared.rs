//! What every thread of a member shares: the way to it, and what it last published.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use keelson_api::{Code, Error, pb};
use keelson_engine::Revision;
use keelson_member::watch::Hub;
use keelson_member::{Caller, Failure, Identity, Input, Op, Proposer, Published, Reply, Request};
use keelson_settings::Settings;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};

use crate::dispatch::Dispatcher;
use crate::driver::{Driver, Event};
use crate::lanes;
use crate::metrics::Metrics;
use crate::service::Tokens;

/// Requests waiting on the member, at most. A large one counts once for each `SLOT_BYTES`. The rest wait their turn.
pub(crate) const REQUEST_SLOTS: usize = 16 << 10;
const SLOT_BYTES: usize = 16 << 10;

pub(crate) type Outcome = Result<Reply, Error>;

pub(crate) struct Waiter {
    pub reply: oneshot::Sender<Outcome>,
    /// The lane whose thread waits, if it is one.
    pub lane: Option<usize>,
    _slots: OwnedSemaphorePermit,
}

impl keelson_member::Waiter for Waiter {
    fn is_abandoned(&self) -> bool {
        self.reply.is_closed()
    }
}

pub(crate) struct Shared {
    pub settings: Settings,
    pub identity: Identity,
    pub request_timeout: Duration,
    pub proposer: Proposer,
    pub published: ArcSwap<Published>,
    /// Marked when the leader, the members or the alarms change, and when stopping begins.
    pub changes: watch::Sender<()>,
    pub stopping: AtomicBool,
    /// Whether the scrub's latest pass found a value that fails its checksum.
    pub has_damage: AtomicBool,
    pub hub: Arc<Hub>,
    pub dispatcher: Dispatcher,
    pub driver: Driver,
    pub slots: Arc<Semaphore>,
    pub tokens: Tokens,
    pub metrics: Metrics,
    pub last_warning_of_caller: Mutex<Option<Instant>>,
    /// The first error here stops the member.
    pub faults: mpsc::Sender<crate::Error>,
}

impl Shared {
    pub fn state(&self) -> Arc<Published> {
        self.published.load_full()
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// What is wrong with this member, if the scrub has found damage. The log names the file.
    pub fn damage(&self) -> Option<&'static str> {
        self.has_damage
            .load(Ordering::Relaxed)
            .then_some("the scrub has found damage in this member's files")
    }

    /// At most once a second, so that whoever can reach a port cannot fill the log.
    pub fn may_warn_of_caller(&self) -> bool {
        let mut last = self.last_warning_of_caller.lock();
        last.take_if(|last| last.elapsed() >= Duration::from_secs(1));
        last.is_none() && last.replace(Instant::now()).is_none()
    }

    pub fn leads(&self) -> bool {
        self.published.load().stats.leader == Some(self.identity.member_id())
    }

    /// Waits until `holds`, which may look only at what `changes` covers.
    pub async fn until(&self, holds: impl Fn(&Self) -> bool) {
        let mut changes = self.changes.subscribe();
        while !holds(self) && changes.changed().await.is_ok() {}
    }

    pub fn header(&self, revision: Revision) -> Option<pb::ResponseHeader> {
        let Identity { cluster_id, member_id, .. } = self.identity;
        Some(pb::ResponseHeader {
            cluster_id,
            member_id,
            revision: revision.0,
            raft_term: self.published.load().stats.term.0,
        })
    }

    /// Completes a header that has only its revision.
    pub fn sign(&self, header: &mut Option<pb::ResponseHeader>) {
        *header = self.header(header.map_or(Revision::ZERO, |header| Revision(header.revision)));
    }

    pub fn current_header(&self) -> Option<pb::ResponseHeader> {
        self.header(self.published.load().view.revision())
    }

    pub fn tell(&self, input: Input<Waiter>) {
        self.driver.post(Event::Inputs(vec![input], None));
    }

    pub async fn ask(&self, request: Request) -> Outcome {
        let bytes = if let Request::Write(proposal) = &request {
            proposal.size()
        } else {
            0
        };
        let count = (1 + bytes / SLOT_BYTES).min(REQUEST_SLOTS) as u32;
        let slots = match self.slots.clone().try_acquire_many_owned(count) {
            Ok(slots) => slots,
            Err(_) => {
                Box::pin(tokio::time::timeout(self.request_timeout, self.slots.clone().acquire_many_owned(count)))
                    .await
                    .map_err(|_| Error::TooManyRequests)?
                    .map_err(|_| Error::Stopped)?
            }
        };
        let (reply, replied) = oneshot::channel();
        if let Some(input) = lanes::submit(|lane| Input::Request(request, Waiter { reply, lane, _slots: slots })) {
            self.tell(input);
        }
        replied.await.unwrap_or(Err(Error::Stopped))
    }

    pub async fn write(&self, caller: Caller, op: Op) -> Outcome {
        self.ask(Request::Write(self.proposer.propose(caller, op))).await
    }

    /// A state that has every write that was acknowledged, by any member, before this call.
    pub async fn linearizable(&self) -> Result<Arc<Published>, Error> {
        let state = self.state();
        if state.stats.leads_alone {
            return Ok(state);
        }
        self.ask(Request::Barrier).await.map(|_| self.state())
    }

    /// A state that is no older than any that this member has served, even before its restart.
    pub async fn serializable(&self) -> Result<Arc<Published>, Error> {
        let state = self.state();
        if state.stats.may_have_gone_back {
            self.linearizable().await
        } else {
            Ok(state)
        }
    }

    pub fn fail(&self, error: impl Into<crate::Error>) {
        let _ = self.faults.try_send(error.into());
    }

    /// The client's error for a read that failed. Damage stops the member, so that the others serve in its place.
    pub fn refusal(&self, failure: impl Into<Failure>) -> Error {
        match failure.into() {
            Failure::Refused(error) => error,
            Failure::Storage(error) => {
                self.fail(error);
                Error::Other(Code::Unavailable, "this member's data is damaged, and it is stopping".into())
            }
        }
    }
}

/// Runs work that may wait for the disk, or take long, away from the threads that serve connections. Work whose caller
/// has gone before its turn is skipped.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    let (result, done) = oneshot::channel();
    tokio::task::spawn_blocking(move || {
        if !result.is_closed() {
            let _ = result.send(crate::fatal::scope(work));
        }
    });
    done.await.map_err(|_| Error::Other(Code::Internal, "the work was cut short".into()))
}
