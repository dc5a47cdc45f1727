//! The Pod Security Standards: what each level forbids at each version, in the words that tools look for.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use serde_json::Value;

use super::policy::{Level, Standard};
use crate::builtin::common::containers;

const DEFAULT_CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP \
                                    SETGID SETPCAP SETUID SYS_CHROOT";
const SAFE_VOLUMES: &str = "configMap csi downwardAPI emptyDir ephemeral image persistentVolumeClaim projected secret";
/// Each with the minor version that first allowed it.
const SELINUX_TYPES: [(&str, u64); 5] =
    [("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];
const SAFE_SYSCTLS: [(&str, u64); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];

pub struct Violation {
    pub reason: &'static str,
    pub detail: String,
}

struct Pod<'a> {
    spec: &'a Value,
    annotations: &'a Value,
    minor: u64,
}

/// The parts of a pod that break one rule, and the values that they break it with.
#[derive(Default)]
struct Culprits<'a> {
    pod: bool,
    containers: Vec<&'a str>,
    values: BTreeSet<&'a str>,
}

/// `pod` may also be a template.
pub fn violations(standard: Standard, pod: &Value) -> Vec<Violation> {
    let Standard { level, minor } = standard;
    if level == Level::Privileged {
        return Vec::new();
    }
    let pod = Pod { spec: &pod["spec"], annotations: &pod["metadata"]["annotations"], minor };
    let restricted = |since| level == Level::Restricted && minor >= since;
    let linux = minor < 25 || pod.spec["os"]["name"] != "windows";
    let when = |applies: bool, check: fn(&Pod) -> Option<Violation>| if applies { check(&pod) } else { None };
    // A restricted rule takes the place of the baseline one on the same subject.
    let found = [
        app_armor(&pod),
        when(!restricted(22), added_capabilities),
        host_namespaces(&pod),
        when(!restricted(0), host_paths),
        host_ports(&pod),
        when(minor >= 34, probed_hosts),
        pod.in_containers(|context| context["privileged"] == true)
            .say("privileged", "must not set securityContext.privileged=true"),
        proc_mount(&pod),
        selinux(&pod),
        when(minor < 19, seccomp_annotations),
        when(minor >= 19 && !restricted(19), unconfined),
        sysctls(&pod),
        pod.anywhere(|context| context["windowsOptions"]["hostProcess"] == true)
            .say("hostProcess", "must not set securityContext.windowsOptions.hostProcess=true"),
        when(restricted(8) && linux, |pod| {
            pod.in_containers(|context| context["allowPrivilegeEscalation"] != false)
                .say("allowPrivilegeEscalation != false", "must set securityContext.allowPrivilegeEscalation=false")
        }),
        when(restricted(22) && linux, kept_capabilities),
        when(restricted(0), volume_types),
        when(restricted(0), |pod| {
            let reason = "runAsNonRoot != true";
            let explicit = pod.anywhere(|context| context["runAsNonRoot"] == false);
            let explicit = explicit.say(reason, "must not set securityContext.runAsNonRoot=false");
            explicit.or_else(|| pod.unset("runAsNonRoot", reason, "runAsNonRoot=true"))
        }),
        when(restricted(23), |pod| {
            pod.anywhere(|context| context["runAsUser"] == 0).say("runAsUser=0", "must not set runAsUser=0")
        }),
        when(restricted(19) && linux, |pod| {
            let wanted = r#"seccompProfile.type to "RuntimeDefault" or "Localhost""#;
            unconfined(pod).or_else(|| pod.unset("seccompProfile", "seccompProfile", wanted))
        }),
    ];
    found.into_iter().flatten().collect()
}

impl<'a> Pod<'a> {
    /// The containers in which `offending` finds any value.
    fn find<I: IntoIterator<Item = &'a str>>(&self, offending: impl Fn(&'a Value) -> I) -> Culprits<'a> {
        let mut culprits = Culprits::default();
        for container in containers(self.spec) {
            let mut values = offending(container).into_iter().peekable();
            culprits.containers.extend(values.peek().map(|_| container["name"].text()));
            culprits.values.extend(values);
        }
        culprits
    }

    /// The same for security contexts, the pod's own included.
    fn find_anywhere<I: IntoIterator<Item = &'a str>>(&self, offending: impl Fn(&'a Value) -> I) -> Culprits<'a> {
        let mut culprits = self.find(|container| offending(&container["securityContext"]));
        for value in offending(&self.spec["securityContext"]) {
            culprits.pod = true;
            culprits.values.insert(value);
        }
        culprits
    }

    fn in_containers(&self, offends: impl Fn(&Value) -> bool) -> Culprits<'a> {
        self.find(|container| offends(&container["securityContext"]).then_some(""))
    }

    fn anywhere(&self, offends: impl Fn(&Value) -> bool) -> Culprits<'a> {
        self.find_anywhere(|context| offends(context).then_some(""))
    }

    /// For a setting that the pod must have, or else each container.
    fn unset(&self, key: &str, reason: &'static str, wanted: &str) -> Option<Violation> {
        let who = self
            .in_containers(|context| context[key].is_null() && self.spec["securityContext"][key].is_null())
            .who()?;
        violation(reason, format!("pod or {who} must set securityContext.{wanted}"))
    }

    fn added(&self, allowed: &str) -> Option<String> {
        let culprits = self.find(|container| {
            let added = container["securityContext"]["capabilities"]["add"].items().iter().map(ValueExt::text);
            added.filter(|name| !allowed.split(' ').any(|each| each == *name))
        });
        Some(format!(
            "{} must not include {} in securityContext.capabilities.add",
            culprits.who()?,
            quoted(&culprits.values)
        ))
    }

    fn allows(&self, table: &[(&str, u64)], name: &str) -> bool {
        table.iter().any(|(each, since)| *each == name && self.minor >= *since)
    }
}

