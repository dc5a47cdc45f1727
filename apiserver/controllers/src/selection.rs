//! The controllers by name, and kube-controller-manager's flag `--controllers`, which picks among them.

use std::sync::Arc;

use crate::cluster_role_aggregation::ClusterRoleAggregationController;
use crate::garbage_collector::GarbageCollector;
use crate::namespace::NamespaceController;
use crate::resource_quota::ResourceQuotaController;
use crate::service_account_token::TokenController;
use crate::storage_protection::{
    PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, ProtectionController, VOLUME_ATTRIBUTES_CLASSES,
};
use crate::{Context, Controller, Settings, root_ca_publisher, service_account};

/// One of the controllers in this crate.
struct Descriptor {
    name: &'static str,
    /// The name in older releases of Kubernetes, which the flag still accepts.
    alias: Option<&'static str>,
    build: Build,
}

/// Makes a controller, or returns `None` if the settings lack something that it needs.
type Build = fn(Arc<Context>, &Settings) -> Option<Arc<dyn Controller>>;

const CONTROLLERS: [Descriptor; 10] = [
    Descriptor {
        name: "garbage-collector-controller",
        alias: Some("garbagecollector"),
        build: |context, _| Some(Arc::new(GarbageCollector::new(context))),
    },
    Descriptor {
        name: "namespace-controller",
        alias: Some("namespace"),
        build: |context, _| Some(Arc::new(NamespaceController::new(context))),
    },
    Descriptor {
        name: "serviceaccount-controller",
        alias: Some("serviceaccount"),
        build: |context, _| Some(Arc::new(service_account::controller(context))),
    },
    Descriptor {
        name: "serviceaccount-token-controller",
        alias: Some("serviceaccount-token"),
        build: build_token_controller,
    },
    Descriptor {
        name: "root-ca-certificate-publisher-controller",
        alias: Some("root-ca-cert-publisher"),
        build: build_root_ca_publisher,
    },
    Descriptor {
        name: "resourcequota-controller",
        alias: Some("resourcequota"),
        build: |context, _| Some(Arc::new(ResourceQuotaController::new(context))),
    },
    Descriptor {
        name: "persistentvolumeclaim-protection-controller",
        alias: Some("pvc-protection"),
        build: |context, _| Some(Arc::new(ProtectionController::new(context, PERSISTENT_VOLUME_CLAIMS))),
    },
    Descriptor {
        name: "persistentvolume-protection-controller",
        alias: Some("pv-protection"),
        build: |context, _| Some(Arc::new(ProtectionController::new(context, PERSISTENT_VOLUMES))),
    },
    Descriptor {
        name: "volumeattributesclass-protection-controller",
        alias: None,
        build: |context, _| Some(Arc::new(ProtectionController::new(context, VOLUME_ATTRIBUTES_CLASSES))),
    },
    Descriptor {
        name: "clusterrole-aggregation-controller",
        alias: Some("clusterrole-aggregation"),
        build: |context, _| Some(Arc::new(ClusterRoleAggregationController::new(context))),
    },
];

/// kube-controller-manager's other controllers, with their old names, and without the suffix `-controller`. The flag
/// may turn these off, so that a command line written for kube-controller-manager works.
const UNIMPLEMENTED: &[&str] = &[
    "attachdetach",
    "bootstrap-signer",
    "bootstrapsigner",
    "certificatesigningrequest-approving",
    "certificatesigningrequest-cleaner",
    "certificatesigningrequest-signing",
    "cloud-node-lifecycle",
    "cronjob",
    "csrapproving",
    "csrcleaner",
    "csrsigning",
    "daemonset",
    "deployment",
    "device-taint-eviction",
    "disruption",
    "endpoint",
    "endpoints",
    "endpointslice",
    "endpointslice-mirroring",
    "endpointslicemirroring",
    "ephemeral-volume",
    "horizontal-pod-autoscaler",
    "horizontalpodautoscaling",
    "job",
    "kube-apiserver-serving-clustertrustbundle-publisher",
    "legacy-service-account-token-cleaner",
    "legacy-serviceaccount-token-cleaner",
    "node-ipam",
    "node-lifecycle",
    "node-route",
    "nodeipam",
    "nodelifecycle",
    "persistentvolume-attach-detach",
    "persistentvolume-binder",
    "persistentvolume-expander",
    "pod-garbage-collector",
    "podcertificaterequest-cleaner",
    "podgc",
    "replicaset",
    "replicationcontroller",
    "resource-claim",
    "resourceclaim",
    "route",
    "selinux-warning",
    "service",
    "service-cidr",
    "service-lb",
    "statefulset",
    "storage-version-gc",
    "storage-version-migrator",
    "storageversion-garbage-collector",
    "taint-eviction",
    "token-cleaner",
    "tokencleaner",
    "ttl",
    "ttl-after-finished",
    "validatingadmissionpolicy-status",
];

