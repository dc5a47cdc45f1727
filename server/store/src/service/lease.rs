//! The Lease service.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, TryStreamExt};
use keelson_api::{Error, pb};
use keelson_engine::LeaseId;
use keelson_member::state::{Access, MAX_LEASE_SECONDS};
use keelson_member::{Op, Reply, Request, kv};

use super::responses::Reserved;
use super::{Session, unexpected};
use crate::random_id;

/// Renewals in flight for one stream, so that many leases share a sync.
const RENEWALS_AT_ONCE: usize = 256;

impl Session {
    pub async fn lease_grant(&self, request: pb::LeaseGrantRequest) -> Result<pb::LeaseGrantResponse, Error> {
        if request.ttl > MAX_LEASE_SECONDS {
            return Err(Error::LeaseTtlTooLarge);
        }
        // A lease must be able to outlast an election.
        let shortest = (self.shared.settings.election.as_millis() as u64 * 3 / 2).div_ceil(1000) as i64;
        let id = if request.id == 0 {
            (random_id() >> 1).max(1) as i64
        } else {
            request.id
        };
        let grant = pb::LeaseGrantRequest { id, ttl: request.ttl.max(shortest) };
        let Reply::Done { revision } = self.write(Op::Grant(grant)).await? else {
            return unexpected();
        };
        Ok(pb::LeaseGrantResponse { header: self.shared.header(revision), id, ttl: grant.ttl, error: String::new() })
    }

    pub(super) async fn lease_revoke(&self, request: pb::LeaseRevokeRequest) -> Result<pb::LeaseRevokeResponse, Error> {
        let Reply::Done { revision } = self.write(Op::Revoke(request.id)).await? else {
            return unexpected();
        };
        Ok(pb::LeaseRevokeResponse { header: self.shared.header(revision) })
    }

    pub(super) fn lease_keep_alive(
        self,
        requests: BoxStream<'static, Result<pb::LeaseKeepAliveRequest, Error>>,
    ) -> impl Stream<Item = Result<pb::LeaseKeepAliveResponse, Error>> {
        requests.map_ok(move |request| self.clone().renew(request.id)).try_buffered(RENEWALS_AT_ONCE)
    }

    async fn renew(self, id: i64) -> Result<pb::LeaseKeepAliveResponse, Error> {
        let ttl = match self.write(Op::Renew(id)).await {
            Ok(Reply::Lease { granted, .. }) => granted,
            Err(Error::LeaseNotFound) => 0,
            other => return other.and(unexpected()),
        };
        Ok(pb::LeaseKeepAliveResponse { header: self.shared.current_header(), id, ttl })
    }

    pub(super) async fn lease_time_to_live(
        &self,
        pb::LeaseTimeToLiveRequest { id, keys }: pb::LeaseTimeToLiveRequest,
    ) -> Result<Reserved<pb::LeaseTimeToLiveResponse>, Error> {
        let lease = LeaseId(id);
        let state = self.shared.linearizable().await?;
        self.check(&state, |permit| {
            if keys {
                permit.check_lease(Access::Read, lease, &state.view)
            } else {
                Ok(())
            }
        })?;
        let header = self.shared.header(state.view.revision());
        match self.shared.ask(Request::LeaseTime(lease)).await {
            Ok(Reply::Lease { granted, seconds_left }) => {
                let mut message =
                    pb::LeaseTimeToLiveResponse { header, id, ttl: seconds_left, granted_ttl: granted, keys: vec![] };
                let mut room = None;
                if keys {
                    let mut size = kv::ResponseSize::default();
                    for key in state.view.leased_keys(lease) {
                        size.add_key(key, 0);
                    }
                    room = self.reserve(size).await?;
                    message.keys = state.view.leased_keys(lease).map(Bytes::copy_from_slice).collect();
                }
                Ok(Reserved { message, room })
            }
            Err(Error::LeaseNotFound) => {
                Ok(pb::LeaseTimeToLiveResponse { header, id, ttl: -1, ..Default::default() }.into())
            }
            other => other.and(unexpected()),
        }
    }

    pub(super) async fn lease_leases(&self, _: pb::LeaseLeasesRequest) -> Result<pb::LeaseLeasesResponse, Error> {
        let Reply::Leases(ids) = self.shared.ask(Request::Leases).await? else {
            return unexpected();
        };
        let state = self.shared.state();
        self.check(&state, |permit| ids.iter().try_for_each(|id| permit.check_lease(Access::Read, *id, &state.view)))?;
        let leases = ids.into_iter().map(|id| pb::LeaseStatus { id: id.0 }).collect();
        Ok(pb::LeaseLeasesResponse { header: self.shared.header(state.view.revision()), leases })
    }
}
