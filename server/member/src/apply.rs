//! Applies one committed command. The result depends only on the command and the replicated state.

use std::sync::Arc;

use keelson_api::pb::AlarmType;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{Error, pb};
use keelson_engine::{Engine, LeaseId, Revision, SyncedEntry};
use keelson_raft::MemberId;

use crate::command::{Caller, Op};
use crate::kv::Writer;
use crate::state::{Access, SavedLease, State};
use crate::{Failure, Reply};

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

impl State {
    /// `answers` says whether anyone here waits for the reply.
    pub(crate) fn apply(
        &mut self,
        engine: &mut Engine,
        entry: &SyncedEntry,
        caller: &Caller,
        op: Op,
        answers: bool,
    ) -> Result<Reply, Failure> {
        self.admit(engine, caller, &op)?;
        let index = entry.entry.id.index;
        match op {
            Op::Put(put) => return Ok(Reply::Put(Writer::new(engine.txn(), entry, &self.leases, answers).put(&put)?)),
            Op::Txn(txn) => return Writer::new(engine.txn(), entry, &self.leases, answers).txn(&txn),
            Op::Delete(delete) => return Writer::new(engine.txn(), entry, &self.leases, answers).delete(&delete),
            Op::Compact(revision) => compact(engine, Revision(revision))?,

            Op::Grant(grant) if LeaseId(grant.id) == LeaseId::NONE || self.leases.get(LeaseId(grant.id)).is_some() => {
                return Err(Error::LeaseExists.into());
            }
            Op::Grant(_) if self.leases.is_full() => return Err(Error::TooManyRequests.into()),
            Op::Grant(grant) => self.leases.start(SavedLease::new(LeaseId(grant.id), grant.ttl, index)),
            Op::Renew(id) => {
                let lease = self.leases.get(LeaseId(id)).ok_or(Error::LeaseNotFound)?;
                self.leases.start(SavedLease::new(lease.id(), lease.ttl, index));
                return Ok(Reply::Lease { granted: lease.ttl, seconds_left: lease.ttl });
            }
            Op::Expire(seen) if self.leases.get(seen.id()) != Some(seen) => {}
            Op::Revoke(id) | Op::Expire(SavedLease { id, .. }) => {
                let id = LeaseId(id);
                self.leases.get(id).ok_or(Error::LeaseNotFound)?;
                self.leases.remove(id);
                engine.txn().delete_leased(id);
            }

            Op::Alarm(request) => return Ok(Reply::Alarms(self.change_alarm(request))),
            Op::Announce(member) => Arc::make_mut(&mut self.cluster).announce(member),
            op if op.changes_members() => {
                self.cluster = Arc::new(self.cluster.changed(&op)?);
                return Ok(Reply::Members(self.cluster.clone()));
            }
            op => self.auth = Arc::new(self.auth.changed(op)?),
        }
        Ok(Reply::Done { revision: engine.view().revision() })
    }

    /// Permissions, then alarms. Whatever is not about particular keys needs the root role.
    pub(crate) fn admit(&self, engine: &Engine, caller: &Caller, op: &Op) -> Result<(), Error> {
        let permit = self.auth.permit(caller)?;
        let view = engine.view();
        match op {
            Op::Put(put) => permit.put(put, view),
            Op::Delete(delete) => permit.delete(delete),
            Op::Txn(txn) => permit.check_txn(txn, view),
            Op::Grant(_) => Ok(()),
            Op::Revoke(lease) | Op::Renew(lease) => permit.check_lease(Access::Write, LeaseId(*lease), view),
            _ => permit.check_root(),
        }?;
        let changes_data = || {
            matches!(
                op,
                Op::Put(_) | Op::Delete(_) | Op::Txn(_) | Op::Compact(_) | Op::Grant(_) | Op::Revoke(_) | Op::Expire(_)
            )
        };
        if self.alarms.has(AlarmType::Corrupt) && changes_data() {
            return Err(Error::Corrupt);
        }
        if self.alarms.has(AlarmType::Nospace) && op.adds_data() {
            Err(Error::NoSpace)
        } else {
            Ok(())
        }
    }

    /// Gives the alarm, if it was raised, or if it was there to be cleared.
    fn change_alarm(&mut self, request: pb::AlarmRequest) -> Vec<pb::AlarmMember> {
        let alarms = &mut Arc::make_mut(&mut self.alarms).0;
        let alarm = (request.alarm, MemberId(request.member_id));
        let listed = match request.action() {
            AlarmAction::Activate if request.alarm() != AlarmType::None => {
                alarms.insert(alarm);
                true
            }
            AlarmAction::Deactivate => alarms.remove(&alarm),
            _ => false,
        };
        listed
            .then_some(pb::AlarmMember { member_id: request.member_id, alarm: request.alarm })
            .into_iter()
            .collect()
    }
}
