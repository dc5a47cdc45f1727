//! Validates `metadata`, which every kind shares, and runs a kind's own validation at the point where upstream does.

use std::collections::{BTreeSet, HashSet};

use keelson_model::ValueExt;
use keelson_model::go_format::{BadValue, Quoted};
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, network};

/// The entry in a namespace's `spec.finalizers` that the namespace controller removes once the namespace is empty.
pub const KUBERNETES_FINALIZER: &str = "kubernetes";
/// Asks the garbage collector to detach an object's dependents before the object goes.
pub const ORPHAN_FINALIZER: &str = "orphan";
/// Asks the garbage collector to delete an object's dependents before the object goes.
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// Which names a kind's objects may have. Every name must also be a valid segment of a URL's path.
#[derive(Clone, Copy, PartialEq)]
pub enum NameRule {
    /// A DNS subdomain as in RFC 1123, such as `example.com`.
    Subdomain,
    /// A DNS label as in RFC 1123, which has no dots.
    Label,
    /// A DNS label as in RFC 1035, which begins with a letter.
    LetterLabel,
    /// An IP address in canonical form.
    IpAddress,
    /// Any path segment. `generateName` need only be the beginning of one, so it may be `.`.
    PathSegment,
    /// Any path segment, and `generateName` must be a whole one too.
    WholePathSegment,
    /// The kind has no rule. That the name is a path segment is checked only if nothing else is wrong.
    Any,
    /// As `Any`, and on a create the rest of `metadata` is checked that late too, unless the kind's `validate` checks
    /// it.
    Deferred,
}

/// Which field of `metadata` a name is from.
#[derive(Clone, Copy, PartialEq)]
pub enum NameField {
    /// `metadata.name`.
    Name,
    /// `metadata.generateName`, a prefix to which the server adds random characters.
    GenerateName,
}

impl NameRule {
    /// Checks a name, or a prefix for one.
    pub fn check(self, text: &str, field: NameField) -> Check {
        let is_prefix = field == NameField::GenerateName;
        let whole = if is_prefix { names::mask_trailing_dash(text) } else { text.into() };
        match self {
            Self::Subdomain => names::dns_subdomain(&whole),
            Self::Label => names::dns_label(&whole),
            Self::LetterLabel => names::dns_1035_label(&whole),
            Self::IpAddress => network::check_strict_ip(text),
            Self::PathSegment if is_prefix => names::path_segment_prefix(text),
            Self::PathSegment | Self::WholePathSegment => names::path_segment(text),
            Self::Any | Self::Deferred => Ok(()),
        }
    }
}

/// Drops what is never stored: `selfLink`, and exact duplicates among the owner references. Returns the warning about
/// the duplicates, if there were any.
pub fn normalize(metadata: &mut Value) -> Option<String> {
    metadata.take_field("selfLink");
    let owners = metadata.get_mut("ownerReferences")?.as_array_mut()?;
    if owners.len() < 2 {
        return None;
    }
    let mut seen = HashSet::new();
    let duplicates: Vec<_> = owners.extract_if(.., |owner| !seen.insert(owner.clone())).collect();
    if duplicates.is_empty() {
        return None;
    }
    let uids = duplicates.iter().map(|owner| owner["uid"].text()).collect::<Vec<_>>().join(", ");
    let warning = ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, \
                   and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed";
    Some(format!("{warning}: {uids}"))
}

/// Validates a whole object: its metadata, and the rest through `strategy`. The errors come in upstream's order.
pub fn validate_object(object: &Value, change: Change, strategy: &dyn Strategy, errors: &mut FieldErrors) {
    let metadata = &object["metadata"];
    let rule = strategy.name_rule();
    let check_own_rule = |text: &str, field| rule.check(text, field);
    let check_path_segment = |text: &str, field| NameRule::PathSegment.check(text, field);

    // On an update, the rules that all kinds share come first.
    if let Some(old) = change.old {
        validate(metadata, check_path_segment, errors);
        validate_update(metadata, &old["metadata"], errors);
        if strategy.checks_names_on_update(change.subresource) {
            validate_names(metadata, check_own_rule, errors);
        }
        strategy.validate(object, change, errors);
        return;
    }

    // On a create, the kind's rules come first, and the shared ones apply only if those pass.
    if rule != NameRule::Deferred {
        validate(metadata, check_own_rule, errors);
    }
    strategy.validate(object, change, errors);
    if !errors.is_empty() {
        return;
    }
    match rule {
        NameRule::Any | NameRule::Deferred => validate(metadata, check_path_segment, errors),
        _ => validate_names(metadata, check_path_segment, errors),
    }
}

