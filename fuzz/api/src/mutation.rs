//! A mutator that changes a list of objects one value at a time, and adds the fields that their kinds' schemas have.
//!
//! Any other input, and one list in four, is left to libFuzzer's own changes of bytes.

use fastrand::Rng;
use keelson_model::schema::{NestedSchema, Struct, Type};
use keelson_model::{ValueExt, table};
use libfuzzer_sys::fuzzer_mutate;
use serde_json::{Value, json};

/// Strings that are likely to reach the edge cases of validation.
const WORDS: [&str; 12] =
    ["", "a", "é", "*", "True", "100%", "9223372036854775807", "-1", "10.0.0.1/33", "::1", "a.example/é", "../a"];
const NUMBERS: [i64; 9] = [0, 1, -1, 2, 100, 65_536, i32::MAX as i64, i64::MAX, i64::MIN];
const TIMES: [&str; 3] = ["0001-01-01T00:00:00.000000Z", "2020-01-01T00:00:00.000000Z", "9999-12-31T23:59:59.999999Z"];

/// Changes the `size` bytes of input at the start of `bytes`, and returns the new size, which is at most `max_size`.
pub fn mutate(bytes: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    if let Ok(Value::Array(mut items)) = serde_json::from_slice(&bytes[..size])
        && !items.is_empty()
        && random.u8(..4) > 0
    {
        let index = random.usize(..items.len());
        let schema = table::kind(items[index]["apiVersion"].text(), items[index]["kind"].text());
        mutate_value(&mut items[index], schema.map(|schema| Type::Struct(schema.clone())).as_ref(), &mut random);
        let text = Value::Array(items).to_string();
        if text.len() <= max_size {
            bytes[..text.len()].copy_from_slice(text.as_bytes());
            return text.len();
        }
    }
    fuzzer_mutate(bytes, size, max_size)
}

/// Makes one change somewhere in `value`. `declared` is the type of the value, if it is known.
fn mutate_value(value: &mut Value, declared: Option<&Type>, random: &mut Rng) {
    let schema = match declared {
        Some(Type::Struct(schema)) => Some(&**schema),
        Some(Type::Raw(name)) => NestedSchema::named(name).map(|_| &**NestedSchema::schema()),
        _ => None,
    };
    let item_type = match declared {
        Some(Type::List(inner) | Type::Map(inner)) => Some(&**inner),
        _ => None,
    };
    // Most rolls descend into an object or a list. The others replace, add, remove or repeat something at this level.
    match (random.u8(..16), value) {
        (0, value) => *value = random_value(declared.filter(|_| random.bool()), random),
        (1..=4, value @ Value::Object(_)) if schema.is_some() => add_random_field(value, schema.unwrap(), random),
        (roll, Value::Object(fields)) if !fields.is_empty() => {
            let name = fields.keys().nth(random.usize(..fields.len())).unwrap().clone();
            if roll == 5 {
                fields.remove(&name);
            } else {
                let field = schema.and_then(|schema| schema.field(&name));
                mutate_value(&mut fields[&name], field.map(|field| &field.value).or(item_type), random);
            }
        }
        (roll, Value::Array(items)) if !items.is_empty() => {
            let index = random.usize(..items.len());
            match roll {
                1 => {
                    items.remove(index);
                }
                2 | 3 => items.push(items[index].clone()),
                _ => mutate_value(&mut items[index], item_type, random),
            }
        }
        (1..=10, Value::String(text)) => {
            let size = text.len();
            let mut bytes = [text.as_bytes(), &[0; 32]].concat();
            let size = fuzzer_mutate(&mut bytes, size, size + 32);
            *text = String::from_utf8_lossy(&bytes[..size]).into();
        }
        (_, value) => *value = random_value(declared, random),
    }
}

fn add_random_field(object: &mut Value, schema: &Struct, random: &mut Rng) {
    let Some(field) = random.choice(&schema.fields) else { return };
    match field.inlined() {
        Some(inner) => add_random_field(object, inner, random),
        None => object[&field.name] = random_value(Some(&field.value), random),
    }
}

/// Makes a value of the declared type, or of any type if there is none.
fn random_value(declared: Option<&Type>, random: &mut Rng) -> Value {
    let word = random.choice(WORDS).unwrap();
    let number = random.choice(NUMBERS).unwrap();
    match declared {
        Some(Type::String) => word.into(),
        Some(Type::Bool) => random.bool().into(),
        Some(Type::Int32) => number.clamp(i32::MIN.into(), i32::MAX.into()).into(),
        Some(Type::Int64 | Type::Double) => number.into(),
        Some(Type::Bytes) => "YQ==".into(),
        Some(Type::Time | Type::MicroTime) => random.choice(TIMES).into(),
        Some(Type::Quantity) => format!("{number}{}", random.choice(["", "n", "Ei", "e99"]).unwrap()).into(),
        Some(Type::IntOrString) => random_value(Some(if random.bool() { &Type::Int32 } else { &Type::String }), random),
        Some(Type::List(item)) => json!([random_value(Some(item), random)]),
        Some(Type::Map(item)) => json!({word: random_value(Some(item), random)}),
        Some(Type::Struct(schema)) => {
            let mut object = json!({});
            for _ in 0..random.u8(..4) {
                add_random_field(&mut object, schema, random);
            }
            object
        }
        _ => {
            let choices = [
                json!(null),
                json!(true),
                json!(word),
                json!(number),
                json!(1e300),
                json!(u64::MAX),
                json!([]),
                json!([word]),
                json!({}),
                json!({word: {}}),
            ];
            random.choice(choices).unwrap()
        }
    }
}
