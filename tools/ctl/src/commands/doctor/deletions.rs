//! Finds objects and namespaces that are stuck in Terminating, and says what holds each of them.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use super::api::{Api, ApiError};
use super::report::{Problem, Report, format_duration, kubectl_name};

pub const CHECK: &str = "terminating";
const LISTS_AT_ONCE: usize = 4;
/// A deletion that has taken less than this may only be slow.
const USUAL_WAIT: Duration = Duration::from_secs(60);
/// Namespaces get a report of their own. Events are many, and nothing waits for them.
const SKIPPED_RESOURCES: [&str; 3] = ["namespaces", "events", "events.events.k8s.io"];

/// A resource that can be listed and deleted.
struct Resource {
    /// As kubectl takes it, such as `deployments.apps`.
    name: String,
    /// The path that lists its objects in all namespaces.
    path: String,
}

/// An object that still exists after its deletion timestamp.
struct StuckObject<'a> {
    resource: &'a str,
    /// Only the object's metadata.
    object: Value,
}

/// Reports the stuck namespaces first, and then the other stuck objects.
pub async fn check(api: &Api, report: &mut Report) -> Result<(), ApiError> {
    let resources = discover_resources(api, report).await?;
    let lists = stream::iter(&resources)
        .map(|resource| api.find(&resource.path, is_overdue))
        .buffered(LISTS_AT_ONCE);
    let lists: Vec<_> = lists.collect().await;

    let mut stuck_objects = Vec::new();
    for (resource, list) in resources.iter().zip(lists) {
        match list {
            Ok(objects) => {
                stuck_objects
                    .extend(objects.into_iter().map(|object| StuckObject { resource: &resource.name, object }));
            }
            Err(cause) => report.add_incomplete(CHECK, cause),
        }
    }

    match api.list("/api/v1/namespaces").await {
        Ok(namespaces) => {
            for namespace in namespaces.iter().filter(|namespace| is_overdue(namespace)) {
                report.add(namespace_problem(namespace, &stuck_objects));
            }
        }
        Err(cause) => report.add_incomplete(CHECK, cause),
    }
    for stuck in &stuck_objects {
        report.add(object_problem(stuck));
    }
    Ok(())
}

/// Lists each resource once, in its group's preferred version if it is served there.
async fn discover_resources(api: &Api, report: &mut Report) -> Result<Vec<Resource>, ApiError> {
    let mut resources: Vec<Resource> = Vec::new();
    for GroupVersion { name_suffix, path } in discover_group_versions(api).await? {
        let discovery = match api.get(&path).await {
            Ok(discovery) => discovery,
            Err(cause) => {
                report.add_incomplete(CHECK, cause);
                continue;
            }
        };
        for resource in discovery["resources"].items() {
            let plural = resource["name"].text();
            let name = format!("{plural}{name_suffix}");
            let has_verb = |verb: &str| resource["verbs"].items().contains(&verb.into());
            let is_known = resources.iter().any(|known| known.name == name);
            if has_verb("list") && has_verb("delete") && !SKIPPED_RESOURCES.contains(&name.as_str()) && !is_known {
                resources.push(Resource { name, path: format!("{path}/{plural}") });
            }
        }
    }
    Ok(resources)
}

struct GroupVersion {
    /// What kubectl puts after a resource's plural: a dot and the group, or nothing for the core group.
    name_suffix: String,
    path: String,
}

/// Every version of every group, with each group's preferred version first.
async fn discover_group_versions(api: &Api) -> Result<Vec<GroupVersion>, ApiError> {
    let mut group_versions = vec![GroupVersion { name_suffix: String::new(), path: "/api/v1".into() }];
    for group in api.get("/apis").await?["groups"].items() {
        let versions = std::iter::once(&group["preferredVersion"]).chain(group["versions"].items());
        let mut paths = Vec::from_iter(versions.map(|version| format!("/apis/{}", version["groupVersion"].text())));
        paths.dedup();
        for path in paths {
            group_versions.push(GroupVersion { name_suffix: format!(".{}", group["name"].text()), path });
        }
    }
    Ok(group_versions)
}

/// How long ago the deletion timestamp was, if it has passed. A pod's timestamp is the end of its grace period.
fn overdue_by(object: &Value) -> Option<Duration> {
    let due = Time::parse(object["metadata"]["deletionTimestamp"].text())?;
    u64::try_from(Time::now().seconds() - due.seconds()).ok().map(Duration::from_secs)
}

fn is_overdue(object: &Value) -> bool {
    overdue_by(object).is_some()
}

fn finalizers(object: &Value) -> Vec<&str> {
    object["metadata"]["finalizers"].items().iter().map(Value::text).collect()
}

fn object_name(resource: &str, object: &Value) -> String {
    kubectl_name(resource, object["metadata"]["namespace"].text(), object["metadata"]["name"].text())
}

