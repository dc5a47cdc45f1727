//! ServiceAccounts, the identities that pods run as.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use crate::columns::Column;
use crate::fields::list_mut;
use crate::{Change, Strategy, metadata};

const ENFORCE_ANNOTATION: &str = "kubernetes.io/enforce-mountable-secrets";

pub struct ServiceAccount;

impl Strategy for ServiceAccount {
    fn prepare(&self, object: &mut Value, _: Change) {
        // A secret is always in the account's namespace, so only the name in each reference is kept.
        for secret in list_mut(object, "secrets") {
            let name = secret.take_field("name");
            *secret = json!({});
            secret.set("name", name);
        }
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
    }

    fn warnings(&self, object: &Value, Change { old, .. }: Change, warnings: &mut Vec<String>) {
        let enforces = |account: &Value| !account["metadata"]["annotations"][ENFORCE_ANNOTATION].is_null();
        if enforces(object) && !old.is_some_and(enforces) {
            warnings.push(format!(
                "metadata.annotations[{ENFORCE_ANNOTATION}]: deprecated in v1.32+; prefer separate namespaces to \
                 isolate access to mounted secrets"
            ));
        }
    }

    fn returns_deleted(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let secrets = Column::new("Secrets", "How many secrets it lists.", |account| account["secrets"].items().len());
        vec![Column::name(), secrets, Column::age()]
    }
}
