//! The security contexts of a pod and of its containers.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use keelson_model::Fields;
use keelson_model::names::Check;
use keelson_model::status::Causes;

use super::os::windows_options;
use crate::common::Place;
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

pub fn pod_context(spec: Place, causes: &mut Causes) {
    let context = spec.field("securityContext");
    if spec["shareProcessNamespace"] == true && spec["hostPID"] == true {
        let why = "ShareProcessNamespace and HostPID cannot both be enabled";
        causes.invalid(context.field("shareProcessNamespace"), true, why);
    }
    if context.entries().next().is_none() {
        return;
    }
    shared(context, causes);
    causes.between(context.field("fsGroup"), 0, MAX_INT32);
    context.field("supplementalGroups").each().for_each(|group| causes.between(group, 0, MAX_INT32));
    causes.choice_if_set(context.field("fsGroupChangePolicy"), &["Always", "OnRootMismatch"]);
    causes.choice_if_set(context.field("supplementalGroupsPolicy"), &["Merge", "Strict"]);
    let (sysctls, mut seen) = (context.field("sysctls"), HashSet::new());
    for sysctl in sysctls.each() {
        let name = sysctl.field("name");
        causes.need_spelled(name, sysctl_name);
        if sysctl_name(name.text()).is_ok() && !seen.insert(sysctl.value["name"].text()) {
            causes.duplicate(name, name.text());
        }
    }
}

pub fn container_context(context: Place, host_users: bool, causes: &mut Causes) {
    shared(context, causes);
    let (privileged, mount) = (context.field("privileged"), context.field("procMount"));
    if *privileged == true && !privileged_allowed() {
        causes.forbidden(privileged, "disallowed by cluster policy");
    }
    causes.choice_if_set(mount, &["Default", "Unmasked"]);
    if host_users && *mount == "Unmasked" {
        causes.refuse(mount, "`hostUsers` must be false to use `Unmasked`");
    }
    if context["allowPrivilegeEscalation"] == false {
        if *privileged == true {
            causes.refuse(context, "cannot set `allowPrivilegeEscalation` to false and `privileged` to true");
        }
        if context["capabilities"]["add"].items().iter().any(|added| added == "CAP_SYS_ADMIN") {
            causes
                .refuse(context, "cannot set `allowPrivilegeEscalation` to false and `capabilities.Add` CAP_SYS_ADMIN");
        }
    }
}

/// The fields that both contexts have.
fn shared(context: Place, causes: &mut Causes) {
    causes.between(context.field("runAsUser"), 0, MAX_INT32);
    causes.between(context.field("runAsGroup"), 0, MAX_INT32);
    if let Some(profile) = context.field("seccompProfile").present() {
        seccomp_profile(profile, causes);
    }
    if let Some(profile) = context.field("appArmorProfile").present() {
        app_armor_profile(profile, causes);
    }
    if let Some(options) = context.field("windowsOptions").present() {
        windows_options(options, causes);
    }
}

fn seccomp_profile(profile: Place, causes: &mut Causes) {
    causes.need_choice(profile.field("type"), &PROFILE_TYPES);
    let file = profile.field("localhostProfile");
    match (profile["type"] == "Localhost", file.is_null()) {
        (true, true) => causes.required(file, "must be set when seccomp type is Localhost"),
        (true, false) => causes.spelled(file, descending_path),
        (false, false) => causes.refuse(file, "can only be set when seccomp type is Localhost"),
        (false, true) => {}
    }
}

pub fn app_armor_profile(profile: Place, causes: &mut Causes) {
    causes.need_choice(profile.field("type"), &PROFILE_TYPES);
    let name = profile.field("localhostProfile");
    match profile["type"].text() {
        "Localhost" if name.text().is_empty() => causes.required(name, "must be set when AppArmor type is Localhost"),
        "Localhost" => {
            causes.spelled(name, |name| require(name.trim() == name, "must not be padded with whitespace"));
            if name.text().len() > MAX_PROFILE_BYTES {
                causes.too_long(name, MAX_PROFILE_BYTES);
            }
        }
        "RuntimeDefault" | "Unconfined" if !name.is_null() => {
            causes.refuse(name, "can only be set when AppArmor type is Localhost");
        }
        _ => {}
    }
}

fn sysctl_name(name: &str) -> Check {
    require(
        name.len() <= 253 && name.split(['.', '/']).all(is_lower_word),
        "must be at most 253 characters: words of a-z, 0-9, '-' and '_', joined by '.' or '/'",
    )
}

/// Lower-case letters and digits, with dashes and underscores between them.
pub fn is_lower_word(word: &str) -> bool {
    let plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    word.starts_with(plain) && word.ends_with(plain) && word.chars().all(|each| plain(each) || "-_".contains(each))
}
