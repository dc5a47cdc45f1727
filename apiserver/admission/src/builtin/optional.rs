//! Small plugins that are off by default.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use keelson_kinds::cluster::is_extended_resource;
use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::builtin::common::{Ruling, containers, content, each_mut, push, recent, refuse, require, summarize};

/// PodNodeSelector's settings: `clusterDefaultNodeSelector`, and for any namespace the labels that it may select.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSelectors {
    #[serde(rename = "podNodeSelectorPluginConfig")]
    selectors: BTreeMap<String, String>,
}

/// AlwaysPullImages: a pod must show its own credentials for an image, even if the node has it.
pub fn always_pull(pod: &mut Value, old: Option<&Value>) {
    if has_new_image(pod, old) {
        for list in CONTAINER_LISTS {
            each_mut(&mut pod["spec"], list)
                .iter_mut()
                .for_each(|container| container.set("imagePullPolicy", "Always"));
        }
        for image in each_mut(&mut pod["spec"], "volumes").iter_mut().filter_map(|volume| volume.get_mut("image")) {
            image.set("pullPolicy", "Always");
        }
    }
}

pub fn check_pulls(pod: &Value, old: Option<&Value>) -> Ruling {
    let mut faults = Vec::new();
    let lists = CONTAINER_LISTS
        .map(|list| (list, "/imagePullPolicy"))
        .into_iter()
        .chain([("volumes", "/image/pullPolicy")]);
    for (list, pointer) in lists.filter(|_| has_new_image(pod, old)) {
        for (index, item) in pod["spec"][list].items().iter().enumerate() {
            if let Some(policy) = item.pointer(pointer).filter(|policy| *policy != "Always") {
                let field = pointer.replace('/', ".");
                faults.push(format!(
                    "spec.{list}[{index}]{field}: Unsupported value: {policy}: supported values: \"Always\""
                ));
            }
        }
    }
    summarize(faults)
}

fn has_new_image(pod: &Value, old: Option<&Value>) -> bool {
    let Some(old) = old else { return true };
    let known: HashSet<_> = containers(&old["spec"]).map(|container| container["image"].text()).collect();
    containers(&pod["spec"]).any(|container| !known.contains(container["image"].text()))
}

/// ExtendedResourceToleration: a pod that asks for a device may run on the nodes that are reserved for it.
pub fn tolerate_devices(pod: &mut Value) {
    let requested = containers(&pod["spec"]).flat_map(|container| container["resources"]["requests"].entries());
    let devices: BTreeSet<_> =
        requested.map(|each| each.0).filter(|name| is_extended_resource(name)).cloned().collect();
    let present: HashSet<_> = pod["spec"]["tolerations"].items().iter().cloned().collect();
    let wanted = devices
        .into_iter()
        .map(|name| json!({"key": name, "operator": "Exists", "effect": "NoSchedule"}));
    wanted
        .filter(|each| !present.contains(each))
        .for_each(|each| push(&mut pod["spec"]["tolerations"], each));
}

/// LimitPodHardAntiAffinityTopology: a pod may keep others off its node, but not out of a whole zone.
pub fn check_anti_affinity(pod: &Value) -> Ruling {
    const HOSTNAME: &str = "kubernetes.io/hostname";
    let terms = pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].items();
    terms.iter().map(|term| term["topologyKey"].text()).find(|key| *key != HOSTNAME).map_or(Ok(()), |key| {
        Err(format!(
            "affinity.PodAntiAffinity.RequiredDuringScheduling has TopologyKey {key} but only key {HOSTNAME} is allowed"
        ))
    })
}

/// DenyServiceExternalIPs: a Service may keep or drop its external addresses, but gain none.
pub fn check_external_ips(service: &Value, old: Option<&Value>) -> Ruling {
    let known: HashSet<_> =
        old.into_iter().flat_map(|old| old["spec"]["externalIPs"].items()).map(ValueExt::text).collect();
    let kept = service["spec"]["externalIPs"].items().iter().all(|address| known.contains(address.text()));
    require(kept, "Use of external IPs is denied by admission control")
}

/// NamespaceExists. Creates are checked in any case.
pub async fn check_namespace_exists(attempt: &Attempt<'_>) -> Result<()> {
    let namespaces = attempt.catalog().namespaces();
    let name = attempt.namespace;
    if !name.is_empty() && namespaces.find("", name).await?.is_none() {
        return Err(Status::not_found(namespaces.kind.by_resource(name)));
    }
    Ok(())
}

impl NodeSelectors {
    pub fn checked(self) -> Ruling<Self> {
        let fault = self.selectors.values().find_map(|text| labels(text).err());
        fault.map_or(Ok(self), |why| Err(format!("the configuration of PodNodeSelector: {why}")))
    }

    pub async fn apply(&self, attempt: &Attempt<'_>, pod: &mut Value) -> Result<()> {
        for (key, value) in self.check(attempt, pod).await? {
            pod["spec"]["nodeSelector"].set(&key, value);
        }
        self.check(attempt, pod).await.map(drop)
    }

    /// Gives the labels that the pod's namespace selects.
    pub async fn check(&self, attempt: &Attempt<'_>, pod: &Value) -> Result<BTreeMap<String, String>> {
        let namespace = recent(attempt.catalog().namespaces(), "", attempt.namespace).await?;
        let configured = |key: &str| self.selectors.get(key).map_or("", String::as_str);
        let annotated =
            content(&namespace)["metadata"]["annotations"]["scheduler.alpha.kubernetes.io/node-selector"].as_str();
        let own = &pod["spec"]["nodeSelector"];
        let judge = || {
            let wanted = labels(annotated.unwrap_or(configured("clusterDefaultNodeSelector")))?;
            let agrees = wanted.iter().all(|(key, value)| own.get(key).is_none_or(|own| own == value));
            require(agrees, "pod node label selector conflicts with its namespace node label selector")?;
            let allowed = labels(configured(attempt.namespace))?;
            let listed = own.entries().all(|(key, value)| allowed.get(key).is_some_and(|allowed| value == allowed));
            require(
                allowed.is_empty() || listed,
                "pod node label selector labels conflict with its namespace whitelist",
            )?;
            Ok(wanted)
        };
        judge().map_err(|why: String| refuse(attempt, pod, why))
    }
}

/// Reads `key=value,key=value`.
fn labels(text: &str) -> Ruling<BTreeMap<String, String>> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').ok_or_else(|| format!("invalid selector: {pair:?}"))?;
        Ok((key.trim().to_owned(), value.trim().to_owned()))
    };
    text.split(',').filter(|_| !text.is_empty()).map(pair).collect()
}
