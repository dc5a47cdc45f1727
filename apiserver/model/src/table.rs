//! The generated table of built-in kinds, `kinds.txt`. Its lines are:
//!
//! ```text
//! resource GROUP_VERSION NAME KIND namespaced|cluster FACT...
//! struct NAME FACT...
//!  NUMBER JSON_NAME TYPE FACT...
//! ```
//!
//! A struct comes after those that it uses, and its fields follow it. `-` names an inlined field. A type begins with
//! `*` for a pointer, `[]` for a list and `{}` for a map. A field is `omitempty` unless it has the fact `always`.
//! A space in the value of an `enum` is written `%20`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use crate::schema::{Facts, Field, NestedSchema, Omit, Struct, Type};

static TABLE: LazyLock<Table> =
    LazyLock::new(|| Table::parse(include_str!("kinds.txt")).expect("the generator writes a well-formed table"));

/// A resource, or a subresource such as `namespaces/status`, as upstream's discovery describes it.
#[derive(Clone, Debug)]
pub struct ApiResource {
    pub api_version: String,
    pub plural: String,
    pub kind: String,
    pub namespaced: bool,
    /// `singularName`, `verbs`, `shortNames`, `categories`, `storageVersionHash`.
    pub facts: Facts,
}

impl ApiResource {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// Where the group and version are served: `/api/v1` or `/apis/GROUP/VERSION`.
    pub fn root(&self) -> String {
        format!("/{}/{}", if self.group().is_empty() { "api" } else { "apis" }, self.api_version)
    }
}

pub fn resources() -> &'static [ApiResource] {
    &TABLE.resources
}

/// The struct of a name such as `meta.v1.Status`.
pub fn named(name: &str) -> Option<&'static Arc<Struct>> {
    TABLE.structs.get(name)
}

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
            if let Some(rest) = line.strip_prefix("resource ") {
                let ([api_version, plural, kind, scope], facts) = words(rest)?;
                let [api_version, plural, kind] = [api_version, plural, kind].map(str::to_owned);
                table.resources.push(ApiResource {
                    api_version,
                    plural,
                    kind,
                    namespaced: scope == "namespaced",
                    facts,
                });
                continue;
            }
            let ([name], facts) = words(line.strip_prefix("struct ")?)?;
            let mut fields = Vec::new();
            while let Some(line) = lines.next_if(|line| line.starts_with(' ')) {
                fields.push(table.field(&line[1..])?);
            }
            let mut numbers: Vec<_> = fields.iter().map(|field| field.number).zip(0..).collect();
            numbers.sort_unstable();
            let api_version = facts.get("apiVersion").map(str::to_owned);
            table
                .structs
                .insert(name, Arc::new(Struct { name: name.to_owned(), fields, api_version, facts, numbers }));
        }
        Some(table)
    }

    fn field(&self, line: &'static str) -> Option<Field> {
        let ([number, name, value], facts) = words(line)?;
        Some(Field {
            name: if name == "-" { String::new() } else { name.to_owned() },
            number: number.parse().ok()?,
            value: self.value(value.trim_start_matches('*'))?,
            pointer: value.starts_with('*'),
            omit: match (facts.get("omitzero"), facts.get("always")) {
                (Some(_), _) => Omit::Zero,
                (None, Some(_)) => Omit::Never,
                (None, None) => Omit::Empty,
            },
            facts,
        })
    }

    fn value(&self, text: &'static str) -> Option<Type> {
        Some(match text {
            "string" => Type::String,
            "bool" => Type::Bool,
            "int32" => Type::Int32,
            "int64" => Type::Int64,
            "bytes" => Type::Bytes,
            "Time" => Type::Time,
            "MicroTime" => Type::MicroTime,
            "Quantity" => Type::Quantity,
            "IntOrString" => Type::IntOrString,
            "float64" => Type::Double,
            "FieldsV1" | "RawExtension" | "JSON" => Type::Raw(text),
            _ if NestedSchema::named(text).is_some() => Type::Raw(text),
            "Strings" => Type::Strings,
            _ => match text.split_at_checked(2)? {
                ("[]", item) => Type::List(Box::new(self.value(item)?)),
                ("{}", item) => Type::Map(Box::new(self.value(item)?)),
                _ => Type::Struct(Arc::clone(self.structs.get(text)?)),
            },
        })
    }
}

fn words<const N: usize>(mut line: &str) -> Option<([&str; N], Facts)> {
    let words = [(); N].map(|()| {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        line = rest;
        word
    });
    (!words.contains(&"")).then(|| (words, Facts(line.to_owned())))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_resource_has_a_schema() {
        let whole = super::resources().iter().filter(|names| !names.plural.contains('/'));
        let missing: Vec<_> = whole.filter(|names| super::kind(&names.api_version, &names.kind).is_none()).collect();
        assert!(missing.is_empty() && !super::resources().is_empty(), "{missing:?}");
    }
}
