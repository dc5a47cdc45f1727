//! Writes the table of descriptions that the crate includes.
//!
//! k8s-openapi holds them in megabytes of code that builds schemas. Running that code here keeps it out of the
//! optimised binary, which would take a minute longer to build.

use std::error::Error;
use std::fmt::Write;
use std::path::PathBuf;

use schemars::SchemaGenerator;
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");

    let mut generator = SchemaGenerator::default();
    add_kinds(&mut generator);
    let mut schemas = Vec::from_iter(generator.take_definitions(false));
    schemas.sort_by(|(left, _), (right, _)| left.cmp(right));

    let mut table = String::from("[\n");
    for (name, schema) in &schemas {
        let text = description_of(schema);
        write!(table, "Description {{ name: {name:?}, text: {text:?}, fields: &[")?;
        for (field, property) in schema["properties"].as_object().into_iter().flatten() {
            write!(table, "({field:?}, {:?}),", description_of(property))?;
        }
        writeln!(table, "] }},")?;
    }
    table.push(']');

    let directory = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    std::fs::write(directory.join("descriptions.rs"), table)?;
    Ok(())
}

fn description_of(schema: &Value) -> Option<&str> {
    schema["description"].as_str()
}

/// Adds the schema of each kind that is served. The generator adds the structs that they use.
fn add_kinds(generator: &mut SchemaGenerator) {
    macro_rules! kinds {
        ($($($module:ident ::)+ {$($kind:ident),+})+) => {$({
            use k8s_openapi::{$($module ::)+ {self as module}};
            $(generator.subschema_for::<module::$kind>();)+
        })+};
    }
    kinds! {
        api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingAdmissionPolicy,
            ValidatingAdmissionPolicyBinding, ValidatingWebhookConfiguration}
        api::admissionregistration::v1beta1::{MutatingAdmissionPolicy, MutatingAdmissionPolicyBinding}
        api::apps::v1::{ControllerRevision, DaemonSet, Deployment, ReplicaSet, StatefulSet}
        api::authentication::v1::{SelfSubjectReview, TokenRequest, TokenReview}
        api::authorization::v1::{LocalSubjectAccessReview, SelfSubjectAccessReview, SelfSubjectRulesReview,
            SubjectAccessReview}
        api::autoscaling::v1::{HorizontalPodAutoscaler, Scale}
        api::autoscaling::v2::{HorizontalPodAutoscaler}
        api::batch::v1::{CronJob, Job}
        api::certificates::v1::{CertificateSigningRequest}
        api::coordination::v1::{Lease}
        api::core::v1::{Binding, ComponentStatus, ConfigMap, Endpoints, Event, LimitRange, Namespace, Node,
            PersistentVolume, PersistentVolumeClaim, Pod, PodTemplate, ReplicationController, ResourceQuota, Secret,
            Service, ServiceAccount}
        api::discovery::v1::{EndpointSlice}
        api::events::v1::{Event}
        api::flowcontrol::v1::{FlowSchema, PriorityLevelConfiguration}
        api::networking::v1::{IPAddress, Ingress, IngressClass, NetworkPolicy, ServiceCIDR}
        api::node::v1::{RuntimeClass}
        api::policy::v1::{Eviction, PodDisruptionBudget}
        api::rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding}
        api::resource::v1::{DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice}
        api::scheduling::v1::{PriorityClass}
        api::storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass, VolumeAttachment,
            VolumeAttributesClass}
        apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition}
        apimachinery::pkg::apis::meta::v1::{DeleteOptions, ListMeta, ObjectMeta, Status}
        kube_aggregator::pkg::apis::apiregistration::v1::{APIService}
    }
}