impl Culprits<'_> {
    fn who(&self) -> Option<String> {
        match (self.pod, self.containers.is_empty()) {
            (pod, true) => pod.then(|| "pod".to_owned()),
            (true, false) => Some(format!("pod and {}", named("container", &self.containers))),
            (false, false) => Some(named("container", &self.containers)),
        }
    }

    fn say(&self, reason: &'static str, rule: &str) -> Option<Violation> {
        violation(reason, format!("{} {rule}", self.who()?))
    }

    fn say_values(&self, reason: &'static str, field: &str) -> Option<Violation> {
        violation(reason, format!("{} must not set securityContext.{field} to {}", self.who()?, quoted(&self.values)))
    }
}

fn violation(reason: &'static str, detail: String) -> Option<Violation> {
    (!detail.is_empty()).then_some(Violation { reason, detail })
}

fn joined(texts: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    texts.into_iter().map(|text| text.as_ref().to_owned()).collect::<Vec<_>>().join(separator)
}

fn quoted(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("\"{}\"", joined(texts, "\", \""))
}

fn plural(noun: &str, count: usize) -> String {
    format!("{noun}{}", if count == 1 { "" } else { "s" })
}

fn named(noun: &str, names: &[&str]) -> String {
    format!("{} {}", plural(noun, names.len()), quoted(names))
}

fn using(noun: &str, names: &[&str], what: String) -> String {
    format!("{} {} {what}", named(noun, names), if names.len() == 1 { "uses" } else { "use" })
}

/// The type of an AppArmor or seccomp profile, unless it confines.
fn loose_type(profile: &Value) -> Option<&str> {
    Some(profile["type"].text()).filter(|kind| !profile.is_null() && !matches!(*kind, "RuntimeDefault" | "Localhost"))
}

fn app_armor(pod: &Pod) -> Option<Violation> {
    let culprits = pod.find_anywhere(|context| loose_type(&context["appArmorProfile"]));
    let annotations = pod.annotations.entries().map(|(key, value)| (key, value.text())).filter(|(key, value)| {
        key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !(matches!(*value, "" | "runtime/default") || value.starts_with("localhost/"))
    });
    let annotations: BTreeSet<_> = annotations.map(|(key, value)| format!("{key}={value:?}")).collect();
    let annotated = (!annotations.is_empty()).then(|| plural("annotation", annotations.len()));
    let who = joined(culprits.who().into_iter().chain(annotated), " and ");
    let values: Vec<_> = culprits.values.iter().copied().chain(annotations.iter().map(String::as_str)).collect();
    let reason = match values.len() {
        0 => return None,
        1 => "forbidden AppArmor profile",
        _ => "forbidden AppArmor profiles",
    };
    violation(reason, format!("{who} must not set AppArmor profile type to {}", quoted(values)))
}

fn added_capabilities(pod: &Pod) -> Option<Violation> {
    violation("non-default capabilities", pod.added(DEFAULT_CAPABILITIES)?)
}

