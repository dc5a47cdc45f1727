//! The declared types of variables: what a value may hold, how large it may be, and how its JSON is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

const REQUEST_BYTES: u64 = 3 * 1024 * 1024;
/// What fits between the quotes or brackets of a request that holds nothing else.
const CONTENT_BYTES: u64 = REQUEST_BYTES - 2;
const RESERVED: &str = "true false null in as break const continue else for function if import let loop package \
    namespace return var void while";

/// A variable's type. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Type(pub(crate) Arc<Shape>);

#[derive(Debug)]
pub(crate) struct Shape {
    pub form: Form,
    /// In bytes, items or entries.
    pub max_size: u64,
    min_json_size: u64,
}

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
    List(Type, Order),
    Map(Type),
    Optional(Type),
    /// The fields are keyed by their names in JSON.
    Object(String, BTreeMap<String, Type>),
}

/// What identifies a list's item.
#[derive(Debug)]
pub(crate) enum Order {
    Position,
    Set,
    Keys(Vec<String>),
}

impl Type {
    fn new(form: Form, max_size: u64, min_json_size: u64) -> Self {
        Self(Arc::new(Shape { form, max_size, min_json_size }))
    }

    /// Any JSON, checked only when the expression runs.
    pub fn dynamic() -> Self {
        Self::new(Form::Dyn, CONTENT_BYTES, 1)
    }

    pub fn bool() -> Self {
        Self::new(Form::Bool, 0, 4)
    }

    pub fn int() -> Self {
        Self::new(Form::Int, 0, 1)
    }

    pub fn double() -> Self {
        Self::new(Form::Double, 0, 1)
    }

    pub fn string() -> Self {
        Self::new(Form::String, CONTENT_BYTES, 2)
    }

    /// Read from RFC 3339 text.
    pub fn timestamp() -> Self {
        Self::new(Form::Timestamp, 32, 21)
    }

    /// Read from text such as `2Gi`.
    pub fn quantity() -> Self {
        Self::new(Form::Quantity, 0, 3)
    }

    /// Read from text such as `1.2.3`.
    pub fn semver() -> Self {
        Self::new(Form::Semver, 0, 7)
    }

    pub fn list(items: Self) -> Self {
        Self::ordered_list(items, Order::Position, None)
    }

    /// Its keys are strings.
    pub fn map(values: Self) -> Self {
        let most = CONTENT_BYTES / (values.min_json_size() + 6);
        Self::new(Form::Map(values), most, 2)
    }

    /// A variable of this type is `optional.none()` while it is not bound.
    pub fn optional(inner: Self) -> Self {
        let most = inner.0.max_size;
        let least = inner.min_json_size();
        Self::new(Form::Optional(inner), most, least)
    }

