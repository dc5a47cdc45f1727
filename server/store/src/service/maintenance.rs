//! The Maintenance service: status, alarms, defragmentation, hashes and snapshots.
//!
//! Alarms are the cluster's. Every other method is about this member alone.

use aws_lc_rs::digest;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use keelson_api::pb::alarm_request::AlarmAction;
use keelson_api::{Code, Error, pb};
use keelson_member::{Op, Reply, Request, kv};

use super::streams::from_blocking;
use super::{Session, unexpected_reply};
use crate::shared::run_blocking;

/// The most bytes of a snapshot in one response. Clients take messages of up to 4 MiB by default.
const BLOB_BYTES: usize = 1 << 20;
/// etcdctl accepts a snapshot only if its length is a multiple of this, plus the length of a SHA-256.
const SNAPSHOT_ALIGNMENT: u64 = 512;
/// The most alarms at one time. A client may raise one under any member ID, and every checkpoint holds them all.
const MAX_ALARMS: usize = 1024;

/// An alarm as etcd prints it in a status, which leaves out a member ID of zero.
fn describe_alarm(alarm: pb::AlarmMember) -> String {
    let member = if alarm.member_id == 0 {
        String::new()
    } else {
        format!("memberID:{} ", alarm.member_id)
    };
    format!("{member}alarm:{} ", alarm.alarm().as_str_name())
}

impl Session {
    /// This member's own view of the cluster, its sizes and its troubles. No other member is asked.
    pub async fn status(&self, _: pb::StatusRequest) -> Result<pb::StatusResponse, Error> {
        self.require_root().await?;
        let state = self.shared.state();
        let stats = state.stats;

        let mut errors = Vec::new();
        if stats.leader.is_none() {
            errors.push(Error::NoLeader.to_string());
        }
        errors.extend(state.alarms.list().map(describe_alarm));
        errors.extend(self.shared.damage().map(String::from));
        if stats.disk_full {
            errors.push("the disk is full".into());
        }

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

    pub(super) async fn alarm(&self, request: pb::AlarmRequest) -> Result<pb::AlarmResponse, Error> {
        let invalid = |_| Error::Other(Code::InvalidArgument, "there is no such alarm or action".into());
        let action = AlarmAction::try_from(request.action).map_err(invalid)?;
        let alarm_type = pb::AlarmType::try_from(request.alarm).map_err(invalid)?;
        if action == AlarmAction::Activate && self.shared.state().alarms.list().count() >= MAX_ALARMS {
            return Err(Error::Other(Code::ResourceExhausted, format!("{MAX_ALARMS} alarms are raised already")));
        }

        let alarms = match action {
            AlarmAction::Get => self.list_alarms(alarm_type).await?,
            AlarmAction::Activate | AlarmAction::Deactivate => match self.write(Op::Alarm(request)).await? {
                Reply::Alarms(changed) => changed,
                _ => return Err(unexpected_reply()),
            },
        };
        Ok(pb::AlarmResponse { header: self.shared.current_header(), alarms })
    }

    /// The raised alarms of one type, or of all types for `AlarmType::None`.
    async fn list_alarms(&self, alarm_type: pb::AlarmType) -> Result<Vec<pb::AlarmMember>, Error> {
        let state = self.shared.linearizable_state().await?;
        self.authorize_in(&state, |_| Ok(()))?;
        let is_selected = |alarm: &pb::AlarmMember| alarm_type == pb::AlarmType::None || alarm.alarm() == alarm_type;
        Ok(state.alarms.list().filter(is_selected).collect())
    }

    pub(super) async fn defragment(&self, _: pb::DefragmentRequest) -> Result<pb::DefragmentResponse, Error> {
        self.require_root().await?;
        self.shared.request(Request::Defragment).await?;
        Ok(pb::DefragmentResponse::default())
    }

    pub(super) async fn hash(&self, _: pb::HashRequest) -> Result<pb::HashResponse, Error> {
        let pb::HashKvResponse { header, hash, .. } = self.hash_kv(pb::HashKvRequest::default()).await?;
        Ok(pb::HashResponse { header, hash })
    }

    pub(crate) async fn hash_kv(&self, request: pb::HashKvRequest) -> Result<pb::HashKvResponse, Error> {
        self.require_root().await?;
        let state = self.shared.state();
        let hash_revision = kv::check_revision(&state.view, request.revision)?;
        let header = self.shared.header(state.view.revision());
        let compact_revision = state.view.compacted().0;
        let hash = run_blocking(move || state.view.hash(hash_revision)).await?;
        Ok(pb::HashKvResponse { header, hash, compact_revision, hash_revision: hash_revision.0 })
    }

    pub(super) async fn downgrade(&self, _: pb::DowngradeRequest) -> Result<pb::DowngradeResponse, Error> {
        self.require_root().await?;
        let reason = "Keelson has no etcd version to downgrade to; to move to etcd, use `keelctl snapshot export`";
        Err(Error::Other(Code::Unimplemented, reason.into()))
    }

    /// Waits until this member has every acknowledged write, which a learner can confirm too. Returns false if that
    /// cannot be confirmed, and the request allows a stale snapshot.
    async fn confirm_up_to_date(&self, request: &pb::SnapshotRequest) -> Result<bool, Error> {
        let time_limit = if request.allow_stale {
            self.shared.settings.election
        } else {
            self.shared.request_timeout
        };
        let state = tokio::time::timeout(time_limit, self.shared.linearizable_state()).await;
        match state.unwrap_or(Err(Error::Timeout)) {
            Ok(state) => {
                self.authorize_in(&state, |permit| permit.check_root())?;
                Ok(true)
            }
            Err(_) if request.allow_stale => Ok(false),
            // The code is not `Unavailable`, after which etcdctl would try again for ever.
            Err(cause) => Err(Error::Other(
                Code::FailedPrecondition,
                format!(
                    "this member cannot confirm that it has every acknowledged write ({cause}); use another member, \
                     or `keelctl snapshot save --allow-stale` if the quorum is lost"
                ),
            )),
        }
    }

    /// Streams a backup of this member.
    pub(super) async fn snapshot(
        self,
        request: pb::SnapshotRequest,
    ) -> Result<BoxStream<'static, Result<pb::SnapshotResponse, Error>>, Error> {
        self.require_root().await?;
        let confirmed = self.confirm_up_to_date(&request).await?;
        let estimated_bytes = self.shared.state().stats.size_in_use;
        let Reply::Backup(pieces) = self.shared.request(Request::Backup).await? else {
            return Err(unexpected_reply());
        };

        let header = self.shared.header(pieces.meta().revision);
        let responses = SnapshotBlobs::new(pieces, estimated_bytes).map(move |next| {
            let Blob { bytes, remaining_bytes } = next.map_err(|error| self.shared.handle_read_failure(error))?;
            let version = crate::ETCD_CLUSTER_VERSION.into();
            Ok(pb::SnapshotResponse { header, remaining_bytes, blob: bytes, version, confirmed })
        });
        Ok(from_blocking(responses))
    }
}

