//! What depends on the operating system: the fields that each lacks, Windows' options, and user namespaces.

use keelson_model::ValueExt;
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;

use super::image::is_host_label;
use super::later_rules::{LaterRule, LaterRules};
use super::{each_container, security};
use crate::common::FieldRef;
use crate::rules::{Rules, require};

const MAX_CREDENTIAL_BYTES: usize = 64 << 10;
const CONTEXT: &str = "securityContext";
/// What a Windows pod may not have, in the order of the causes.
const LINUX_ONLY_IN_POD: [(&str, Within); 15] = [
    ("appArmorProfile", Within::Context),
    ("seLinuxOptions", Within::Context),
    ("hostUsers", Within::Spec),
    ("hostPID", Within::Spec),
    ("hostIPC", Within::Spec),
    ("seccompProfile", Within::Context),
    ("fsGroup", Within::Context),
    ("fsGroupChangePolicy", Within::Context),
    ("sysctls", Within::Context),
    ("shareProcessNamespace", Within::Spec),
    ("runAsUser", Within::Context),
    ("runAsGroup", Within::Context),
    ("supplementalGroups", Within::Context),
    ("supplementalGroupsPolicy", Within::Context),
    ("seLinuxChangePolicy", Within::Context),
];
/// Of a container's security context.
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

enum Within {
    Spec,
    Context,
}

pub fn user_namespace(spec: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    const WHY: &str = "when `hostUsers` is false";
    if spec["hostUsers"] != false {
        return;
    }
    for (key, called) in [("hostNetwork", "hostNetwork"), ("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
        errors.ban(spec.field_as(key, called), WHY);
    }
    later.check(LaterRule::DevicesInUserNamespaces, errors, |errors| {
        each_container(spec, |container| errors.ban(container.field("volumeDevices"), WHY));
    });
}

/// Refuses the fields that the pod's operating system does not have.
pub fn lacking_fields(spec: FieldRef, errors: &mut FieldErrors) {
    let Some(os) = spec.field("os").present() else { return };
    match os["name"].text() {
        "" => errors.required(os.field("name"), ""),
        "linux" => {
            let mut check = |holder: FieldRef| {
                errors.ban(
                    holder.field(CONTEXT).field("windowsOptions"),
                    "windows options cannot be set for a linux pod",
                );
            };
            check(spec);
            each_container(spec, check);
        }
        "windows" => linux_fields(spec, errors),
        other => errors.one_of(os, other, &["linux", "windows"]),
    }
}

fn linux_fields(spec: FieldRef, errors: &mut FieldErrors) {
    const WHY: &str = "cannot be set for a windows pod";
    for (key, within) in LINUX_ONLY_IN_POD {
        match within {
            Within::Spec => errors.ban(spec.field(key), WHY),
            Within::Context => errors.ban(spec.field(CONTEXT).field(key), WHY),
        }
    }
    each_container(spec, |container| {
        for key in LINUX_ONLY_IN_CONTAINER {
            errors.ban(container.field(CONTEXT).field(key), WHY);
        }
    });
}

/// Either every container is a process of the host, or none is.
pub fn host_processes(spec: FieldRef, errors: &mut FieldErrors) {
    let stated = |holder: FieldRef| holder["securityContext"]["windowsOptions"]["hostProcess"].as_bool();
    let of_pod = stated(spec);
    let mut any = false;
    let mut all = true;
    each_container(spec, |container| {
        let own = stated(container);
        if let Some((own, of_pod)) = own.zip(of_pod)
            && own != of_pod
        {
            let why = format!("pod hostProcess value must be identical if both are specified, was {of_pod}");
            errors.invalid(format_args!("{container}.securityContext.windowsOptions.hostProcess"), own, why);
        }
        let is_host_process = own.or(of_pod) == Some(true);
        (any, all) = (any || is_host_process, all && is_host_process);
    });
    if any && !all {
        errors.invalid(
            spec,
            "",
            "If pod contains any hostProcess containers then all containers must be HostProcess containers",
        );
    }
    if any && spec["hostNetwork"] != true {
        let why = "hostNetwork must be true if pod contains any hostProcess containers";
        errors.invalid(spec.field("hostNetwork"), false, why);
    }
    if any && !security::privileged_allowed() {
        errors.forbidden(spec, "hostProcess containers are disallowed by cluster policy");
    }
}

pub fn windows_options(options: FieldRef, errors: &mut FieldErrors) {
    errors.spelled_if_set(options.field("gmsaCredentialSpecName"), names::dns_subdomain);
    let credential = options.field("gmsaCredentialSpec");
    if *credential == "" {
        errors.refuse(credential, "gmsaCredentialSpec cannot be an empty string");
    } else if credential.text().len() > MAX_CREDENTIAL_BYTES {
        errors.refuse(credential, "gmsaCredentialSpec size must be under 64 KiB");
    }
    errors.spelled_if_set(options.field("runAsUserName"), user_name);
}

/// `USER` or `DOMAIN\USER`.
fn user_name(name: &str) -> Check {
    require(!name.is_empty(), "runAsUserName cannot be an empty string")?;
    require(
        !name.contains(|each: char| each.is_ascii_control()),
        "runAsUserName cannot contain control characters",
    )?;
    require(name.matches('\\').count() <= 1, "runAsUserName cannot contain more than one backslash")?;
    match name.split_once('\\') {
        Some((domain, user)) => names::all([domain_part(domain), user_part(user)]),
        None => user_part(name),
    }
}

fn domain_part(domain: &str) -> Check {
    let is_net_bios = (1..=15).contains(&domain.chars().count())
        && !domain.starts_with('.')
        && !domain.contains(|each| r#"/:*?"<>|"#.contains(each));
    let is_dns = domain.split('.').all(|label| label.len() <= 63 && is_host_label(label));
    names::all([
        require(domain.len() < 256, "runAsUserName's Domain length must be under 256 characters"),
        require(is_net_bios || is_dns, "runAsUserName's Domain doesn't match the NetBios nor the DNS format"),
    ])
}

fn user_part(user: &str) -> Check {
    require(!user.is_empty(), "runAsUserName's User cannot be empty")?;
    names::all([
        require(user.len() <= 104, "runAsUserName's User length must not be longer than 104 characters"),
        require(
            !user.trim_matches(['.', ' ']).is_empty(),
            "runAsUserName's User cannot contain only periods or spaces",
        ),
        require(
            !user.contains(|each| r#""/\:;|=,+*?<>@[]"#.contains(each)),
            r#"runAsUserName's User cannot contain the following characters: "/\:;|=,+*?<>@[]"#,
        ),
    ])
}
