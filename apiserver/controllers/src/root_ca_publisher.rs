//! The root CA publisher keeps the ConfigMap `kube-root-ca.crt` in every namespace. Pods mount it to verify the API
//! server.

use std::sync::Arc;

use keelson_model::ValueExt;
use serde_json::{Value, json};

use crate::Context;
use crate::per_namespace::{PerNamespaceController, RequiredObject};

const DESCRIPTION_ANNOTATION: &str = "kubernetes.io/description";
const DESCRIPTION: &str = "The certificates that verify the API server at its addresses inside the cluster.";

/// Makes the controller that publishes `certificates`, which are in PEM.
pub fn controller(context: Arc<Context>, certificates: &str) -> PerNamespaceController {
    let template = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "kube-root-ca.crt", "annotations": {DESCRIPTION_ANNOTATION: DESCRIPTION}},
        "data": {"ca.crt": certificates},
    });
    PerNamespaceController::new(context, RequiredObject { plural: "configmaps", template, repair })
}

fn repair(stored: &Value, template: &Value) -> Option<Value> {
    // Any description will do. Otherwise this controller would fight kube-controller-manager over the wording.
    let has_description = !stored["metadata"]["annotations"][DESCRIPTION_ANNOTATION].text().is_empty();
    if has_description && stored["data"] == template["data"] {
        return None;
    }
    let mut repaired = stored.clone();
    repaired.set("data", template["data"].clone());
    repaired["metadata"]["annotations"].set_default(DESCRIPTION_ANNOTATION, DESCRIPTION);
    Some(repaired)
}