/// Validates one `ObjectMeta`, without comparing it with a stored one.
pub fn validate(metadata: &Value, name_rule: impl Fn(&str, NameField) -> Check, errors: &mut FieldErrors) {
    validate_names(metadata, name_rule, errors);
    errors.check_non_negative(FieldRef::new(&metadata["generation"], "metadata.generation"));
    common::validate_labels(FieldRef::new(&metadata["labels"], "metadata.labels"), errors);
    common::validate_annotations(FieldRef::new(&metadata["annotations"], "metadata.annotations"), errors);
    validate_owners(FieldRef::new(&metadata["ownerReferences"], "metadata.ownerReferences"), errors);
    let finalizers = metadata["finalizers"].items();
    for finalizer in finalizers {
        errors.check("metadata.finalizers", finalizer.text(), names::qualified_name);
    }
    let has_finalizer = |name: &str| finalizers.iter().any(|finalizer| finalizer == name);
    if has_finalizer(ORPHAN_FINALIZER) && has_finalizer(FOREGROUND_FINALIZER) {
        errors.invalid("metadata.finalizers", finalizers, "finalizer orphan and foregroundDeletion cannot be both set");
    }
}

pub(crate) fn validate_names(metadata: &Value, rule: impl Fn(&str, NameField) -> Check, errors: &mut FieldErrors) {
    if let Some(prefix) = metadata["generateName"].as_str() {
        errors.check("metadata.generateName", prefix, |prefix| rule(prefix, NameField::GenerateName));
    }
    match metadata["name"].as_str() {
        Some(name) => errors.check("metadata.name", name, |name| rule(name, NameField::Name)),
        None => errors.required("metadata.name", "name or generateName is required"),
    }
}

/// Upstream's field paths for these errors lack the owner's index.
fn validate_owners(owners: FieldRef, errors: &mut FieldErrors) {
    const OWNER: &str = "meta.v1.OwnerReference";
    let mut controller = None;
    for owner in owners.items() {
        let api_version = owner["apiVersion"].text();
        let version = api_version.split_once('/').map_or(api_version, |(_, version)| version);
        if version.is_empty() || version.contains('/') {
            errors.invalid(owners.field("apiVersion"), api_version, "version must not be empty");
        }
        for key in ["kind", "name", "uid"].into_iter().filter(|key| owner[key].text().is_empty()) {
            errors.invalid(owners.field(key), "", "must not be empty");
        }
        if api_version == "v1" && owner["kind"] == "Event" {
            errors.invalid(owners, BadValue::typed(owner, OWNER), "/v1, Kind=Event is disallowed from being an owner");
        }
        if owner["controller"] != true {
            continue;
        }
        let Some(first) = controller else {
            controller = Some(owner);
            continue;
        };
        let name = |owner: &Value| format!("{:.300}/{:.300}", owner["kind"].text(), owner["name"].text());
        let detail = format!(
            "Only one reference can have Controller set to true. Found \"true\" in references for {} and {}",
            name(first),
            name(owner)
        );
        errors.invalid_struct(owners, OWNER, detail);
    }
}

/// An object that is being deleted may gain no finalizer, and the fields that the server owns may not change.
fn validate_update(metadata: &Value, old: &Value, errors: &mut FieldErrors) {
    if !old["deletionTimestamp"].is_null() {
        let old_finalizers: HashSet<_> = old["finalizers"].items().iter().collect();
        let added = metadata["finalizers"].items().iter().filter(|finalizer| !old_finalizers.contains(finalizer));
        let added: BTreeSet<_> = added.map(ValueExt::text).collect();
        if !added.is_empty() {
            let quoted: Vec<_> = added.into_iter().map(|name| Quoted(name).to_string()).collect();
            let detail = "no new finalizers can be added if the object is being deleted, found new finalizers";
            errors.forbidden("metadata.finalizers", format_args!("{detail} []string{{{}}}", quoted.join(", ")));
        }
    }
    for key in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        errors.immutable(format_args!("metadata.{key}"), &metadata[key], &old[key]);
    }
}

/// The core group's kinds, and a few others, require a domain prefix on every finalizer but the standard ones.
pub(crate) fn validate_core_finalizers(object: &Value, errors: &mut FieldErrors) {
    for (index, finalizer) in object["metadata"]["finalizers"].items().iter().enumerate() {
        errors.check(format_args!("metadata.finalizers[{index}]"), finalizer.text(), check_core_finalizer);
    }
}

pub(crate) fn check_core_finalizer(name: &str) -> Check {
    if name.contains('/') || [KUBERNETES_FINALIZER, ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name) {
        return Ok(());
    }
    Err("name is neither a standard finalizer name nor is it fully qualified".into())
}
