//! ResourceQuota refuses the writes that a namespace's quotas have no room for, and charges the quotas for the rest.
//!
//! A charge is stored in the same transaction as its object, on condition that the quota is still as it was read. So
//! servers that race never exceed a quota, and a write that fails costs nothing. Only the quota controller lowers
//! usage.

mod limited;
mod request;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use keelson_kinds::quota::Usage;
use keelson_model::{Quantity, ValueExt};
use keelson_registry::Attempt;
use keelson_storage::{Entry, Resource};
use serde_json::Value;
use tokio::sync::Mutex;

use self::limited::{LimitedResources, Settings};
use self::request::QuotaRequest;
use super::{Result, forbid, lookup};
use crate::ConfigError;

/// Namespaces are spread over this many locks.
const LOCK_COUNT: usize = 64;

pub struct ResourceQuota {
    quotas: Arc<Resource>,
    limited: LimitedResources,
    /// One server's writes under a namespace's quotas take turns. Otherwise all but one would lose the race and start
    /// again.
    locks: [Arc<Mutex<()>>; LOCK_COUNT],
    hasher: RandomState,
}

impl ResourceQuota {
    pub fn new(quotas: Arc<Resource>, settings: Settings) -> std::result::Result<Self, ConfigError> {
        let limited = LimitedResources::new(settings)?;
        Ok(Self {
            quotas,
            limited,
            locks: std::array::from_fn(|_| Arc::default()),
            hasher: RandomState::new(),
        })
    }

    pub async fn charge(&self, attempt: &Attempt<'_>, object: &Value) -> Result {
        let Some(request) = QuotaRequest::of(attempt, object) else { return Ok(()) };
        let namespace = attempt.namespace;
        let is_dry_run = attempt.caller.dry_run;

        // The cache only says which quotas to read. Their specs count too, since a status may just have been filled in.
        let mut candidates = lookup::list_fresh(&self.quotas, namespace).await?;
        candidates.retain(|quota| request.is_limited_by(quota, "status") || request.is_limited_by(quota, "spec"));
        if candidates.is_empty() && self.limited.is_empty() {
            return Ok(());
        }
        if !candidates.is_empty() && !is_dry_run {
            // The lock is held until the transaction ends.
            let lock = &self.locks[self.hasher.hash_one(namespace) as usize % LOCK_COUNT];
            attempt.batch.hold(Arc::clone(lock).lock_owned().await);
        }

        let mut quotas = Vec::new();
        for candidate in candidates {
            if let Some(quota) = self.quotas.live(namespace, candidate.name()).await?
                && request.is_limited_by(&quota, "status")
            {
                quotas.push(quota);
            }
        }
        let new_totals = self.check(&request, &quotas)?;
        if is_dry_run {
            return Ok(());
        }

        for (entry, totals) in quotas.iter().zip(new_totals) {
            if totals.is_empty() {
                continue;
            }
            let mut quota = entry.object()?;
            for (name, total) in totals {
                quota["status"]["used"].set(&name, total);
            }
            attempt.batch.put(&self.quotas, entry.revision, quota).await?;
        }
        Ok(())
    }

    /// Checks that the write fits every quota. Returns for each quota the totals that change.
    fn check(&self, request: &QuotaRequest, quotas: &[Arc<Entry>]) -> Result<Vec<Usage>> {
        for quota in quotas {
            request.require_countable(quota)?;
        }
        let usage = request.usage()?;
        let increase = request.increase_of(&usage);
        if !increase.is_empty() || !quotas.iter().all(|quota| request.was_counted_by(quota)) {
            self.limited.require_covered(request, &usage, quotas)?;
        }

        let mut new_totals = Vec::new();
        for quota in quotas {
            // A quota into whose scope the object moves has counted none of it yet.
            let charge = if request.was_counted_by(quota) { &increase } else { &usage };
            new_totals.push(totals_after(quota, charge)?);
        }
        Ok(new_totals)
    }
}

/// Adds `charge` to what a quota has used, for the names that the quota limits. Fails if that exceeds a limit.
fn totals_after(quota: &Entry, charge: &Usage) -> Result<Usage> {
    let status = &quota.shared()["status"];
    let used = |name: &str| Quantity::of(&status["used"][name]);
    let hard = |name: &str| Quantity::of(&status["hard"][name]);

    let mut totals = Usage::new();
    let mut exceeded = Vec::new();
    for (name, amount) in charge {
        if status["hard"][name].is_null() {
            continue;
        }
        let total = used(name) + *amount;
        if total > hard(name) {
            exceeded.push(name.as_str());
        }
        totals.insert(name.clone(), total);
    }
    if exceeded.is_empty() {
        return Ok(totals);
    }
    forbid(format!(
        "exceeded quota: {}, requested: {}, used: {}, limited: {}",
        quota.name(),
        list_amounts(&exceeded, |name| charge[name]),
        list_amounts(&exceeded, used),
        list_amounts(&exceeded, hard),
    ))
}

fn list_amounts(names: &[&str], amount_of: impl Fn(&str) -> Quantity) -> String {
    let items: Vec<_> = names.iter().map(|name| format!("{name}={}", amount_of(name))).collect();
    items.join(",")
}