fn kept_capabilities(pod: &Pod) -> Option<Violation> {
    let keeping =
        pod.in_containers(|context| !context["capabilities"]["drop"].items().iter().any(|name| name == "ALL"));
    let kept = keeping.who().map(|who| format!(r#"{who} must set securityContext.capabilities.drop=["ALL"]"#));
    violation("unrestricted capabilities", joined(kept.into_iter().chain(pod.added("NET_BIND_SERVICE")), "; "))
}

fn host_namespaces(pod: &Pod) -> Option<Violation> {
    let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|key| pod.spec[key] == true);
    violation("host namespaces", joined(shared.map(|key| format!("{key}=true")), ", "))
}

fn host_paths(pod: &Pod) -> Option<Violation> {
    let volumes = pod.spec["volumes"].items().iter().filter(|volume| !volume["hostPath"].is_null());
    let names: Vec<_> = volumes.map(|volume| volume["name"].text()).collect();
    names.first().and_then(|_| violation("hostPath volumes", named("volume", &names)))
}

fn volume_types(pod: &Pod) -> Option<Violation> {
    let mut names = Vec::new();
    let mut types = BTreeSet::new();
    for volume in pod.spec["volumes"].items() {
        let source = volume.entries().map(|each| each.0.as_str()).find(|key| *key != "name").unwrap_or("unknown");
        if !SAFE_VOLUMES.split(' ').any(|safe| safe == source) {
            names.push(volume["name"].text());
            types.insert(source);
        }
    }
    names.first()?;
    violation(
        "restricted volume types",
        using("volume", &names, named("restricted volume type", &Vec::from_iter(types))),
    )
}

fn host_ports(pod: &Pod) -> Option<Violation> {
    fn bound(container: &Value) -> impl Iterator<Item = i64> {
        container["ports"]
            .items()
            .iter()
            .map(|port| port["hostPort"].number())
            .filter(|port| *port != 0)
    }
    let names = pod.find(|container| bound(container).map(|_| "")).containers;
    names.first()?;
    let ports: BTreeSet<_> = containers(pod.spec).flat_map(bound).map(|port| port.to_string()).collect();
    violation(
        "hostPort",
        using("container", &names, format!("{} {}", plural("hostPort", ports.len()), joined(&ports, ", "))),
    )
}

fn probed_hosts(pod: &Pod) -> Option<Violation> {
    let Culprits { containers: mut names, values, .. } = pod.find(|container| {
        let probes = ["livenessProbe", "readinessProbe", "startupProbe"].map(|key| &container[key]);
        let handlers = probes.into_iter().chain(["postStart", "preStop"].map(|key| &container["lifecycle"][key]));
        let hosts = handlers.flat_map(|handler| ["httpGet", "tcpSocket"].map(|key| handler[key]["host"].text()));
        hosts.filter(|host| !host.is_empty())
    });
    names.first()?;
    names.sort_unstable();
    let reason = "probe or lifecycle host";
    violation(reason, using("container", &names, named(reason, &Vec::from_iter(values))))
}

fn proc_mount(pod: &Pod) -> Option<Violation> {
    pod.find(|container| container["securityContext"]["procMount"].as_str().filter(|kind| *kind != "Default"))
        .say_values("procMount", "procMount")
}

fn selinux(pod: &Pod) -> Option<Violation> {
    let is_odd = |kind: &&str| !pod.allows(&SELINUX_TYPES, kind);
    let sets = |context: &Value, key: &str| !context["seLinuxOptions"][key].text().is_empty();
    let offends = |it: &Value| is_odd(&it["seLinuxOptions"]["type"].text()) || sets(it, "user") || sets(it, "role");
    let who = pod.anywhere(offends).who()?;
    let types = Vec::from_iter(
        pod.find_anywhere(|context| Some(context["seLinuxOptions"]["type"].text()).filter(is_odd))
            .values,
    );
    let set = ["user", "role"]
        .into_iter()
        .filter(|key| pod.anywhere(|context| sets(context, key)).who().is_some());
    let faults = types
        .first()
        .map(|_| named("type", &types))
        .into_iter()
        .chain(set.map(|key| format!("{key} may not be set")));
    violation(
        "seLinuxOptions",
        format!("{who} set forbidden securityContext.seLinuxOptions: {}", joined(faults, "; ")),
    )
}

fn seccomp_annotations(pod: &Pod) -> Option<Violation> {
    let keys = containers(pod.spec)
        .map(|each| format!("container.seccomp.security.alpha.kubernetes.io/{}", each["name"].text()));
    let loose = keys.chain(["seccomp.security.alpha.kubernetes.io/pod".to_owned()]).filter_map(|key| {
        let value = pod.annotations[&key].as_str()?;
        let confines = matches!(value, "runtime/default" | "docker/default") || value.starts_with("localhost/");
        (!confines).then(|| format!("{key}={value:?}"))
    });
    let loose: BTreeSet<_> = loose.collect();
    loose.first()?;
    violation(
        "seccompProfile",
        format!("forbidden {} {}", plural("annotation", loose.len()), joined(&loose, ", ")),
    )
}

fn unconfined(pod: &Pod) -> Option<Violation> {
    pod.find_anywhere(|context| loose_type(&context["seccompProfile"]))
        .say_values("seccompProfile", "seccompProfile.type")
}

fn sysctls(pod: &Pod) -> Option<Violation> {
    let names = pod.spec["securityContext"]["sysctls"].items().iter().map(|sysctl| sysctl["name"].text());
    violation("forbidden sysctls", joined(names.filter(|name| !pod.allows(&SAFE_SYSCTLS, name)), ", "))
}
