//! Where a container sees volumes: as folders, or as block devices.

use std::collections::{HashMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::volumes::Valid;
use crate::common::FieldRef;
use crate::rules::{Rules, descending_path, no_backsteps};

/// The volumes and the paths that one of the two lists has taken.
#[derive(Default)]
struct Taken<'a> {
    names: HashMap<&'a str, &'a str>,
    paths: HashSet<&'a str>,
}

impl<'a> Taken<'a> {
    fn by(list: &'a Value, path_key: &str) -> Self {
        let names: HashMap<_, _> =
            list.items().iter().map(|each| (each["name"].text(), each[path_key].text())).collect();
        Self { paths: names.values().copied().collect(), names }
    }

    fn check(&self, name: FieldRef, path: FieldRef, list: &str, errors: &mut FieldErrors) {
        if self.names.contains_key(name.text()) {
            errors.refuse_text(name, format_args!("must not already exist in {list}"));
        }
        if self.paths.contains(path.text()) {
            errors.refuse_text(path, format_args!("must not already exist as a path in {list}"));
        }
    }
}

pub fn validate(container: FieldRef, volumes: &Valid, errors: &mut FieldErrors) {
    let mounts = container.field("volumeMounts");
    let devices = container.field("volumeDevices");
    let by_devices = Taken::by(devices.value, "devicePath");
    let mut paths = HashSet::new();
    for mount in mounts.elements() {
        let name = mount.field("name");
        let path = mount.field("mountPath");
        errors.need(name);
        if !volumes.contains_key(name.text()) {
            errors.not_found(name, name.text());
        }
        errors.need(path);
        if !paths.insert(mount.value["mountPath"].text()) {
            errors.refuse_text(path, "must be unique");
        }
        by_devices.check(name, path, "volumeDevices", errors);
        options(mount, mounts, container["securityContext"]["privileged"] == true, errors);
    }
    if !devices.is_null() {
        block_devices(devices, &Taken::by(mounts.value, "mountPath"), volumes, errors);
    }
}

/// Most of these causes name the field as if it were the list's.
fn options(mount: FieldRef, list: FieldRef, privileged: bool, errors: &mut FieldErrors) {
    errors.check(list.field("subPath"), mount["subPath"].text(), descending_path);
    if !mount["subPath"].is_null() && !mount["subPathExpr"].is_null() {
        errors.refuse_text(mount.field("subPathExpr"), "subPathExpr and subPath are mutually exclusive");
    }
    errors.check(list.field("subPathExpr"), mount["subPathExpr"].text(), descending_path);
    let propagation = mount["mountPropagation"].as_str();
    if let Some(propagation) = propagation {
        let field = list.field("mountPropagation");
        errors.one_of(field, propagation, &["Bidirectional", "HostToContainer", "None"]);
        if propagation == "Bidirectional" && !privileged {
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

fn block_devices(devices: FieldRef, by_mounts: &Taken, volumes: &Valid, errors: &mut FieldErrors) {
    let mut names = HashSet::new();
    let mut paths = HashSet::new();
    for device in devices.elements() {
        let name = device.field("name");
        let path = device.field("devicePath");
        errors.need(name);
        if !names.insert(device.value["name"].text()) && !name.text().is_empty() {
            errors.refuse_text(name, "must be unique");
        }
        let is_claim = |volume: &&Value| !volume["persistentVolumeClaim"].is_null() || !volume["ephemeral"].is_null();
        if !volumes.get(name.text()).is_none_or(is_claim) {
            errors.refuse_text(
                name,
                "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode",
            );
        }
        if !volumes.contains_key(name.text()) {
            errors.not_found(name, name.text());
        }
        errors.need(path);
        if no_backsteps(path.text()).is_err() {
            errors.refuse_text(path, "can not contain backsteps ('..')");
        } else if !paths.insert(device.value["devicePath"].text()) {
            errors.refuse_text(path, "must be unique");
        }
        by_mounts.check(name, path, "volumeMounts", errors);
    }
}
