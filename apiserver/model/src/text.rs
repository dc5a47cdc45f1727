//! Reads JSON and YAML into values, noting duplicate keys, and writes YAML.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, map};
use serde_saphyr::DuplicateKeyPolicy;

use crate::Malformed;
use crate::fields::{MAX_DEPTH, Notes, Path};

/// What a YAML document may come to, with its aliases expanded.
const MAX_YAML_NODES: usize = 500_000;
const MAX_YAML_TEXT_BYTES: usize = 8 << 20;

/// A parsed document. Of duplicate keys, the last has won.
#[derive(Default)]
pub struct Document {
    pub value: Value,
    pub notes: Notes,
}

pub fn from_json(bytes: &[u8]) -> Result<Document, Malformed> {
    serde_json::from_slice(bytes).map_err(Malformed::from_display)
}

/// Reads YAML 1.1, where a bare `yes` is true and `0644` is octal.
pub fn from_yaml(bytes: &[u8]) -> Result<Document, Malformed> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        legacy_octal_numbers: true,
        // A snippet could show a Secret's value.
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_YAML_NODES,
            max_total_scalar_bytes: MAX_YAML_TEXT_BYTES,
        },
    };
    // Empty documents are passed over, such as the one after a closing `---`.
    let mut documents: Vec<Document> =
        serde_saphyr::from_bytes_multiple_with_options(bytes, options).map_err(Malformed::from_display)?;
    if documents.len() > 1 {
        return Err(Malformed(format!("there are {} YAML documents, where one is expected", documents.len())));
    }
    Ok(documents.pop().unwrap_or_default())
}

/// Reads a configuration file in YAML or JSON.
pub fn read_configuration<T: de::DeserializeOwned>(path: &std::path::Path) -> Result<T, String> {
    let Document { value, notes } =
        from_yaml(&std::fs::read(path).map_err(|error| error.to_string())?).map_err(|error| error.0)?;
    match notes.0.into_iter().next() {
        Some(duplicate) => Err(duplicate),
        None => crate::configuration::from_value(value).map_err(|error| error.to_string()),
    }
}

pub fn to_yaml(value: &Value) -> Result<String, Malformed> {
    serde_saphyr::to_string(value).map_err(Malformed::from_display)
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut notes = Notes::default();
        let value = Reader { path: &Path::Root, notes: &mut notes }.deserialize(deserializer)?;
        Ok(Self { value, notes })
    }
}

struct Reader<'a> {
    path: &'a Path<'a>,
    notes: &'a mut Notes,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str), visit_string(String));

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) =
            access.next_element_seed(Reader { path: &Path::Index(self.path, items.len()), notes: self.notes })?
        {
            items.push(item);
        }
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let value = access.next_value_seed(Reader { path: &Path::Key(self.path, &key), notes: self.notes })?;
            match fields.entry(key) {
                map::Entry::Vacant(slot) => drop(slot.insert(value)),
                map::Entry::Occupied(mut slot) => {
                    self.notes.add("duplicate", &Path::Key(self.path, slot.key()));
                    slot.insert(value);
                }
            }
        }
        Ok(Value::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_duplicate_wins_and_is_noted() {
        for document in [from_json(br#"{"a":[{"k":1,"k":2}]}"#), from_yaml(b"a:\n- k: 1\n  k: 2\n")] {
            let document = document.unwrap();
            assert_eq!(document.value, json!({"a": [{"k": 2}]}));
            assert_eq!(document.notes.0, [r#"duplicate field "a[0].k""#]);
        }
    }

    #[test]
    fn yaml_is_version_1_1() {
        let text =
            "\u{feff}a: yes\r\nb: 0644\r\nc: 'no'\r\nd: 9007199254740993\r\ne: &x {k: ~}\r\nf: {<<: *x}\r\n1: x\r\n";
        let expected = json!({
            "a": true, "b": 420, "c": "no", "d": 9_007_199_254_740_993_i64, "e": {"k": null}, "f": {"k": null},
            "1": "x",
        });
        assert_eq!(from_yaml(text.as_bytes()).unwrap().value, expected);
    }

    #[test]
    fn only_empty_documents_may_stand_beside_the_one() {
        assert_eq!(from_yaml(b"---\n# a\n---\nk: 1\n---\n").unwrap().value, json!({"k": 1}));
        assert!(from_yaml(b"k: 1\n---\nk: 2\n").err().unwrap().0.contains("2 YAML documents"));
    }

    #[test]
    fn written_yaml_keeps_strings_as_strings() {
        let long = "word ".repeat(60);
        let value = json!({"on": ["yes", "n", "0644", "1e3", "null", "", " a\n b\n\n", "a: b", "\u{1b}", long]});
        assert_eq!(from_yaml(to_yaml(&value).unwrap().as_bytes()).unwrap().value, value);
    }

    #[test]
    fn small_input_cannot_make_huge_work() {
        let mut laughs = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..12 {
            laughs += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(8));
        }
        let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(50));
        for text in [laughs, wide, "[".repeat(5000) + &"]".repeat(5000)] {
            assert!(from_yaml(text.as_bytes()).is_err());
        }
        assert!(from_json(("[".repeat(5000) + &"]".repeat(5000)).as_bytes()).is_err());
    }
}
