//! Values for a field: likely ones, learnt from the seeds and the table, and ones at the edges.

use std::collections::HashMap;

use fastrand::Rng;
use keelson_model::schema::{Field, NestedSchema, Struct, Type};
use keelson_model::{ValueExt, table};
use serde_json::{Map, Value, json};

/// Strings at the edges of the rules for names, paths and addresses.
const TEXTS: &[&str] = &[
    "",
    "a",
    "b",
    "Bogus",
    "a b",
    "-a",
    "a.b",
    "a_b",
    "1a",
    "a/b",
    "example.com/a",
    "kubernetes.io/a",
    "*",
    "*.a.b",
    ".",
    "..",
    "/",
    "/a",
    "/a/../b",
    "a/..",
    "%",
    "0",
    "None",
    "Default",
    "true",
    "é",
    "a:b",
    "a=b",
    "a.",
    "10.1.2.3",
    "010.1.2.3",
    "127.0.0.1",
    "10.96.0.202",
    "fd00:96::5",
    "fd00::1",
    "FD00::0:1",
    "10.1.0.0/16",
    "10.1.2.3/8",
];
/// Keys for labels, annotations and resource lists.
const KEYS: &[&str] = &[
    "a",
    "b",
    "app",
    "",
    "a b",
    "example.com/a",
    "kubernetes.io/a",
    "cpu",
    "memory",
    "storage",
    "hugepages-2Mi",
    "requests.cpu",
    "pods",
    "..",
];
const NUMBERS: [i64; 18] =
    [0, 0, -1, 1, 1, 2, 3, 10, 100, 101, 600, 1001, 30_080, 65_535, 65_536, 100_001, -(1 << 31), (1 << 31) - 1];
const QUANTITIES: &[&str] =
    &["0", "1", "-1", "2", "0.5", "100m", "1500u", "1Ki", "2Mi", "3Mi", "1Gi", "1.5Gi", "100Gi", "1e3", "1E", "9Ei"];
/// The string forms of an IntOrString: percentages and port names.
const SHARES: &[&str] = &["0%", "1%", "50%", "100%", "101%", "-1%", "%", "5", "http", "a--b", ""];

/// What the seeds hold, as a source of values that are likely to be valid.
pub struct Values {
    /// What the seeds have, by struct and field.
    seen: HashMap<(&'static str, &'static str), Vec<Value>>,
    /// The whole structs that the seeds have, by the name of the struct.
    wholes: HashMap<&'static str, Vec<Value>>,
}

/// A struct's fields as JSON has them, with those of the structs that it inlines.
pub fn fields(schema: &'static Struct) -> Vec<(&'static Struct, &'static Field)> {
    schema
        .fields
        .iter()
        .flat_map(|field| field.inlined().map_or(vec![(schema, field)], fields))
        .collect()
}

