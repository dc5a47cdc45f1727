//! The checks of the baseline level, which forbids the known ways for a pod to gain privileges on its node.

use std::collections::BTreeSet;

use keelson_model::ValueExt;
use serde_json::Value;

use super::wording::{join, named, pluralize, quoted, uses};
use super::{Offenders, Pod, Violation};
use crate::builtin::objects::all_containers;

/// The capabilities that may be added. Container runtimes grant them by default anyway.
const ALLOWED_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// Each with the minor version that first allowed it.
const ALLOWED_SELINUX_TYPES: [(&str, u64); 5] =
    [("", 0), ("container_t", 0), ("container_init_t", 0), ("container_kvm_t", 0), ("container_engine_t", 31)];
/// Each with the minor version that first allowed it.
const ALLOWED_SYSCTLS: [(&str, u64); 12] = [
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

/// An AppArmor profile can be set in a security context, or by an older annotation for each container.
pub(super) fn app_armor(pod: &Pod) -> Option<Violation> {
    let offenders = pod.security_contexts_with(|context| forbidden_profile_type(&context["appArmorProfile"]));
    let mut annotations = BTreeSet::new();
    for (key, value) in pod.annotations.entries() {
        let profile = value.text();
        let is_allowed = matches!(profile, "" | "runtime/default") || profile.starts_with("localhost/");
        if key.starts_with("container.apparmor.security.beta.kubernetes.io/") && !is_allowed {
            annotations.insert(format!("{key}={profile:?}"));
        }
    }

    let values: Vec<_> = offenders.values.iter().copied().chain(annotations.iter().map(String::as_str)).collect();
    let reason = match values.len() {
        0 => return None,
        1 => "forbidden AppArmor profile",
        _ => "forbidden AppArmor profiles",
    };
    let mut places = Vec::from_iter(offenders.describe());
    if !annotations.is_empty() {
        places.push(pluralize("annotation", annotations.len()));
    }
    let detail = format!("{} must not set AppArmor profile type to {}", places.join(" and "), quoted(values));
    Some(Violation { reason, detail })
}

/// The type of an AppArmor or seccomp profile, if the profile is set and does not confine the container.
fn forbidden_profile_type(profile: &Value) -> Option<&str> {
    match profile["type"].text() {
        _ if profile.is_null() => None,
        "RuntimeDefault" | "Localhost" => None,
        other => Some(other),
    }
}

pub(super) fn capabilities(pod: &Pod) -> Option<Violation> {
    let detail = pod.describe_added_capabilities(&ALLOWED_CAPABILITIES)?;
    Some(Violation { reason: "non-default capabilities", detail })
}

pub(super) fn host_namespaces(pod: &Pod) -> Option<Violation> {
    let shared = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| pod.spec[field] == true);
    let settings: Vec<_> = shared.map(|field| format!("{field}=true")).collect();
    Violation::listing("host namespaces", &settings, ", ")
}

pub(super) fn host_path_volumes(pod: &Pod) -> Option<Violation> {
    let volumes = pod.spec["volumes"].items().iter().filter(|volume| !volume["hostPath"].is_null());
    let names: Vec<_> = volumes.map(|volume| volume["name"].text()).collect();
    if names.is_empty() {
        return None;
    }
    Some(Violation { reason: "hostPath volumes", detail: named("volume", &names) })
}

pub(super) fn host_ports(pod: &Pod) -> Option<Violation> {
    let mut names = Vec::new();
    // The ports are sorted as text, as kube-apiserver sorts them.
    let mut ports = BTreeSet::new();
    for container in all_containers(pod.spec) {
        let host_ports = container["ports"].items().iter().map(|port| port["hostPort"].number());
        let mut host_ports = host_ports.filter(|port| *port != 0).peekable();
        if host_ports.peek().is_some() {
            names.push(container["name"].text());
            ports.extend(host_ports.map(|port| port.to_string()));
        }
    }
    if names.is_empty() {
        return None;
    }
    let what = format!("{} {}", pluralize("hostPort", ports.len()), join(&ports, ", "));
    Some(Violation { reason: "hostPort", detail: uses("container", &names, &what) })
}

