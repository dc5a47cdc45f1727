//! The ServiceCIDR and the Service named `kubernetes`, which every cluster has. Every API server keeps them.

use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use keelson_registry::Registry;
use serde_json::{Value, json};

use super::Services;
use super::flags::ClusterIpRanges;
use super::stored::{SERVICE_CIDRS, SERVICES, create_or_replace};

/// The name of the ServiceCIDR, the Service, its Endpoints and its EndpointSlice.
pub(super) const NAME: &str = "kubernetes";
pub(super) const NAMESPACE: &str = "default";
const SERVICE_PORT: u16 = 443;

/// What to do with a `kubernetes` Service whose type or ports differ from this server's flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfExists {
    /// Only at the server's start, so that servers whose flags differ do not keep undoing each other's writes.
    Update,
    Leave,
}

/// Creates the default ServiceCIDR, and marks it ready. A stored one that differs from `ranges` is left alone, unless
/// they only add the second IP family to it.
pub(super) async fn ensure_service_cidr(registry: &Registry, ranges: &ClusterIpRanges) -> Result<()> {
    let service_cidrs = SERVICE_CIDRS.of(registry.catalog())?;
    let mut object = match service_cidrs.find("", NAME).await? {
        Some(stored) => stored.object()?,
        None => json!({"metadata": {"name": NAME}, "spec": {"cidrs": []}}),
    };

    let desired: Vec<Value> = ranges.iter().map(|range| range.to_string().into()).collect();
    let stored = object["spec"]["cidrs"].items();
    let has_conditions = !object["status"]["conditions"].is_null();
    let is_up_to_date = desired == stored && has_conditions;
    let is_being_deleted = !object["metadata"]["deletionTimestamp"].is_null();
    if is_up_to_date || is_being_deleted || !desired.starts_with(stored) {
        return Ok(());
    }

    if !has_conditions {
        let ready = json!({
            "type": "Ready",
            "status": "True",
            "lastTransitionTime": Time::now().text(),
            "message": "Kubernetes default Service CIDR is ready",
        });
        object.set("status", json!({"conditions": [ready]}));
    }
    object["spec"].set("cidrs", desired);
    create_or_replace(registry, &service_cidrs, object).await
}

/// Creates the `kubernetes` Service, with the first address of the primary range.
pub(super) async fn ensure_service(registry: &Registry, settings: &Services, if_exists: IfExists) -> Result<()> {
    let services = SERVICES.of(registry.catalog())?;
    let mut object = match services.find(NAMESPACE, NAME).await? {
        Some(_) if if_exists == IfExists::Leave => return Ok(()),
        Some(stored) => stored.object()?,
        None => json!({
            "metadata": {"name": NAME, "namespace": NAMESPACE, "labels": {"component": "apiserver", "provider": NAME}},
            "spec": {"clusterIP": settings.allocator.ranges.first_address().to_string()},
        }),
    };

    let mut port = json!({"name": "https", "protocol": "TCP", "port": SERVICE_PORT, "targetPort": settings.port});
    port.set("nodePort", settings.node_port);
    let ports = json!([port]);
    let service_type = if settings.node_port.is_some() { "NodePort" } else { "ClusterIP" };
    let spec = &mut object["spec"];
    if spec.get("ports") == Some(&ports) && spec["type"] == service_type {
        return Ok(());
    }
    spec.set("ports", ports);
    spec.set("type", service_type);

    match create_or_replace(registry, &services, object).await {
        // A server that starts at the same moment may have taken the address first, for the same Service.
        Err(_) if services.live(NAMESPACE, NAME).await?.is_some() => Ok(()),
        outcome => outcome,
    }
}