/// The struct that a type is, if it is one.
pub fn struct_of(kind: &'static Type) -> Option<&'static Struct> {
    match kind {
        Type::Struct(schema) => Some(schema),
        Type::Raw(name) => NestedSchema::named(name).map(|_| &**NestedSchema::schema()),
        _ => None,
    }
}

/// Visits every struct that a value has, with its JSON pointer.
pub fn visit_structs(
    value: &Value,
    schema: &'static Struct,
    pointer: &str,
    visit: &mut impl FnMut(&str, &Value, &'static Struct),
) {
    visit(pointer, value, schema);
    for (_, field) in fields(schema) {
        let pointer = format!("{pointer}/{}", field.name);
        let value = &value[&field.name];
        let (item, found): (_, Vec<_>) = match &field.value {
            Type::List(item) => {
                (&**item, value.items().iter().zip(0..).map(|(item, n)| (format!("{pointer}/{n}"), item)).collect())
            }
            Type::Map(item) => {
                let entry_pointer = |key: &str| format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                (&**item, value.entries().map(|(key, item)| (entry_pointer(key), item)).collect())
            }
            other => (other, vec![(pointer, value)]),
        };
        let Some(inner) = struct_of(item) else { continue };
        for (pointer, value) in found {
            if value.is_object() {
                visit_structs(value, inner, &pointer, visit);
            }
        }
    }
}

fn choose_text(random: &mut Rng, words: &[&str]) -> String {
    random.choice(words.iter().copied()).unwrap().to_owned()
}

impl Values {
    pub fn learn(seeds: &[Value]) -> Self {
        let mut values = Self { seen: HashMap::new(), wholes: HashMap::new() };
        for seed in seeds {
            let schema = table::kind(seed["apiVersion"].text(), seed["kind"].text()).expect("a seed is of a kind");
            visit_structs(seed, schema, "", &mut |_, value, schema| {
                values.wholes.entry(&schema.name).or_default().push(value.clone());
                for (owner, field) in fields(schema).into_iter().filter(|(_, field)| !value[&field.name].is_null()) {
                    values.seen.entry((&owner.name, &field.name)).or_default().push(value[&field.name].clone());
                }
            });
        }
        values.wholes.remove("meta.v1.ObjectMeta");
        values.seen.remove(&("meta.v1.ObjectMeta", "name"));
        values
    }

    /// A value that may well be valid.
    pub fn likely(&self, random: &mut Rng, owner: &'static Struct, field: &'static Field) -> Value {
        let seen = self.seen.get(&(&*owner.name, &*field.name)).filter(|_| field.facts.get("enum").is_none());
        seen.and_then(|seen| random.choice(seen))
            .cloned()
            .unwrap_or_else(|| self.plain(random, field, &field.value))
    }

    /// A likely value of a field's own type, or of its items'.
    pub fn plain(&self, random: &mut Rng, field: &'static Field, kind: &'static Type) -> Value {
        if let Some(schema) = struct_of(kind) {
            let required = fields(schema).into_iter().filter(|(_, field)| field.facts.get("required").is_some());
            return match self.wholes.get(&*schema.name).and_then(|wholes| random.choice(wholes)) {
                Some(whole) => whole.clone(),
                None => {
                    required.map(|(owner, field)| (field.name.clone(), self.likely(random, owner, field))).collect()
                }
            };
        }
        match kind {
            Type::String => random.choice(field.facts.list("enum").collect::<Vec<_>>()).unwrap_or("a").into(),
            Type::Bool => random.bool().into(),
            Type::Int32 | Type::Int64 | Type::Double | Type::IntOrString => random.i32(1..4).into(),
            Type::Bytes => "YQ==".into(),
            Type::Time => choose_text(random, &["2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"]).into(),
            Type::MicroTime => {
                choose_text(random, &["2020-01-01T00:00:00.000000Z", "2021-01-01T00:00:00.000001Z"]).into()
            }
            Type::Quantity => "1".into(),
            Type::Strings => json!(["a"]),
            Type::List(item) => json!([self.plain(random, field, item)]),
            Type::Map(item) => json!({"a": self.plain(random, field, item)}),
            Type::Raw(_) | Type::Struct(_) => json!({"a": 1}),
        }
    }

    /// A value of the right type that may well be refused. `present` is the one that it replaces.
    pub fn edge(&self, random: &mut Rng, field: &'static Field, kind: &'static Type, present: &Value) -> Value {
        match kind {
            Type::String if random.u8(..8) == 0 => {
                "a".repeat(random.choice([16, 53, 63, 64, 253, 254, 1025]).unwrap()).into()
            }
            Type::String => choose_text(random, TEXTS).into(),
            Type::IntOrString if random.bool() => choose_text(random, SHARES).into(),
            Type::Int32 | Type::Int64 if random.u8(..4) == 0 => (present.number() + random.i64(-1..=1)).into(),
            Type::Int32 | Type::Int64 | Type::IntOrString => random.choice(NUMBERS).into(),
            Type::Double => random.choice([0.0, -1.0, 0.5, 1e10]).into(),
            Type::Quantity => choose_text(random, QUANTITIES).into(),
            Type::Bytes => choose_text(random, &["", "e30=", "AAEC"]).into(),
            Type::Raw("JSON") => {
                random.choice([json!(1), json!("a"), json!(true), json!([]), json!({}), json!(1.5)]).into()
            }
            Type::Raw("JSONSchemaPropsOrBool") => random.bool().into(),
            Type::Raw(_) | Type::Struct(_) => Map::new().into(),
            Type::Strings => json!([choose_text(random, TEXTS)]),
            Type::List(item) => {
                let mut items = present.items().to_vec();
                match (random.u8(..7), random.usize(..items.len().max(1))) {
                    (0, _) => items.clear(),
                    (1, index) if index < items.len() => drop(items.remove(index)),
                    (2, index) if index < items.len() => items.push(items[index].clone()),
                    (3, index) if index < items.len() => items[index] = self.edge(random, field, item, &items[index]),
                    (4, _) => items.push(self.plain(random, field, item)),
                    (5, _) if items.len() > 1 => items.reverse(),
                    _ => items.push(self.edge(random, field, item, &Value::Null)),
                }
                items.into()
            }
            Type::Map(item) => {
                let mut entries = present.as_object().cloned().unwrap_or_default();
                let old = random.choice(entries.keys().cloned().collect::<Vec<_>>()).filter(|_| random.bool());
                match (random.u8(..6), old) {
                    (0, Some(key)) => entries.remove(&key),
                    (_, Some(key)) => entries.insert(key, self.edge(random, field, item, &Value::Null)),
                    (0..4, None) => entries.insert(choose_text(random, KEYS), self.plain(random, field, item)),
                    (_, None) => {
                        entries.insert(choose_text(random, KEYS), self.edge(random, field, item, &Value::Null))
                    }
                };
                entries.into()
            }
            Type::Bool | Type::Time | Type::MicroTime => self.plain(random, field, kind),
        }
    }
}
