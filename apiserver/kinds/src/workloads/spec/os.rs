//! What depends on the operating system: the fields that each lacks, Windows' options, and user namespaces.

use keelson_model::Fields;
use keelson_model::names::{self, Check};
use keelson_model::status::Causes;

use super::image::is_host_label;
use super::{each_container, security};
use crate::common::Place;
use crate::rules::{Rules, require};

const MAX_CREDENTIAL_BYTES: usize = 64 << 10;
/// Of either security context.
const LINUX_ONLY: [&str; 16] = [
    "appArmorProfile",
    "seLinuxOptions",
    "seccompProfile",
    "runAsUser",
    "runAsGroup",
    "fsGroup",
    "fsGroupChangePolicy",
    "sysctls",
    "supplementalGroups",
    "supplementalGroupsPolicy",
    "seLinuxChangePolicy",
    "capabilities",
    "readOnlyRootFilesystem",
    "privileged",
    "allowPrivilegeEscalation",
    "procMount",
];

pub fn validate(spec: Place, causes: &mut Causes) {
    host_processes(spec, causes);
    if spec["hostUsers"] == false {
        for (key, called) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
            causes.ban(spec.field_as(key, called), "when `hostUsers` is false");
        }
    }
    let Some(os) = spec.field("os").present() else { return };
    let (lacking, why): (&[&str], _) = match os["name"].text() {
        "" => return causes.required(os.field("name"), ""),
        "linux" => (&["windowsOptions"], "windows options cannot be set for a linux pod"),
        "windows" => (&LINUX_ONLY, "cannot be set for a windows pod"),
        other => return causes.one_of(os, other, &["linux", "windows"]),
    };
    if super::is_windows(&spec) {
        for key in ["hostUsers", "hostPID", "hostIPC", "shareProcessNamespace"] {
            causes.ban(spec.field(key), why);
        }
    }
    let mut check = |holder: Place| {
        lacking.iter().for_each(|key| causes.ban(holder.field("securityContext").field(key), why));
    };
    check(spec);
    each_container(spec, check);
}

/// Either every container is a process of the host, or none is.
fn host_processes(spec: Place, causes: &mut Causes) {
    let stated = |holder: Place| holder["securityContext"]["windowsOptions"]["hostProcess"].as_bool();
    let (of_pod, mut any, mut all) = (stated(spec), false, true);
    each_container(spec, |container| {
        let own = stated(container);
        if own.zip(of_pod).is_some_and(|(own, of_pod)| own != of_pod) {
            let why = "pod hostProcess value must be identical if both are specified";
            causes.invalid(format_args!("{container}.securityContext.windowsOptions.hostProcess"), own, why);
        }
        let is_host_process = own.or(of_pod) == Some(true);
        (any, all) = (any || is_host_process, all && is_host_process);
    });
    if any && !all {
        causes.invalid(spec, "", "If pod contains any hostProcess containers then all containers must be HostProcess");
    }
    if any && spec["hostNetwork"] != true {
        let why = "hostNetwork must be true if pod contains any hostProcess containers";
        causes.invalid(spec.field("hostNetwork"), false, why);
    }
    if any && !security::privileged_allowed() {
        causes.forbidden(spec, "hostProcess containers are disallowed by cluster policy");
    }
}

pub fn windows_options(options: Place, causes: &mut Causes) {
    causes.spelled_if_set(options.field("gmsaCredentialSpecName"), names::dns_subdomain);
    let credential = options.field("gmsaCredentialSpec");
    if credential.as_str().is_some_and(|text| !(1..=MAX_CREDENTIAL_BYTES).contains(&text.len())) {
        causes.invalid(credential, "", "must not be empty, nor larger than 64 KiB");
    }
    causes.spelled_if_set(options.field("runAsUserName"), user_name);
}

/// `USER` or `DOMAIN\USER`.
fn user_name(name: &str) -> Check {
    require(!name.contains(|each: char| each.is_ascii_control()), "must not contain control characters")?;
    let (domain, user) = name.split_once('\\').map_or((None, name), |(domain, user)| (Some(domain), user));
    if let Some(domain) = domain {
        let net_bios = (1..=15).contains(&domain.chars().count())
            && !domain.starts_with('.')
            && !domain.contains(|each| r#"/:*?"<>|"#.contains(each));
        let dns = domain.len() < 256 && domain.split('.').all(|label| label.len() <= 63 && is_host_label(label));
        require(net_bios || dns, "the domain must be a NetBIOS name or a DNS name")?;
    }
    require((1..=104).contains(&user.len()), "the user must have 1 to 104 characters")?;
    require(!user.trim_matches(['.', ' ']).is_empty(), "the user must not be only periods and spaces")?;
    require(
        !user.contains(|each| r#""/\:;|=,+*?<>@[]"#.contains(each)),
        r#"the user must not contain any of "/\:;|=,+*?<>@[]"#,
    )
}
