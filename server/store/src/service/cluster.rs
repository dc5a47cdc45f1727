//! The Cluster service, and Maintenance's MoveLeader.
//!
//! Only the form of a request is checked here. The member decides whether a change is allowed and safe.

use keelson_api::{Error, pb};
use keelson_member::state::{Cluster, MemberRecord};
use keelson_member::{Op, Reply, Request};
use keelson_raft::MemberId;
use keelson_settings::Url;

use super::{Session, unexpected_reply};
use crate::random;

const MAX_PEER_URLS: usize = 16;

/// Checks a member's peer URLs, and writes each in the form in which URLs are compared.
fn normalize_peer_urls(texts: &[String]) -> Result<Vec<String>, Error> {
    if texts.is_empty() || texts.len() > MAX_PEER_URLS {
        return Err(Error::BadMemberUrls);
    }
    let normalize = |text: &String| text.parse::<Url>().map(|url| url.to_string());
    texts.iter().map(normalize).collect::<Result<_, _>>().map_err(|_| Error::BadMemberUrls)
}

fn to_members(cluster: &Cluster) -> Vec<pb::Member> {
    cluster.members.values().map(pb::Member::from).collect()
}

impl Session {
    /// Applies a change of the membership, and returns the members after it.
    async fn change_members(&self, op: Op) -> Result<Vec<pb::Member>, Error> {
        let Reply::Members(cluster) = self.write(op).await? else {
            return Err(unexpected_reply());
        };
        Ok(to_members(&cluster))
    }

    pub(super) async fn member_add(&self, request: pb::MemberAddRequest) -> Result<pb::MemberAddResponse, Error> {
        self.check_size(&request)?;
        let id = random::id();
        let mut peer_urls = normalize_peer_urls(&request.peer_ur_ls)?;
        peer_urls.sort();
        let record = MemberRecord { id, peer_urls, learner: request.is_learner, ..MemberRecord::default() };
        let member = Some(pb::Member::from(&record));

        // If the addition waited for a leader, it might take effect long after its caller had given up.
        if self.shared.settings.strict_reconfig && !self.shared.has_leader() {
            self.require_root().await?;
            return Err(Error::Unhealthy);
        }
        let members = self.change_members(Op::AddMember(record)).await?;
        Ok(pb::MemberAddResponse { header: self.shared.current_header(), member, members })
    }

    pub(super) async fn member_remove(
        &self,
        request: pb::MemberRemoveRequest,
    ) -> Result<pb::MemberRemoveResponse, Error> {
        let members = self.change_members(Op::RemoveMember(request.id)).await?;
        Ok(pb::MemberRemoveResponse { header: self.shared.current_header(), members })
    }

    pub(super) async fn member_update(
        &self,
        request: pb::MemberUpdateRequest,
    ) -> Result<pb::MemberUpdateResponse, Error> {
        self.check_size(&request)?;
        let update = pb::MemberUpdateRequest { id: request.id, peer_ur_ls: normalize_peer_urls(&request.peer_ur_ls)? };
        let members = self.change_members(Op::UpdateMember(update)).await?;
        Ok(pb::MemberUpdateResponse { header: self.shared.current_header(), members })
    }

    pub(super) async fn member_promote(
        &self,
        request: pb::MemberPromoteRequest,
    ) -> Result<pb::MemberPromoteResponse, Error> {
        let members = self.change_members(Op::PromoteMember(request.id)).await?;
        Ok(pb::MemberPromoteResponse { header: self.shared.current_header(), members })
    }

    pub(super) async fn member_list(&self, request: pb::MemberListRequest) -> Result<pb::MemberListResponse, Error> {
        self.require_user().await?;
        let state = if request.linearizable {
            self.shared.linearizable_state().await?
        } else {
            self.shared.state()
        };
        Ok(pb::MemberListResponse {
            header: self.shared.header(state.view.revision()),
            members: to_members(&state.cluster),
        })
    }

    pub(super) async fn move_leader(&self, request: pb::MoveLeaderRequest) -> Result<pb::MoveLeaderResponse, Error> {
        self.require_root().await?;
        self.shared.request(Request::MoveLeader(Some(MemberId(request.target_id)))).await?;
        Ok(pb::MoveLeaderResponse::default())
    }
}
