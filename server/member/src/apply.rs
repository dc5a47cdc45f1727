//! Applies one committed command to the keys and to the rest of the replicated state.
//!
//! The effect depends only on the command and on replicated state, so it is the same on every member. A command that is
//! refused changes nothing.

use std::sync::Arc;

use keelson_api::pb::AlarmType;
use keelson_api::{Error, pb};
use keelson_engine::{Engine, LeaseId, Revision, SyncedEntry, View};
use keelson_raft::{EntryKind, Index};

use crate::command::{Caller, Op};
use crate::kv::{Responding, Writer};
use crate::state::{Access, SavedLease, State};
use crate::{Failure, Reply};

impl State {
    /// Applies `op`, which was decoded from `entry`.
    pub(crate) fn apply(
        &mut self,
        engine: &mut Engine,
        entry: &SyncedEntry,
        caller: &Caller,
        op: Op,
        responding: Responding,
    ) -> Result<Reply, Failure> {
        self.check_allowed(engine.view(), caller, &op)?;
        let index = entry.entry.id.index;
        match op {
            // These operations have replies of their own.
            Op::Put(put) => return Writer::new(engine.txn(), entry, &self.leases, responding).put(&put),
            Op::Txn(txn) => return Writer::new(engine.txn(), entry, &self.leases, responding).txn(&txn),
            Op::Delete(delete) => return Writer::new(engine.txn(), entry, &self.leases, responding).delete(&delete),
            Op::Renew(id) => return Ok(self.renew_lease(LeaseId(id), index)?),
            Op::Alarm(request) => return Ok(Reply::Alarms(Arc::make_mut(&mut self.alarms).apply(request))),
            op if op.entry_kind() == EntryKind::Membership => {
                self.cluster = Arc::new(self.cluster.after_change(&op)?);
                return Ok(Reply::Members(self.cluster.clone()));
            }

            // The reply to the rest is only the revision.
            Op::Compact(revision) => compact(engine, Revision(revision))?,
            Op::Grant(grant) => self.grant_lease(grant, index)?,
            Op::Revoke(id) => self.revoke_lease(engine, LeaseId(id))?,
            Op::Expire(expired) => self.expire_lease(engine, expired)?,
            Op::Announce(member) => Arc::make_mut(&mut self.cluster).record_announcement(member),
            auth_op => self.auth = Arc::new(self.auth.after_change(auth_op)?),
        }
        Ok(Reply::Done { revision: engine.view().revision() })
    }

    /// Checks the caller's permissions, and then that no alarm forbids the operation.
    pub(crate) fn check_allowed(&self, view: &View, caller: &Caller, op: &Op) -> Result<(), Error> {
        let permit = self.auth.permit(caller)?;
        match op {
            Op::Put(put) => permit.check_put(put, view)?,
            Op::Delete(delete) => permit.check_delete(delete)?,
            Op::Txn(txn) => permit.check_txn(txn, view)?,
            Op::Revoke(lease) | Op::Renew(lease) => permit.check_lease(Access::Write, LeaseId(*lease), view)?,
            // Any authenticated caller may have a lease.
            Op::Grant(_) => {}
            // Whatever is not about particular keys needs the root role.
            _ => permit.check_root()?,
        }

        if self.alarms.has(AlarmType::Corrupt) && op.changes_data() {
            return Err(Error::Corrupt);
        }
        if self.alarms.has(AlarmType::Nospace) && op.adds_data() {
            return Err(Error::NoSpace);
        }
        Ok(())
    }

    fn grant_lease(&mut self, grant: pb::LeaseGrantRequest, index: Index) -> Result<(), Error> {
        let id = LeaseId(grant.id);
        if id == LeaseId::NONE || self.leases.get(id).is_some() {
            return Err(Error::LeaseExists);
        }
        if self.leases.is_full() {
            return Err(Error::TooManyRequests);
        }
        self.leases.insert(SavedLease::new(id, grant.ttl, index));
        Ok(())
    }

    fn renew_lease(&mut self, id: LeaseId, index: Index) -> Result<Reply, Error> {
        let ttl = self.leases.get(id).ok_or(Error::LeaseNotFound)?.ttl;
        self.leases.insert(SavedLease::new(id, ttl, index));
        Ok(Reply::Lease { granted: ttl, seconds_left: ttl })
    }

    fn revoke_lease(&mut self, engine: &mut Engine, id: LeaseId) -> Result<(), Error> {
        self.leases.remove(id).ok_or(Error::LeaseNotFound)?;
        engine.txn().delete_leased(id);
        Ok(())
    }

    /// `expired` is the lease as the leader saw it run out. A renewal that reached the log first has been promised to
    /// its client, so the expiry is then void.
    fn expire_lease(&mut self, engine: &mut Engine, expired: SavedLease) -> Result<(), Error> {
        let is_unchanged = self.leases.get(expired.id()) == Some(expired);
        if is_unchanged {
            self.revoke_lease(engine, expired.id())?;
        }
        Ok(())
    }
}

fn compact(engine: &mut Engine, revision: Revision) -> Result<(), Error> {
    if revision <= engine.view().compacted() {
        return Err(Error::Compacted);
    }
    if revision > engine.view().revision() {
        return Err(Error::FutureRevision);
    }
    engine.compact(revision);
    Ok(())
}
