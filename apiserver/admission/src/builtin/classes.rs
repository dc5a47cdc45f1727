//! The plugins for volumes and ingresses: default classes, protection while in use, and expansion.

use std::cmp::Reverse;

use keelson_model::status::Result;
use keelson_model::{Quantity, ValueExt};
use keelson_registry::Attempt;
use serde_json::Value;

use crate::builtin::common::{all_recent, content, push, recent, refuse, stored};

const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

/// How objects of one kind name their class, and how a class says that it is the default.
pub struct Classes {
    api_version: &'static str,
    plural: &'static str,
    field: &'static str,
    /// The older way to name a class.
    annotation: &'static str,
    marks: &'static [&'static str],
}

pub const STORAGE: Classes = Classes {
    api_version: "storage.k8s.io/v1",
    plural: "storageclasses",
    field: "storageClassName",
    annotation: CLASS_ANNOTATION,
    marks: &["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"],
};

pub const INGRESS: Classes = Classes {
    api_version: "networking.k8s.io/v1",
    plural: "ingressclasses",
    field: "ingressClassName",
    annotation: "kubernetes.io/ingress.class",
    marks: &["ingressclass.kubernetes.io/is-default-class"],
};

impl Classes {
    /// Of several defaults the newest counts, and then the first by name.
    pub async fn fill_default(&self, attempt: &Attempt<'_>, object: &mut Value) -> Result<()> {
        if object["spec"][self.field].is_null() && object["metadata"]["annotations"][self.annotation].is_null() {
            let classes = all_recent(&*stored(attempt.catalog(), self.api_version, self.plural)?, "").await?;
            let all = classes.iter().map(|class| &class.shared()["metadata"]);
            let marked = all.filter(|class| self.marks.iter().any(|mark| class["annotations"][mark] == "true"));
            if let Some(default) = marked.min_by_key(|class| Reverse(class["creationTimestamp"].text())) {
                object["spec"].set(self.field, default["name"].clone());
            }
        }
        Ok(())
    }
}

/// StorageObjectInUseProtection: a controller takes the finalizer off once nothing uses the object.
pub fn protect(finalizer: &str, object: &mut Value) {
    let finalizers = &mut object["metadata"]["finalizers"];
    if !finalizers.items().iter().any(|each| each == finalizer) {
        push(finalizers, finalizer);
    }
}

/// PersistentVolumeClaimResize.
pub async fn check_expansion(attempt: &Attempt<'_>, claim: &Value, old: &Value) -> Result<()> {
    let [size, old_size] = [claim, old].map(|claim| Quantity::of(&claim["spec"]["resources"]["requests"]["storage"]));
    if size <= old_size {
        return Ok(());
    } else if old["status"]["phase"] != "Bound" {
        return Err(refuse(attempt, claim, "Only bound persistent volume claims can be expanded"));
    }
    let [name, old_name] = [claim, old].map(|claim| {
        claim["metadata"]["annotations"]
            .get(CLASS_ANNOTATION)
            .unwrap_or(&claim["spec"][STORAGE.field])
            .text()
    });
    let class = recent(&*stored(attempt.catalog(), STORAGE.api_version, STORAGE.plural)?, "", name).await?;
    if name == old_name && content(&class)["allowVolumeExpansion"] == true {
        return Ok(());
    }
    let why = "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must \
               support resize";
    Err(refuse(attempt, claim, why))
}
