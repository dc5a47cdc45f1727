//! The replicated state beside the keys: members, alarms, leases and users. The field numbers are stored format.

mod auth;
mod cluster;
mod leases;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub use auth::{Access, Auth, Permit, SavedAuth, SavedRole, SavedUser};
use bytes::Bytes;
pub use cluster::{Cluster, MemberRecord};
use keelson_api::pb::{AlarmMember, AlarmType};
use keelson_raft::MemberId;
pub(crate) use leases::Leases;
pub use leases::{MAX_LEASE_SECONDS, SavedLease};
use prost::Message;

/// As a checkpoint or a snapshot holds it.
#[derive(Clone, PartialEq, Message)]
pub struct SavedState {
    #[prost(message, required, tag = 1)]
    pub cluster: Cluster,
    #[prost(message, repeated, tag = 2)]
    pub alarms: Vec<AlarmMember>,
    #[prost(message, repeated, tag = 3)]
    pub leases: Vec<SavedLease>,
    #[prost(message, required, tag = 4)]
    pub auth: SavedAuth,
}

/// Each alarm's kind and member.
#[derive(Clone, Default)]
pub struct Alarms(pub(crate) BTreeSet<(i32, MemberId)>);

impl Alarms {
    pub fn has(&self, kind: AlarmType) -> bool {
        self.0.iter().any(|alarm| alarm.0 == kind as i32)
    }

    pub fn list(&self) -> impl Iterator<Item = AlarmMember> {
        self.0.iter().map(|&(alarm, member_id)| AlarmMember { member_id: member_id.0, alarm })
    }
}

/// The parts that readers need are shared, and copied when they change.
pub(crate) struct State {
    pub cluster: Arc<Cluster>,
    pub alarms: Arc<Alarms>,
    pub auth: Arc<Auth>,
    pub leases: Leases,
}

impl State {
    /// Every lease starts its whole time again, from `lease_clock`.
    pub fn load(bytes: Bytes, lease_clock: Duration) -> Option<Self> {
        let saved = SavedState::decode(bytes).ok()?;
        Some(Self {
            cluster: Arc::new(saved.cluster),
            alarms: Arc::new(Alarms(saved.alarms.iter().map(|each| (each.alarm, MemberId(each.member_id))).collect())),
            auth: Arc::new(Auth::new(saved.auth)),
            leases: Leases::new(saved.leases, lease_clock),
        })
    }

    pub fn saved(&self) -> SavedState {
        SavedState {
            cluster: Cluster::clone(&self.cluster),
            alarms: self.alarms.list().collect(),
            leases: self.leases.saved().collect(),
            auth: self.auth.saved().clone(),
        }
    }

    pub fn encode(&self) -> Bytes {
        self.saved().encode_to_vec().into()
    }
}
