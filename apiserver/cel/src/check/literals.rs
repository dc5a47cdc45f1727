//! The rules for literals that Kubernetes adds to type checking.
//!
//! - All items of a list have the same type. So do all keys of a map, and all its values.
//! - A literal format string matches a literal list of arguments. Those arguments are exempt from the first rule.

use super::{Checked, Ty, type_mismatch};
use crate::eval::Val;
use crate::library::check_format;
use crate::syntax::{Call, Element, Expr, Issue, Node};

/// Finds the first violation in a tree that has been checked.
pub fn validate_literals(expr: &mut Expr) -> Checked<()> {
    validate(expr, false)
}

fn validate(expr: &mut Expr, mut is_inside_format: bool) -> Checked<()> {
    match &*expr.node {
        Node::List(elements) if !is_inside_format => {
            require_same_type(elements.iter().map(|element| (element_type(element), &element.value)))?;
        }
        Node::Map(entries) if !is_inside_format => {
            require_same_type(entries.iter().map(|entry| (&entry.key.ty, &entry.key)))?;
            require_same_type(entries.iter().map(|entry| (element_type(&entry.element), &entry.element.value)))?;
        }
        Node::Call(call) if call.name == "format" => {
            validate_format(call, expr.offset)?;
            is_inside_format = true;
        }
        _ => {}
    }
    for child in expr.node.children_mut() {
        validate(child, is_inside_format)?;
    }
    Ok(())
}

fn validate_format(call: &Call, offset: usize) -> Checked<()> {
    if let [format, arguments] = call.arguments.as_slice()
        && let Some(Val::String(format)) = format.as_literal()
        && let Node::List(elements) = &*arguments.node
    {
        let types: Vec<_> = elements.iter().map(element_type).collect();
        check_format(format, &types).map_err(|error| Issue::new(offset, error.to_string()))?;
    }
    Ok(())
}

/// The type of what an element puts into its aggregate.
fn element_type(element: &Element) -> &Ty {
    match element.value.ty.optional_inner() {
        Some(inner) if element.is_optional => inner,
        _ => &element.value.ty,
    }
}

/// Each type comes with the expression to blame if it differs from the first.
fn require_same_type<'e>(mut members: impl Iterator<Item = (&'e Ty, &'e Expr)>) -> Checked<()> {
    let Some((first_type, _)) = members.next() else { return Ok(()) };
    match members.find(|(ty, _)| *ty != first_type) {
        Some((_, expr)) => Err(type_mismatch(first_type, expr)),
        None => Ok(()),
    }
}
