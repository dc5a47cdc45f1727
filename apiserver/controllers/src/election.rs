//! Leader election on a Lease, by the same rules as client-go, so either can compete with the other.
//!
//! Clocks are never compared. A candidate takes over when it has seen the Lease unchanged for its whole duration, and
//! a leader stops when it has not renewed for a shorter time.

use std::time::Duration;

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::{self, Client, JSON, Result};

const ROOT: &str = "/apis/coordination.k8s.io/v1";
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);
const RELEASE_PATIENCE: Duration = Duration::from_secs(5);
/// A retry may come this much later than its period.
const JITTER: f64 = 1.2;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "election")]
pub struct Flags {
    /// Act only while holding a Lease, so that several copies can run
    #[arg(long, default_value = "true", default_missing_value = "true", num_args = 0..=1, require_equals = true)]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), value_name = "BOOL")]
    pub leader_elect: bool,
    /// How long others wait for a silent leader
    #[arg(long, default_value = "15s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    leader_elect_lease_duration: Duration,
    /// How long a leader that cannot renew goes on acting
    #[arg(long, default_value = "10s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    leader_elect_renew_deadline: Duration,
    /// How often the Lease is renewed, or tried for
    #[arg(long, default_value = "2s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    leader_elect_retry_period: Duration,
    /// The Lease's name
    #[arg(long, default_value = "keelson-controllers", value_name = "NAME")]
    leader_elect_resource_name: String,
    /// The Lease's namespace
    #[arg(long, default_value = "kube-system", value_name = "NAMESPACE")]
    leader_elect_resource_namespace: String,
    /// The kind of lock
    #[arg(long, default_value = "leases", value_parser = ["leases"], value_name = "KIND")]
    leader_elect_resource_lock: String,
}

pub struct Candidate {
    client: Client,
    flags: Flags,
    identity: String,
    /// The Lease's spec, and when it was first seen so.
    seen: (Value, Instant),
    /// When the last write that made us the holder was begun.
    renewed: Instant,
}

impl Flags {
    pub fn check(&self) -> std::result::Result<(), &'static str> {
        let lease = self.leader_elect_lease_duration;
        let renew = self.leader_elect_renew_deadline;
        let retry = self.leader_elect_retry_period;
        if lease > MAX_DURATION {
            Err("--leader-elect-lease-duration must be at most 24h")
        } else if lease <= renew {
            Err("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline")
        } else if retry.is_zero() || renew.div_f64(JITTER) <= retry {
            Err("--leader-elect-retry-period must be above zero, and 1.2 times it below --leader-elect-renew-deadline")
        } else {
            Ok(())
        }
    }
}

impl Candidate {
    pub fn new(client: Client, flags: Flags) -> Self {
        let host = hostname::get().unwrap_or_default().to_string_lossy().into_owned();
        let identity = format!("{host}_{}", uuid::Uuid::new_v4());
        let now = Instant::now();
        Self { client, flags, identity, seen: (Value::Null, now), renewed: now }
    }

    /// Completes when we are the leader.
    pub async fn acquire(&mut self) {
        tracing::info!(identity = ?self.identity, "waiting for the lease");
        while !timeout(self.flags.leader_elect_renew_deadline, self.claim())
            .await
            .is_ok_and(|held| held == Some(true))
        {
            sleep(self.flags.leader_elect_retry_period.mul_f64(1.0 + fastrand::f64() * (JITTER - 1.0))).await;
        }
        tracing::info!(identity = ?self.identity, "leading");
    }

    /// Completes when we are no longer the leader.
    pub async fn keep(&mut self) {
        loop {
            let deadline = self.renewed + self.flags.leader_elect_renew_deadline;
            let renew = async {
                sleep(self.flags.leader_elect_retry_period).await;
                self.claim().await
            };
            if matches!(timeout_at(deadline, renew).await, Err(_) | Ok(Some(false))) {
                return;
            }
        }
    }

    /// Lets the next candidate in at once, if the Lease is ours.
    pub async fn release(&self) {
        let release = || async {
            if let Some(mut lease) = self.client.get(&self.path(true), JSON).await?
                && lease["spec"]["holderIdentity"] == self.identity
            {
                lease["spec"].set("holderIdentity", "");
                lease["spec"].set("leaseDurationSeconds", 1);
                self.client.replace(&self.path(true), &lease).await?;
            }
            Result::Ok(())
        };
        // A renewal that was under way may still land, and make the first try conflict.
        let twice = async { if release().await.is_ok() { Ok(()) } else { release().await } };
        if !matches!(timeout(self.flags.leader_elect_renew_deadline.min(RELEASE_PATIENCE), twice).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease, which will expire by itself");
        }
    }

    /// Whether we hold the Lease now. `None` if that cannot be told.
    async fn claim(&mut self) -> Option<bool> {
        let held = self.try_claim().await;
        if let Some(failure) = held.as_ref().err().filter(|failure| !failure.is(409)) {
            tracing::warn!(error = ?failure.to_string(), "cannot read or write the lease");
        }
        held.ok()
    }

    async fn try_claim(&mut self) -> Result<bool> {
        let began = Instant::now();
        let found = self.client.get(&self.path(true), JSON).await?;
        let exists = found.is_some();
        let name = &self.flags.leader_elect_resource_name;
        let mut lease = found.unwrap_or_else(
            || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}),
        );
        let mut spec = lease.take_field("spec");
        if spec != self.seen.0 {
            self.seen = (spec.clone(), Instant::now());
        }
        let now = Time::now().micro_text();
        if spec["holderIdentity"] != self.identity {
            let term = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default());
            if !spec["holderIdentity"].text().is_empty() && self.seen.1.elapsed() < term {
                return Ok(false);
            }
            let transitions = spec["leaseTransitions"].number().saturating_add(exists.into()).min(i32::MAX.into());
            spec = json!({"holderIdentity": self.identity, "acquireTime": now, "leaseTransitions": transitions});
        }
        spec.set("renewTime", now);
        spec.set("leaseDurationSeconds", self.flags.leader_elect_lease_duration.as_secs_f64().ceil() as i64);
        lease.set("spec", spec);
        match exists {
            true => self.client.replace(&self.path(true), &lease).await?,
            false => self.client.create(&self.path(false), &lease).await?,
        };
        self.renewed = began;
        Ok(true)
    }

    fn path(&self, named: bool) -> String {
        let name = if named {
            self.flags.leader_elect_resource_name.as_str()
        } else {
            ""
        };
        api::path(ROOT, &self.flags.leader_elect_resource_namespace, "leases", name)
    }
}
