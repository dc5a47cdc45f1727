//! Leader election on a Lease, by the same rules as client-go, so that either can compete with the other.
//!
//! The clocks of different machines are never compared. A candidate takes over when it has seen the Lease unchanged for
//! the Lease's whole duration. A leader stops when it has failed to renew for the renew deadline, which is shorter.

use std::time::Duration;

use clap::ArgAction;
use http::StatusCode;
use keelson_model::ValueExt;
use keelson_model::time::Time;
use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::client::{Client, JSON, Result};
use crate::paths;

const COORDINATION: &str = "/apis/coordination.k8s.io/v1";
const MAX_LEASE_DURATION: Duration = Duration::from_secs(24 * 3600);
/// The longest that a shutdown waits for the Lease to be released.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
/// A candidate's pause between attempts is up to this many times the retry period.
const JITTER_FACTOR: f64 = 1.2;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "election")]
pub struct Flags {
    /// Run the controllers only while holding a Lease, so that several copies can be started and one is active
    #[arg(long, switch(), default_value = "true", action = ArgAction::Set)]
    pub leader_elect: bool,
    /// How long the other copies wait for a leader to renew its Lease before one of them takes over
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", default_value = "15s")]
    leader_elect_lease_duration: Duration,
    /// How long a leader keeps trying to renew its Lease before it gives up and exits
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", default_value = "10s")]
    leader_elect_renew_deadline: Duration,
    /// The pause between attempts to acquire or renew the Lease
    #[arg(long, value_parser = parse_duration, value_name = "DURATION", default_value = "2s")]
    leader_elect_retry_period: Duration,
    /// The name of the Lease
    #[arg(long, default_value = "keelson-controllers", value_name = "NAME")]
    leader_elect_resource_name: String,
    /// The namespace of the Lease
    #[arg(long, default_value = "kube-system", value_name = "NAMESPACE")]
    leader_elect_resource_namespace: String,
    /// The kind of object that is used as the lock
    #[arg(long, default_value = "leases", value_parser = ["leases"], value_name = "KIND")]
    leader_elect_resource_lock: String,
}

/// Durations with which leader election would not be safe.
#[derive(Debug, thiserror::Error)]
pub enum FlagError {
    #[error("--leader-elect-lease-duration must be at most 24h")]
    LeaseTooLong,
    #[error("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline")]
    LeaseTooShort,
    #[error("--leader-elect-retry-period must be above zero, and 1.2 times it below --leader-elect-renew-deadline")]
    RetryPeriod,
}

impl Flags {
    pub fn validate(&self) -> std::result::Result<(), FlagError> {
        let lease_duration = self.leader_elect_lease_duration;
        let renew_deadline = self.leader_elect_renew_deadline;
        let retry_period = self.leader_elect_retry_period;
        if lease_duration > MAX_LEASE_DURATION {
            Err(FlagError::LeaseTooLong)
        } else if lease_duration <= renew_deadline {
            Err(FlagError::LeaseTooShort)
        } else if retry_period.is_zero() || renew_deadline.div_f64(JITTER_FACTOR) <= retry_period {
            Err(FlagError::RetryPeriod)
        } else {
            Ok(())
        }
    }
}

/// This process's part in the election.
pub struct LeaderElector {
    client: Client,
    flags: Flags,
    /// What this process writes as `holderIdentity`.
    identity: String,
    /// The Lease's spec as it was last read.
    observed_spec: Value,
    /// When a read first gave `observed_spec`.
    observed_at: Instant,
    /// When the last successful attempt to acquire or renew began. The deadline counts from before the write, to be
    /// safe.
    renewed_at: Instant,
}

/// The result of one attempt to acquire or renew the Lease.
#[derive(PartialEq)]
enum Attempt {
    Leading,
    HeldByAnother,
    /// A request failed, so the holder is not known.
    Failed,
}

impl LeaderElector {
    pub fn new(client: Client, flags: Flags) -> Self {
        let host = hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        let now = Instant::now();
        Self { client, flags, identity, observed_spec: Value::Null, observed_at: now, renewed_at: now }
    }

