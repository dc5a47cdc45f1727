//! CSIDrivers, CSINodes and CSIStorageCapacities: what storage drivers report of themselves, of each node, and of their
//! free space.

use std::collections::{HashMap, HashSet};

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::cluster::node_labels;
use crate::cluster::resources::validate_non_negative_quantity;
use crate::cluster::shared::{comma_list, drop_disabled_feature, validate_driver_name, validate_ratcheting};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::{ensure_struct, strings};
use crate::rules::{FieldChecks, validate_token_expiration};
use crate::{Change, Strategy, metadata};

const NODE_DRIVER: &str = "storage.v1.CSINodeDriver";
const MAX_NODE_ID_BYTES: usize = 256;
const MIN_UPDATE_PERIOD_SECONDS: i64 = 10;

pub struct CsiDriver;

impl Strategy for CsiDriver {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        let spec = ensure_struct(object, "spec");
        spec.set_default("attachRequired", true);
        spec.set_default("fsGroupPolicy", "ReadWriteOnceWithFSType");
        spec.set_default("volumeLifecycleModes", ["Persistent"]);
        for flag in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
            spec.set_default(flag, false);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        drop_disabled_feature(object, change.old, &["spec.nodeAllocatableUpdatePeriodSeconds"]);
        // As in upstream, a new driver gets no generation.
        if change.old.is_some() {
            let changed = |driver: &Value, old: &Value| {
                !common::semantic_equal("storage.v1.CSIDriverSpec", &driver["spec"], &old["spec"])
            };
            common::update_generation(object, change, changed);
        }
    }

    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        errors.one_of_if_set(spec.field("fsGroupPolicy"), &["File", "None", "ReadWriteOnceWithFSType"]);
        let tokens = spec.field("tokenRequests");
        let mut audiences = HashSet::new();
        for token in tokens.elements() {
            if audiences.insert(token.value["audience"].text()) {
                validate_token_expiration(token.field("expirationSeconds"), errors);
            } else {
                errors.duplicate(token.field("audience"), token["audience"].text());
            }
        }
        let modes = spec.field("volumeLifecycleModes");
        for mode in modes.items() {
            errors.one_of(modes, mode.text(), &["Persistent", "Ephemeral"]);
        }
        let period = spec.field("nodeAllocatableUpdatePeriodSeconds");
        if period.as_i64().is_some_and(|seconds| seconds < MIN_UPDATE_PERIOD_SECONDS) {
            errors.invalid_field(period, "must be greater than or equal to 10 seconds");
        }
        let Some(old) = old else { return };
        // The misspelt field path is upstream's.
        errors.immutable("spec.attachedRequired", &spec["attachRequired"], &old["spec"]["attachRequired"]);
        errors.immutable(modes, &modes, &old["spec"]["volumeLifecycleModes"]);
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let flag = |name, description, field: &'static str| {
            Column::new(name, description, move |driver: &Value| driver["spec"][field] == true).of_type("boolean")
        };
        let audiences = |driver: &Value| {
            comma_list(driver["spec"]["tokenRequests"].items().iter().map(|token| token["audience"].text()), "<unset>")
        };
        let modes = |driver: &Value| comma_list(strings(&driver["spec"]["volumeLifecycleModes"]), "<none>");
        vec![
            Column::name(),
            flag("AttachRequired", "Whether volumes are attached before they are mounted.", "attachRequired"),
            flag("PodInfoOnMount", "Whether it is told which pod mounts a volume.", "podInfoOnMount"),
            flag("StorageCapacity", "Whether it reports its free space.", "storageCapacity"),
            Column::new("TokenRequests", "The audiences of the tokens that it gets.", audiences),
            flag("RequiresRepublish", "Whether volumes are mounted again from time to time.", "requiresRepublish"),
            Column::new("Modes", "The kinds of volume that it offers.", modes),
            Column::age(),
        ]
    }
}

pub struct CsiNode;

impl Strategy for CsiNode {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let drivers = FieldRef::new(&object["spec"]["drivers"], "spec.drivers");
        let mut seen = HashSet::new();
        for driver in drivers.elements() {
            let name = driver.value["name"].text();
            validate_driver_name(driver.field("name"), name, errors);
            if !seen.insert(name) {
                errors.duplicate(driver.field("name"), name);
            }
            validate_node_driver(driver, errors);
        }

        // Drivers may be added and removed, but not changed.
        let Some(old) = old else { return };
        let stored: HashMap<_, _> =
            old["spec"]["drivers"].items().iter().map(|driver| (driver["name"].text(), driver)).collect();
        for driver in drivers.items() {
            if let Some(old_driver) = stored.get(driver["name"].text())
                && !common::semantic_equal(NODE_DRIVER, driver, old_driver)
            {
                errors.invalid(drivers, BadValue::typed(driver, NODE_DRIVER), "field is immutable");
            }
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let drivers = Column::new("Drivers", "How many drivers it has.", |node| node["spec"]["drivers"].items().len());
        vec![Column::name(), drivers.of_type("integer"), Column::age()]
    }
}

/// Validates everything about one driver of a node but its name.
fn validate_node_driver(driver: FieldRef, errors: &mut FieldErrors) {
    let id = driver.field("nodeID");
    if errors.require(id) && id.text().len() > MAX_NODE_ID_BYTES {
        errors.invalid_field(id, "must be 256 characters or less");
    }
    errors.check_non_negative(driver.field("allocatable").field("count"));
    let mut seen = HashSet::new();
    for key in strings(&driver["topologyKeys"]) {
        if key.is_empty() {
            errors.required(driver, "a topology key may not be empty");
        }
        if !seen.insert(key) {
            errors.duplicate(driver, key);
        }
        errors.check(driver, key, names::qualified_name);
    }
}

pub struct CsiStorageCapacity;

impl Strategy for CsiStorageCapacity {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let capacity = FieldRef::new(object, "");
        let topology = capacity.field("nodeTopology");
        let class = capacity.field("storageClassName");
        validate_ratcheting(object, old, errors, |object, errors| {
            common::validate_label_selector(FieldRef::new(&object["nodeTopology"], "nodeTopology"), errors);
        });
        errors.check_string(class, names::dns_subdomain);
        validate_non_negative_quantity(capacity.field("capacity"), errors);
        if let Some(old) = old {
            errors.immutable_struct(topology, &old["nodeTopology"], "meta.v1.LabelSelector");
            errors.immutable_string(class, &old["storageClassName"]);
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        let topology = FieldRef::new(&object["nodeTopology"], "nodeTopology");
        node_labels::warn_of_requirements(topology.field("matchExpressions"), warnings);
        for (key, _) in topology["matchLabels"].entries() {
            if let Some(advice) = node_labels::advice(key) {
                warnings.push(format!("nodeTopology.matchLabels.{key}: {advice}"));
            }
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }
}
