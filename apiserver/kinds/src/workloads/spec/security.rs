//! The security contexts of a pod and of its containers.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use keelson_model::ValueExt;
use keelson_model::names::Check;
use keelson_model::status::FieldErrors;
use serde_json::Value;

use super::later_rules::{LaterRule, LaterRules};
use super::os::windows_options;
use crate::common::FieldRef;
use crate::rules::{MAX_INT32, Rules, descending_path, require};

const PROFILE_TYPES: [&str; 3] = ["Localhost", "RuntimeDefault", "Unconfined"];
const MAX_PROFILE_BYTES: usize = 4095;

static PRIVILEGED_ALLOWED: AtomicBool = AtomicBool::new(true);

/// Sets, for the whole process, whether containers may be privileged. They may until this is called.
pub fn allow_privileged(allowed: bool) {
    PRIVILEGED_ALLOWED.store(allowed, Ordering::Relaxed);
}

pub fn privileged_allowed() -> bool {
    PRIVILEGED_ALLOWED.load(Ordering::Relaxed)
}

pub fn pod_context(spec: FieldRef, later: &LaterRules, errors: &mut FieldErrors) {
    let context = spec.field("securityContext");
    for id in ["fsGroup", "runAsUser", "runAsGroup"] {
        errors.between(context.field(id), 0, MAX_INT32);
    }
    context
        .field("supplementalGroups")
        .elements()
        .for_each(|group| errors.between(group, 0, MAX_INT32));
    if spec["shareProcessNamespace"] == true && spec["hostPID"] == true {
        let why = "ShareProcessNamespace and HostPID cannot both be enabled";
        errors.invalid(context.field("shareProcessNamespace"), true, why);
    }
    if context.entries().next().is_none() {
        return;
    }
    sysctls(context.field("sysctls"), &spec, later, errors);
    errors.choice_if_set(context.field("fsGroupChangePolicy"), &["Always", "OnRootMismatch"]);
    seccomp_profile(context.field("seccompProfile"), errors);
    windows_options(context.field("windowsOptions"), errors);
    app_armor_profile(context.field("appArmorProfile"), errors);
    errors.choice_if_set(context.field("supplementalGroupsPolicy"), &["Merge", "Strict"]);
    // `MountOption` belongs to a feature that is off.
    later.check(LaterRule::RecursiveRelabelling, errors, |errors| {
        errors.choice_if_set(context.field("seLinuxChangePolicy"), &["Recursive"]);
    });
}

fn sysctls(sysctls: FieldRef, spec: &Value, later: &LaterRules, errors: &mut FieldErrors) {
    let mut seen = HashSet::new();
    for sysctl in sysctls.elements() {
        let name = sysctl.field("name");
        errors.need_spelled(name, sysctl_name);
        if sysctl_name(name.text()).is_ok() && !seen.insert(sysctl.value["name"].text()) {
            errors.duplicate(name, name.text());
        }
        if let Some(shared) = host_namespace_of(name.text()).filter(|shared| spec[shared] == true) {
            later.check(LaterRule::SysctlsOfTheHost, errors, |errors| {
                errors.refuse(name, format_args!("may not be specified when '{shared}' is true"));
            });
        }
    }
}

/// The field by which a pod shares the host's namespace that this sysctl belongs to.
fn host_namespace_of(sysctl: &str) -> Option<&'static str> {
    const IPC: [&str; 10] =
        ["sem", "shm", "shmall", "shmmax", "shmmni", "shm_rmid_forced", "msg", "msgmax", "msgmnb", "msgmni"];
    // Whichever of the two separators comes first is the one in use.
    let separator = sysctl.chars().find(|each| matches!(each, '.' | '/')).unwrap_or('.');
    match sysctl.split(separator).collect::<Vec<_>>()[..] {
        ["net", _, ..] => Some("hostNetwork"),
        ["fs", "mqueue", _, ..] => Some("hostIPC"),
        ["kernel", setting] if IPC.contains(&setting) => Some("hostIPC"),
        _ => None,
    }
}

pub fn container_context(context: FieldRef, host_users: bool, errors: &mut FieldErrors) {
    let privileged = context.field("privileged");
    let mount = context.field("procMount");
    if *privileged == true && !privileged_allowed() {
        errors.forbidden(privileged, "disallowed by cluster policy");
    }
    errors.between(context.field("runAsUser"), 0, MAX_INT32);
    errors.between(context.field("runAsGroup"), 0, MAX_INT32);
    errors.choice_if_set(mount, &["Default", "Unmasked"]);
    if host_users && *mount == "Unmasked" {
        errors.refuse(mount, "`hostUsers` must be false to use `Unmasked`");
    }
    seccomp_profile(context.field("seccompProfile"), errors);
    if context["allowPrivilegeEscalation"] == false {
        let mut conflict = |with: &str| {
            let why = format_args!("cannot set `allowPrivilegeEscalation` to false and {with}");
            errors.refuse_typed(context, "core.v1.SecurityContext", why);
        };
        if *privileged == true {
            conflict("`privileged` to true");
        }
        if context["capabilities"]["add"].items().iter().any(|added| added == "CAP_SYS_ADMIN") {
            conflict("`capabilities.Add` CAP_SYS_ADMIN");
        }
    }
    windows_options(context.field("windowsOptions"), errors);
    app_armor_profile(context.field("appArmorProfile"), errors);
}

fn seccomp_profile(profile: FieldRef, errors: &mut FieldErrors) {
    if profile.is_null() {
        return;
    }
    if errors.need_because(profile.field("type"), "type is required when seccompProfile is set") {
        errors.choice_if_set(profile.field("type"), &PROFILE_TYPES);
    }
    let file = profile.field("localhostProfile");
    match (profile["type"] == "Localhost", file.is_null()) {
        (true, true) => errors.required(file, "must be set when seccomp type is Localhost"),
        (true, false) => errors.spelled(file, descending_path),
        (false, false) => errors.refuse_typed(
            file.with_value(profile.value),
            "core.v1.SeccompProfile",
            "can only be set when seccomp type is Localhost",
        ),
        (false, true) => {}
    }
}

pub fn app_armor_profile(profile: FieldRef, errors: &mut FieldErrors) {
    if profile.is_null() {
        return;
    }
    if errors.need_because(profile.field("type"), "type is required when appArmorProfile is set") {
        errors.choice_if_set(profile.field("type"), &PROFILE_TYPES);
    }
    let name = profile.field("localhostProfile");
    match profile["type"].text() {
        "Localhost" if name.text().is_empty() => errors.required(name, "must be set when AppArmor type is Localhost"),
        "Localhost" => {
            errors.spelled(name, |name| require(name.trim() == name, "must not be padded with whitespace"));
            if name.text().len() > MAX_PROFILE_BYTES {
                errors.too_long(name, MAX_PROFILE_BYTES);
            }
        }
        "RuntimeDefault" | "Unconfined" if !name.is_null() => {
            errors.refuse(name, "can only be set when AppArmor type is Localhost");
        }
        _ => {}
    }
}

fn sysctl_name(name: &str) -> Check {
    require(
        name.len() <= 253 && name.split(['.', '/']).all(is_lower_word),
        "must have at most 253 characters and match regex \
         ^([a-z0-9]([-_a-z0-9]*[a-z0-9])?[\\./])*[a-z0-9]([-_a-z0-9]*[a-z0-9])?$",
    )
}

/// Lower-case letters and digits, with dashes and underscores between them.
pub fn is_lower_word(word: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    word.starts_with(plain) && word.ends_with(plain) && word.chars().all(|each| plain(each) || "-_".contains(each))
}
