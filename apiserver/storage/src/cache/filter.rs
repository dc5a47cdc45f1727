//! Which objects a list or a watch is about.

use keelson_kinds::Kind;
use keelson_model::selector::{FieldTerm, LabelSelector, parse_fields};
use keelson_model::status::{Result, Status};

use super::Entry;
use crate::keys::{KeyRange, namespace_prefix, object_key, split_key};

/// A namespace with label and field selectors, resolved for one kind. It must be used only on that kind's entries.
pub struct Filter {
    /// Empty for all namespaces.
    namespace: String,
    labels: LabelSelector,
    requirements: Vec<FieldRequirement>,
}

/// The parts of a request that narrow a list or a watch. An empty part does not narrow.
#[derive(Clone, Copy, Default)]
pub struct Selectors<'a> {
    /// The namespace in the request's path.
    pub namespace: &'a str,
    /// The name in the request's path.
    pub name: &'a str,
    /// The text of `labelSelector`.
    pub labels: &'a str,
    /// The text of `fieldSelector`.
    pub fields: &'a str,
}

/// One term of a field selector: `field=value`, or `field!=value`.
struct FieldRequirement {
    field: Field,
    must_equal: bool,
    value: String,
}

/// A field that objects can be selected by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Field {
    Name,
    Namespace,
    /// A field of the kind's own, by its position among the kind's selectable fields.
    Selectable(usize),
}

/// A field with one of its values, by which watchers are indexed.
#[derive(Clone, Copy, Hash)]
pub(super) struct FieldValue<'a> {
    pub field: Field,
    pub value: &'a str,
}

impl Filter {
    /// Matches every object.
    pub fn everything() -> Self {
        Self::in_namespace("")
    }

    /// Matches the objects of one namespace.
    pub fn in_namespace(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            labels: LabelSelector::default(),
            requirements: Vec::new(),
        }
    }

    /// Fails if a selector is malformed, or names a field by which `kind` cannot be selected.
    pub fn new(kind: &Kind, selectors: Selectors) -> Result<Self> {
        let mut requirements = Vec::new();
        for FieldTerm { field, equal, value } in parse_fields(selectors.fields)? {
            requirements.push(FieldRequirement { field: Field::resolve(kind, &field)?, must_equal: equal, value });
        }
        if !selectors.name.is_empty() {
            let value = selectors.name.to_owned();
            requirements.push(FieldRequirement { field: Field::Name, must_equal: true, value });
        }
        let labels = LabelSelector::parse(selectors.labels)?;
        Ok(Self { namespace: selectors.namespace.to_owned(), labels, requirements })
    }

    /// Whether the object is in the namespace and meets both selectors.
    pub fn matches(&self, entry: &Entry) -> bool {
        (self.namespace.is_empty() || self.namespace == entry.namespace())
            && self.requirements.iter().all(|requirement| requirement.accepts(requirement.field.of(entry)))
            && self.labels.matches(|key| entry.label(key))
    }

    /// Whether the object at `key` might match, going by its name and namespace alone.
    pub(crate) fn may_match(&self, key: &str) -> bool {
        let (namespace, name) = split_key(key);
        let may_be_met = |requirement: &FieldRequirement| match requirement.field {
            Field::Name => requirement.accepts(name),
            Field::Namespace => requirement.accepts(namespace),
            Field::Selectable(_) => true,
        };
        (self.namespace.is_empty() || self.namespace == namespace) && self.requirements.iter().all(may_be_met)
    }

    /// Without selectors, every object in [`Self::key_range`] matches.
    pub(crate) fn has_selectors(&self) -> bool {
        !self.requirements.is_empty() || !self.labels.is_empty()
    }

    /// What the keys of all matches begin with.
    pub(crate) fn prefix(&self) -> String {
        namespace_prefix(&self.namespace)
    }

    pub(super) fn namespace_range(&self) -> KeyRange {
        KeyRange::namespace(&self.namespace)
    }

    /// The keys that can match.
    pub(crate) fn key_range(&self, kind: &Kind) -> KeyRange {
        let spans_namespaces = kind.names.namespaced && self.namespace.is_empty();
        match self.index_key() {
            Some(FieldValue { field: Field::Name, value: name }) if !spans_namespaces => {
                KeyRange::single(object_key(&self.namespace, name))
            }
            _ => self.namespace_range(),
        }
    }

    /// A value that every match has, of the field that is likely to tell the most objects apart.
    pub(super) fn index_key(&self) -> Option<FieldValue<'_>> {
        let equalities = self.requirements.iter().filter(|requirement| requirement.must_equal);
        let narrowest = equalities.min_by_key(|requirement| match requirement.field {
            Field::Name => 0,
            Field::Selectable(_) => 1,
            Field::Namespace => 2,
        });
        match narrowest {
            Some(requirement) => Some(FieldValue { field: requirement.field, value: &requirement.value }),
            None if self.namespace.is_empty() => None,
            None => Some(FieldValue { field: Field::Namespace, value: &self.namespace }),
        }
    }
}

impl FieldRequirement {
    fn accepts(&self, value: &str) -> bool {
        (value == self.value) == self.must_equal
    }
}

impl Field {
    fn resolve(kind: &Kind, name: &str) -> Result<Self> {
        if name == "metadata.name" {
            return Ok(Self::Name);
        }
        // As in Kubernetes, a cluster-scoped kind refuses this field only if it has selectable fields of its own.
        if name == "metadata.namespace" && (kind.names.namespaced || kind.selectable.is_empty()) {
            return Ok(Self::Namespace);
        }
        match kind.selectable.iter().position(|field| field.name == name) {
            Some(index) => Ok(Self::Selectable(index)),
            None => Err(Status::bad_request(format!("field label not supported: {name}"))),
        }
    }

    /// Every field that `entry` can be selected by.
    pub fn all_of(entry: &Entry) -> impl Iterator<Item = Self> {
        [Self::Name, Self::Namespace]
            .into_iter()
            .chain((0..entry.selectable_values.len()).map(Self::Selectable))
    }

    /// The value that `entry` has in this field.
    pub fn of(self, entry: &Entry) -> &str {
        match self {
            Self::Name => entry.name(),
            Self::Namespace => entry.namespace(),
            Self::Selectable(index) => &entry.selectable_values[index],
        }
    }
}