/// A probe or a hook that names a host would make the kubelet send requests there.
pub(super) fn probe_hosts(pod: &Pod) -> Option<Violation> {
    let Offenders { containers: mut names, values: hosts, .. } = pod.containers_with(|container| {
        let handlers = [
            &container["livenessProbe"],
            &container["readinessProbe"],
            &container["startupProbe"],
            &container["lifecycle"]["postStart"],
            &container["lifecycle"]["preStop"],
        ];
        let hosts = handlers
            .into_iter()
            .flat_map(|handler| [&handler["httpGet"]["host"], &handler["tcpSocket"]["host"]]);
        hosts.map(ValueExt::text).filter(|host| !host.is_empty())
    });
    if names.is_empty() {
        return None;
    }
    names.sort_unstable();
    let reason = "probe or lifecycle host";
    Some(Violation { reason, detail: uses("container", &names, &named(reason, &Vec::from_iter(hosts))) })
}

pub(super) fn privileged(pod: &Pod) -> Option<Violation> {
    pod.containers_where(|context| context["privileged"] == true)
        .violation("privileged", "must not set securityContext.privileged=true")
}

pub(super) fn proc_mount(pod: &Pod) -> Option<Violation> {
    pod.containers_with(|container| {
        container["securityContext"]["procMount"].as_str().filter(|kind| *kind != "Default")
    })
    .violation_with_values("procMount", "procMount")
}

/// Only certain SELinux types may be set, and no user or role.
pub(super) fn selinux(pod: &Pod) -> Option<Violation> {
    let sets = |context: &Value, field: &str| !context["seLinuxOptions"][field].text().is_empty();
    let offends = |context: &Value| {
        forbidden_selinux_type(pod, context).is_some() || sets(context, "user") || sets(context, "role")
    };
    let who = pod.pod_or_containers_where(offends).describe()?;

    let mut problems = Vec::new();
    let types = Vec::from_iter(pod.security_contexts_with(|context| forbidden_selinux_type(pod, context)).values);
    if !types.is_empty() {
        problems.push(named("type", &types));
    }
    for field in ["user", "role"] {
        if pod.pod_or_containers_where(|context| sets(context, field)).describe().is_some() {
            problems.push(format!("{field} may not be set"));
        }
    }
    let detail = format!("{who} set forbidden securityContext.seLinuxOptions: {}", problems.join("; "));
    Some(Violation { reason: "seLinuxOptions", detail })
}

fn forbidden_selinux_type<'a>(pod: &Pod, context: &'a Value) -> Option<&'a str> {
    let kind = context["seLinuxOptions"]["type"].text();
    if pod.version_allows(&ALLOWED_SELINUX_TYPES, kind) {
        None
    } else {
        Some(kind)
    }
}

/// Before 1.19, seccomp profiles were set by annotations.
pub(super) fn seccomp_annotations(pod: &Pod) -> Option<Violation> {
    let container_keys = all_containers(pod.spec)
        .map(|container| format!("container.seccomp.security.alpha.kubernetes.io/{}", container["name"].text()));
    let mut forbidden = BTreeSet::new();
    for key in container_keys.chain(["seccomp.security.alpha.kubernetes.io/pod".to_owned()]) {
        let Some(profile) = pod.annotations[&key].as_str() else { continue };
        let is_allowed = matches!(profile, "runtime/default" | "docker/default") || profile.starts_with("localhost/");
        if !is_allowed {
            forbidden.insert(format!("{key}={profile:?}"));
        }
    }
    if forbidden.is_empty() {
        return None;
    }
    let detail = format!("forbidden {} {}", pluralize("annotation", forbidden.len()), join(&forbidden, ", "));
    Some(Violation { reason: "seccompProfile", detail })
}

pub(super) fn seccomp_profile(pod: &Pod) -> Option<Violation> {
    pod.security_contexts_with(|context| forbidden_profile_type(&context["seccompProfile"]))
        .violation_with_values("seccompProfile", "seccompProfile.type")
}

pub(super) fn sysctls(pod: &Pod) -> Option<Violation> {
    let names = pod.spec["securityContext"]["sysctls"].items().iter().map(|sysctl| sysctl["name"].text());
    let forbidden: Vec<_> = names.filter(|name| !pod.version_allows(&ALLOWED_SYSCTLS, name)).collect();
    Violation::listing("forbidden sysctls", &forbidden, ", ")
}

pub(super) fn windows_host_process(pod: &Pod) -> Option<Violation> {
    pod.pod_or_containers_where(|context| context["windowsOptions"]["hostProcess"] == true)
        .violation("hostProcess", "must not set securityContext.windowsOptions.hostProcess=true")
}
