//! The ServiceCIDR and the Service named `kubernetes`, which every cluster has.

use ipnet::IpNet;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::Resource;
use serde_json::{Value, json};

use super::{Services, built_in, cluster_ips};

pub const NAME: &str = "kubernetes";
pub const NAMESPACE: &str = "default";

/// Creates an object, or replaces the version that it names. Losing to another server, which does the same, is fine.
pub async fn save(registry: &Registry, resource: &Resource, object: Value) -> Result<()> {
    let [namespace, name, version] =
        ["namespace", "name", "resourceVersion"].map(|key| object["metadata"][key].text().to_owned());
    let outcome = if version.is_empty() {
        registry.create(resource, &namespace, object, &Caller::server()).await.map(drop)
    } else {
        let target = Target::new(resource, &namespace, &name);
        registry.commit(target, &Write::Replace(object), &Caller::server()).await.map(drop)
    };
    outcome.or_else(|status| if status.code == 409 { Ok(()) } else { Err(status) })
}

/// A stored range that differs from the flags is left alone, unless they add the second family to it.
pub async fn keep_range(registry: &Registry, ranges: &[IpNet]) -> Result<()> {
    let resource = built_in(registry.catalog(), "servicecidrs")?;
    let wanted: Vec<Value> = ranges.iter().map(|range| range.to_string().into()).collect();
    let mut object = match resource.find("", NAME).await? {
        Some(stored) => stored.object()?,
        None => json!({"metadata": {"name": NAME}, "spec": {"cidrs": []}}),
    };
    let stored = object["spec"]["cidrs"].items();
    let unready = object["status"]["conditions"].is_null();
    if !wanted.starts_with(stored) || wanted == stored && !unready || !object["metadata"]["deletionTimestamp"].is_null()
    {
        return Ok(());
    }
    if unready {
        let ready = json!({
            "type": "Ready", "status": "True", "lastTransitionTime": Time::now().text(),
            "message": "Kubernetes default Service CIDR is ready",
        });
        object.set("status", json!({"conditions": [ready]}));
    }
    object["spec"].set("cidrs", wanted);
    save(registry, &resource, object).await
}

/// The type and ports of an existing Service are set only at a `start`, so that servers whose flags differ do not fight.
pub async fn keep_service(registry: &Registry, services: &Services, start: bool) -> Result<()> {
    let resource = built_in(registry.catalog(), "services")?;
    let mut port = json!({"name": "https", "protocol": "TCP", "port": 443, "targetPort": services.port});
    port.set("nodePort", services.node_port);
    let ports = json!([port]);
    let service_type = if services.node_port.is_some() { "NodePort" } else { "ClusterIP" };
    let mut object = match resource.find(NAMESPACE, NAME).await? {
        Some(_) if !start => return Ok(()),
        Some(stored) => stored.object()?,
        None => json!({
            "metadata": {"name": NAME, "namespace": NAMESPACE, "labels": {"component": "apiserver", "provider": NAME}},
            "spec": {"clusterIP": cluster_ips::nth(services.allocator.ranges[0], 0).to_string()},
        }),
    };
    let spec = &mut object["spec"];
    if spec.get("ports") == Some(&ports) && spec["type"] == service_type {
        return Ok(());
    }
    spec.set("ports", ports);
    spec.set("type", service_type);
    match save(registry, &resource, object).await {
        // A server that starts at the same moment takes the address first.
        Err(_) if resource.live(NAMESPACE, NAME).await?.is_some() => Ok(()),
        outcome => outcome,
    }
}
