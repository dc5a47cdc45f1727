//! What a delete makes of an object.
//!
//! An object leaves the store at once, unless it must wait for a grace period or for finalizers. In that case the
//! delete only marks it with a `deletionTimestamp`, and a later write that finds nothing left to wait for removes it.

use keelson_kinds::Kind;
use keelson_kinds::metadata::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use serde_json::Value;

use crate::plan::{Plan, store_if_changed};
use crate::{Attempt, DeleteOptions, Propagation};

/// A longer grace period counts as this long, so that its end is a time that can still be written.
const MAX_GRACE_SECONDS: i64 = 200 * 365 * 24 * 3600;

/// What a delete does about the object's grace period.
enum Grace {
    /// The kind has none, or it is over.
    None,
    /// One is running, and the delete does not ask for a shorter one.
    Unchanged,
    Begins(GracePeriod),
    Shortened(GracePeriod),
}

struct GracePeriod {
    seconds: i64,
    /// In seconds since 1970.
    ends_at: i64,
}

/// Plans the delete of `old`, which exists.
pub(crate) async fn plan(attempt: &Attempt<'_>, options: &DeleteOptions, old: &Value) -> Result<Plan> {
    let kind = attempt.resource;
    attempt.registry.hooks.namespaces.admit_delete(attempt)?;
    options.check_preconditions(kind, attempt.name, old)?;
    attempt.run_mutating_admission(&mut Value::Null).await?;
    attempt.run_validating_admission(&Value::Null).await?;
    kind.strategy.check_delete(old).map_err(|reason| attempt.forbidden(reason))?;
    if options.propagation.is_none()
        && let Some(warning) = kind.strategy.orphan_warning()
    {
        attempt.caller.recorder.warn(warning);
    }

    let mut object = old.clone();
    if kind.strategy.is_garbage_collected() {
        set_propagation_finalizer(kind, &mut object["metadata"], options.propagation);
    }
    match grace(kind, old, options.grace_seconds) {
        Grace::Unchanged => return Ok(Plan::Keep),
        Grace::Begins(period) => {
            let metadata = &mut object["metadata"];
            metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation.saturating_add(1)));
            period.write_to(metadata);
        }
        Grace::Shortened(period) => period.write_to(&mut object["metadata"]),
        Grace::None if !has_finalizers(kind, &object) => return plan_removal(attempt, object).await,
        Grace::None if is_marked(old) => {}
        Grace::None => {
            object["metadata"].set("deletionTimestamp", Time::now().text());
            kind.strategy.begin_deletion(&mut object);
        }
    }
    Ok(store_if_changed(kind, object, old))
}

/// Plans for the object to leave the store.
pub(crate) async fn plan_removal(attempt: &Attempt<'_>, last_state: Value) -> Result<Plan> {
    attempt.registry.hooks.namespaces.admit_removal(attempt)?;
    attempt.run_commit_hooks(&mut Value::Null).await?;
    Ok(Plan::Remove(last_state))
}

/// Whether `metadata.finalizers`, or finalizers of the kind's own, keep the object in the store.
pub(crate) fn has_finalizers(kind: &Kind, object: &Value) -> bool {
    !object["metadata"]["finalizers"].items().is_empty() || kind.strategy.has_own_finalizers(object)
}

/// Whether a delete has marked the object, and no grace period is running.
pub(crate) fn waits_only_for_finalizers(object: &Value) -> bool {
    is_marked(object) && object["metadata"]["deletionGracePeriodSeconds"].as_i64().is_none_or(|seconds| seconds < 1)
}

/// Whether an object that a delete has just marked has nothing left to wait for.
pub(crate) fn is_due_for_removal(kind: &Kind, object: &Value) -> bool {
    object["metadata"]["deletionGracePeriodSeconds"] == 0 && !has_finalizers(kind, object)
}

fn is_marked(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

fn grace(kind: &Kind, old: &Value, requested_seconds: Option<i64>) -> Grace {
    // As in Kubernetes, a negative period counts as one second.
    let requested_seconds = requested_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let Some(seconds) = kind.strategy.grace_period(old, requested_seconds) else {
        return Grace::None;
    };
    let now = Time::now().seconds();
    if !is_marked(old) {
        return Grace::Begins(GracePeriod { seconds, ends_at: now + seconds.clamp(0, MAX_GRACE_SECONDS) });
    }

    let running_seconds = old["metadata"]["deletionGracePeriodSeconds"].number();
    if running_seconds <= 0 {
        return Grace::None;
    }
    let Some(seconds) = requested_seconds.filter(|seconds| *seconds < running_seconds) else {
        return Grace::Unchanged;
    };

    // A shortened period still counts from the first delete.
    let old_end = Time::parse(old["metadata"]["deletionTimestamp"].text()).map_or(now, Time::seconds);
    let first_deleted_at = old_end - running_seconds.min(MAX_GRACE_SECONDS);
    let ends_at = first_deleted_at + seconds.min(MAX_GRACE_SECONDS);
    if ends_at < now {
        // It is over already. It keeps one second unless zero was asked for, since zero forces the removal.
        return Grace::Shortened(GracePeriod { seconds: seconds.min(1), ends_at: now });
    }
    Grace::Shortened(GracePeriod { seconds, ends_at })
}

impl GracePeriod {
    fn write_to(&self, metadata: &mut Value) {
        metadata.set("deletionTimestamp", Time::from_unix(self.ends_at, 0).unwrap_or_else(Time::now).text());
        metadata.set("deletionGracePeriodSeconds", self.seconds);
    }
}

/// Leaves the object with the garbage collector's finalizer for `propagation`, and without its other one.
fn set_propagation_finalizer(kind: &Kind, metadata: &mut Value, propagation: Option<Propagation>) {
    let mut finalizers = metadata["finalizers"].items().to_vec();
    let is_of_collector = |finalizer: &Value| [ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&finalizer.text());
    let required = match propagation {
        Some(Propagation::Orphan) => Some(ORPHAN_FINALIZER),
        Some(Propagation::Foreground) => Some(FOREGROUND_FINALIZER),
        Some(Propagation::Background) => None,
        None if kind.strategy.orphans_by_default() && !finalizers.iter().any(is_of_collector) => Some(ORPHAN_FINALIZER),
        None => return,
    };

    finalizers.retain(|finalizer| finalizer.as_str() == required || !is_of_collector(finalizer));
    if let Some(required) = required
        && !finalizers.iter().any(|finalizer| finalizer == required)
    {
        finalizers.push(required.into());
    }
    metadata.set("finalizers", (!finalizers.is_empty()).then_some(finalizers));
}