/// Which controllers are to run. The default is all of them.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Selection {
    /// The controllers to run. `*` selects all of them, `NAME` turns one on, and `-NAME` turns one off [default: *]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true, value_parser = Choice::parse)]
    controllers: Vec<Choice>,
}

/// One item of `--controllers`. A name is always the controller's present one.
#[derive(Clone, Debug, PartialEq)]
enum Choice {
    All,
    On(&'static str),
    Off(&'static str),
    /// An empty item, or one that turns off a controller that Keelson does not have.
    Nothing,
}

#[derive(Debug, thiserror::Error)]
enum ChoiceError {
    #[error("Keelson does not have this controller: run it in kube-controller-manager")]
    Unimplemented,
    #[error("the controllers are {}", CONTROLLERS.map(|controller| controller.name).join(", "))]
    Unknown,
}

impl Choice {
    fn parse(text: &str) -> Result<Self, ChoiceError> {
        let text = text.trim();
        match text {
            "*" => return Ok(Self::All),
            "" => return Ok(Self::Nothing),
            _ => {}
        }
        let turns_off = text.starts_with('-');
        let name = text.strip_prefix('-').unwrap_or(text);
        let is_unimplemented = UNIMPLEMENTED.contains(&name.strip_suffix("-controller").unwrap_or(name));
        match CONTROLLERS.iter().find(|controller| controller.name == name || controller.alias == Some(name)) {
            Some(controller) if turns_off => Ok(Self::Off(controller.name)),
            Some(controller) => Ok(Self::On(controller.name)),
            None if is_unimplemented && turns_off => Ok(Self::Nothing),
            None if is_unimplemented => Err(ChoiceError::Unimplemented),
            None => Err(ChoiceError::Unknown),
        }
    }
}

impl Selection {
    /// The first item that names a controller decides. `*` covers the controllers that no item names.
    fn includes(&self, name: &str) -> bool {
        for choice in &self.controllers {
            match *choice {
                Choice::On(named) if named == name => return true,
                Choice::Off(named) if named == name => return false,
                _ => {}
            }
        }
        self.controllers.is_empty() || self.controllers.contains(&Choice::All)
    }
}

/// Makes the selected controllers, and returns each with its name.
pub(crate) fn build(context: &Arc<Context>, settings: &Settings) -> Vec<(&'static str, Arc<dyn Controller>)> {
    let mut controllers = Vec::new();
    for Descriptor { name, build, .. } in CONTROLLERS {
        if settings.selection.includes(name)
            && let Some(controller) = build(context.clone(), settings)
        {
            controllers.push((name, controller));
        }
    }
    controllers
}

fn build_token_controller(context: Arc<Context>, settings: &Settings) -> Option<Arc<dyn Controller>> {
    let Some(signer) = settings.signer.clone() else {
        tracing::warn!("there is no service account signing key, so token Secrets will not be filled in");
        return None;
    };
    Some(Arc::new(TokenController::new(context, signer, settings.root_ca.clone())))
}

fn build_root_ca_publisher(context: Arc<Context>, settings: &Settings) -> Option<Arc<dyn Controller>> {
    if settings.root_ca.is_empty() {
        tracing::warn!("there is no root certificate, so kube-root-ca.crt will not be published");
        return None;
    }
    Some(Arc::new(root_ca_publisher::controller(context, &settings.root_ca)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(list: &str) -> Result<Vec<&'static str>, ChoiceError> {
        let selection = Selection { controllers: list.split(',').map(Choice::parse).collect::<Result<_, _>>()? };
        let included = CONTROLLERS.iter().filter(|controller| selection.includes(controller.name));
        Ok(included.map(|controller| controller.alias.unwrap_or(controller.name)).collect())
    }

    #[test]
    fn follows_upstreams_syntax() {
        assert_eq!(selected("*").unwrap().len(), CONTROLLERS.len());
        assert_eq!(selected("namespace,garbage-collector-controller").unwrap(), ["garbagecollector", "namespace"]);
        assert_eq!(
            selected("*,-garbagecollector,-job-controller,-podgc").unwrap()[..2],
            ["namespace", "serviceaccount"]
        );
        assert!(selected("-namespace,namespace").unwrap().is_empty() && selected("").unwrap().is_empty());
        assert!(selected("deployment").unwrap_err().to_string().contains("kube-controller-manager"));
        assert!(selected("*,-namspace").unwrap_err().to_string().contains("namespace-controller"));
    }
}
