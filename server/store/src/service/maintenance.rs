//! The Maintenance service.

use aws_lc_rs::digest;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{Code, Error, pb};
use keelson_member::{Op, Reply, Request, kv};

use super::streams::from_blocking;
use super::{Session, unexpected};
use crate::shared::blocking;

/// Clients take messages of 4 MiB by default.
const BLOB_BYTES: usize = 1 << 20;
/// etcdctl takes a snapshot only if it is a multiple of this, followed by a SHA-256.
const SNAPSHOT_ALIGNMENT: u64 = 512;
/// A client may raise an alarm under any member id, and every checkpoint holds them all.
const MAX_ALARMS: usize = 1024;

/// As etcd prints one, in which a member id of zero is left out.
fn described(alarm: pb::AlarmMember) -> String {
    let member = if alarm.member_id == 0 {
        String::new()
    } else {
        format!("memberID:{} ", alarm.member_id)
    };
    format!("{member}alarm:{} ", alarm.alarm().as_str_name())
}

impl Session {
    pub async fn status(&self, _: pb::StatusRequest) -> Result<pb::StatusResponse, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        let state = self.shared.state();
        let stats = state.stats;
        let mut errors: Vec<String> = stats.leader.is_none().then(|| Error::NoLeader.to_string()).into_iter().collect();
        errors.extend(state.alarms.list().map(described));
        errors.extend(self.shared.damage().map(String::from));
        errors.extend(stats.disk_full.then(|| "the disk is full".into()));
        Ok(pb::StatusResponse {
            header: self.shared.header(state.view.revision()),
            version: crate::ETCD_VERSION.into(),
            db_size: stats.size as i64,
            leader: stats.leader.map_or(0, |leader| leader.0),
            raft_index: stats.commit.0,
            raft_term: stats.term.0,
            raft_applied_index: stats.applied.0,
            errors,
            db_size_in_use: stats.size_in_use as i64,
            is_learner: state.cluster.is_learner(self.shared.identity.member_id()),
            storage_version: crate::ETCD_CLUSTER_VERSION.into(),
            db_size_quota: self.shared.settings.quota_bytes as i64,
            downgrade_info: Some(pb::DowngradeInfo::default()),
        })
    }

    pub(crate) async fn alarm(&self, request: pb::AlarmRequest) -> Result<pb::AlarmResponse, Error> {
        let (Ok(action), Ok(kind)) = (AlarmAction::try_from(request.action), pb::AlarmType::try_from(request.alarm))
        else {
            return Err(Error::Other(Code::InvalidArgument, "there is no such alarm or action".into()));
        };
        let alarms = if action == AlarmAction::Get {
            let state = self.shared.linearizable().await?;
            self.check(&state, |_| Ok(()))?;
            state
                .alarms
                .list()
                .filter(|alarm| kind == pb::AlarmType::None || alarm.alarm() == kind)
                .collect()
        } else if action == AlarmAction::Activate && self.shared.state().alarms.list().count() >= MAX_ALARMS {
            return Err(Error::Other(Code::ResourceExhausted, format!("{MAX_ALARMS} alarms are raised already")));
        } else {
            let Reply::Alarms(alarms) = self.write(Op::Alarm(request)).await? else {
                return unexpected();
            };
            alarms
        };
        Ok(pb::AlarmResponse { header: self.shared.current_header(), alarms })
    }

    pub(super) async fn defragment(&self, _: pb::DefragmentRequest) -> Result<pb::DefragmentResponse, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        self.shared.ask(Request::Defragment).await?;
        Ok(pb::DefragmentResponse::default())
    }

    pub(super) async fn hash(&self, _: pb::HashRequest) -> Result<pb::HashResponse, Error> {
        let pb::HashKvResponse { header, hash, .. } = self.hash_kv(pb::HashKvRequest::default()).await?;
        Ok(pb::HashResponse { header, hash })
    }

    pub(crate) async fn hash_kv(&self, request: pb::HashKvRequest) -> Result<pb::HashKvResponse, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        let state = self.shared.state();
        let hash_revision = kv::check_revision(&state.view, request.revision)?;
        let header = self.shared.header(state.view.revision());
        let compact_revision = state.view.compacted().0;
        let hash = blocking(move || state.view.hash(hash_revision)).await?;
        Ok(pb::HashKvResponse { header, hash, compact_revision, hash_revision: hash_revision.0 })
    }

    pub(super) async fn downgrade(&self, _: pb::DowngradeRequest) -> Result<pb::DowngradeResponse, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        let reason = "Keelson has no etcd version to downgrade to; to move to etcd, use `keelctl snapshot export`";
        Err(Error::Other(Code::Unimplemented, reason.into()))
    }

    /// Waits until this member has every acknowledged write, and returns whether it does. A learner can tell too.
    async fn confirm_for_snapshot(&self, allow_stale: bool) -> Result<bool, Error> {
        let patience = if allow_stale {
            self.shared.settings.election
        } else {
            self.shared.request_timeout
        };
        let current = tokio::time::timeout(patience, self.shared.linearizable()).await.unwrap_or(Err(Error::Timeout));
        match current {
            Ok(state) => self.check(&state, |permit| permit.check_root()).map(|_| true),
            Err(_) if allow_stale => Ok(false),
            // Not `Unavailable`, after which etcdctl tries again for ever.
            Err(cause) => Err(Error::Other(
                Code::FailedPrecondition,
                format!(
                    "this member cannot confirm that it has every acknowledged write ({cause}); use another member, \
                     or `keelctl snapshot save --allow-stale` if the quorum is lost"
                ),
            )),
        }
    }

    /// The engine's snapshot, then zeros up to the alignment, then the SHA-256 of all that.
    pub(super) async fn snapshot(
        self,
        request: pb::SnapshotRequest,
    ) -> Result<BoxStream<'static, Result<pb::SnapshotResponse, Error>>, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        let confirmed = self.confirm_for_snapshot(request.allow_stale).await?;
        let estimate = self.shared.state().stats.size_in_use;
        let Reply::Backup(mut pieces) = self.shared.ask(Request::Backup).await? else {
            return unexpected();
        };
        let header = self.shared.header(pieces.meta().revision);
        let mut digest = Some(digest::Context::new(&digest::SHA256));
        let mut piece = Bytes::new();
        let mut sent = 0u64;
        Ok(from_blocking(std::iter::from_fn(move || {
            let response = |blob, remaining_bytes| {
                let version = crate::ETCD_CLUSTER_VERSION.into();
                Some(Ok(pb::SnapshotResponse { header, remaining_bytes, blob, version, confirmed }))
            };
            if piece.is_empty() {
                piece = match pieces.next() {
                    Some(Ok(piece)) => piece,
                    Some(Err(error)) => return Some(Err(self.shared.refusal(error))),
                    None => {
                        let mut digest = digest.take()?;
                        let padding = vec![0; (sent.next_multiple_of(SNAPSHOT_ALIGNMENT) - sent) as usize];
                        digest.update(&padding);
                        return response([&padding, digest.finish().as_ref()].concat().into(), 0);
                    }
                };
            }
            let blob = piece.split_to(piece.len().min(BLOB_BYTES));
            digest.as_mut()?.update(&blob);
            sent += blob.len() as u64;
            response(blob, estimate.saturating_sub(sent).max(1))
        })))
    }
}
