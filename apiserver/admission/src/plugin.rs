//! The admission plugins by name, and sets of them.

use std::fmt;

use clap::ValueEnum;

/// kube-apiserver's plugins that this server does not have. All of them are off by default.
pub const UNSUPPORTED: [&str; 4] =
    ["NamespaceAutoProvision", "ImagePolicyWebhook", "PodTolerationRestriction", "EventRateLimit"];

/// Each variant is spelled as the flags spell it. They are sorted by name: the order of running is in `builtin::chain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Plugin {
    AlwaysAdmit,
    AlwaysDeny,
    AlwaysPullImages,
    CertificateApproval,
    CertificateSigning,
    CertificateSubjectRestriction,
    /// Does nothing, since its feature is off in this version of Kubernetes.
    ClusterTrustBundleAttest,
    DefaultIngressClass,
    DefaultStorageClass,
    DefaultTolerationSeconds,
    DenyServiceExternalIPs,
    ExtendedResourceToleration,
    LimitPodHardAntiAffinityTopology,
    LimitRanger,
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    NamespaceExists,
    NamespaceLifecycle,
    NodeRestriction,
    OwnerReferencesPermissionEnforcement,
    PersistentVolumeClaimResize,
    PodNodeSelector,
    PodSecurity,
    /// Does nothing, since its feature is off in this version of Kubernetes.
    PodTopologyLabels,
    Priority,
    ResourceQuota,
    RuntimeClass,
    ServiceAccount,
    StorageObjectInUseProtection,
    TaintNodesByCondition,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
}

impl Plugin {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::value_variants().iter().copied().find(|plugin| plugin.to_string() == name)
    }

    fn is_on_by_default(self) -> bool {
        !matches!(
            self,
            Self::AlwaysAdmit
                | Self::AlwaysDeny
                | Self::AlwaysPullImages
                | Self::DenyServiceExternalIPs
                | Self::ExtendedResourceToleration
                | Self::LimitPodHardAntiAffinityTopology
                | Self::NamespaceExists
                | Self::NodeRestriction
                | Self::OwnerReferencesPermissionEnforcement
                | Self::PodNodeSelector
        )
    }
}

impl fmt::Display for Plugin {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// A set of plugins, as one bit for each.
#[derive(Clone, Copy, Default)]
pub struct PluginSet(u64);

impl PluginSet {
    pub fn defaults() -> Self {
        let mut defaults = Self::default();
        for &plugin in Plugin::value_variants() {
            if plugin.is_on_by_default() {
                defaults.insert(plugin);
            }
        }
        defaults
    }

    pub fn contains(self, plugin: Plugin) -> bool {
        self.0 & Self::bit(plugin) != 0
    }

    pub fn insert(&mut self, plugin: Plugin) {
        self.0 |= Self::bit(plugin);
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    fn bit(plugin: Plugin) -> u64 {
        1 << plugin as u64
    }
}
