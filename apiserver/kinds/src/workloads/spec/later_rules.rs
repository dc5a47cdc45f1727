//! Rules that Kubernetes gained after clusters had stored objects that break them. Such an object may go on breaking
//! the rule, or it could never be updated, nor lose its finalizers.

use keelson_model::Fields;
use keelson_model::status::Causes;
use serde_json::Value;

use super::each_container;
use super::resources::whole_pages;
use super::scheduling::{self, REQUIRED};
use crate::common::{self, Place};
use crate::rules::{Rules, passes, volume_file};

const RULES: [fn(Place, &mut Causes); 9] = [
    whole_huge_pages,
    affinity_selectors,
    node_label_values,
    spreading_selectors,
    spreading_label_keys,
    token_paths,
    sysctls_of_the_host,
    recursive_relabelling,
    devices_in_user_namespaces,
];

pub fn validate(spec: Place, old: Option<&Value>, causes: &mut Causes) {
    for rule in RULES {
        let mut found = Causes::default();
        rule(spec, &mut found);
        if !found.is_empty() && old.is_none_or(|old| passes(|causes| rule(Place::new(old, ""), causes))) {
            causes.append(found);
        }
    }
}

fn whole_huge_pages(spec: Place, causes: &mut Causes) {
    whole_pages(spec.field_as("overhead", "overhead.limits"), causes);
    let mut both = |holder: Place| {
        ["limits", "requests"].iter().for_each(|side| whole_pages(holder.field("resources").field(side), causes));
    };
    if !super::is_windows(&spec) {
        both(spec);
    }
    each_container(spec, both);
}

fn affinity_selectors(spec: Place, causes: &mut Causes) {
    scheduling::each_pod_term(spec, |term| {
        common::label_selector(term.field("labelSelector"), causes);
        common::label_selector(term.field("namespaceSelector"), causes);
    });
}

fn node_label_values(spec: Place, causes: &mut Causes) {
    scheduling::node_selector_values(spec.field("affinity").field("nodeAffinity").field(REQUIRED), causes);
}

fn spreading_selectors(spec: Place, causes: &mut Causes) {
    for constraint in spec.field("topologySpreadConstraints").each() {
        common::label_selector(constraint.field("labelSelector"), causes);
    }
}

fn spreading_label_keys(spec: Place, causes: &mut Causes) {
    spec.field("topologySpreadConstraints").each().for_each(|constraint| scheduling::label_keys(constraint, causes));
}

fn token_paths(spec: Place, causes: &mut Causes) {
    // A volume with a second source is refused for that.
    for volume in spec.field("volumes").each().filter(|volume| volume.entries().count() <= 2) {
        let projected = volume.field("projected");
        for source in projected["sources"].items() {
            causes.check(format_args!("{projected}.path"), source["serviceAccountToken"]["path"].text(), volume_file);
        }
    }
}

/// A pod that shares one of the host's namespaces may not set the sysctls of that namespace.
fn sysctls_of_the_host(spec: Place, causes: &mut Causes) {
    const IPC: [&str; 10] =
        ["sem", "shm", "shmall", "shmmax", "shmmni", "shm_rmid_forced", "msg", "msgmax", "msgmnb", "msgmni"];
    for sysctl in spec.field("securityContext").field("sysctls").each() {
        let name = sysctl.field("name");
        // Whichever of the two separators comes first is the one in use.
        let separator = name.text().chars().find(|each| matches!(each, '.' | '/')).unwrap_or('.');
        let shared = match name.text().split(separator).collect::<Vec<_>>()[..] {
            ["net", _, ..] => "hostNetwork",
            ["fs", "mqueue", _, ..] => "hostIPC",
            ["kernel", setting] if IPC.contains(&setting) => "hostIPC",
            _ => continue,
        };
        if spec[shared] == true {
            causes.refuse(name, &format!("may not be specified when '{shared}' is true"));
        }
    }
}

/// `MountOption` belongs to a feature that is off.
fn recursive_relabelling(spec: Place, causes: &mut Causes) {
    causes.choice_if_set(spec.field("securityContext").field("seLinuxChangePolicy"), &["Recursive"]);
}

fn devices_in_user_namespaces(spec: Place, causes: &mut Causes) {
    if spec["hostUsers"] == false {
        each_container(spec, |container| causes.ban(container.field("volumeDevices"), "when `hostUsers` is false"));
    }
}
