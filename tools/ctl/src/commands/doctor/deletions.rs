//! Objects and namespaces that should be gone by now, and what holds them.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use super::api::Api;
use super::report::{Problem, Report, kubectl_name, roughly};

pub const CHECK: &str = "terminating";
const LISTS_AT_ONCE: usize = 4;
/// Until then, a deletion may only be slow.
const USUAL_WAIT: Duration = Duration::from_secs(60);

pub async fn check(api: &Api, report: &mut Report) -> Result<(), String> {
    let resources = resources(api, report).await?;
    let list = async |(name, path): &(String, String)| (name.clone(), api.find(path, is_overdue).await);
    let mut lists = stream::iter(&resources).map(list).buffered(LISTS_AT_ONCE);
    let mut held = Vec::new();
    while let Some((resource, found)) = lists.next().await {
        let outcome = found.map(|found| held.extend(found.into_iter().map(|object| (resource.clone(), object))));
        report.attempt(CHECK, outcome);
    }
    let namespaces = api.list("/api/v1/namespaces").await;
    namespaces
        .iter()
        .flatten()
        .filter(|each| is_overdue(each))
        .for_each(|each| report.add(stuck_namespace(each, &held)));
    held.iter().for_each(|(resource, object)| report.add(stuck_object(resource, object)));
    namespaces.map(drop)
}

/// kubectl's name and the path of each resource that can be listed and deleted, but for namespaces and Events.
async fn resources(api: &Api, report: &mut Report) -> Result<Vec<(String, String)>, String> {
    let mut groups = vec![(String::new(), vec!["/api/v1".to_owned()])];
    for group in api.get("/apis").await?["groups"].items() {
        let versions = std::iter::once(&group["preferredVersion"]).chain(group["versions"].items());
        let mut paths = Vec::from_iter(versions.map(|version| format!("/apis/{}", version["groupVersion"].text())));
        paths.dedup();
        groups.push((format!(".{}", group["name"].text()), paths));
    }
    let mut found: Vec<(String, String)> = Vec::new();
    for (suffix, path) in groups.iter().flat_map(|(suffix, paths)| paths.iter().map(move |path| (suffix, path))) {
        let outcome = api.get(path).await.map(|served| {
            for resource in served["resources"].items() {
                let plural = resource["name"].text();
                let can = |verb: &str| resource["verbs"].items().contains(&verb.into());
                let name = format!("{plural}{suffix}");
                let is_apart = ["namespaces", "events", "events.events.k8s.io"].contains(&&*name);
                if can("list") && can("delete") && !is_apart && found.iter().all(|(known, _)| *known != name) {
                    found.push((name, format!("{path}/{plural}")));
                }
            }
        });
        report.attempt(CHECK, outcome);
    }
    Ok(found)
}

/// The timestamp of a pod is the end of its grace period.
fn overdue_by(object: &Value) -> Option<Duration> {
    let due = Time::parse(object["metadata"]["deletionTimestamp"].text())?;
    u64::try_from(Time::now().seconds() - due.seconds()).ok().map(Duration::from_secs)
}

fn is_overdue(object: &Value) -> bool {
    overdue_by(object).is_some()
}

fn waited(object: &Value) -> String {
    let time = overdue_by(object).unwrap_or_default();
    format!(
        "It has been Terminating for {}{}",
        roughly(time),
        if time < USUAL_WAIT { " (so it may yet finish)" } else { "" }
    )
}

fn finalizers(object: &Value) -> Vec<&str> {
    object["metadata"]["finalizers"].items().iter().map(Value::text).collect()
}

fn name(resource: &str, object: &Value) -> String {
    kubectl_name(resource, object["metadata"]["namespace"].text(), object["metadata"]["name"].text())
}

fn stuck_object(resource: &str, object: &Value) -> Problem {
    let subject = name(resource, object);
    let finalizers = finalizers(object);
    let (holder, fix) = match finalizers.first() {
        Some(first) => (format!("held by the finalizer {}", finalizers.join(" and by ")), release(&subject, first)),
        None => (
            "and its node has not confirmed that it has stopped".into(),
            format!("Bring the node back. If it is gone for good: `kubectl delete {subject} --force`."),
        ),
    };
    Problem { check: CHECK, problem: format!("{}, {holder}.", waited(object)), fix, subject }
}

fn release(subject: &str, finalizer: &str) -> String {
    let advice = match finalizer {
        "kubernetes.io/pvc-protection" => "Delete the pods that use the claim",
        "kubernetes.io/pv-protection" => "Delete the claim that is bound to the volume",
        "foregroundDeletion" => {
            "It waits for the objects that it owns: release those, and see that a garbage collector runs"
        }
        "orphan" => "See that a garbage collector runs",
        "customresourcecleanup.apiextensions.k8s.io" => "It waits for its custom objects: release those",
        _ => "Run the controller that added the finalizer",
    };
    format!(
        "{advice}. As a last resort, which skips its clean-up: \
         `kubectl patch {subject} --type=json -p '[{{\"op\":\"remove\",\"path\":\"/metadata/finalizers/0\"}}]'`."
    )
}

fn stuck_namespace(namespace: &Value, held: &[(String, Value)]) -> Problem {
    let subject = name("namespace", namespace);
    let own = finalizers(namespace);
    let inside = held
        .iter()
        .filter(|(_, object)| object["metadata"]["namespace"] == namespace["metadata"]["name"]);
    let mut inner = Vec::from_iter(inside.clone().flat_map(|(_, object)| finalizers(object)));
    inner.sort_unstable();
    inner.dedup();
    let pending = Vec::from_iter(namespace["spec"]["finalizers"].items().iter().map(Value::text));
    let is_failure = |each: &&Value| each["status"] == "True" && each["type"].text().ends_with("Failure");
    let failure = namespace["status"]["conditions"].items().iter().find(is_failure);
    let (holder, fix) = match (inside.count(), failure, own.first()) {
        (count @ 1.., ..) => (
            match inner.is_empty() {
                true => format!("held by {count} of its pods"),
                false => format!("held by {count} of its objects, with the finalizer {}", inner.join(" or ")),
            },
            "Release those objects, which are listed below. The namespace then goes by itself.".into(),
        ),
        (_, Some(failure), _) => (
            format!("because it cannot be emptied: {}", failure["message"].text()),
            "Repair what that names. An APIService whose server is gone shows in `kubectl get apiservices`.".into(),
        ),
        (_, _, Some(first)) => (format!("held by the finalizer {}", own.join(" and by ")), release(&subject, first)),
        _ => (
            format!("held by {} in spec.finalizers", pending.join(" and ")),
            match pending.contains(&"kubernetes") {
                true => "See that the namespace controller runs: kube-controller-manager, or `keelson controllers`.",
                false => {
                    "Run the controller that added it, or remove it through the namespace's /finalize subresource."
                }
            }
            .into(),
        ),
    };
    Problem { check: CHECK, problem: format!("{}, {holder}.", waited(namespace)), fix, subject }
}