/// Why an object has not gone, and what to do about it.
struct Diagnosis {
    /// Completes the sentence "It has been Terminating for 5 minutes, ...".
    cause: String,
    fix: String,
}

impl Diagnosis {
    fn into_problem(self, subject: String, object: &Value) -> Problem {
        let overdue = overdue_by(object).unwrap_or_default();
        let caveat = if overdue < USUAL_WAIT { " (so it may yet finish)" } else { "" };
        let problem = format!("It has been Terminating for {}{caveat}, {}.", format_duration(overdue), self.cause);
        Problem { check: CHECK, subject, problem, fix: self.fix }
    }
}

fn object_problem(stuck: &StuckObject<'_>) -> Problem {
    let subject = object_name(stuck.resource, &stuck.object);
    // Only a pod outlasts its deletion without a finalizer.
    let diagnosis = diagnose_finalizers(&subject, &stuck.object).unwrap_or_else(|| Diagnosis {
        cause: "and its node has not confirmed that it has stopped".into(),
        fix: format!("Bring the node back. If it is gone for good: `kubectl delete {subject} --force`."),
    });
    diagnosis.into_problem(subject, &stuck.object)
}

fn namespace_problem(namespace: &Value, stuck_objects: &[StuckObject<'_>]) -> Problem {
    let subject = object_name("namespace", namespace);
    let diagnosis = diagnose_contents(namespace, stuck_objects)
        .or_else(|| diagnose_conditions(namespace))
        .or_else(|| diagnose_finalizers(&subject, namespace))
        .unwrap_or_else(|| diagnose_spec_finalizers(namespace));
    diagnosis.into_problem(subject, namespace)
}

/// Blames `metadata.finalizers`, if the object has any. The advice is for the first of them.
fn diagnose_finalizers(subject: &str, object: &Value) -> Option<Diagnosis> {
    let finalizers = finalizers(object);
    let advice = match *finalizers.first()? {
        "kubernetes.io/pvc-protection" => "Delete the pods that use the claim",
        "kubernetes.io/pv-protection" => "Delete the claim that is bound to the volume",
        "foregroundDeletion" => {
            "It waits for the objects that it owns: release those, and see that a garbage collector runs"
        }
        "orphan" => "See that a garbage collector runs",
        "customresourcecleanup.apiextensions.k8s.io" => "It waits for its custom objects: release those",
        _ => "Run the controller that added the finalizer",
    };
    let patch = r#"[{"op":"remove","path":"/metadata/finalizers/0"}]"#;
    Some(Diagnosis {
        cause: format!("held by the finalizer {}", finalizers.join(" and by ")),
        fix: format!(
            "{advice}. As a last resort, which skips its clean-up: `kubectl patch {subject} --type=json -p '{patch}'`."
        ),
    })
}

/// Blames the stuck objects in a namespace, if there are any.
fn diagnose_contents(namespace: &Value, stuck_objects: &[StuckObject<'_>]) -> Option<Diagnosis> {
    let contents: Vec<&Value> = stuck_objects
        .iter()
        .map(|stuck| &stuck.object)
        .filter(|object| object["metadata"]["namespace"] == namespace["metadata"]["name"])
        .collect();
    if contents.is_empty() {
        return None;
    }

    let mut finalizers: Vec<&str> = contents.iter().flat_map(|object| finalizers(object)).collect();
    finalizers.sort_unstable();
    finalizers.dedup();
    let count = contents.len();
    let cause = if finalizers.is_empty() {
        format!("held by {count} of its pods")
    } else {
        format!("held by {count} of its objects, with the finalizer {}", finalizers.join(" or "))
    };
    let fix = "Release those objects, which are listed below. The namespace then goes by itself.".into();
    Some(Diagnosis { cause, fix })
}

/// Repeats the failure that the namespace controller has recorded in a namespace's conditions, if there is one.
fn diagnose_conditions(namespace: &Value) -> Option<Diagnosis> {
    let is_failure =
        |condition: &&Value| condition["status"] == "True" && condition["type"].text().ends_with("Failure");
    let failure = namespace["status"]["conditions"].items().iter().find(is_failure)?;
    Some(Diagnosis {
        cause: format!("because it cannot be emptied: {}", failure["message"].text()),
        fix: "Repair what that names. An APIService whose server is gone shows in `kubectl get apiservices`.".into(),
    })
}

/// Blames `spec.finalizers`, which only namespaces have.
fn diagnose_spec_finalizers(namespace: &Value) -> Diagnosis {
    let finalizers = Vec::from_iter(namespace["spec"]["finalizers"].items().iter().map(Value::text));
    let fix = if finalizers.contains(&"kubernetes") {
        "See that the namespace controller runs: kube-controller-manager, or `keelson controllers`."
    } else {
        "Run the controller that added it, or remove it through the namespace's /finalize subresource."
    };
    Diagnosis { cause: format!("held by {} in spec.finalizers", finalizers.join(" and ")), fix: fix.into() }
}
