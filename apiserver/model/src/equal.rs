//! Whether two objects mean the same: an absent field equals a zero that is no pointer, and `1Ki` equals `1024`.

use serde_json::Value;

use crate::schema::{NestedSchema, Struct, Type};
use crate::{Quantity, ValueExt};

pub fn equal(left: &Value, right: &Value, schema: &Struct) -> bool {
    schema.fields.iter().all(|field| match field.inlined() {
        Some(inner) => equal(left, right, inner),
        None => {
            let left = &left[&field.name];
            let right = &right[&field.name];
            (!field.pointer || left.is_null() == right.is_null()) && equal_as(left, right, &field.value)
        }
    })
}

fn equal_as(left: &Value, right: &Value, kind: &Type) -> bool {
    match kind {
        _ if left.is_null() && right.is_null() => true,
        Type::String | Type::Bytes => left.text() == right.text(),
        Type::Bool => (*left == true) == (*right == true),
        Type::Int32 | Type::Int64 => left.number() == right.number(),
        Type::Double => left.as_f64() == right.as_f64(),
        Type::Raw(name) if NestedSchema::named(name).is_some() && left.is_object() && right.is_object() => {
            equal(left, right, NestedSchema::schema())
        }
        Type::IntOrString => left.as_str() == right.as_str() && left.number() == right.number(),
        Type::Quantity => Quantity::of(left) == Quantity::of(right),
        Type::Strings => left.items() == right.items(),
        Type::List(item) => {
            let left = left.items();
            let right = right.items();
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| equal_as(left, right, item))
        }
        Type::Map(item) => {
            left.entries().count() == right.entries().count()
                && left
                    .entries()
                    .all(|(key, left)| right.get(key).is_some_and(|right| equal_as(left, right, item)))
        }
        Type::Struct(schema) => equal(left, right, schema),
        _ => left == right,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_a_pointer_tells_zero_from_absent() {
        let equal = |left, right| super::equal(&left, &right, crate::table::named("core.v1.Container").unwrap());
        assert!(equal(json!({"name": "", "resources": {}}), json!({})));
        assert!(equal(
            json!({"resources": {"limits": {"a": "1Ki"}}}),
            json!({"resources": {"limits": {"a": "1024"}}})
        ));
        assert!(!equal(json!({"securityContext": {}}), json!({})));
    }
}
