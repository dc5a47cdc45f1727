//! The KV service.

use std::sync::Arc;

use futures_util::stream::BoxStream;
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::pb::request_op::Request as TxnOp;
use keelson_api::pb::response_op::Response;
use keelson_api::{Code, Error, pb};
use keelson_engine::{Revision, Span, View};
use keelson_member::state::{Access, Permit};
use keelson_member::{Failure, Op, Published, Reply, Request, kv};

use super::budget::{Room, SMALL_BYTES};
use super::responses::Reserved;
use super::streams::from_blocking;
use super::{Session, unexpected};
use crate::shared::blocking;

/// A read of at most this many keys is quicker done in place than handed to another thread.
const SMALL_READ_KEYS: i64 = 16;
/// So is a transaction of at most this many such reads.
const SMALL_TXN_READS: usize = 128;

fn has_filter(range: &pb::RangeRequest) -> bool {
    [range.min_mod_revision, range.max_mod_revision, range.min_create_revision, range.max_create_revision] != [0; 4]
}

fn is_in_key_order(range: &pb::RangeRequest) -> bool {
    range.sort_target() == SortTarget::Key && range.sort_order() != SortOrder::Descend
}

fn is_small(range: &pb::RangeRequest) -> bool {
    let few = range.count_only
        || ((1..=SMALL_READ_KEYS).contains(&range.limit) && is_in_key_order(range) && !has_filter(range));
    // Counting at an old revision visits all that has changed since.
    range.range_end.is_empty() || (few && range.revision <= 0)
}

impl Session {
    /// The state to read from, if the caller may.
    async fn readable(
        &self,
        serializable: bool,
        allowed: impl Fn(Permit<'_>, &View) -> Result<(), Error>,
    ) -> Result<Arc<Published>, Error> {
        let state = if serializable {
            self.shared.serializable().await?
        } else {
            // Range's route lets a learner in, for serializable reads, and a caller in this process takes no route.
            self.admit(false).await?;
            self.shared.linearizable().await?
        };
        self.check(&state, |permit| allowed(permit, &state.view))?;
        Ok(state)
    }

    async fn readable_range(&self, request: &pb::RangeRequest) -> Result<Arc<Published>, Error> {
        let span = Span::new(&request.key, &request.range_end);
        self.readable(request.serializable, |permit, _| permit.check_span(Access::Read, span)).await
    }

    async fn read<T: Send + 'static>(
        &self,
        small: bool,
        read: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Error> {
        let result = if small { read() } else { blocking(read).await? };
        result.map_err(|failure| self.shared.refusal(failure))
    }

    /// Waits for the memory that a response of this size needs, if it needs any.
    pub(super) async fn reserve(&self, size: kv::ResponseSize) -> Result<Option<Room>, Error> {
        let Some(recipient) = &self.recipient else { return Ok(None) };
        match recipient.memory_for(size)? {
            ..=SMALL_BYTES => Ok(None),
            bytes => Ok(Some(recipient.reader.reserve(bytes).await)),
        }
    }

    pub async fn range(&self, request: pb::RangeRequest) -> Result<pb::RangeResponse, Error> {
        Ok(self.range_reserved(request).await?.message)
    }

    pub(super) async fn range_reserved(&self, request: pb::RangeRequest) -> Result<Reserved<pb::RangeResponse>, Error> {
        kv::check_range(&request)?;
        let state = self.readable_range(&request).await?;
        let mut response: Reserved<_> = if is_small(&request) {
            kv::range(&state.view, &request).map_err(|failure| self.shared.refusal(failure))?.into()
        } else {
            Box::pin(self.large_range(state, request)).await?
        };
        self.shared.sign(&mut response.message.header);
        Ok(response)
    }

    /// There is nearly always room at once, and then the keys are selected only once.
    async fn large_range(
        &self,
        state: Arc<Published>,
        request: pb::RangeRequest,
    ) -> Result<Reserved<pb::RangeResponse>, Error> {
        enum Attempt {
            Done(Reserved<pb::RangeResponse>),
            NoRoom(kv::ResponseSize),
        }
        let attempt = {
            let recipient = self.recipient.clone();
            let state = state.clone();
            let request = request.clone();
            move || {
                let selection = kv::select(&state.view, &request)?;
                let mut room = None;
                if let Some(recipient) = recipient {
                    let size = selection.size();
                    let bytes = recipient.memory_for(size)?;
                    if bytes > SMALL_BYTES {
                        room = recipient.reader.try_reserve(bytes);
                        if room.is_none() {
                            return Ok(Attempt::NoRoom(size));
                        }
                    }
                }
                Ok(Attempt::Done(Reserved { message: selection.read()?, room }))
            }
        };
        match self.read(false, attempt).await? {
            Attempt::Done(response) => Ok(response),
            Attempt::NoRoom(size) => {
                let room = self.reserve(size).await?;
                self.read(false, move || Ok(Reserved { message: kv::range(&state.view, &request)?, room }))
                    .await
            }
        }
    }

    /// Does a draft's reads, once there is room for them.
    async fn finish(&self, draft: kv::DeferredResponse) -> Result<Reserved<Response>, Error> {
        let small = draft.reads().len() <= SMALL_TXN_READS && draft.reads().all(is_small);
        let (size, draft) = self.read(small, move || Ok((draft.size()?, draft))).await?;
        let room = self.reserve(size).await?;
        self.read(small, move || Ok(Reserved { message: draft.finish()?, room })).await
    }

    /// Applies a transaction or a deletion. Every member applies it, even if its response is too large to give.
    async fn write_and_read(&self, op: Op) -> Result<Reserved<Response>, Error> {
        match self.write(op).await? {
            Reply::Txn(response) => Ok(Response::ResponseTxn(response).into()),
            Reply::Delete(response) => Ok(Response::ResponseDeleteRange(response).into()),
            Reply::Deferred(draft) => Box::pin(self.finish(*draft))
                .await
                .map_err(|error| Error::Other(error.code(), format!("the write was applied, but {error}"))),
            _ => unexpected(),
        }
    }

    /// Range's answer in chunks from one view, of which only the last has the header, `more` and `count`.
    pub(super) async fn range_stream(
        self,
        request: pb::RangeRequest,
    ) -> Result<BoxStream<'static, Result<pb::RangeStreamResponse, Error>>, Error> {
        kv::check_range(&request)?;
        if !is_in_key_order(&request) || has_filter(&request) {
            return Err(Error::Other(Code::Unimplemented, "RangeStream neither sorts nor filters by revision".into()));
        }
        let state = self.readable_range(&request).await?;
        let mut chunks = kv::RangeChunks::new(state.view.clone(), request, self.shared.settings.max_request_bytes)?;
        Ok(from_blocking(std::iter::from_fn(move || {
            Some(chunks.next()?.map_err(|failure| self.shared.refusal(failure)).map(|mut chunk| {
                chunk.header = chunk.header.and_then(|header| self.shared.header(Revision(header.revision)));
                pb::RangeStreamResponse { range_response: Some(chunk) }
            }))
        })))
    }

