//! The declared types of variables, like upstream's `DeclType`.
//!
//! A declared type says what a value holds, how its JSON is to be read, and how large it can be. The sizes feed the
//! cost estimate. Where nothing else limits a value, its limit is what would fit into the largest request.

mod escaping;
mod from_schema;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use escaping::is_reserved;

const MAX_REQUEST_BYTES: u64 = 3 * 1024 * 1024;
/// What fits between the quotes or the brackets of a request that holds nothing else.
const MAX_CONTENT_BYTES: u64 = MAX_REQUEST_BYTES - 2;

/// The type of a variable, or of a part of one. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Type(Arc<Description>);

#[derive(Debug)]
struct Description {
    form: Form,
    /// The most bytes of a string, items of a list or entries of a map.
    max_size: u64,
    /// The length of the shortest JSON for a value of this type. It bounds how many such values a request can hold.
    min_json_bytes: u64,
}

/// What a value of a declared type is.
#[derive(Debug)]
pub(crate) enum Form {
    Dyn,
    Bool,
    Int,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    Quantity,
    Semver,
    List {
        items: Type,
        list_type: ListType,
    },
    /// A map from strings, with the type of its values.
    Map(Type),
    Optional(Type),
    /// An object whose fields are keyed by their names in JSON.
    Object {
        name: String,
        fields: BTreeMap<String, Type>,
    },
}

/// A list's `x-kubernetes-list-type`. It decides how lists are compared and concatenated.
#[derive(Debug)]
pub(crate) enum ListType {
    /// Items are identified by their position.
    Atomic,
    /// Items are identified by their value.
    Set,
    /// Items are objects that are identified by these fields.
    Map { keys: Vec<String> },
}

impl Type {
    /// Any JSON. Its type is checked only when the expression runs.
    pub fn dynamic() -> Self {
        Self::new(Form::Dyn, MAX_CONTENT_BYTES, json_bytes("0"))
    }

    /// CEL's `bool`.
    pub fn bool() -> Self {
        Self::new(Form::Bool, 0, json_bytes("true"))
    }

    /// CEL's `int`, which is read from any whole number.
    pub fn int() -> Self {
        Self::new(Form::Int, 0, json_bytes("0"))
    }

    /// CEL's `double`, which is read from any number.
    pub fn double() -> Self {
        Self::new(Form::Double, 0, json_bytes("0"))
    }

    /// CEL's `string`.
    pub fn string() -> Self {
        Self::new(Form::String, MAX_CONTENT_BYTES, json_bytes(r#""""#))
    }

    /// A timestamp, which is read from a string in RFC 3339.
    pub fn timestamp() -> Self {
        let max_size = json_bytes(r#""9999-12-31T23:59:59.999999999Z""#);
        Self::new(Form::Timestamp, max_size, json_bytes(r#""2000-01-01T00:00:00""#))
    }

    /// A quantity, which is read from a string such as `2Gi`.
    pub fn quantity() -> Self {
        Self::new(Form::Quantity, 0, json_bytes(r#""0""#))
    }

    /// A semantic version, which is read from a string such as `1.2.3`.
    pub fn semver() -> Self {
        Self::new(Form::Semver, 0, json_bytes(r#""0.0.0""#))
    }

    /// A list whose order matters.
    pub fn list(items: Self) -> Self {
        Self::list_with(items, ListType::Atomic, None)
    }

    /// A map whose keys are strings.
    pub fn map(values: Self) -> Self {
        // Upstream assumes that a key has at least two characters.
        let min_entry_bytes = json_bytes(r#""ab":,"#) + values.min_json_bytes();
        Self::new(Form::Map(values), MAX_CONTENT_BYTES / min_entry_bytes, json_bytes("{}"))
    }

    /// An optional. A variable of this type is `optional.none()` if it is not bound, or is bound to null.
    pub fn optional(inner: Self) -> Self {
        let max_size = inner.max_size();
        let min_json_bytes = inner.min_json_bytes();
        Self::new(Form::Optional(inner), max_size, min_json_bytes)
    }

    /// An object with these fields. The checker takes objects that have the same name to be of the same type.
    pub fn object<'a>(name: &str, fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let fields = fields.into_iter().map(|(name, field)| (name.to_owned(), field)).collect();
        Self::new(Form::Object { name: name.to_owned(), fields }, 0, json_bytes("{}"))
    }

    /// Sets the most bytes, items or entries that cost estimates assume. Values are not checked against it.
    ///
    /// It applies to `dyn`, strings, maps and the lists of [`Self::list`]. Any other type is returned as it is.
    #[must_use]
    pub fn with_max_size(self, max_size: u64) -> Self {
        let form = match self.form() {
            Form::Dyn => Form::Dyn,
            Form::String => Form::String,
            Form::List { items, list_type: ListType::Atomic } => {
                Form::List { items: items.clone(), list_type: ListType::Atomic }
            }
            Form::Map(values) => Form::Map(values.clone()),
            _ => return self,
        };
        Self::new(form, max_size, self.min_json_bytes())
    }

    /// The type of an object's field, by its name in JSON.
    pub fn property(&self, name: &str) -> Option<&Self> {
        match self.form() {
            Form::Object { fields, .. } => fields.get(name),
            _ => None,
        }
    }

    /// The type of a list's items, or of a map's values.
    pub fn element(&self) -> Option<&Self> {
        match self.form() {
            Form::List { items: element, .. } | Form::Map(element) => Some(element),
            _ => None,
        }
    }

    /// How many values of this type, with commas between them, fit into one request.
    pub fn max_cardinality(&self) -> u64 {
        MAX_REQUEST_BYTES / (self.min_json_bytes() + 1)
    }

    pub(crate) fn form(&self) -> &Form {
        &self.0.form
    }

    pub(crate) fn max_size(&self) -> u64 {
        self.0.max_size
    }

    /// Finds an object's field by its identifier in an expression, and gives its name in JSON and its type.
    pub(crate) fn field(&self, identifier: &str) -> Option<(&str, &Self)> {
        let Form::Object { fields, .. } = self.form() else { return None };
        let (name, field) = if identifier.contains("__") {
            fields.get_key_value(&escaping::unescape(identifier)?)?
        } else {
            fields.get_key_value(identifier)?
        };
        Some((name, field))
    }

    /// The name of an object type. It is empty for any other type.
    pub(crate) fn name(&self) -> &str {
        match self.form() {
            Form::Object { name, .. } => name,
            _ => "",
        }
    }

    fn new(form: Form, max_size: u64, min_json_bytes: u64) -> Self {
        Self(Arc::new(Description { form, max_size, min_json_bytes }))
    }

    fn list_with(items: Self, list_type: ListType, max_items: Option<u64>) -> Self {
        let max_items = max_items.unwrap_or(MAX_CONTENT_BYTES / (items.min_json_bytes() + 1));
        Self::new(Form::List { items, list_type }, max_items, json_bytes("[]"))
    }

    fn min_json_bytes(&self) -> u64 {
        self.0.min_json_bytes
    }
}

/// The length of a sample of JSON.
const fn json_bytes(sample: &str) -> u64 {
    sample.len() as u64
}