    /// Objects with the same name are the same type.
    pub fn object<'a>(name: &str, fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let fields = fields.into_iter().map(|(name, field)| (name.to_owned(), field));
        Self::new(Form::Object(name.to_owned(), fields.collect()), 0, 2)
    }

    /// The same type, with the bytes, items or entries that cost estimates assume at most.
    #[must_use]
    pub fn with_max_size(self, size: u64) -> Self {
        match &self.0.form {
            Form::Dyn => Self::new(Form::Dyn, size, 1),
            Form::String => Self::new(Form::String, size, 2),
            Form::List(items, Order::Position) => Self::ordered_list(items.clone(), Order::Position, Some(size)),
            Form::Map(values) => Self::new(Form::Map(values.clone()), size, 2),
            _ => self,
        }
    }

    /// The type of a structural OpenAPI schema, or `None` if the schema does not tell one.
    ///
    /// `resource` is for a resource's root, which always has `apiVersion`, `kind` and a name.
    pub fn from_schema(schema: &Value, resource: bool) -> Option<Self> {
        Self::at(schema, resource, "selfType")
    }

    /// An object's property by its name in JSON.
    pub fn property(&self, name: &str) -> Option<&Self> {
        if let Form::Object(_, fields) = &self.0.form {
            fields.get(name)
        } else {
            None
        }
    }

    /// A list's items or a map's values.
    pub fn element(&self) -> Option<&Self> {
        if let Form::List(inner, _) | Form::Map(inner) = &self.0.form {
            Some(inner)
        } else {
            None
        }
    }

    /// How many values of this type fit into one request.
    pub fn max_cardinality(&self) -> u64 {
        REQUEST_BYTES / (self.min_json_size() + 1)
    }

    /// An object's field by its name in an expression, with its name in JSON.
    pub(crate) fn field(&self, written: &str) -> Option<(&str, &Self)> {
        let Form::Object(_, fields) = &self.0.form else { return None };
        let found = if written.contains("__") {
            fields.get_key_value(&unescape(written)?)
        } else {
            fields.get_key_value(written)
        };
        found.map(|(name, field)| (name.as_str(), field))
    }

    /// An object's name. Other types have an empty one.
    pub(crate) fn name(&self) -> &str {
        if let Form::Object(name, _) = &self.0.form { name } else { "" }
    }

    fn min_json_size(&self) -> u64 {
        self.0.min_json_size
    }

    fn ordered_list(items: Self, order: Order, most: Option<u64>) -> Self {
        let most = most.unwrap_or(CONTENT_BYTES / (items.min_json_size() + 1));
        Self::new(Form::List(items, order), most, 2)
    }

    fn at(schema: &Value, resource: bool, name: &str) -> Option<Self> {
        let limit = |key: &str| schema[key].as_i64().map(|limit| limit.max(0).unsigned_abs());
        if schema["x-kubernetes-int-or-string"] == true {
            return Some(
                Self::dynamic().with_max_size(limit("maxLength").map_or(CONTENT_BYTES, |most| most.saturating_mul(4))),
            );
        }
        Some(match schema["type"].as_str()? {
            "boolean" => Self::bool(),
            "integer" => Self::int(),
            "number" => Self::double(),
            "string" => match schema["format"].as_str() {
                Some("byte") => Self::new(Form::Bytes, limit("maxLength").unwrap_or(CONTENT_BYTES), 2),
                Some("duration") => Self::new(Form::Duration, 32, 3),
                Some("date") => Self::new(Form::Timestamp, 12, 12),
                Some("date-time") => Self::timestamp(),
                _ => {
                    let longest_choice = || texts(&schema["enum"]).map(|choice| choice.len() as u64).max();
                    let most = limit("maxLength").map(|characters| characters.saturating_mul(4));
                    Self::new(Form::String, most.or_else(longest_choice).unwrap_or(CONTENT_BYTES), 2)
                }
            },
            "array" => {
                let order = match schema["x-kubernetes-list-type"].as_str() {
                    Some("set") => Order::Set,
                    Some("map") => Order::Keys(texts(&schema["x-kubernetes-list-map-keys"]).map(Into::into).collect()),
                    _ => Order::Position,
                };
                Self::ordered_list(Self::child(&schema["items"], name, "@idx")?, order, limit("maxItems"))
            }
            "object" if schema["additionalProperties"].is_object() => {
                let map = Self::map(Self::child(&schema["additionalProperties"], name, "@elem")?);
                match limit("maxProperties") {
                    Some(most) => map.with_max_size(most),
                    None => map,
                }
            }
            "object" => Self::properties(schema, resource || schema["x-kubernetes-embedded-resource"] == true, name),
            _ => return None,
        })
    }

    fn child(schema: &Value, parent: &str, step: &str) -> Option<Self> {
        Self::at(schema, false, &format!("{parent}.{step}"))
    }

    fn properties(schema: &Value, resource: bool, name: &str) -> Self {
        let properties = &schema["properties"];
        let typed = properties.as_object().into_iter().flatten();
        let mut fields: BTreeMap<_, _> = typed
            .filter_map(|(key, property)| Some((key.clone(), Self::child(property, name, key)?)))
            .collect();
        let names = &properties["metadata"]["properties"];
        let spelled_out = [&properties["kind"], &properties["apiVersion"], &names["name"], &names["generateName"]];
        if resource && spelled_out.iter().any(|field| field["type"] != "string") {
            let names = [("name", Self::string()), ("generateName", Self::string())];
            fields.insert("metadata".into(), Self::object(&format!("{name}.metadata"), names));
            fields.extend(["kind", "apiVersion"].map(|key| (key.into(), Self::string())));
        }
        let sent = texts(&schema["required"]).filter(|key| properties[key]["default"].is_null());
        let sizes = sent.filter_map(|key| Some(key.len() as u64 + 4 + fields.get(key)?.min_json_size()));
        let least = sizes.fold(2, u64::saturating_add).min(u64::from(u32::MAX));
        Self::new(Form::Object(name.to_owned(), fields), 0, least)
    }
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

pub(crate) fn is_reserved(word: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == word)
}

/// The property that an identifier such as `a__dash__b` or `__if__` stands for.
fn unescape(written: &str) -> Option<String> {
    if let Some(word) = written.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"))
        && is_reserved(word)
    {
        return Some(word.to_owned());
    }
    let mut name = String::new();
    let mut rest = written;
    while let Some((plain, escaped)) = rest.split_once("__") {
        let word = escaped.trim_start_matches('_');
        let (code, after) = word.split_once("__")?;
        let signs = [("underscores", "__"), ("dot", "."), ("dash", "-"), ("slash", "/")];
        name.extend([plain, &escaped[..escaped.len() - word.len()], signs.iter().find(|sign| sign.0 == code)?.1]);
        rest = after;
    }
    Some(name + rest)
}
