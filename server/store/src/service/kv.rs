//! The KV service: Range, Put, DeleteRange, Txn and Compact.
//!
//! A read runs on the calling thread if it is sure to be quick, and otherwise on the blocking pool. A response that may
//! be large has its memory reserved before it is built. So such a method has two forms: `range_reserved` for the
//! routes, and `range` for callers in this process, who need no reservation.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::pb::request_op::Request as TxnOp;
use keelson_api::pb::response_op::Response;
use keelson_api::{Code, Error, pb};
use keelson_engine::{Span, View};
use keelson_member::state::{Access, Permit};
use keelson_member::{Failure, Op, Published, Reply, Request, kv};

use super::budget::{Reservation, SMALL_BYTES};
use super::responses::{Recipient, Reserved};
use super::session::ServedBy;
use super::streams::from_blocking;
use super::{Session, unexpected_reply};
use crate::fatal;
use crate::shared::run_blocking;

/// A read of at most this many keys takes less time than handing it to another thread would.
const QUICK_READ_KEYS: i64 = 16;
/// The most quick reads in a transaction that is itself quick.
const QUICK_TXN_READS: usize = 128;

/// How current a read must be.
#[derive(Clone, Copy)]
enum Consistency {
    Linearizable,
    Serializable,
}

/// Whether a read may run on the thread that serves the caller.
#[derive(Clone, Copy)]
enum Cost {
    Quick,
    Slow,
}

impl Session {
    /// Reads the keys in a range.
    pub async fn range(&self, request: pb::RangeRequest) -> Result<pb::RangeResponse, Error> {
        Ok(self.range_reserved(request).await?.message)
    }

    pub(super) async fn range_reserved(&self, request: pb::RangeRequest) -> Result<Reserved<pb::RangeResponse>, Error> {
        kv::check_range(&request)?;
        let state = self.state_for_range(&request).await?;
        let mut response: Reserved<_> = if is_quick(&request) {
            self.read_in_place(|| kv::range(&state.view, &request))?.into()
        } else {
            Box::pin(self.slow_range(state, request)).await?
        };
        self.shared.complete_header(&mut response.message.header);
        Ok(response)
    }

    /// There is nearly always memory at once, and then one trip to the blocking pool selects the keys and reads them.
    /// Otherwise this waits for the memory, and selects the keys again.
    async fn slow_range(
        &self,
        state: Arc<Published>,
        request: pb::RangeRequest,
    ) -> Result<Reserved<pb::RangeResponse>, Error> {
        let first_attempt = {
            let recipient = self.recipient.clone();
            let state = state.clone();
            let request = request.clone();
            move || try_range(&state.view, &request, recipient)
        };
        let size = match self.read(Cost::Slow, first_attempt).await? {
            RangeAttempt::Done(response) => return Ok(response),
            RangeAttempt::NeedsMemory(size) => size,
        };

        let reservation = self.reserve(size).await?;
        let second_attempt = move || Ok(Reserved { message: kv::range(&state.view, &request)?, reservation });
        self.read(Cost::Slow, second_attempt).await
    }

