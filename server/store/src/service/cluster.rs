//! The Cluster service, and moving the lead.

use keelson_api::{Error, pb};
use keelson_member::state::{Cluster, MemberRecord};
use keelson_member::{Op, Reply, Request};
use keelson_raft::MemberId;
use keelson_settings::Url;

use super::{Session, unexpected};
use crate::random_id;

const MAX_PEER_URLS: usize = 16;

fn peer_urls(texts: &[String]) -> Result<Vec<String>, Error> {
    let urls = texts
        .iter()
        .map(|text| text.parse::<Url>().ok().map(|url| url.to_string()))
        .collect::<Option<Vec<_>>>();
    urls.filter(|urls| (1..=MAX_PEER_URLS).contains(&urls.len())).ok_or(Error::BadMemberUrls)
}

fn listed(cluster: &Cluster) -> Vec<pb::Member> {
    cluster.members.values().map(pb::Member::from).collect()
}

impl Session {
    async fn change_members(&self, op: Op) -> Result<(Option<pb::ResponseHeader>, Vec<pb::Member>), Error> {
        let Reply::Members(cluster) = self.write(op).await? else {
            return unexpected();
        };
        Ok((self.shared.current_header(), listed(&cluster)))
    }

    pub(super) async fn member_add(&self, request: pb::MemberAddRequest) -> Result<pb::MemberAddResponse, Error> {
        self.check_size(&request)?;
        let id = random_id();
        let mut peer_urls = peer_urls(&request.peer_ur_ls)?;
        peer_urls.sort();
        let record = MemberRecord { id, peer_urls, learner: request.is_learner, ..MemberRecord::default() };
        let member = Some(pb::Member::from(&record));
        if self.shared.settings.strict_reconfig && self.shared.state().stats.leader.is_none() {
            // Left to wait, it might take effect long after its caller had given up.
            return self.authorize(|permit| permit.check_root()).await.and(Err(Error::Unhealthy));
        }
        let (header, members) = self.change_members(Op::AddMember(record)).await?;
        Ok(pb::MemberAddResponse { header, member, members })
    }

    pub(super) async fn member_remove(
        &self,
        request: pb::MemberRemoveRequest,
    ) -> Result<pb::MemberRemoveResponse, Error> {
        let (header, members) = self.change_members(Op::RemoveMember(request.id)).await?;
        Ok(pb::MemberRemoveResponse { header, members })
    }

    pub(super) async fn member_update(
        &self,
        request: pb::MemberUpdateRequest,
    ) -> Result<pb::MemberUpdateResponse, Error> {
        self.check_size(&request)?;
        let update = pb::MemberUpdateRequest { id: request.id, peer_ur_ls: peer_urls(&request.peer_ur_ls)? };
        let (header, members) = self.change_members(Op::UpdateMember(update)).await?;
        Ok(pb::MemberUpdateResponse { header, members })
    }

    pub(super) async fn member_promote(
        &self,
        request: pb::MemberPromoteRequest,
    ) -> Result<pb::MemberPromoteResponse, Error> {
        let (header, members) = self.change_members(Op::PromoteMember(request.id)).await?;
        Ok(pb::MemberPromoteResponse { header, members })
    }

    pub(super) async fn member_list(&self, request: pb::MemberListRequest) -> Result<pb::MemberListResponse, Error> {
        self.authorize(|_| Ok(())).await?;
        let state = if request.linearizable {
            self.shared.linearizable().await?
        } else {
            self.shared.state()
        };
        Ok(pb::MemberListResponse {
            header: self.shared.header(state.view.revision()),
            members: listed(&state.cluster),
        })
    }

    pub(super) async fn move_leader(&self, request: pb::MoveLeaderRequest) -> Result<pb::MoveLeaderResponse, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        self.shared.ask(Request::MoveLeader(Some(MemberId(request.target_id)))).await?;
        Ok(pb::MoveLeaderResponse::default())
    }
}