    pub async fn put(&self, request: pb::PutRequest) -> Result<pb::PutResponse, Error> {
        kv::check_put(&request)?;
        self.check_size(&request)?;
        let Reply::Put(mut response) = self.write(Op::Put(request)).await? else {
            return unexpected();
        };
        self.shared.sign(&mut response.header);
        Ok(response)
    }

    pub async fn delete_range(&self, request: pb::DeleteRangeRequest) -> Result<pb::DeleteRangeResponse, Error> {
        Ok(self.delete_range_reserved(request).await?.message)
    }

    pub(super) async fn delete_range_reserved(
        &self,
        request: pb::DeleteRangeRequest,
    ) -> Result<Reserved<pb::DeleteRangeResponse>, Error> {
        kv::check_delete(&request)?;
        self.check_size(&request)?;
        let Reserved { message, room } = self.write_and_read(Op::Delete(request)).await?;
        let Response::ResponseDeleteRange(mut message) = message else {
            return unexpected();
        };
        self.shared.sign(&mut message.header);
        Ok(Reserved { message, room })
    }

    pub async fn txn(&self, request: pb::TxnRequest) -> Result<pb::TxnResponse, Error> {
        Ok(self.txn_reserved(request).await?.message)
    }

    pub(super) async fn txn_reserved(&self, request: pb::TxnRequest) -> Result<Reserved<pb::TxnResponse>, Error> {
        kv::check_txn(&request, self.shared.settings.max_txn_ops)?;
        let Reserved { message, room } = if kv::any_op(&request, |op| !matches!(op, TxnOp::RequestRange(_))) {
            self.check_size(&request)?;
            self.write_and_read(Op::Txn(request)).await?
        } else {
            // It is serializable only if it has reads, and every one of them asks for that.
            let all_ranges = |is: fn(&pb::RangeRequest) -> bool| {
                kv::both_branches(&request).all(|op| matches!(op, TxnOp::RequestRange(range) if is(range)))
            };
            let small = all_ranges(is_small) && request.compare.iter().all(|compare| compare.range_end.is_empty());
            let serializable = all_ranges(|range| range.serializable) && kv::both_branches(&request).next().is_some();
            let state = self.readable(serializable, |permit, view| permit.check_txn(&request, view)).await?;
            let draft = self.read(small, move || kv::read_only_txn(&state.view, &request)).await?;
            Box::pin(self.finish(draft)).await?
        };
        let Response::ResponseTxn(mut message) = message else {
            return unexpected();
        };
        self.shared.sign(&mut message.header);
        Ok(Reserved { message, room })
    }

    pub async fn compact(&self, request: pb::CompactionRequest) -> Result<pb::CompactionResponse, Error> {
        let Reply::Done { revision } = self.write(Op::Compact(request.revision)).await? else {
            return unexpected();
        };
        if request.physical {
            self.shared.ask(Request::WaitForCompaction).await?;
        }
        Ok(pb::CompactionResponse { header: self.shared.header(revision) })
    }
}