    /// Range's answer in chunks, all from one view. Only the last chunk has the header, `more` and `count`.
    pub(super) async fn range_stream(
        self,
        request: pb::RangeRequest,
    ) -> Result<BoxStream<'static, Result<pb::RangeStreamResponse, Error>>, Error> {
        kv::check_range(&request)?;
        if !is_in_key_order(&request) || has_revision_filter(&request) {
            return Err(Error::Other(Code::Unimplemented, "RangeStream neither sorts nor filters by revision".into()));
        }
        let state = self.state_for_range(&request).await?;
        let chunks = kv::RangeChunks::new(state.view.clone(), request, self.shared.settings.max_request_bytes)?;
        let responses = chunks.map(move |chunk| {
            let mut chunk = chunk.map_err(|failure| self.shared.handle_read_failure(failure))?;
            if chunk.header.is_some() {
                self.shared.complete_header(&mut chunk.header);
            }
            Ok(pb::RangeStreamResponse { range_response: Some(chunk) })
        });
        Ok(from_blocking(responses))
    }

    /// Writes one key.
    pub async fn put(&self, request: pb::PutRequest) -> Result<pb::PutResponse, Error> {
        kv::check_put(&request)?;
        self.check_size(&request)?;
        let Reply::Put(mut response) = self.write(Op::Put(request)).await? else {
            return Err(unexpected_reply());
        };
        self.shared.complete_header(&mut response.header);
        Ok(response)
    }

    /// Deletes the keys in a range.
    pub async fn delete_range(&self, request: pb::DeleteRangeRequest) -> Result<pb::DeleteRangeResponse, Error> {
        Ok(self.delete_range_reserved(request).await?.message)
    }

    pub(super) async fn delete_range_reserved(
        &self,
        request: pb::DeleteRangeRequest,
    ) -> Result<Reserved<pb::DeleteRangeResponse>, Error> {
        kv::check_delete(&request)?;
        self.check_size(&request)?;
        let Reserved { message, reservation } = self.write_and_read(Op::Delete(request)).await?;
        let Response::ResponseDeleteRange(mut message) = message else {
            return Err(unexpected_reply());
        };
        self.shared.complete_header(&mut message.header);
        Ok(Reserved { message, reservation })
    }

    /// Runs a transaction. One that can only read does not go through the log.
    pub async fn txn(&self, request: pb::TxnRequest) -> Result<pb::TxnResponse, Error> {
        Ok(self.txn_reserved(request).await?.message)
    }

    pub(super) async fn txn_reserved(&self, request: pb::TxnRequest) -> Result<Reserved<pb::TxnResponse>, Error> {
        kv::check_txn(&request, self.shared.settings.max_txn_ops)?;
        let may_write = kv::any_op(&request, |op| !matches!(op, TxnOp::RequestRange(_)));
        let Reserved { message, reservation } = if may_write {
            self.check_size(&request)?;
            self.write_and_read(Op::Txn(request)).await?
        } else {
            self.read_only_txn(request).await?
        };
        let Response::ResponseTxn(mut message) = message else {
            return Err(unexpected_reply());
        };
        self.shared.complete_header(&mut message.header);
        Ok(Reserved { message, reservation })
    }

    async fn read_only_txn(&self, request: pb::TxnRequest) -> Result<Reserved<Response>, Error> {
        let compares_single_keys = request.compare.iter().all(|compare| compare.range_end.is_empty());
        let cost = if compares_single_keys && all_ranges(&request, is_quick) {
            Cost::Quick
        } else {
            Cost::Slow
        };
        let has_reads = kv::both_branches(&request).next().is_some();
        let consistency = if has_reads && all_ranges(&request, |range| range.serializable) {
            Consistency::Serializable
        } else {
            Consistency::Linearizable
        };

        let state = self.authorized_state(consistency, |permit, view| permit.check_txn(&request, view)).await?;
        let deferred = self.read(cost, move || kv::read_only_txn(&state.view, &request)).await?;
        Box::pin(self.finish_deferred(deferred)).await
    }

    /// Drops the history before a revision. With `physical`, it also waits until this member has carried that out.
    pub async fn compact(&self, request: pb::CompactionRequest) -> Result<pb::CompactionResponse, Error> {
        let Reply::Done { revision } = self.write(Op::Compact(request.revision)).await? else {
            return Err(unexpected_reply());
        };
        if request.physical {
            self.shared.request(Request::WaitForCompaction).await?;
        }
        Ok(pb::CompactionResponse { header: self.shared.header(revision) })
    }

    /// Applies a transaction or a deletion, and then does any reads that the member left to this thread. The write
    /// stands even if its response turns out too large to give.
    async fn write_and_read(&self, op: Op) -> Result<Reserved<Response>, Error> {
        match self.write(op).await? {
            Reply::Txn(response) => Ok(Response::ResponseTxn(response).into()),
            Reply::Delete(response) => Ok(Response::ResponseDeleteRange(response).into()),
            Reply::Deferred(deferred) => Box::pin(self.finish_deferred(*deferred))
                .await
                .map_err(|error| Error::Other(error.code(), format!("the write was applied, but {error}"))),
            _ => Err(unexpected_reply()),
        }
    }

    /// Does the reads that a response still lacks, once there is memory for them.
    async fn finish_deferred(&self, deferred: kv::DeferredResponse) -> Result<Reserved<Response>, Error> {
        let is_quick = deferred.reads().len() <= QUICK_TXN_READS && deferred.reads().all(is_quick);
        let cost = if is_quick { Cost::Quick } else { Cost::Slow };
        let (size, deferred) = self.read(cost, move || Ok((deferred.size()?, deferred))).await?;
        let reservation = self.reserve(size).await?;
        self.read(cost, move || Ok(Reserved { message: deferred.finish()?, reservation })).await
    }

    /// The state to read from, if `check` finds that the caller may read what it asks for.
    async fn authorized_state(
        &self,
        consistency: Consistency,
        check: impl Fn(Permit<'_>, &View) -> Result<(), Error>,
    ) -> Result<Arc<Published>, Error> {
        let state = match consistency {
            Consistency::Serializable => self.shared.serializable_state().await?,
            Consistency::Linearizable => {
                // Range's route admits a learner for the sake of serializable reads, and a caller in this process has
                // passed no route at all.
                self.admit(ServedBy::Voters).await?;
                self.shared.linearizable_state().await?
            }
        };
        self.authorize_in(&state, |permit| check(permit, &state.view))?;
        Ok(state)
    }

    async fn state_for_range(&self, request: &pb::RangeRequest) -> Result<Arc<Published>, Error> {
        let consistency = if request.serializable {
            Consistency::Serializable
        } else {
            Consistency::Linearizable
        };
        let span = Span::new(&request.key, &request.range_end);
        self.authorized_state(consistency, |permit, _| permit.check_span(Access::Read, span)).await
    }

    /// Runs a read on the thread that its cost calls for.
    async fn read<T: Send + 'static>(
        &self,
        cost: Cost,
        read: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Error> {
        match cost {
            Cost::Quick => self.read_in_place(read),
            Cost::Slow => run_blocking(read).await?.map_err(|failure| self.shared.handle_read_failure(failure)),
        }
    }

    fn read_in_place<T>(&self, read: impl FnOnce() -> Result<T, Failure>) -> Result<T, Error> {
        fatal::scope(read).map_err(|failure| self.shared.handle_read_failure(failure))
    }

    /// Waits for the memory that a response of this size needs, if it needs any.
    pub(super) async fn reserve(&self, size: kv::ResponseSize) -> Result<Option<Reservation>, Error> {
        let Some(recipient) = &self.recipient else { return Ok(None) };
        let bytes = recipient.memory_for(size)?;
        if bytes <= SMALL_BYTES {
            return Ok(None);
        }
        Ok(Some(recipient.budget.reserve(bytes).await))
    }
}