/// The bytes of a backup's file, in blobs: the engine's snapshot, then zeros up to [`SNAPSHOT_ALIGNMENT`], and then the
/// SHA-256 of all that.
struct SnapshotBlobs<P> {
    /// The engine's snapshot, in pieces of any size.
    pieces: P,
    /// What is left of the current piece.
    piece: Bytes,
    /// Covers all that has been given out. `None` after the last blob.
    digest: Option<digest::Context>,
    sent_bytes: u64,
    estimated_bytes: u64,
}

struct Blob {
    bytes: Bytes,
    /// Zero after the last blob. Before that it is an estimate, and never zero.
    remaining_bytes: u64,
}

impl<P> SnapshotBlobs<P> {
    fn new(pieces: P, estimated_bytes: u64) -> Self {
        let digest = Some(digest::Context::new(&digest::SHA256));
        Self { pieces, piece: Bytes::new(), digest, sent_bytes: 0, estimated_bytes }
    }

    /// The padding and the SHA-256, or `None` if they have been given out already.
    fn last_blob(&mut self) -> Option<Blob> {
        let mut digest = self.digest.take()?;
        let padding_len = self.sent_bytes.next_multiple_of(SNAPSHOT_ALIGNMENT) - self.sent_bytes;
        let mut bytes = vec![0; padding_len as usize];
        digest.update(&bytes);
        bytes.extend_from_slice(digest.finish().as_ref());
        Some(Blob { bytes: bytes.into(), remaining_bytes: 0 })
    }
}

impl<P: Iterator<Item = Result<Bytes, keelson_engine::Error>>> Iterator for SnapshotBlobs<P> {
    type Item = Result<Blob, keelson_engine::Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.piece.is_empty() {
            self.piece = match self.pieces.next() {
                Some(Ok(piece)) => piece,
                Some(Err(error)) => return Some(Err(error)),
                None => return self.last_blob().map(Ok),
            };
        }
        let bytes = self.piece.split_to(self.piece.len().min(BLOB_BYTES));
        self.digest.as_mut()?.update(&bytes);
        self.sent_bytes += bytes.len() as u64;
        let remaining_bytes = self.estimated_bytes.saturating_sub(self.sent_bytes).max(1);
        Some(Ok(Blob { bytes, remaining_bytes }))
    }
}
