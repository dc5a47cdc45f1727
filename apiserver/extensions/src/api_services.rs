//! Keeps an APIService for each group and version that is served here, as `kubectl get apiservices` shows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::{Caller, DeleteOptions, Registry, Target, Write, ignore_lost_race};
use keelson_storage::Resource;
use serde_json::{Value, json};

/// The label of the APIServices that a server manages. Its value is `onstart` for a built-in group. It is `true` for a
/// custom group, whose APIService is deleted with the last definition of that version.
const AUTOMANAGED_LABEL: &str = "kube-aggregator.kubernetes.io/automanaged";
/// How often the APIServices are checked, even if the served kinds have not changed.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

/// kube-apiserver's priorities for the built-in groups, by the first label of each group's name.
const GROUP_PRIORITIES: [(&str, u32); 20] = [
    ("", 18_000),
    ("apps", 17_800),
    ("events", 17_750),
    ("authentication", 17_700),
    ("authorization", 17_600),
    ("autoscaling", 17_500),
    ("batch", 17_400),
    ("certificates", 17_300),
    ("networking", 17_200),
    ("policy", 17_100),
    ("rbac", 17_000),
    ("storage", 16_800),
    ("admissionregistration", 16_700),
    ("apiextensions", 16_700),
    ("scheduling", 16_600),
    ("coordination", 16_500),
    ("node", 16_300),
    ("discovery", 16_200),
    ("resource", 16_200),
    ("flowcontrol", 16_100),
];
const CUSTOM_GROUP_PRIORITY: u32 = 1000;
const CUSTOM_VERSION_PRIORITY: u32 = 100;

/// Creates the missing APIServices and deletes the obsolete ones, whenever the served kinds change.
///
/// This runs until it is dropped. It returns at once if the resource `apiservices` is turned off.
pub async fn maintain(registry: Arc<Registry>) {
    let Some(services) = registry.catalog().resource("apiregistration.k8s.io/v1", "apiservices") else {
        return;
    };
    let mut changes = registry.catalog().changes();
    loop {
        if let Err(error) = reconcile(&registry, &services).await {
            tracing::warn!(%error, "cannot keep the local APIServices");
        }
        _ = tokio::time::timeout(RESYNC_INTERVAL, changes.changed()).await;
        services.catch_up().await;
    }
}

/// Attempts every write that is needed, and returns the first failure.
async fn reconcile(registry: &Registry, services: &Resource) -> Result<()> {
    let served = registry.catalog().served();
    let desired: BTreeMap<_, _> = served.routes.iter().filter_map(|route| api_service(&route.kind)).collect();

    // While a definition is unreadable nothing is deleted, since any APIService might be that definition's.
    let mut obsolete = Vec::new();
    if registry.catalog().check_definitions().is_ok() {
        obsolete = services.all_readable("");
        obsolete.retain(|entry| entry.label(AUTOMANAGED_LABEL) == Some("true") && !desired.contains_key(entry.name()));
    }
    let deletions = join_all(obsolete.iter().map(|entry| delete(registry, services, entry.name()))).await;

    let missing = desired.into_iter().filter(|(name, _)| matches!(services.cached("", name), Ok(None)));
    let creations = join_all(missing.map(|(_, object)| create(registry, services, object))).await;
    creations.into_iter().chain(deletions).collect()
}

async fn create(registry: &Registry, services: &Resource, object: Value) -> Result<()> {
    ignore_lost_race(registry.create(services, "", object, &Caller::server()).await)
}

async fn delete(registry: &Registry, services: &Resource, name: &str) -> Result<()> {
    let write = Write::Delete(DeleteOptions::default());
    ignore_lost_race(registry.commit(Target::new(services, "", name), &write, &Caller::server()).await)
}

/// The name and the APIService of a kind's group and version. A built-in group without a priority has none.
fn api_service(kind: &Kind) -> Option<(String, Value)> {
    let group = kind.group();
    let version = kind.version();
    let (automanaged, group_priority, version_priority) = match kind.built_in_schema() {
        Some(_) => ("onstart", built_in_group_priority(group)?, built_in_version_priority(version)),
        None => ("true", CUSTOM_GROUP_PRIORITY, CUSTOM_VERSION_PRIORITY),
    };
    let mut spec =
        json!({"version": version, "groupPriorityMinimum": group_priority, "versionPriority": version_priority});
    if !group.is_empty() {
        spec.set("group", group);
    }
    let name = format!("{version}.{group}");
    let object = json!({"metadata": {"name": name, "labels": {AUTOMANAGED_LABEL: automanaged}}, "spec": spec});
    Some((name, object))
}

fn built_in_group_priority(group: &str) -> Option<u32> {
    let first_label = group.split('.').next()?;
    GROUP_PRIORITIES
        .into_iter()
        .find(|(label, _)| *label == first_label)
        .map(|(_, priority)| priority)
}

fn built_in_version_priority(version: &str) -> u32 {
    match version {
        "v2" => 30,
        "v1" => 15,
        _ => 12,
    }
}
