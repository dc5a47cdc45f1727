//! AlwaysPullImages makes every pod pull its images. A pod must then have its own credentials for a private image, even
//! on a node that already has it.

use std::collections::HashSet;

use keelson_kinds::workloads::CONTAINER_LISTS;
use keelson_model::ValueExt;
use serde_json::Value;

use super::objects::{all_containers, items_mut};
use super::{Result, forbid_if_any};

pub fn mutate(pod: &mut Value, old: Option<&Value>) {
    if !has_new_image(pod, old) {
        return;
    }
    let spec = &mut pod["spec"];
    for list in CONTAINER_LISTS {
        for container in items_mut(spec, list) {
            container.set("imagePullPolicy", "Always");
        }
    }
    for volume in items_mut(spec, "volumes") {
        if let Some(image) = volume.get_mut("image") {
            image.set("pullPolicy", "Always");
        }
    }
}

/// Checks that no later mutation has changed the policy back.
pub fn validate(pod: &Value, old: Option<&Value>) -> Result {
    if !has_new_image(pod, old) {
        return Ok(());
    }
    let mut reasons = Vec::new();
    let mut check = |list: &str, index: usize, field: &str, policy: Option<&Value>| {
        if let Some(policy) = policy
            && policy != "Always"
        {
            reasons.push(format!(
                "spec.{list}[{index}].{field}: Unsupported value: {policy}: supported values: \"Always\""
            ));
        }
    };
    for list in CONTAINER_LISTS {
        for (index, container) in pod["spec"][list].items().iter().enumerate() {
            check(list, index, "imagePullPolicy", container.get("imagePullPolicy"));
        }
    }
    for (index, volume) in pod["spec"]["volumes"].items().iter().enumerate() {
        check("volumes", index, "image.pullPolicy", volume["image"].get("pullPolicy"));
    }
    forbid_if_any(&reasons)
}

/// An update that brings no new image is left alone, so that pods from before the plugin can still be updated.
fn has_new_image(pod: &Value, old: Option<&Value>) -> bool {
    let Some(old) = old else { return true };
    let old_images: HashSet<_> = all_containers(&old["spec"]).map(|container| container["image"].text()).collect();
    all_containers(&pod["spec"]).any(|container| !old_images.contains(container["image"].text()))
}
