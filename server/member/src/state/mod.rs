//! The replicated state other than keys: members, alarms, leases and users.
//!
//! Only applying an entry or installing a snapshot changes it. Every checkpoint and snapshot holds all of it, as a
//! [`SavedState`]. The field numbers of the protobuf messages here are part of the stored format.

mod alarms;
mod auth;
mod cluster;
mod leases;
mod permit;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_api::pb::AlarmMember;
use prost::Message;

pub use self::alarms::Alarms;
pub use self::auth::{Auth, SavedAuth, SavedRole, SavedUser};
pub(crate) use self::cluster::check_learner_is_ready;
pub use self::cluster::{Cluster, MemberRecord};
pub(crate) use self::leases::Leases;
pub use self::leases::{MAX_LEASE_SECONDS, SavedLease};
pub use self::permit::{Access, Permit};

/// The state in memory. The parts that readers need are shared with them, and are copied when they change.
pub(crate) struct State {
    pub cluster: Arc<Cluster>,
    pub alarms: Arc<Alarms>,
    pub auth: Arc<Auth>,
    pub leases: Leases,
}

/// The state as a checkpoint or a snapshot holds it.
#[derive(Clone, PartialEq, Message)]
pub struct SavedState {
    /// The members.
    #[prost(message, required, tag = 1)]
    pub cluster: Cluster,
    /// The alarms that are raised.
    #[prost(message, repeated, tag = 2)]
    pub alarms: Vec<AlarmMember>,
    /// The leases, without their deadlines, which each member keeps for itself.
    #[prost(message, repeated, tag = 3)]
    pub leases: Vec<SavedLease>,
    /// The users and roles.
    #[prost(message, required, tag = 4)]
    pub auth: SavedAuth,
}

impl State {
    /// Decodes a [`SavedState`]. Every lease gets its whole TTL again, counted from `lease_clock`.
    pub fn decode(bytes: Bytes, lease_clock: Duration) -> Option<Self> {
        let saved = SavedState::decode(bytes).ok()?;
        Some(Self {
            cluster: Arc::new(saved.cluster),
            alarms: Arc::new(Alarms::new(&saved.alarms)),
            auth: Arc::new(Auth::new(saved.auth)),
            leases: Leases::new(saved.leases, lease_clock),
        })
    }

    pub fn encode(&self) -> Bytes {
        self.to_saved().encode_to_vec().into()
    }

    pub fn to_saved(&self) -> SavedState {
        SavedState {
            cluster: Cluster::clone(&self.cluster),
            alarms: self.alarms.list().collect(),
            leases: self.leases.iter().collect(),
            auth: self.auth.saved().clone(),
        }
    }
}
