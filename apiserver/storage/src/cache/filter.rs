//! Which objects a list or a watch is about.

use keelson_model::selector::{FieldTerm, LabelSelector, parse_fields};

use super::Entry;
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};

pub struct Filter {
    /// Empty for all namespaces.
    namespace: String,
    labels: LabelSelector,
    terms: Vec<Term>,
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

struct Term {
    field: Field,
    equal: bool,
    value: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Field {
    Name,
    Namespace,
    /// By its position among the strategy's selectable fields.
    Own(usize),
}

impl Field {
    pub(super) fn of(self, entry: &Entry) -> &str {
        match self {
            Self::Name => entry.name(),
            Self::Namespace => entry.namespace(),
            Self::Own(index) => &entry.fields[index],
        }
    }
}

impl Filter {
    /// Matches every object.
    pub fn everything() -> Self {
        Self::in_namespace("")
    }

    /// Matches the objects of one namespace.
    pub fn in_namespace(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), labels: LabelSelector::default(), terms: Vec::new() }
    }

    /// Fails if a selector is malformed, or names a field by which `kind` cannot be selected.
    pub fn new(kind: &Kind, selectors: Selectors) -> Result<Self> {
        let Selectors { namespace, name, labels, fields } = selectors;
        let resolve = |FieldTerm { field, equal, value }| {
            let field = match (field.as_str(), kind.selectable.iter().position(|each| each.name == field)) {
                ("metadata.name", _) => Field::Name,
                ("metadata.namespace", _) if kind.names.namespaced || kind.selectable.is_empty() => Field::Namespace,
                (_, Some(index)) => Field::Own(index),
                (_, None) => return Err(Status::bad_request(format!("field label not supported: {field}"))),
            };
            Ok(Term { field, equal, value })
        };
        let mut terms = parse_fields(fields)?.into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
        terms.extend((!name.is_empty()).then(|| Term { field: Field::Name, equal: true, value: name.to_owned() }));
        Ok(Self { namespace: namespace.to_owned(), labels: LabelSelector::parse(labels)?, terms })
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        (self.namespace.is_empty() || self.namespace == entry.namespace())
            && self.terms.iter().all(|term| (term.field.of(entry) == term.value) == term.equal)
            && self.labels.matches(|key| entry.label(key))
    }

    /// Whether the object at `key` might match, going by its name and namespace alone.
    pub(crate) fn may_match(&self, key: &str) -> bool {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let allows = |term: &Term| match term.field {
            Field::Name => (name == term.value) == term.equal,
            Field::Namespace => (namespace == term.value) == term.equal,
            Field::Own(_) => true,
        };
        (self.namespace.is_empty() || self.namespace == namespace) && self.terms.iter().all(allows)
    }

    /// Whether every key in `range` matches.
    pub fn is_plain(&self) -> bool {
        self.terms.is_empty() && self.labels.is_empty()
    }

    /// What the keys of all matches begin with.
    pub fn prefix(&self) -> String {
        if self.namespace.is_empty() {
            String::new()
        } else {
            format!("{}/", self.namespace)
        }
    }

    /// The keys that can match: the first, and the one after the last unless that is the resource's end.
    pub fn range(&self, kind: &Kind) -> (String, Option<String>) {
        match self.pinned() {
            Some((Field::Name, name)) if !(kind.names.namespaced && self.namespace.is_empty()) => {
                let key = self.prefix() + name;
                (key.clone(), Some(key + "\0"))
            }
            // '0' is the character after '/'.
            _ => (self.prefix(), (!self.namespace.is_empty()).then(|| format!("{}0", self.namespace))),
        }
    }

    /// The narrowest field that must have one value, by which a watcher can be indexed.
    pub(super) fn pinned(&self) -> Option<(Field, &str)> {
        let narrowest = self.terms.iter().filter(|term| term.equal).min_by_key(|term| match term.field {
            Field::Name => 0,
            Field::Own(_) => 1,
            Field::Namespace => 2,
        });
        let namespace = (!self.namespace.is_empty()).then_some((Field::Namespace, self.namespace.as_str()));
        narrowest.map(|term| (term.field, term.value.as_str())).or(namespace)
    }
}
