//! `--runtime-config`: which built-in resources are on. It may not name one that this server does not have.

use std::collections::HashMap;

use keelson_model::table::{self, ApiResource};
use keelson_text::go::parse_bool;

const WILDCARDS: [&str; 4] = ["api/all", "api/ga", "api/beta", "api/alpha"];

/// The resources that kube-apiserver 1.34 can be told to serve under our feature gates, and that we do not have.
const MISSING_RESOURCES: [(&str, &[&str]); 10] = [
    (
        "admissionregistration.k8s.io/v1alpha1",
        &["mutatingadmissionpolicies", "mutatingadmissionpolicybindings"],
    ),
    ("coordination.k8s.io/v1alpha2", &["leasecandidates"]),
    ("coordination.k8s.io/v1beta1", &["leasecandidates"]),
    ("internal.apiserver.k8s.io/v1alpha1", &["storageversions"]),
    ("networking.k8s.io/v1beta1", &["ipaddresses", "servicecidrs"]),
    ("resource.k8s.io/v1alpha3", &["devicetaintrules"]),
    (
        "resource.k8s.io/v1beta1",
        &["deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices"],
    ),
    (
        "resource.k8s.io/v1beta2",
        &["deviceclasses", "resourceclaims", "resourceclaimtemplates", "resourceslices"],
    ),
    ("storage.k8s.io/v1alpha1", &["volumeattributesclasses"]),
    ("storage.k8s.io/v1beta1", &["volumeattributesclasses"]),
];

/// The versions that kube-apiserver knows, but in which it serves nothing even when they are turned on.
const EMPTY_VERSIONS: &[&str] = &[
    "admission.k8s.io/v1",
    "admission.k8s.io/v1beta1",
    "apiextensions.k8s.io/v1beta1",
    "apiregistration.k8s.io/v1beta1",
    "apps/v1beta1",
    "apps/v1beta2",
    "authentication.k8s.io/v1alpha1",
    "authentication.k8s.io/v1beta1",
    "authorization.k8s.io/v1beta1",
    "autoscaling/v2beta1",
    "autoscaling/v2beta2",
    "batch/v1beta1",
    "certificates.k8s.io/v1alpha1",
    "certificates.k8s.io/v1beta1",
    "discovery.k8s.io/v1beta1",
    "events.k8s.io/v1beta1",
    "extensions/v1beta1",
    "flowcontrol.apiserver.k8s.io/v1beta1",
    "flowcontrol.apiserver.k8s.io/v1beta2",
    "flowcontrol.apiserver.k8s.io/v1beta3",
    "imagepolicy.k8s.io/v1alpha1",
    "node.k8s.io/v1alpha1",
    "node.k8s.io/v1beta1",
    "policy/v1beta1",
    "rbac.authorization.k8s.io/v1alpha1",
    "rbac.authorization.k8s.io/v1beta1",
    "scheduling.k8s.io/v1alpha1",
    "scheduling.k8s.io/v1beta1",
    "storagemigration.k8s.io/v1alpha1",
];

/// The settings by their keys, in which the core group's version is `v1`.
pub struct RuntimeConfig(HashMap<String, bool>);

/// Why `--runtime-config` is refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} must be KEY=true or KEY=false")]
    Malformed(String),
    #[error("{0:?} names no group and version of Kubernetes 1.34")]
    UnknownVersion(String),
    #[error("{key} turns on {plural} in {api_version}, which this server does not have")]
    NotServed { key: String, api_version: &'static str, plural: &'static str },
}

