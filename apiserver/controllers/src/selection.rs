//! The controllers by name, and `--controllers`, which is kube-controller-manager's.

use std::sync::Arc;

use crate::aggregation::Aggregation;
use crate::collector::Collector;
use crate::furnishing::Furnishing;
use crate::namespaces::Namespaces;
use crate::protection::{CLAIMS, CLASSES, Protection, VOLUMES};
use crate::quotas::Quotas;
use crate::tokens::Tokens;
use crate::{Context, Controller, Settings};

/// Gives nothing if the settings lack what the controller needs.
type Build = fn(Arc<Context>, &Settings) -> Option<Arc<dyn Controller>>;

/// Each controller's name, and its older name.
const OURS: [(&str, &str, Build); 10] = [
    ("garbage-collector-controller", "garbagecollector", |context, _| {
        Some(Arc::new(Collector::new(context)))
    }),
    ("namespace-controller", "namespace", |context, _| Some(Arc::new(Namespaces::new(context)))),
    ("serviceaccount-controller", "serviceaccount", |context, _| {
        Some(Arc::new(Furnishing::default_account(context)))
    }),
    ("serviceaccount-token-controller", "serviceaccount-token", |context, settings| {
        let Some(signer) = settings.signer.clone() else {
            tracing::warn!("there is no service account signing key, so token Secrets will not be filled in");
            return None;
        };
        Some(Arc::new(Tokens::new(context, signer, settings.root_ca.clone())))
    }),
    ("root-ca-certificate-publisher-controller", "root-ca-cert-publisher", |context, settings| {
        if settings.root_ca.is_empty() {
            tracing::warn!("there is no root certificate, so kube-root-ca.crt will not be published");
            return None;
        }
        Some(Arc::new(Furnishing::root_ca(context, &settings.root_ca)))
    }),
    ("resourcequota-controller", "resourcequota", |context, _| Some(Arc::new(Quotas::new(context)))),
    ("persistentvolumeclaim-protection-controller", "pvc-protection", |context, _| {
        Some(Arc::new(Protection::new(context, CLAIMS)))
    }),
    ("persistentvolume-protection-controller", "pv-protection", |context, _| {
        Some(Arc::new(Protection::new(context, VOLUMES)))
    }),
    (
        "volumeattributesclass-protection-controller",
        "volumeattributesclass-protection-controller",
        |context, _| Some(Arc::new(Protection::new(context, CLASSES))),
    ),
    ("clusterrole-aggregation-controller", "clusterrole-aggregation", |context, _| {
        Some(Arc::new(Aggregation::new(context)))
    }),
];

/// kube-controller-manager's other controllers, old names included, without `-controller`. They may be turned off.
const THEIRS: &str = "attachdetach bootstrap-signer bootstrapsigner certificatesigningrequest-approving \
    certificatesigningrequest-cleaner certificatesigningrequest-signing cloud-node-lifecycle cronjob csrapproving \
    csrcleaner csrsigning daemonset deployment device-taint-eviction disruption endpoint endpoints endpointslice \
    endpointslice-mirroring endpointslicemirroring ephemeral-volume horizontal-pod-autoscaler horizontalpodautoscaling \
    job kube-apiserver-serving-clustertrustbundle-publisher legacy-service-account-token-cleaner \
    legacy-serviceaccount-token-cleaner node-ipam node-lifecycle node-route nodeipam nodelifecycle \
    persistentvolume-attach-detach persistentvolume-binder persistentvolume-expander pod-garbage-collector \
    podcertificaterequest-cleaner podgc replicaset replicationcontroller resource-claim resourceclaim route \
    selinux-warning service service-cidr service-lb statefulset storage-version-gc storage-version-migrator \
    storageversion-garbage-collector taint-eviction token-cleaner tokencleaner ttl ttl-after-finished \
    validatingadmissionpolicy-status";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// The controllers to run: `*` is all, `NAME` adds one and `-NAME` leaves one out [default: *]
    #[arg(long, value_name = "LIST", value_delimiter = ',', allow_hyphen_values = true, value_parser = item)]
    controllers: Vec<String>,
}

/// Checks one item, and gives it with the controller's present name.
fn item(text: &str) -> Result<String, String> {
    let text = text.trim();
    let (sign, name) = text.strip_prefix('-').map_or(("", text), |name| ("-", name));
    let theirs = THEIRS.split(' ').any(|known| known == name.strip_suffix("-controller").unwrap_or(name));
    match OURS.iter().find(|ours| name == ours.0 || name == ours.1) {
        Some(ours) => Ok(format!("{sign}{}", ours.0)),
        None if matches!(text, "*" | "") || (theirs && sign == "-") => Ok(text.into()),
        None if theirs => Err("Keelson does not have this controller: run it in kube-controller-manager".into()),
        None => Err(format!("the controllers are {}", OURS.map(|ours| ours.0).join(", "))),
    }
}

impl Selection {
    /// The first item that names a controller decides. `*` takes those that none names.
    fn includes(&self, name: &str) -> bool {
        match self.controllers.iter().find(|item| item.trim_start_matches('-') == name) {
            Some(item) => item == name,
            None => self.controllers.is_empty() || self.controllers.iter().any(|item| item == "*"),
        }
    }
}

pub(crate) fn build(context: &Arc<Context>, settings: &Settings) -> Vec<(&'static str, Arc<dyn Controller>)> {
    let selected = OURS.iter().filter(|ours| settings.selection.includes(ours.0));
    selected
        .filter_map(|(name, _, build)| Some((*name, build(context.clone(), settings)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(list: &str) -> Result<Vec<&'static str>, String> {
        let selection = Selection { controllers: list.split(',').map(item).collect::<Result<_, _>>()? };
        Ok(OURS.iter().filter(|ours| selection.includes(ours.0)).map(|ours| ours.1).collect())
    }

    #[test]
    fn follows_upstreams_syntax() {
        assert_eq!(selected("*").unwrap().len(), OURS.len());
        assert_eq!(selected("namespace,garbage-collector-controller").unwrap(), ["garbagecollector", "namespace"]);
        assert_eq!(
            selected("*,-garbagecollector,-job-controller,-podgc").unwrap()[..2],
            ["namespace", "serviceaccount"]
        );
        assert!(selected("-namespace,namespace").unwrap().is_empty() && selected("").unwrap().is_empty());
        assert!(selected("deployment").unwrap_err().contains("kube-controller-manager"));
        assert!(selected("*,-namspace").unwrap_err().contains("namespace-controller"));
    }
}
