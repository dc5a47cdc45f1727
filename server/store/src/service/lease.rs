//! The Lease service.
//!
//! Grants, renewals and revocations all go through the log. Whatever is not the same on every member, such as a new
//! lease's ID, is settled here before the proposal.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, TryStreamExt};
use keelson_api::{Error, pb};
use keelson_engine::LeaseId;
use keelson_member::state::{Access, MAX_LEASE_SECONDS};
use keelson_member::{Op, Reply, Request, kv};

use super::responses::Reserved;
use super::{Session, unexpected_reply};
use crate::random;

/// The most renewals in flight for one stream. Many leases can then share a sync.
const MAX_CONCURRENT_RENEWALS: usize = 256;
/// How etcd reports a lease that does not exist: as these TTLs, and not as an error.
const RENEWED_TTL_IF_MISSING: i64 = 0;
const REMAINING_TTL_IF_MISSING: i64 = -1;

impl Session {
    /// Creates a lease. The store chooses its ID if the request has none, and raises a TTL that is too short.
    pub async fn lease_grant(&self, request: pb::LeaseGrantRequest) -> Result<pb::LeaseGrantResponse, Error> {
        if request.ttl > MAX_LEASE_SECONDS {
            return Err(Error::LeaseTtlTooLarge);
        }
        let ttl = request.ttl.max(self.min_lease_seconds());
        let LeaseId(id) = match LeaseId(request.id) {
            LeaseId::NONE => random_lease_id(),
            chosen => chosen,
        };
        let Reply::Done { revision } = self.write(Op::Grant(pb::LeaseGrantRequest { id, ttl })).await? else {
            return Err(unexpected_reply());
        };
        Ok(pb::LeaseGrantResponse { header: self.shared.header(revision), id, ttl, error: String::new() })
    }

    /// One and a half election timeouts, rounded up, so that a lease can outlast an election.
    fn min_lease_seconds(&self) -> i64 {
        let election_ms = self.shared.settings.election.as_millis() as u64;
        (election_ms * 3 / 2).div_ceil(1000) as i64
    }

    pub(super) async fn lease_revoke(&self, request: pb::LeaseRevokeRequest) -> Result<pb::LeaseRevokeResponse, Error> {
        let Reply::Done { revision } = self.write(Op::Revoke(request.id)).await? else {
            return Err(unexpected_reply());
        };
        Ok(pb::LeaseRevokeResponse { header: self.shared.header(revision) })
    }

    /// Answers the renewals in the order in which they came.
    pub(super) fn lease_keep_alive(
        self,
        requests: BoxStream<'static, Result<pb::LeaseKeepAliveRequest, Error>>,
    ) -> impl Stream<Item = Result<pb::LeaseKeepAliveResponse, Error>> {
        let renewals = requests.map_ok(move |request| self.clone().renew(LeaseId(request.id)));
        renewals.try_buffered(MAX_CONCURRENT_RENEWALS)
    }

    async fn renew(self, lease: LeaseId) -> Result<pb::LeaseKeepAliveResponse, Error> {
        let ttl = match self.write(Op::Renew(lease.0)).await {
            Ok(Reply::Lease { granted, .. }) => granted,
            Ok(_) => return Err(unexpected_reply()),
            Err(Error::LeaseNotFound) => RENEWED_TTL_IF_MISSING,
            Err(error) => return Err(error),
        };
        Ok(pb::LeaseKeepAliveResponse { header: self.shared.current_header(), id: lease.0, ttl })
    }

    pub(super) async fn lease_time_to_live(
        &self,
        request: pb::LeaseTimeToLiveRequest,
    ) -> Result<Reserved<pb::LeaseTimeToLiveResponse>, Error> {
        let lease = LeaseId(request.id);
        let state = self.shared.linearizable_state().await?;
        // Any user may ask for the time. Listing the keys needs permission to read them.
        self.authorize_in(&state, |permit| {
            if request.keys {
                permit.check_lease(Access::Read, lease, &state.view)
            } else {
                Ok(())
            }
        })?;

        let header = self.shared.header(state.view.revision());
        let mut message = pb::LeaseTimeToLiveResponse { header, id: lease.0, ..Default::default() };
        match self.shared.request(Request::LeaseTime(lease)).await {
            Ok(Reply::Lease { granted, seconds_left }) => {
                message.ttl = seconds_left;
                message.granted_ttl = granted;
            }
            Ok(_) => return Err(unexpected_reply()),
            Err(Error::LeaseNotFound) => {
                message.ttl = REMAINING_TTL_IF_MISSING;
                return Ok(message.into());
            }
            Err(error) => return Err(error),
        }
        if !request.keys {
            return Ok(message.into());
        }

        let mut size = kv::ResponseSize::default();
        for key in state.view.leased_keys(lease) {
            size.add_key(key, 0);
        }
        let reservation = self.reserve(size).await?;
        message.keys = state.view.leased_keys(lease).map(Bytes::copy_from_slice).collect();
        Ok(Reserved { message, reservation })
    }

    /// Lists every lease. The caller must be allowed to read the keys of all of them.
    pub(super) async fn lease_leases(&self, _: pb::LeaseLeasesRequest) -> Result<pb::LeaseLeasesResponse, Error> {
        let Reply::Leases(ids) = self.shared.request(Request::Leases).await? else {
            return Err(unexpected_reply());
        };
        let state = self.shared.state();
        self.authorize_in(&state, |permit| {
            ids.iter().try_for_each(|id| permit.check_lease(Access::Read, *id, &state.view))
        })?;
        let leases = ids.into_iter().map(|id| pb::LeaseStatus { id: id.0 }).collect();
        Ok(pb::LeaseLeasesResponse { header: self.shared.header(state.view.revision()), leases })
    }
}

/// A positive ID, like those that etcd chooses.
fn random_lease_id() -> LeaseId {
    LeaseId((random::id() >> 1).max(1) as i64)
}
