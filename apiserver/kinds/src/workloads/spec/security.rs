//! Validates the security contexts of a pod and of its containers.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use keelson_model::ValueExt;
use keelson_model::names::Check;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::os::validate_windows_options;
use super::ratchet::{Ratchet, RatchetedRule};
use crate::common::FieldRef;
use crate::rules::{FieldChecks, MAX_INT32, check_descending_path, require};

const PROFILE_TYPES: [&str; 3] = ["Localhost", "RuntimeDefault", "Unconfined"];
const MAX_PROFILE_BYTES: usize = 4095;

/// The server's `--allow-privileged` flag.
static PRIVILEGED_ALLOWED: AtomicBool = AtomicBool::new(true);

/// Sets, for the whole process, whether containers may be privileged. The default is that they may.
pub fn allow_privileged(allowed: bool) {
    PRIVILEGED_ALLOWED.store(allowed, Ordering::Relaxed);
}

pub fn privileged_allowed() -> bool {
    PRIVILEGED_ALLOWED.load(Ordering::Relaxed)
}

pub fn validate_pod_security_context(spec: FieldRef, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let context = spec.field("securityContext");
    for id in ["fsGroup", "runAsUser", "runAsGroup"] {
        errors.check_range(context.field(id), 0, MAX_INT32);
    }
    for group in context.field("supplementalGroups").elements() {
        errors.check_range(group, 0, MAX_INT32);
    }
    if spec["shareProcessNamespace"] == true && spec["hostPID"] == true {
        let detail = "ShareProcessNamespace and HostPID cannot both be enabled";
        errors.invalid(context.field("shareProcessNamespace"), true, detail);
    }
    if context.entries().next().is_none() {
        return;
    }
    validate_sysctls(context.field("sysctls"), &spec, ratchet, errors);
    errors.one_of_if_set(context.field("fsGroupChangePolicy"), &["Always", "OnRootMismatch"]);
    validate_seccomp_profile(context.field("seccompProfile"), errors);
    validate_windows_options(context.field("windowsOptions"), errors);
    validate_app_armor_profile(context.field("appArmorProfile"), errors);
    errors.one_of_if_set(context.field("supplementalGroupsPolicy"), &["Merge", "Strict"]);
    // The other policy, `MountOption`, belongs to a feature gate that is off.
    ratchet.check(RatchetedRule::SeLinuxChangePolicy, errors, |errors| {
        errors.one_of_if_set(context.field("seLinuxChangePolicy"), &["Recursive"]);
    });
}

fn validate_sysctls(sysctls: FieldRef, spec: &Value, ratchet: &Ratchet, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for sysctl in sysctls.elements() {
        let name = sysctl.field("name");
        errors.require_valid(name, check_sysctl_name);
        if check_sysctl_name(name.text()).is_ok() && !seen.insert(sysctl.value["name"].text()) {
            errors.duplicate(name, name.text());
        }
        if let Some(host_field) = host_namespace_field(name.text())
            && spec[host_field] == true
        {
            ratchet.check(RatchetedRule::HostNamespaceSysctls, errors, |errors| {
                errors.invalid_field(name, format_args!("may not be specified when '{host_field}' is true"));
            });
        }
    }
}

/// The field of a pod spec that shares with the host the kernel namespace to which a sysctl belongs.
fn host_namespace_field(sysctl: &str) -> Option<&'static str> {
    const IPC_SYSCTLS: [&str; 10] =
        ["sem", "shm", "shmall", "shmmax", "shmmni", "shm_rmid_forced", "msg", "msgmax", "msgmnb", "msgmni"];
    // Whichever of the two separators comes first is the one in use.
    let separator = sysctl.chars().find(|character| matches!(character, '.' | '/')).unwrap_or('.');
    match sysctl.split(separator).collect::<Vec<_>>()[..] {
        ["net", _, ..] => Some("hostNetwork"),
        ["fs", "mqueue", _, ..] => Some("hostIPC"),
        ["kernel", setting] if IPC_SYSCTLS.contains(&setting) => Some("hostIPC"),
        _ => None,
    }
}

