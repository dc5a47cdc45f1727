//! Keeps an APIService for each group and version that is served here, as `kubectl get apiservices` shows them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::StatusCode;
use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::{Caller, DeleteOptions, Registry, Target, Write};
use keelson_storage::Resource;
use serde_json::{Value, json};

/// `onstart` for a built-in group, and `true` for a custom one, whose APIService goes with its last definition.
const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";
const INTERVAL: Duration = Duration::from_secs(60);
/// Upstream's priorities of the built-in groups, which give their order in its discovery.
const PRIORITIES: &str = "=18000 apps=17800 events=17750 authentication=17700 authorization=17600 autoscaling=17500 \
    batch=17400 certificates=17300 networking=17200 policy=17100 rbac=17000 storage=16800 admissionregistration=16700 \
    apiextensions=16700 scheduling=16600 coordination=16500 node=16300 discovery=16200 resource=16200 flowcontrol=16100";

pub async fn keep(registry: Arc<Registry>) {
    let Some(services) = registry.catalog().resource("apiregistration.k8s.io/v1", "apiservices") else {
        return;
    };
    let mut changes = registry.catalog().changes();
    loop {
        let served = registry.catalog().served();
        let wanted: BTreeMap<_, _> = served.routes.iter().filter_map(|route| describe(&route.kind)).collect();
        // An unreadable definition may be what an APIService is there for.
        let surplus = if registry.catalog().check_definitions().is_ok() {
            services.all_readable("")
        } else {
            Vec::new()
        };
        let surplus = surplus
            .into_iter()
            .filter(|entry| entry.label(MANAGED) == Some("true") && !wanted.contains_key(entry.name()));
        let removals = join_all(surplus.map(async |entry| remove(&registry, &services, entry.name()).await)).await;
        let missing = wanted.into_iter().filter(|(name, _)| matches!(services.cached("", name), Ok(None)));
        let creations =
            missing.map(async |(_, object)| registry.create(&services, "", object, &Caller::server()).await.map(drop));
        let mut failures = join_all(creations).await.into_iter().chain(removals).filter_map(Result::err);
        if let Some(error) =
            failures.find(|status| !matches!(status.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND))
        {
            tracing::warn!(%error, "cannot keep the local APIServices");
        }
        drop(served);
        _ = tokio::time::timeout(INTERVAL, changes.changed()).await;
        services.catch_up().await;
    }
}

async fn remove(registry: &Registry, services: &Resource, name: &str) -> Result<()> {
    let write = Write::Delete(DeleteOptions::default());
    registry.commit(Target::new(services, "", name), &write, &Caller::server()).await.map(drop)
}

fn describe(kind: &Kind) -> Option<(String, Value)> {
    let group = kind.group();
    let version = kind.version();
    let (managed, group_priority, version_priority) = match kind.built_in_schema() {
        None => ("true", 1000, 100),
        Some(_) => {
            let mut priorities = PRIORITIES.split(' ').filter_map(|pair| pair.split_once('='));
            let priority = priorities.find(|pair| group.split('.').next() == Some(pair.0))?.1.parse().ok()?;
            let rank = [("v2", 30), ("v1", 15)].into_iter().find(|rank| rank.0 == version).map_or(12, |rank| rank.1);
            ("onstart", priority, rank)
        }
    };
    let name = format!("{version}.{group}");
    let mut spec =
        json!({"version": version, "groupPriorityMinimum": group_priority, "versionPriority": version_priority});
    spec.set("group", Some(group).filter(|group| !group.is_empty()));
    Some((name.clone(), json!({"metadata": {"name": name, "labels": {MANAGED: managed}}, "spec": spec})))
}
