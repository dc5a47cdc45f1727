//! The service account controller keeps a ServiceAccount named `default` in every namespace.

use std::sync::Arc;

use serde_json::json;

use crate::Context;
use crate::per_namespace::{PerNamespaceController, RequiredObject};

pub fn controller(context: Arc<Context>) -> PerNamespaceController {
    let template = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}});
    // The account only has to exist. Its content is up to the namespace's users.
    let required = RequiredObject { plural: "serviceaccounts", template, repair: |_, _| None };
    PerNamespaceController::new(context, required)
}
