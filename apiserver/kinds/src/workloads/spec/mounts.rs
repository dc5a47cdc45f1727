//! Validates a container's `volumeMounts` and `volumeDevices`. No volume or path may appear in both lists.

use std::collections::{HashMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::volumes::ValidVolumes;
use crate::common::FieldRef;
use crate::rules::{FieldChecks, check_descending_path, check_no_backsteps};

/// The volumes and paths that one of the two lists uses, and which the other therefore may not.
struct InUse<'a> {
    /// If a volume is listed twice, only its last path counts, as in upstream.
    path_by_volume: HashMap<&'a str, &'a str>,
    paths: HashSet<&'a str>,
}

impl<'a> InUse<'a> {
    fn new(list: &'a Value, path_key: &str) -> Self {
        let path_by_volume: HashMap<_, _> =
            list.items().iter().map(|item| (item["name"].text(), item[path_key].text())).collect();
        Self { paths: path_by_volume.values().copied().collect(), path_by_volume }
    }

    /// Reports an item of the other list that uses the same volume or path. `list` is the name of this list.
    fn report_conflicts(&self, name: FieldRef, path: FieldRef, list: &str, errors: &mut FieldErrors) {
        if self.path_by_volume.contains_key(name.text()) {
            errors.invalid_string(name, format_args!("must not already exist in {list}"));
        }
        if self.paths.contains(path.text()) {
            errors.invalid_string(path, format_args!("must not already exist as a path in {list}"));
        }
    }
}

pub fn validate(container: FieldRef, volumes: &ValidVolumes, errors: &mut FieldErrors) {
    let mounts = container.field("volumeMounts");
    let devices = container.field("volumeDevices");
    let used_by_devices = InUse::new(devices.value, "devicePath");
    let mut paths = HashSet::new();
    for mount in mounts.elements() {
        let name = mount.field("name");
        let path = mount.field("mountPath");
        errors.require(name);
        if !volumes.contains_key(name.text()) {
            errors.not_found(name, name.text());
        }
        errors.require(path);
        if !paths.insert(mount.value["mountPath"].text()) {
            errors.invalid_string(path, "must be unique");
        }
        used_by_devices.report_conflicts(name, path, "volumeDevices", errors);
        validate_mount_options(mount, mounts, &container, errors);
    }
    if !devices.is_null() {
        validate_block_devices(devices, &InUse::new(mounts.value, "mountPath"), volumes, errors);
    }
}

/// Upstream's field paths for most of these errors lack the mount's index, so they are built on `list`.
fn validate_mount_options(mount: FieldRef, list: FieldRef, container: &Value, errors: &mut FieldErrors) {
    errors.check(list.field("subPath"), mount["subPath"].text(), check_descending_path);
    if !mount["subPath"].is_null() && !mount["subPathExpr"].is_null() {
        errors.invalid_string(mount.field("subPathExpr"), "subPathExpr and subPath are mutually exclusive");
    }
    errors.check(list.field("subPathExpr"), mount["subPathExpr"].text(), check_descending_path);
    let propagation = mount["mountPropagation"].as_str();
    if let Some(propagation) = propagation {
        let field = list.field("mountPropagation");
        errors.one_of(field, propagation, &["Bidirectional", "HostToContainer", "None"]);
        if propagation == "Bidirectional" && container["securityContext"]["privileged"] != true {
            errors.forbidden(field, "Bidirectional mount propagation is available only to privileged containers");
        }
    }
    if let Some(recursive) = mount["recursiveReadOnly"].as_str() {
        let field = list.field("recursiveReadOnly");
        errors.one_of(field, recursive, &["Disabled", "Enabled", "IfPossible"]);
        if matches!(recursive, "Enabled" | "IfPossible") {
            if mount["readOnly"] != true {
                errors.forbidden(field, "may only be specified when readOnly is true");
            }
            if propagation.is_some_and(|propagation| propagation != "None") {
                errors.forbidden(field, "may only be specified when mountPropagation is None or not specified");
            }
        }
    }
}

fn validate_block_devices(devices: FieldRef, used_by_mounts: &InUse, volumes: &ValidVolumes, errors: &mut FieldErrors) {
    let mut names = HashSet::new();
    let mut paths = HashSet::new();
    for device in devices.elements() {
        let name = device.field("name");
        let path = device.field("devicePath");
        errors.require(name);
        if !names.insert(device.value["name"].text()) && !name.text().is_empty() {
            errors.invalid_string(name, "must be unique");
        }
        let is_claim = |volume: &Value| !volume["persistentVolumeClaim"].is_null() || !volume["ephemeral"].is_null();
        if volumes.get(name.text()).is_some_and(|volume| !is_claim(volume)) {
            let detail = "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode";
            errors.invalid_string(name, detail);
        }
        if !volumes.contains_key(name.text()) {
            errors.not_found(name, name.text());
        }
        errors.require(path);
        if check_no_backsteps(path.text()).is_err() {
            errors.invalid_string(path, "can not contain backsteps ('..')");
        } else if !paths.insert(device.value["devicePath"].text()) {
            errors.invalid_string(path, "must be unique");
        }
        used_by_mounts.report_conflicts(name, path, "volumeMounts", errors);
    }
}