enum RangeAttempt {
    Done(Reserved<pb::RangeResponse>),
    /// No value was read, because there is no memory for a response of this size just now.
    NeedsMemory(kv::ResponseSize),
}

/// Selects a range's keys, and reads their values if the memory for that can be reserved without waiting.
fn try_range(view: &View, request: &pb::RangeRequest, recipient: Option<Recipient>) -> Result<RangeAttempt, Failure> {
    let selection = kv::select(view, request)?;
    let mut reservation = None;
    if let Some(recipient) = recipient {
        let size = selection.size();
        let bytes = recipient.memory_for(size)?;
        if bytes > SMALL_BYTES {
            reservation = recipient.budget.try_reserve(bytes);
            if reservation.is_none() {
                return Ok(RangeAttempt::NeedsMemory(size));
            }
        }
    }
    Ok(RangeAttempt::Done(Reserved { message: selection.read()?, reservation }))
}

/// Whether a read visits only a few keys, however many its range holds.
fn is_quick(range: &pb::RangeRequest) -> bool {
    let is_single_key = range.range_end.is_empty();
    if is_single_key {
        return true;
    }
    // Every response counts the whole range, and counting at an old revision visits all that has changed since.
    if range.revision > 0 {
        return false;
    }
    let has_small_limit = (1..=QUICK_READ_KEYS).contains(&range.limit);
    range.count_only || (has_small_limit && is_in_key_order(range) && !has_revision_filter(range))
}

fn has_revision_filter(range: &pb::RangeRequest) -> bool {
    [range.min_mod_revision, range.max_mod_revision, range.min_create_revision, range.max_create_revision] != [0; 4]
}

fn is_in_key_order(range: &pb::RangeRequest) -> bool {
    range.sort_target() == SortTarget::Key && range.sort_order() != SortOrder::Descend
}

/// Whether every operation in both branches is a range that satisfies `condition`.
fn all_ranges(txn: &pb::TxnRequest, condition: fn(&pb::RangeRequest) -> bool) -> bool {
    kv::both_branches(txn).all(|op| matches!(op, TxnOp::RequestRange(range) if condition(range)))
}
