//! Validates what depends on a pod's operating system: the fields that each lacks, Windows options, and user
//! namespaces.

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;

use super::image::is_host_label;
use super::ratchet::{Ratchet, RatchetedRule};
use super::{security, visit_containers};
use crate::common::FieldRef;
use crate::rules::{FieldChecks, require};

const MAX_CREDENTIAL_BYTES: usize = 64 << 10;
const SECURITY_CONTEXT: &str = "securityContext";
/// The fields that a Windows pod may not have, in the order of their errors.
const LINUX_ONLY_IN_POD: [(&str, Within); 15] = [
    ("appArmorProfile", Within::SecurityContext),
    ("seLinuxOptions", Within::SecurityContext),
    ("hostUsers", Within::Spec),
    ("hostPID", Within::Spec),
    ("hostIPC", Within::Spec),
    ("seccompProfile", Within::SecurityContext),
    ("fsGroup", Within::SecurityContext),
    ("fsGroupChangePolicy", Within::SecurityContext),
    ("sysctls", Within::SecurityContext),
    ("shareProcessNamespace", Within::Spec),
    ("runAsUser", Within::SecurityContext),
    ("runAsGroup", Within::SecurityContext),
    ("supplementalGroups", Within::SecurityContext),
    ("supplementalGroupsPolicy", Within::SecurityContext),
    ("seLinuxChangePolicy", Within::SecurityContext),
];
/// The fields of a container's security context that a Windows pod may not have.
const LINUX_ONLY_IN_CONTAINER: [&str; 10] = [
    "appArmorProfile",
    "seLinuxOptions",
    "seccompProfile",
    "capabilities",
    "readOnlyRootFilesystem",
    "privileged",
    "allowPrivilegeEscalation",
    "procMount",
    "runAsUser",
    "runAsGroup",
];

/// Whether a field is directly in the pod's spec, or in its security context.
enum Within {
    Spec,
    SecurityContext,
}

/// A pod with a user namespace of its own may not share the host's other namespaces, or use block devices.
pub fn validate_user_namespace(spec: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    const DETAIL: &str = "when `hostUsers` is false";
    if spec["hostUsers"] != false {
        return;
    }
    for (key, reported_name) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
        errors.forbid_if_set(spec.field_as(key, reported_name), DETAIL);
    }
    ratchet.check(RatchetedRule::DevicesInUserNamespaces, errors, |errors| {
        visit_containers(spec, |container| errors.forbid_if_set(container.field("volumeDevices"), DETAIL));
    });
}

/// Refuses the fields that the pod's operating system does not have.
pub fn validate_os_specific_fields(spec: FieldRef, errors: &mut FieldErrors) {
    let Some(os) = spec.field("os").present() else { return };
    match os["name"].text() {
        "" => errors.required(os.field("name"), ""),
        "linux" => {
            let mut forbid_windows_options = |owner: FieldRef| {
                let context = owner.field(SECURITY_CONTEXT);
                errors.forbid_if_set(context.field("windowsOptions"), "windows options cannot be set for a linux pod");
            };
            forbid_windows_options(spec);
            visit_containers(spec, forbid_windows_options);
        }
        "windows" => forbid_linux_fields(spec, errors),
        other => errors.one_of(os, other, &["linux", "windows"]),
    }
}

fn forbid_linux_fields(spec: FieldRef, errors: &mut FieldErrors) {
    const DETAIL: &str = "cannot be set for a windows pod";
    for (key, within) in LINUX_ONLY_IN_POD {
        match within {
            Within::Spec => errors.forbid_if_set(spec.field(key), DETAIL),
            Within::SecurityContext => errors.forbid_if_set(spec.field(SECURITY_CONTEXT).field(key), DETAIL),
        }
    }
    visit_containers(spec, |container| {
        for key in LINUX_ONLY_IN_CONTAINER {
            errors.forbid_if_set(container.field(SECURITY_CONTEXT).field(key), DETAIL);
        }
    });
}

