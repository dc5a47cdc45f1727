//! PersistentVolumes. `volume_spec` validates the spec by itself, and this file adds the rules for updates.

use keelson_model::ValueExt;
use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::time::Time;
use serde_json::{Value, json};

use super::volume_spec::{self, SpecOwner};
use super::{abbreviate_access_modes, class_columns, mode_column, phase_column};
use crate::cluster::node_labels;
use crate::cluster::shared::validate_ratcheting;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{ensure_struct, remove_at, visit_mut};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

const SOURCE: &str = "core.v1.PersistentVolumeSource";
const OPTIONS_ANNOTATION: &str = "volume.beta.kubernetes.io/mount-options";

/// The sources that accept mount options from [`OPTIONS_ANNOTATION`].
const SOURCES_WITH_MOUNT_OPTIONS: [&str; 13] = [
    "iscsi",
    "gcePersistentDisk",
    "awsElasticBlockStore",
    "glusterfs",
    "nfs",
    "rbd",
    "quobyte",
    "cinder",
    "cephfs",
    "azureFile",
    "vsphereVolume",
    "azureDisk",
    "photonPersistentDisk",
];

/// Sources that no longer work: the field, the version that deprecated it, and the version that removed it.
const REMOVED_SOURCES: [(&str, &str, &str); 6] = [
    ("cephfs", "1.28", "1.31"),
    ("photonPersistentDisk", "1.11", "1.16"),
    ("scaleIO", "1.16", "1.22"),
    ("storageos", "1.22", "1.25"),
    ("glusterfs", "1.25", "1.26"),
    ("rbd", "1.28", "1.31"),
];

pub struct PersistentVolume;

impl Strategy for PersistentVolume {
    fn set_defaults(&self, object: &mut Value) {
        let spec = ensure_struct(object, "spec");
        spec.set_default("persistentVolumeReclaimPolicy", "Retain");
        spec.set_default("volumeMode", "Filesystem");
        volume_spec::set_defaults(spec);
        object["status"].set_default("phase", "Pending");
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        const TRANSITION_TIME: &str = "lastPhaseTransitionTime";
        common::reset_spec_or_status(object, change);
        let Some(old) = change.old else {
            object.set("status", json!({"phase": "Pending", TRANSITION_TIME: Time::now().text()}));
            return;
        };
        let status = ensure_struct(object, "status");
        let old = &old["status"];
        // A change of phase gets the present time, unless the writer has set a new time itself.
        if status["phase"] == old["phase"] {
            status.set_default(TRANSITION_TIME, old[TRANSITION_TIME].clone());
        } else if status[TRANSITION_TIME].is_null() || status[TRANSITION_TIME] == old[TRANSITION_TIME] {
            status.set(TRANSITION_TIME, Time::now().text());
        }
    }

