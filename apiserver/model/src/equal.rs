//! Semantic equality, like apimachinery's `equality.Semantic.DeepEqual`.

use serde_json::Value;

use crate::schema::{Field, NestedSchema, Struct, Type};
use crate::{Quantity, ValueExt};

/// Whether two coerced values of the struct `schema` mean the same.
///
/// An absent field equals its zero value unless Go has it as a pointer. Quantities compare by value, so `1Ki` equals
/// `1024`.
pub fn equal(left: &Value, right: &Value, schema: &Struct) -> bool {
    schema.fields.iter().all(|field| match field.inlined() {
        Some(inlined) => equal(left, right, inlined),
        None => fields_equal(&left[&field.name], &right[&field.name], field),
    })
}

fn fields_equal(left: &Value, right: &Value, field: &Field) -> bool {
    if field.pointer && left.is_null() != right.is_null() {
        return false;
    }
    values_equal(left, right, &field.value)
}

fn values_equal(left: &Value, right: &Value, value_type: &Type) -> bool {
    if left.is_null() && right.is_null() {
        return true;
    }
    match value_type {
        Type::String | Type::Bytes => left.text() == right.text(),
        Type::Bool => (*left == true) == (*right == true),
        Type::Int32 | Type::Int64 => left.number() == right.number(),
        Type::Double => left.as_f64() == right.as_f64(),
        Type::IntOrString => left.as_str() == right.as_str() && left.number() == right.number(),
        Type::Quantity => Quantity::of(left) == Quantity::of(right),
        Type::Strings => left.items() == right.items(),
        Type::List(item_type) => {
            let mut pairs = left.items().iter().zip(right.items());
            left.items().len() == right.items().len() && pairs.all(|(left, right)| values_equal(left, right, item_type))
        }
        Type::Map(item_type) => {
            let is_in_right = |(key, item)| right.get(key).is_some_and(|other| values_equal(item, other, item_type));
            left.entries().count() == right.entries().count() && left.entries().all(is_in_right)
        }
        Type::Struct(schema) => equal(left, right, schema),
        Type::Raw(name) if NestedSchema::named(name).is_some() && left.is_object() && right.is_object() => {
            equal(left, right, NestedSchema::schema())
        }
        Type::Raw(_) | Type::Time | Type::MicroTime => left == right,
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
