//! The descriptions of built-in kinds and their fields, which `kubectl explain` shows.
//!
//! They come from k8s-openapi, which is slow to compile. So only the binary depends on this crate.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value};

/// The JSON schemas of a kind, such as `io.k8s.api.apps.v1.Deployment`, and of all that it uses, by their names.
/// There are none for any other name. Nothing is kept between calls.
pub fn describe(name: &str) -> Map<String, Value> {
    let mut generator = SchemaGenerator::default();
    macro_rules! kinds {
        ($($($module:ident ::)+ {$($kind:ident),+})+) => {$({
            use k8s_openapi::{$($module ::)+ {self as module}};
            $(if module::$kind::schema_name() == name {
                generator.subschema_for::<module::$kind>();
            })+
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
    generator.take_definitions(false)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kind_brings_the_texts_of_its_parts() {
        let found = super::describe("io.k8s.api.apps.v1.Deployment");
        let image = &found["io.k8s.api.core.v1.Container"]["properties"]["image"]["description"];
        assert!(image.as_str().is_some_and(|text| text.contains("image")), "{image}");
        assert!(super::describe("io.k8s.api.apps.v1.Nothing").is_empty());
    }
}
