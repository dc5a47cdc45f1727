//! The Pod Security Standards: what each level forbids at each version of Kubernetes.
//!
//! The checks run in kube-apiserver's order and use its words, because tools parse the messages.

mod baseline;
mod restricted;
mod wording;

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use serde_json::Value;

use self::wording::{named, quoted};
use super::policy::{Level, Standard};
use crate::builtin::objects::all_containers;

/// One check that a pod fails.
pub struct Violation {
    /// A short name for the check, such as `hostPort`.
    pub reason: &'static str,
    /// Which parts of the pod fail it, and how.
    pub detail: String,
}

/// Returns every check of `standard` that `pod` fails. `pod` may also be a pod template.
pub fn violations(standard: Standard, pod: &Value) -> Vec<Violation> {
    let Standard { level, minor_version } = standard;
    if level == Level::Privileged {
        return Vec::new();
    }
    let pod = Pod { spec: &pod["spec"], annotations: &pod["metadata"]["annotations"], minor_version };
    let restricted_since = |version| level == Level::Restricted && minor_version >= version;
    // Windows has no capabilities, seccomp or privilege escalation. Its pods are excused from those since 1.25.
    let linux_rules_apply = minor_version < 25 || pod.spec["os"]["name"] != "windows";

    let mut found = Vec::new();
    let mut run = |check: fn(&Pod) -> Option<Violation>| found.extend(check(&pod));

    // A baseline check is skipped where a restricted check of the same thing takes its place.
    run(baseline::app_armor);
    if !restricted_since(22) {
        run(baseline::capabilities);
    }
    run(baseline::host_namespaces);
    if !restricted_since(0) {
        run(baseline::host_path_volumes);
    }
    run(baseline::host_ports);
    if minor_version >= 34 {
        run(baseline::probe_hosts);
    }
    run(baseline::privileged);
    run(baseline::proc_mount);
    run(baseline::selinux);
    if minor_version < 19 {
        run(baseline::seccomp_annotations);
    } else if !restricted_since(19) {
        run(baseline::seccomp_profile);
    }
    run(baseline::sysctls);
    run(baseline::windows_host_process);

    if restricted_since(8) && linux_rules_apply {
        run(restricted::privilege_escalation);
    }
    if restricted_since(22) && linux_rules_apply {
        run(restricted::capabilities);
    }
    if restricted_since(0) {
        run(restricted::volume_types);
        run(restricted::run_as_non_root);
    }
    if restricted_since(23) {
        run(restricted::run_as_user);
    }
    if restricted_since(19) && linux_rules_apply {
        run(restricted::seccomp_profile);
    }
    found
}

/// What the checks look at.
struct Pod<'a> {
    spec: &'a Value,
    annotations: &'a Value,
    /// The version of the standard, on which some lists of allowed values depend.
    minor_version: u64,
}

/// The parts of a pod that fail one check.
#[derive(Default)]
struct Offenders<'a> {
    /// Whether the pod's own security context does.
    pod: bool,
    /// The names of the containers that do.
    containers: Vec<&'a str>,
    /// The forbidden values, for the checks that report them.
    values: BTreeSet<&'a str>,
}

impl<'a> Pod<'a> {
    /// The containers whose security contexts `offend`.
    fn containers_where(&self, offends: impl Fn(&Value) -> bool) -> Offenders<'a> {
        let offending = all_containers(self.spec).filter(|container| offends(&container["securityContext"]));
        Offenders {
            containers: offending.map(|container| container["name"].text()).collect(),
            ..Offenders::default()
        }
    }

    /// The same, with the pod's own security context included.
    fn pod_or_containers_where(&self, offends: impl Fn(&Value) -> bool) -> Offenders<'a> {
        Offenders { pod: offends(&self.spec["securityContext"]), ..self.containers_where(offends) }
    }

    /// The containers in which `forbidden_values` finds anything, together with all that it finds.
    fn containers_with<Values>(&self, forbidden_values: impl Fn(&'a Value) -> Values) -> Offenders<'a>
    where
        Values: IntoIterator<Item = &'a str>,
    {
        let mut offenders = Offenders::default();
        for container in all_containers(self.spec) {
            let mut values = forbidden_values(container).into_iter().peekable();
            if values.peek().is_some() {
                offenders.containers.push(container["name"].text());
                offenders.values.extend(values);
            }
        }
        offenders
    }

    /// The security contexts, including the pod's own, in which `forbidden_value` finds something.
    fn security_contexts_with(&self, forbidden_value: impl Fn(&'a Value) -> Option<&'a str>) -> Offenders<'a> {
        let mut offenders = self.containers_with(|container| forbidden_value(&container["securityContext"]));
        if let Some(value) = forbidden_value(&self.spec["securityContext"]) {
            offenders.pod = true;
            offenders.values.insert(value);
        }
        offenders
    }

    /// Describes the capabilities that containers add beyond the `allowed` ones, if there are any.
    fn describe_added_capabilities(&self, allowed: &[&str]) -> Option<String> {
        let offenders = self.containers_with(|container| {
            let added = container["securityContext"]["capabilities"]["add"].items().iter().map(ValueExt::text);
            added.filter(|capability| !allowed.contains(capability))
        });
        let who = offenders.describe()?;
        Some(format!("{who} must not include {} in securityContext.capabilities.add", quoted(&offenders.values)))
    }

    /// Whether `value` is in a `table` of values, each with the minor version that first allowed it.
    fn version_allows(&self, table: &[(&str, u64)], value: &str) -> bool {
        table.iter().any(|(allowed, since)| *allowed == value && self.minor_version >= *since)
    }
}

impl Offenders<'_> {
    /// Such as `pod and containers "a", "b"`. Returns `None` if nothing offends.
    fn describe(&self) -> Option<String> {
        if self.containers.is_empty() {
            return self.pod.then(|| "pod".to_owned());
        }
        let containers = named("container", &self.containers);
        Some(if self.pod { format!("pod and {containers}") } else { containers })
    }

    /// A violation that names the offenders and then states the `rule`, if there are any.
    fn violation(&self, reason: &'static str, rule: &str) -> Option<Violation> {
        Some(Violation { reason, detail: format!("{} {rule}", self.describe()?) })
    }

    /// A violation that lists the forbidden values of a security context's `field`, if there are any.
    fn violation_with_values(&self, reason: &'static str, field: &str) -> Option<Violation> {
        let who = self.describe()?;
        let detail = format!("{who} must not set securityContext.{field} to {}", quoted(&self.values));
        Some(Violation { reason, detail })
    }
}

impl Violation {
    /// A violation whose detail is a list. Returns `None` if the list says nothing.
    fn listing(reason: &'static str, items: &[impl AsRef<str>], separator: &str) -> Option<Self> {
        let detail = wording::join(items, separator);
        if detail.is_empty() { None } else { Some(Self { reason, detail }) }
    }
}
