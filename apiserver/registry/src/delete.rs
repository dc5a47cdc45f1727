//! What a delete makes of an object: it goes at once, or waits for a grace period or for finalizers.

use keelson_kinds::Kind;
use keelson_kinds::metadata::{FOREGROUND_FINALIZER, ORPHAN_FINALIZER};
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_model::time::Time;
use serde_json::Value;

use crate::decide::{Plan, store_if_changed};
use crate::{Attempt, DeleteOptions, Propagation};
use keelson_storage::Resource;

/// A longer grace period ends at a time that can still be written.
const LONGEST_GRACE_SECONDS: i64 = 200 * 365 * 24 * 3600;

pub(crate) async fn decide(
    resource: &Resource,
    attempt: &Attempt<'_>,
    options: &DeleteOptions,
    old: &Value,
) -> Result<Plan> {
    let kind = &*resource.kind;
    options.check_preconditions(kind, attempt.name, old)?;
    attempt.mutate(&mut Value::Null).await?;
    attempt.validate(&Value::Null).await?;
    kind.strategy.check_delete(old).map_err(|why| attempt.forbidden(why))?;

    if let Some(warning) = kind.strategy.orphan_warning().filter(|_| options.propagation.is_none()) {
        attempt.caller.recorder.warn(warning);
    }

    let mut object = old.clone();
    let asked = options.grace_seconds.map(|seconds| if seconds < 0 { 1 } else { seconds });
    let due = &old["metadata"]["deletionTimestamp"];
    let waiting = old["metadata"]["deletionGracePeriodSeconds"].number();
    let now = Time::now().seconds();
    let grace = match kind.strategy.grace_period(old, asked) {
        Some(seconds) if due.is_null() => {
            let metadata = &mut object["metadata"];
            metadata.set("generation", metadata["generation"].as_i64().map(|generation| generation.saturating_add(1)));
            Some((seconds, now + seconds.clamp(0, LONGEST_GRACE_SECONDS)))
        }
        // A grace period can only be shortened, and still counts from the first delete.
        Some(_) if waiting > 0 => match asked.filter(|asked| *asked < waiting) {
            None => return Ok(Plan::Keep),
            Some(seconds) => {
                let due = Time::parse(due.text()).map_or(now, Time::seconds);
                let [waiting, shorter] = [waiting, seconds].map(|seconds| seconds.min(LONGEST_GRACE_SECONDS));
                let due = due - waiting + shorter;
                Some(if due < now { (seconds.min(1), now) } else { (seconds, due) })
            }
        },
        _ => None,
    };
    if kind.strategy.is_garbage_collected() {
        set_propagation(kind, &mut object["metadata"], options.propagation);
    }

    if let Some((seconds, due)) = grace {
        object["metadata"].set("deletionTimestamp", Time::from_unix(due, 0).unwrap_or_else(Time::now).text());
        object["metadata"].set("deletionGracePeriodSeconds", seconds);
    } else if due.is_null() && is_held(kind, &object) {
        object["metadata"].set("deletionTimestamp", Time::now().text());
        kind.strategy.begin_deletion(&mut object);
    } else if !is_held(kind, &object) {
        return remove(attempt, object).await;
    }
    Ok(store_if_changed(resource, object, old))
}

pub(crate) async fn remove(attempt: &Attempt<'_>, last: Value) -> Result<Plan> {
    attempt.registry.hooks.namespaces.admit_removal(attempt)?;
    attempt.plan(&mut Value::Null).await?;
    Ok(Plan::Remove(last))
}

pub(crate) fn is_held(kind: &Kind, object: &Value) -> bool {
    !object["metadata"]["finalizers"].items().is_empty() || kind.strategy.has_own_finalizers(object)
}

/// Whether a delete has marked the object, and nothing is left to wait for.
pub(crate) fn is_due(kind: &Kind, object: &Value) -> bool {
    object["metadata"]["deletionGracePeriodSeconds"] == 0 && !is_held(kind, object)
}

impl DeleteOptions {
    pub fn check_preconditions(&self, kind: &Kind, name: &str, object: &Value) -> Result<()> {
        for (label, key, wanted) in
            [("UID", "uid", &self.uid), ("ResourceVersion", "resourceVersion", &self.resource_version)]
        {
            let actual = object["metadata"][key].text();
            if let Some(wanted) = wanted.as_ref().filter(|wanted| *wanted != actual) {
                let why = format!(
                    "the {label} in the precondition ({wanted}) does not match the {label} in record ({actual})"
                );
                return Err(Status::conflict(kind.by_kind(name), &why));
            }
        }
        Ok(())
    }
}

fn set_propagation(kind: &Kind, metadata: &mut Value, asked: Option<Propagation>) {
    let mut finalizers = metadata["finalizers"].items().to_vec();
    let is_ours = |name: &Value| [ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name.text());
    let wanted = match asked {
        Some(Propagation::Orphan) => Some(ORPHAN_FINALIZER),
        Some(Propagation::Foreground) => Some(FOREGROUND_FINALIZER),
        Some(Propagation::Background) => None,
        None if kind.strategy.orphans_by_default() && !finalizers.iter().any(is_ours) => Some(ORPHAN_FINALIZER),
        None => return,
    };
    finalizers.retain(|name| name.as_str() == wanted || !is_ours(name));
    finalizers.extend(wanted.map(Value::from).filter(|wanted| !finalizers.contains(wanted)));
    metadata.set("finalizers", Some(finalizers).filter(|finalizers| !finalizers.is_empty()));
}