    /// Returns once this process is the leader.
    pub async fn acquire(&mut self) {
        tracing::info!(identity = ?self.identity, "waiting for the lease");
        while timeout(self.flags.leader_elect_renew_deadline, self.attempt()).await != Ok(Attempt::Leading) {
            let jitter = 1.0 + fastrand::f64() * (JITTER_FACTOR - 1.0);
            sleep(self.flags.leader_elect_retry_period.mul_f64(jitter)).await;
        }
        tracing::info!(identity = ?self.identity, "leading");
    }

    /// Renews the Lease again and again. Returns once this process must stop leading.
    pub async fn renew_until_lost(&mut self) {
        loop {
            let deadline = self.renewed_at + self.flags.leader_elect_renew_deadline;
            let renewal = async {
                sleep(self.flags.leader_elect_retry_period).await;
                self.attempt().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Attempt::Leading | Attempt::Failed) => {}
                Ok(Attempt::HeldByAnother) | Err(_) => return,
            }
        }
    }

    /// Gives up the Lease if this process holds it, so that the next candidate need not wait for it to expire.
    pub async fn release(&self) {
        // A renewal that was under way may still arrive, and make the first try conflict.
        let try_twice = async { self.try_release().await.is_ok() || self.try_release().await.is_ok() };
        let time_limit = self.flags.leader_elect_renew_deadline.min(RELEASE_TIMEOUT);
        if timeout(time_limit, try_twice).await != Ok(true) {
            tracing::warn!("cannot release the lease, which will expire by itself");
        }
    }

    async fn try_release(&self) -> Result<()> {
        if let Some(mut lease) = self.client.get(&self.lease_path(), JSON).await?
            && lease["spec"]["holderIdentity"] == self.identity
        {
            lease["spec"].set("holderIdentity", "");
            lease["spec"].set("leaseDurationSeconds", 1);
            self.client.replace(&self.lease_path(), &lease).await?;
        }
        Ok(())
    }

    async fn attempt(&mut self) -> Attempt {
        self.acquire_or_renew().await.unwrap_or_else(|failure| {
            // A conflict only means that another candidate wrote first.
            if !failure.has_code(StatusCode::CONFLICT) {
                tracing::warn!(error = ?failure.to_string(), "cannot read or write the lease");
            }
            Attempt::Failed
        })
    }

    async fn acquire_or_renew(&mut self) -> Result<Attempt> {
        let began = Instant::now();
        let stored = self.client.get(&self.lease_path(), JSON).await?;
        let exists = stored.is_some();
        let mut lease = stored.unwrap_or_else(|| self.empty_lease());
        let mut spec = lease.take_field("spec");
        if spec != self.observed_spec {
            self.observed_spec = spec.clone();
            self.observed_at = Instant::now();
        }

        let now = Time::now().micro_text();
        if spec["holderIdentity"] != self.identity {
            let lease_duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default());
            let has_holder = !spec["holderIdentity"].text().is_empty();
            if has_holder && self.observed_at.elapsed() < lease_duration {
                return Ok(Attempt::HeldByAnother);
            }
            // The first holder of a new Lease is no transition. The field has 32 bits.
            let transitions = spec["leaseTransitions"].number().saturating_add(exists.into()).min(i32::MAX.into());
            spec = json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions});
        }
        spec.set("renewTime", now);
        spec.set("leaseDurationSeconds", self.flags.leader_elect_lease_duration.as_secs_f64().ceil() as i64);
        lease.set("spec", spec);

        if exists {
            self.client.replace(&self.lease_path(), &lease).await?;
        } else {
            let leases = paths::collection(COORDINATION, &self.flags.leader_elect_resource_namespace, "leases");
            self.client.create(&leases, &lease).await?;
        }
        self.renewed_at = began;
        Ok(Attempt::Leading)
    }

    fn empty_lease(&self) -> Value {
        let name = &self.flags.leader_elect_resource_name;
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}})
    }

    fn lease_path(&self) -> String {
        let namespace = &self.flags.leader_elect_resource_namespace;
        paths::object(COORDINATION, namespace, "leases", &self.flags.leader_elect_resource_name)
    }
}