pub fn validate_container_security_context(context: FieldRef, spec: &Value, errors: &mut FieldErrors) {
    let privileged = context.field("privileged");
    let proc_mount = context.field("procMount");
    if *privileged == true && !privileged_allowed() {
        errors.forbidden(privileged, "disallowed by cluster policy");
    }
    errors.check_range(context.field("runAsUser"), 0, MAX_INT32);
    errors.check_range(context.field("runAsGroup"), 0, MAX_INT32);
    errors.one_of_if_set(proc_mount, &["Default", "Unmasked"]);
    if *proc_mount == "Unmasked" && spec["hostUsers"] != false {
        errors.invalid_field(proc_mount, "`hostUsers` must be false to use `Unmasked`");
    }
    validate_seccomp_profile(context.field("seccompProfile"), errors);
    if context["allowPrivilegeEscalation"] == false {
        const TYPE: &str = "core.v1.SecurityContext";
        if *privileged == true {
            let detail = "cannot set `allowPrivilegeEscalation` to false and `privileged` to true";
            errors.invalid_struct(context, TYPE, detail);
        }
        if context["capabilities"]["add"].items().iter().any(|added| added == "CAP_SYS_ADMIN") {
            let detail = "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN";
            errors.invalid_struct(context, TYPE, detail);
        }
    }
    validate_windows_options(context.field("windowsOptions"), errors);
    validate_app_armor_profile(context.field("appArmorProfile"), errors);
}

fn validate_seccomp_profile(profile: FieldRef, errors: &mut FieldErrors) {
    if profile.is_null() {
        return;
    }
    if errors.require_with_detail(profile.field("type"), "type is required when seccompProfile is set") {
        errors.one_of_if_set(profile.field("type"), &PROFILE_TYPES);
    }
    let file = profile.field("localhostProfile");
    if profile["type"] != "Localhost" {
        if !file.is_null() {
            // Upstream shows the whole profile under the path of its file.
            let detail = "can only be set when seccomp type is Localhost";
            errors.invalid_struct(file.with_value(profile.value), "core.v1.SeccompProfile", detail);
        }
    } else if file.is_null() {
        errors.required(file, "must be set when seccomp type is Localhost");
    } else {
        errors.check_string(file, check_descending_path);
    }
}

pub fn validate_app_armor_profile(profile: FieldRef, errors: &mut FieldErrors) {
    if profile.is_null() {
        return;
    }
    if errors.require_with_detail(profile.field("type"), "type is required when appArmorProfile is set") {
        errors.one_of_if_set(profile.field("type"), &PROFILE_TYPES);
    }
    let name = profile.field("localhostProfile");
    match profile["type"].text() {
        "Localhost" if name.text().is_empty() => errors.required(name, "must be set when AppArmor type is Localhost"),
        "Localhost" => {
            errors.check_string(name, |name| require(name.trim() == name, "must not be padded with whitespace"));
            errors.check_max_bytes(name, MAX_PROFILE_BYTES);
        }
        "RuntimeDefault" | "Unconfined" if !name.is_null() => {
            errors.invalid_field(name, "can only be set when AppArmor type is Localhost");
        }
        _ => {}
    }
}

fn check_sysctl_name(name: &str) -> Check {
    require(
        name.len() <= 253 && name.split(['.', '/']).all(is_lower_word),
        "must have at most 253 characters and match regex \
         ^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$",
    )
}

/// Whether `word` is lower-case letters and digits, perhaps with dashes and underscores between them.
pub fn is_lower_word(word: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    word.starts_with(is_alphanumeric)
        && word.ends_with(is_alphanumeric)
        && word.chars().all(|character| is_alphanumeric(character) || "-_".contains(character))
}
