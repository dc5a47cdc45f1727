//! The rules for `metadata`, which every kind shares.

use std::collections::{BTreeSet, HashSet};

use keelson_model::ValueExt;
use keelson_model::go_format::{BadValue, Quoted};
use keelson_model::names::{self, Check};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::{self, FieldRef};
use crate::rules::Rules;
use crate::{Change, Strategy, network};

/// Removed by whoever has emptied a namespace.
pub const KUBERNETES_FINALIZER: &str = "kubernetes";
pub const ORPHAN_FINALIZER: &str = "orphan";
pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// How a kind's objects may be named.
#[derive(Clone, Copy, PartialEq)]
pub enum NameRule {
    Subdomain,
    Label,
    /// A label that begins with a letter.
    LetterLabel,
    IpAddress,
    PathSegment,
    /// As `PathSegment`, and `generateName` must be one by itself.
    WholePathSegment,
    /// The kind takes any name. That it is a path segment is checked once nothing else is wrong.
    Any,
    /// As `Any`, and the rest of `metadata` waits too, unless the kind's `validate` checks it.
    Deferred,
}

/// Which of the two fields of `metadata` a text is from.
#[derive(Clone, Copy, PartialEq)]
pub enum NameField {
    Name,
    GenerateName,
}

impl NameRule {
    pub fn check(self, text: &str, field: NameField) -> Check {
        let is_prefix = field == NameField::GenerateName;
        let whole = if is_prefix { names::mask_trailing_dash(text) } else { text.into() };
        match self {
            Self::Subdomain => names::dns_subdomain(&whole),
            Self::Label => names::dns_label(&whole),
            Self::LetterLabel => names::dns_1035_label(&whole),
            Self::IpAddress => network::strict_ip(text),
            Self::PathSegment if is_prefix => names::path_segment_prefix(text),
            Self::PathSegment | Self::WholePathSegment => names::path_segment(text),
            Self::Any | Self::Deferred => Ok(()),
        }
    }
}

/// Drops what is never stored: the self link, and exact repeats of an owner, of which it warns.
pub fn normalize(metadata: &mut Value) -> Option<String> {
    metadata.take_field("selfLink");
    let owners = metadata.get_mut("ownerReferences")?.as_array_mut().filter(|owners| owners.len() > 1)?;
    let mut seen = HashSet::new();
    let repeats: Vec<_> = owners.extract_if(.., |owner| !seen.insert(owner.clone())).collect();
    let uids = repeats.iter().map(|owner| owner["uid"].text()).collect::<Vec<_>>().join(", ");
    let warning = ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, \
                   and may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed";
    (!repeats.is_empty()).then(|| format!("{warning}: {uids}"))
}

/// Checks a whole object, with its causes in upstream's order.
pub fn validate_object(object: &Value, change: Change, strategy: &dyn Strategy, errors: &mut FieldErrors) {
    let metadata = &object["metadata"];
    let rule = strategy.name_rule();
    let own_rule = |text: &str, field| rule.check(text, field);
    let path_segment = |text: &str, field| NameRule::PathSegment.check(text, field);
    let Some(old) = change.old else {
        if rule != NameRule::Deferred {
            validate(metadata, own_rule, errors);
        }
        strategy.validate(object, change, errors);
        if errors.is_empty() && matches!(rule, NameRule::Any | NameRule::Deferred) {
            validate(metadata, path_segment, errors);
        } else if errors.is_empty() {
            validate_names(metadata, path_segment, errors);
        }
        return;
    };
    validate(metadata, path_segment, errors);
    validate_change(metadata, &old["metadata"], errors);
    if strategy.checks_names_on_update(change.subresource) {
        validate_names(metadata, own_rule, errors);
    }
    strategy.validate(object, change, errors);
}

/// Checks one `ObjectMeta` by itself.
pub fn validate(metadata: &Value, name_rule: impl Fn(&str, NameField) -> Check, errors: &mut FieldErrors) {
    validate_names(metadata, name_rule, errors);
    common::not_negative(FieldRef::new(&metadata["generation"], "metadata.generation"), errors);
    common::validate_labels(FieldRef::new(&metadata["labels"], "metadata.labels"), errors);
    common::validate_annotations(FieldRef::new(&metadata["annotations"], "metadata.annotations"), errors);
    validate_owners(FieldRef::new(&metadata["ownerReferences"], "metadata.ownerReferences"), errors);
    let finalizers = metadata["finalizers"].items();
    for finalizer in finalizers {
        errors.check("metadata.finalizers", finalizer.text(), names::qualified_name);
    }
    if [ORPHAN_FINALIZER, FOREGROUND_FINALIZER]
        .iter()
        .all(|name| finalizers.iter().any(|finalizer| finalizer == name))
    {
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
        let why = format!(
            "Only one reference can have Controller set to true. Found \"true\" in references for {} and {}",
            name(first),
            name(owner)
        );
        errors.refuse_typed(owners, OWNER, why);
    }
}

fn validate_change(metadata: &Value, old: &Value, errors: &mut FieldErrors) {
    if !old["deletionTimestamp"].is_null() {
        let before: HashSet<_> = old["finalizers"].items().iter().collect();
        let added = metadata["finalizers"].items().iter().filter(|finalizer| !before.contains(finalizer));
        let added: BTreeSet<_> = added.map(ValueExt::text).collect();
        if !added.is_empty() {
            let quoted: Vec<_> = added.into_iter().map(|name| Quoted(name).to_string()).collect();
            let why = "no new finalizers can be added if the object is being deleted, found new finalizers";
            errors.forbidden("metadata.finalizers", format_args!("{why} []string{{{}}}", quoted.join(", ")));
        }
    }
    for key in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        errors.immutable(format_args!("metadata.{key}"), &metadata[key], &old[key]);
    }
}

/// The core group's kinds, unlike the others, want a domain on all but the standard finalizers.
pub(crate) fn validate_core_finalizers(object: &Value, errors: &mut FieldErrors) {
    for (index, finalizer) in object["metadata"]["finalizers"].items().iter().enumerate() {
        errors.check(format_args!("metadata.finalizers[{index}]"), finalizer.text(), core_finalizer);
    }
}

pub(crate) fn core_finalizer(name: &str) -> Check {
    if name.contains('/') || [KUBERNETES_FINALIZER, ORPHAN_FINALIZER, FOREGROUND_FINALIZER].contains(&name) {
        return Ok(());
    }
    Err("name is neither a standard finalizer name nor is it fully qualified".into())
}
