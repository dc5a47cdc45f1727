//! What CSI drivers say of themselves, of each node, and of the space that they have left.

use std::collections::{HashMap, HashSet};

use keelson_model::go_format::BadValue;
use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::cluster::node_labels;
use crate::cluster::resources::not_negative_amount;
use crate::cluster::steps::{driver_name, drop_gated, excusing_stored, joined};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::{Rules, section, token_lifetime};
use crate::{Change, Strategy, metadata};

const NODE_DRIVER: &str = "storage.v1.CSINodeDriver";

pub struct Driver;

impl Strategy for Driver {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn set_defaults(&self, object: &mut Value) {
        let spec = section(object, "spec");
        spec.set_default("attachRequired", true);
        spec.set_default("fsGroupPolicy", "ReadWriteOnceWithFSType");
        spec.set_default("volumeLifecycleModes", ["Persistent"]);
        for flag in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
            spec.set_default(flag, false);
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        drop_gated(object, change.old, &["spec.nodeAllocatableUpdatePeriodSeconds"]);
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
        errors.choice_if_set(spec.field("fsGroupPolicy"), &["File", "None", "ReadWriteOnceWithFSType"]);
        let tokens = spec.field("tokenRequests");
        let mut audiences = HashSet::new();
        for token in tokens.elements() {
            if audiences.insert(token.value["audience"].text()) {
                token_lifetime(token.field("expirationSeconds"), errors);
            } else {
                errors.duplicate(token.field("audience"), token["audience"].text());
            }
        }
        let modes = spec.field("volumeLifecycleModes");
        modes
            .items()
            .iter()
            .for_each(|mode| errors.one_of(modes, mode.text(), &["Persistent", "Ephemeral"]));
        let period = spec.field("nodeAllocatableUpdatePeriodSeconds");
        if period.as_i64().is_some_and(|seconds| seconds < 10) {
            errors.refuse(period, "must be greater than or equal to 10 seconds");
        }
        let Some(old) = old else { return };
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
            joined(driver["spec"]["tokenRequests"].items().iter().map(|token| token["audience"].text()), "<unset>")
        };
        let modes = |driver: &Value| {
            joined(driver["spec"]["volumeLifecycleModes"].items().iter().map(ValueExt::text), "<none>")
        };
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

pub struct Node;

impl Strategy for Node {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let drivers = FieldRef::new(&object["spec"]["drivers"], "spec.drivers");
        let mut seen = HashSet::new();
        let stored = old.map_or(&[][..], |old| old["spec"]["drivers"].items());
        let stored: HashMap<_, _> = stored.iter().map(|driver| (driver["name"].text(), driver)).collect();
        for driver in drivers.elements() {
            let name = driver.value["name"].text();
            let id = driver.field("nodeID");
            driver_name(driver.field("name"), name, errors);
            if !seen.insert(name) {
                errors.duplicate(driver.field("name"), name);
            }
            if errors.need(id) && id.text().len() > 256 {
                errors.refuse(id, "must be 256 characters or less");
            }
            common::not_negative(driver.field("allocatable").field("count"), errors);
            let mut keys = HashSet::new();
            for key in driver["topologyKeys"].items().iter().map(ValueExt::text) {
                if key.is_empty() {
                    errors.required(driver, "a topology key may not be empty");
                }
                if !keys.insert(key) {
                    errors.duplicate(driver, key);
                }
                errors.check(driver, key, names::qualified_name);
            }
        }
        for driver in drivers.items() {
            let before = stored.get(driver["name"].text());
            if before.is_some_and(|before| !common::semantic_equal(NODE_DRIVER, driver, before)) {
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

pub struct Capacity;

impl Strategy for Capacity {
    fn validate(&self, object: &Value, Change { old, .. }: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let capacity = FieldRef::new(object, "");
        let topology = capacity.field("nodeTopology");
        let class = capacity.field("storageClassName");
        excusing_stored(object, old, errors, |object, errors| {
            common::label_selector(FieldRef::new(&object["nodeTopology"], "nodeTopology"), errors);
        });
        errors.spelled(class, names::dns_subdomain);
        not_negative_amount(capacity.field("capacity"), errors);
        if let Some(old) = old {
            errors.immutable_typed(topology, &old["nodeTopology"], "meta.v1.LabelSelector");
            errors.immutable_text(class, &old["storageClassName"]);
        }
    }

    fn warnings(&self, object: &Value, _: Change, warnings: &mut Vec<String>) {
        let topology = FieldRef::new(&object["nodeTopology"], "nodeTopology");
        node_labels::warn_each(topology.field("matchExpressions"), warnings);
        for (key, _) in topology["matchLabels"].entries() {
            warnings.extend(node_labels::advice(key).map(|advice| format!("nodeTopology.matchLabels.{key}: {advice}")));
        }
    }

    fn requires_resource_version(&self) -> bool {
        true
    }
}
