//! The built-in resources and their schemas, read from the generated file `kinds.txt`.
//!
//! `examples/generate` writes that file. It has three kinds of line:
//!
//! ```text
//! resource GROUP_VERSION NAME KIND namespaced|cluster FACT...
//! struct NAME FACT...
//!  NUMBER JSON_NAME TYPE FACT...
//! ```
//!
//! - A struct comes after the structs that it uses. Its fields follow it, each indented by one space.
//! - The JSON name `-` stands for an inlined field.
//! - A type begins with `*` for a pointer, `[]` for a list and `{}` for a map.
//! - A field is `omitempty` unless it has the fact `always`.
//! - A space in the value of an `enum` is written `%20`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::schema::{Facts, Field, FieldNumber, NestedSchema, Omit, Struct, Type};

static TABLE: LazyLock<Table> =
    LazyLock::new(|| Table::parse(include_str!("kinds.txt")).expect("the generator writes a well-formed table"));

/// A resource or a subresource as discovery describes it, like `metav1.APIResource`.
#[derive(Clone, Debug)]
pub struct ApiResource {
    /// The group and version under which the resource is served, such as `apps/v1`.
    pub api_version: String,
    /// The name in URLs, such as `pods`. A subresource has its parent's name first, as in `namespaces/status`.
    pub plural: String,
    /// The kind of the objects that requests and responses hold.
    pub kind: String,
    /// Whether each object belongs to a namespace.
    pub namespaced: bool,
    /// The rest of discovery's entry: `singularName`, `verbs`, `shortNames`, `categories` and `storageVersionHash`.
    pub facts: Facts,
}

impl ApiResource {
    /// The API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The version without the group, such as `v1`.
    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// The path under which the group and version are served: `/api/v1` or `/apis/GROUP/VERSION`.
    pub fn root(&self) -> String {
        let prefix = if self.group().is_empty() { "api" } else { "apis" };
        format!("/{prefix}/{}", self.api_version)
    }
}

/// Every built-in resource and subresource, in the order of upstream's discovery.
pub fn resources() -> &'static [ApiResource] {
    &TABLE.resources
}

/// The struct with a name such as `meta.v1.Status`.
pub fn named(name: &str) -> Option<&'static Arc<Struct>> {
    TABLE.structs.get(name)
}

/// The struct of the objects that have this `apiVersion` and `kind`. The search takes linear time.
pub fn kind(api_version: &str, kind: &str) -> Option<&'static Arc<Struct>> {
    TABLE
        .structs
        .values()
        .find(|schema| schema.api_version.as_deref() == Some(api_version) && schema.kind() == kind)
}

#[derive(Default)]
struct Table {
    resources: Vec<ApiResource>,
    structs: HashMap<&'static str, Arc<Struct>>,
}

impl Table {
    fn parse(text: &'static str) -> Option<Self> {
        let mut table = Self::default();
        let mut lines = text.lines().filter(|line| !line.starts_with('#')).peekable();
        while let Some(line) = lines.next() {
            if let Some(resource) = line.strip_prefix("resource ") {
                table.resources.push(parse_resource(resource)?);
                continue;
            }
            let ([name], facts) = split_words(line.strip_prefix("struct ")?)?;
            let mut fields = Vec::new();
            while let Some(line) = lines.next_if(|line| line.starts_with(' ')) {
                fields.push(table.parse_field(&line[1..])?);
            }
            table.structs.insert(name, Arc::new(new_struct(name, fields, facts)));
        }
        Some(table)
    }

    fn parse_field(&self, line: &'static str) -> Option<Field> {
        let ([number, name, value_type], facts) = split_words(line)?;
        let omit = if facts.get("omitzero").is_some() {
            Omit::Zero
        } else if facts.get("always").is_some() {
            Omit::Never
        } else {
            Omit::Empty
        };
        Some(Field {
            name: if name == "-" { String::new() } else { name.to_owned() },
            number: number.parse().ok()?,
            value: self.parse_type(value_type.trim_start_matches('*'))?,
            pointer: value_type.starts_with('*'),
            omit,
            facts,
        })
    }

    fn parse_type(&self, text: &'static str) -> Option<Type> {
        Some(match text {
            "string" => Type::String,
            "bool" => Type::Bool,
            "int32" => Type::Int32,
            "int64" => Type::Int64,
            "float64" => Type::Double,
            "bytes" => Type::Bytes,
            "Time" => Type::Time,
            "MicroTime" => Type::MicroTime,
            "Quantity" => Type::Quantity,
            "IntOrString" => Type::IntOrString,
            "Strings" => Type::Strings,
            "FieldsV1" | "RawExtension" | "JSON" => Type::Raw(text),
            _ if NestedSchema::named(text).is_some() => Type::Raw(text),
            _ => match text.split_at_checked(2)? {
                ("[]", item) => Type::List(Box::new(self.parse_type(item)?)),
                ("{}", item) => Type::Map(Box::new(self.parse_type(item)?)),
                _ => Type::Struct(Arc::clone(self.structs.get(text)?)),
            },
        })
    }
}

fn parse_resource(line: &str) -> Option<ApiResource> {
    let ([api_version, plural, kind, scope], facts) = split_words(line)?;
    Some(ApiResource {
        api_version: api_version.to_owned(),
        plural: plural.to_owned(),
        kind: kind.to_owned(),
        namespaced: scope == "namespaced",
        facts,
    })
}

fn new_struct(name: &str, fields: Vec<Field>, facts: Facts) -> Struct {
    let mut by_number: Vec<_> = fields
        .iter()
        .enumerate()
        .map(|(position, field)| FieldNumber { number: field.number, position })
        .collect();
    by_number.sort_unstable();
    let api_version = facts.get("apiVersion").map(str::to_owned);
    Struct { name: name.to_owned(), fields, api_version, facts, by_number }
}

/// Splits a line into its first `N` words and the facts that follow. Returns `None` if it has fewer words.
fn split_words<const N: usize>(line: &str) -> Option<([&str; N], Facts)> {
    let mut words = [""; N];
    let mut rest = line;
    for word in &mut words {
        (*word, rest) = rest.split_once(' ').unwrap_or((rest, ""));
        if word.is_empty() {
            return None;
        }
    }
    Some((words, Facts(rest.to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_resource_has_a_schema() {
        assert!(!resources().is_empty());
        for resource in resources().iter().filter(|resource| !resource.plural.contains('/')) {
            assert!(kind(&resource.api_version, &resource.kind).is_some(), "{resource:?}");
        }
    }
}