impl RuntimeConfig {
    /// Each setting is `KEY=BOOL`, or a bare `KEY` to turn it on. Of two settings with the same key, the later counts.
    pub fn new(settings: &[String]) -> Result<Self, Error> {
        let mut config = Self(HashMap::new());
        for setting in settings.iter().map(|setting| setting.trim()).filter(|setting| !setting.is_empty()) {
            let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
            let is_on = match value.trim() {
                "" => true,
                value => parse_bool(value).ok_or_else(|| Error::Malformed(setting.to_owned()))?,
            };
            let key = match key.trim() {
                // This key has no effect, but kube-apiserver still accepts it.
                "api/legacy" => continue,
                key if WILDCARDS.contains(&key) => key,
                key => key.strip_prefix("api/").or(key.strip_prefix('/')).unwrap_or(key),
            };
            // An unknown key may be turned off, since that changes nothing.
            if is_on && !is_known(key) {
                return Err(Error::UnknownVersion(key.to_owned()));
            }
            config.0.insert(key.to_owned(), is_on);
        }
        for (api_version, plurals) in MISSING_RESOURCES {
            for &plural in plurals {
                // A wildcard means only the resources that this server has.
                if let Some((key, true)) = config.setting(api_version, plural)
                    && !WILDCARDS.contains(&key)
                {
                    return Err(Error::NotServed { key: key.to_owned(), api_version, plural });
                }
            }
        }
        Ok(config)
    }

    /// Without a setting, every resource that this server has is on.
    pub fn is_enabled(&self, names: &ApiResource) -> bool {
        self.setting(&names.api_version, &names.plural).is_none_or(|(_, is_on)| is_on)
    }

    /// The key and the value of the most specific setting that covers a resource.
    fn setting(&self, api_version: &str, plural: &str) -> Option<(&str, bool)> {
        let version = api_version.rsplit('/').next().unwrap_or_default();
        let stage = ["alpha", "beta"].into_iter().find(|stage| version.contains(stage)).unwrap_or("ga");
        let keys = [&format!("{api_version}/{plural}"), api_version, &format!("api/{stage}"), "api/all"];
        let (key, is_on) = keys.into_iter().find_map(|key| self.0.get_key_value(key))?;
        Some((key, *is_on))
    }
}

/// Whether a key is a wildcard, a version of Kubernetes' API, or a resource within such a version.
fn is_known(key: &str) -> bool {
    let served = table::resources().iter().map(|names| names.api_version.as_str());
    let mut versions = served
        .chain(MISSING_RESOURCES.map(|(api_version, _)| api_version))
        .chain(EMPTY_VERSIONS.iter().copied());
    let without_resource = key.rsplit_once('/').map_or(key, |(api_version, _)| api_version);
    WILDCARDS.contains(&key) || versions.any(|version| version == key || version == without_resource)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<RuntimeConfig, String> {
        RuntimeConfig::new(&Vec::from_iter(line.split(',').map(str::to_owned))).map_err(|error| error.to_string())
    }

    #[test]
    fn the_narrowest_setting_decides() {
        let config = read("api/all=false,api/v1,apps/v1=true,apps/v1/daemonsets=0").unwrap();
        let enabled = ["pods", "deployments", "daemonsets", "jobs"]
            .map(|plural| config.is_enabled(table::resources().iter().find(|names| names.plural == plural).unwrap()));
        assert_eq!(enabled, [true, true, false, false]);
    }

    #[test]
    fn only_what_would_not_be_obeyed_is_refused() {
        for line in [
            "api/ga=true,admissionregistration.k8s.io/v1beta1=true,api/legacy=false",
            "api/all=true",
            "api/beta=true,api/alpha=false",
            "batch/v1beta1=true,resource.k8s.io/v1beta1=false",
        ] {
            assert_eq!(read(line).err(), None, "{line}");
        }
        for (line, cause) in [
            ("resource.k8s.io/v1beta1", "deviceclasses in resource.k8s.io/v1beta1"),
            ("networking.k8s.io/v1beta1/servicecidrs=true", "servicecidrs in networking.k8s.io/v1beta1"),
            ("apps/v9=true", "names no group and version"),
            ("apps/v1=off", "must be KEY=true"),
        ] {
            assert!(read(line).err().is_some_and(|error| error.contains(cause)), "{line}");
        }
    }
}