    fn validate(&self, object: &Value, Change { old, subresource, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        if subresource == "status" {
            return;
        }
        validate_ratcheting(object, old, errors, |volume, errors| {
            let owner = SpecOwner::PersistentVolume { name: volume["metadata"]["name"].text() };
            volume_spec::validate(FieldRef::new(&volume["spec"], "spec"), owner, errors);
        });
        let spec = &object["spec"];
        if !object["metadata"]["annotations"][OPTIONS_ANNOTATION].is_null()
            && SOURCES_WITH_MOUNT_OPTIONS.iter().all(|source| spec[source].is_null())
        {
            let field = format_args!("metadata.annotations.{OPTIONS_ANNOTATION}");
            errors.forbidden(field, "may not specify mount options for this volume type");
        }
        if let Some(old) = old {
            validate_update(spec, &old["spec"], errors);
        }
    }

    fn warnings(&self, object: &Value, change: Change, warnings: &mut Vec<String>) {
        if !change.subresource.is_empty() {
            return;
        }
        super::warn_of_class_annotation(object, warnings);
        if !object["metadata"]["annotations"][OPTIONS_ANNOTATION].is_null() {
            warnings.push(format!(
                "metadata.annotations[{OPTIONS_ANNOTATION}]: deprecated since v1.31; use \"mountOptions\" attribute \
                 instead"
            ));
        }
        let spec = FieldRef::new(&object["spec"], "spec");
        if spec["persistentVolumeReclaimPolicy"] == "Recycle" {
            warnings.push(
                "spec.persistentVolumeReclaimPolicy: The Recycle reclaim policy is deprecated. Instead, the \
                 recommended approach is to use dynamic provisioning."
                    .to_owned(),
            );
        }
        for term in spec.field("nodeAffinity").field("required").field("nodeSelectorTerms").elements() {
            node_labels::warn_of_requirements(term.field("matchExpressions"), warnings);
        }
        for (source, deprecated, removed) in REMOVED_SOURCES {
            if spec[source].is_null() {
                continue;
            }
            let source = if source == "storageos" { "storageOS" } else { source };
            warnings.push(format!("spec.{source}: deprecated in v{deprecated}, non-functional in v{removed}+"));
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let claim = |volume: &Value| match &volume["spec"]["claimRef"] {
            Value::Null => String::new(),
            claim => format!("{}/{}", claim["namespace"].text(), claim["name"].text()),
        };
        let [class, attributes] = class_columns();
        vec![
            Column::name(),
            Column::text("Capacity", "Its size.", "spec.capacity.storage", "0"),
            Column::new("Access Modes", "How it can be mounted.", |volume| {
                abbreviate_access_modes(&volume["spec"]["accessModes"])
            }),
            Column::text(
                "Reclaim Policy",
                "What becomes of it after its claim.",
                "spec.persistentVolumeReclaimPolicy",
                "",
            ),
            phase_column(),
            Column::new("Claim", "The claim that it is bound to.", claim),
            class,
            attributes,
            Column::text("Reason", "Why it has failed.", "status.reason", ""),
            Column::age(),
            mode_column(),
        ]
    }
}

/// The source, the volume mode and the node affinity are immutable, with a few exceptions.
fn validate_update(spec: &Value, old: &Value, errors: &mut FieldErrors) {
    let mut compared_spec = spec.clone();
    // A volume that was made before its driver could expand it may be given the secret for that.
    if !old["csi"].is_null() && old["csi"]["controllerExpandSecretRef"].is_null() {
        remove_at(&mut compared_spec, "csi", "controllerExpandSecretRef");
    }
    if !common::semantic_equal(SOURCE, &compared_spec, old) {
        let diff = BadValue::diff(old, &compared_spec, SOURCE);
        errors.forbidden(
            "spec.persistentvolumesource",
            format_args!("spec.persistentvolumesource is immutable after creation\n{diff}"),
        );
    }
    errors.immutable("volumeMode", &spec["volumeMode"], &old["volumeMode"]);
    if !old["nodeAffinity"].is_null() && !is_same_affinity(&spec["nodeAffinity"], &old["nodeAffinity"]) {
        let detail = "field is immutable, except for updating from beta label to GA";
        errors.invalid_struct(
            FieldRef::new(&spec["nodeAffinity"], "nodeAffinity"),
            "core.v1.VolumeNodeAffinity",
            detail,
        );
    }
    if spec["volumeAttributesClassName"].is_null() && !old["volumeAttributesClassName"].is_null() {
        errors.forbidden("spec.volumeAttributesClassName", "update from non-nil value to nil is forbidden");
    }
}

/// Whether the node affinity is unchanged, except that a deprecated label may have been replaced by its successor.
fn is_same_affinity(affinity: &Value, old: &Value) -> bool {
    // The stored affinity and the new one are walked in step, and each such replacement is made in `allowed` too.
    let mut allowed = old.clone();
    let mut terms = affinity["required"]["nodeSelectorTerms"].items().iter();
    visit_mut(&mut allowed, "required.nodeSelectorTerms", &mut |term| {
        let mut requirements = terms.next().map_or(&[][..], |term| term["matchExpressions"].items()).iter();
        visit_mut(term, "matchExpressions", &mut |requirement| {
            let key = requirements.next().map(|requirement| requirement["key"].text());
            if key == Some(node_labels::successor(requirement["key"].text()).unwrap_or_default()) {
                requirement.set("key", key);
            }
        });
    });
    !affinity.is_null() && common::semantic_equal("core.v1.VolumeNodeAffinity", affinity, &allowed)
}