/// Either every container of a Windows pod is a HostProcess container, or none is. Such a pod must use the host's
/// network, and counts as privileged.
pub fn validate_host_processes(spec: FieldRef, errors: &mut FieldErrors) {
    let host_process_setting = |owner: FieldRef| owner["securityContext"]["windowsOptions"]["hostProcess"].as_bool();
    let pod_setting = host_process_setting(spec);
    let mut any = false;
    let mut all = true;
    visit_containers(spec, |container| {
        let setting = host_process_setting(container);
        if let (Some(setting), Some(pod_setting)) = (setting, pod_setting)
            && setting != pod_setting
        {
            let detail = format!("pod hostProcess value must be identical if both are specified, was {pod_setting}");
            errors.invalid(format_args!("{container}.securityContext.windowsOptions.hostProcess"), setting, detail);
        }
        let is_host_process = setting.or(pod_setting) == Some(true);
        any |= is_host_process;
        all &= is_host_process;
    });
    if !any {
        return;
    }

    if !all {
        let detail = "If pod contains any hostProcess containers then all containers must be HostProcess containers";
        errors.invalid(spec, "", detail);
    }
    if spec["hostNetwork"] != true {
        let detail = "hostNetwork must be true if pod contains any hostProcess containers";
        errors.invalid(spec.field("hostNetwork"), false, detail);
    }
    if !security::privileged_allowed() {
        errors.forbidden(spec, "hostProcess containers are disallowed by cluster policy");
    }
}

pub fn validate_windows_options(options: FieldRef, errors: &mut FieldErrors) {
    errors.check_if_set(options.field("gmsaCredentialSpecName"), names::dns_subdomain);
    let credential = options.field("gmsaCredentialSpec");
    if *credential == "" {
        errors.invalid_field(credential, "gmsaCredentialSpec cannot be an empty string");
    } else if credential.text().len() > MAX_CREDENTIAL_BYTES {
        errors.invalid_field(credential, "gmsaCredentialSpec size must be under 64 KiB");
    }
    errors.check_if_set(options.field("runAsUserName"), check_user_name);
}

/// A Windows user name is `USER` or `DOMAIN\USER`.
fn check_user_name(name: &str) -> Check {
    require(!name.is_empty(), "runAsUserName cannot be an empty string")?;
    require(
        !name.contains(|character: char| character.is_ascii_control()),
        "runAsUserName cannot contain control characters",
    )?;
    require(name.matches('\\').count() <= 1, "runAsUserName cannot contain more than one backslash")?;
    match name.split_once('\\') {
        Some((domain, user)) => names::all([check_domain_part(domain), check_user_part(user)]),
        None => check_user_part(name),
    }
}

fn check_domain_part(domain: &str) -> Check {
    let is_net_bios = (1..=15).contains(&domain.chars().count())
        && !domain.starts_with('.')
        && !domain.contains(|character| r#"/:*?"<>|"#.contains(character));
    let is_dns = domain.split('.').all(|label| label.len() <= 63 && is_host_label(label));
    names::all([
        require(domain.len() < 256, "runAsUserName's Domain length must be under 256 characters"),
        require(is_net_bios || is_dns, "runAsUserName's Domain doesn't match the NetBios nor the DNS format"),
    ])
}

fn check_user_part(user: &str) -> Check {
    require(!user.is_empty(), "runAsUserName's User cannot be empty")?;
    names::all([
        require(user.len() <= 104, "runAsUserName's User length must not be longer than 104 characters"),
        require(
            !user.trim_matches(['.', ' ']).is_empty(),
            "runAsUserName's User cannot contain only periods or spaces",
        ),
        require(
            !user.contains(|character| r#""/\:;|=,+*?<>@[]"#.contains(character)),
            r#"runAsUserName's User cannot contain the following characters: "/\:;|=,+*?<>@[]"#,
        ),
    ])
}
