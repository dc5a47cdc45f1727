//! Constant folding: the work on literals that is done once, when an expression is compiled.
//!
//! It builds constant lists and maps, converts literals as in `duration('1h')`, and compiles literal regular
//! expressions. So a bad conversion or pattern is an error at compile time, and a folded value costs nothing to
//! evaluate.

use std::fmt::Display;
use std::slice;

use super::Checked;
use crate::cost::{CostRule, Meter};
use crate::eval::{Entries, Val};
use crate::library::Pattern;
use crate::syntax::{Call, Element, Expr, Issue, MapEntry, Node};

const CONVERSIONS: [&str; 8] = ["bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp"];

/// Folds a checked tree in place, from the leaves up.
pub fn fold_constants(expr: &mut Expr) -> Checked<()> {
    for child in expr.node.children_mut() {
        fold_constants(child)?;
    }
    let folded = match &mut *expr.node {
        Node::List(elements) => fold_list(elements),
        Node::Map(entries) => fold_map(entries),
        Node::Call(call) if CONVERSIONS.contains(&call.name.as_str()) => fold_conversion(call)?,
        Node::Call(call) => {
            compile_pattern(call)?;
            None
        }
        _ => None,
    };
    if let Some(value) = folded {
        *expr.node = Node::Literal(value);
    }
    Ok(())
}

fn fold_list(elements: &[Element]) -> Option<Val<'static>> {
    let items: Option<Vec<_>> = elements.iter().map(constant_value).collect();
    items.map(Val::from)
}

/// A map with an invalid key is not folded, so that it fails when it is evaluated.
fn fold_map(entries: &[MapEntry]) -> Option<Val<'static>> {
    let mut map = Entries::default();
    for entry in entries {
        map.insert(entry.key.as_literal()?.clone(), constant_value(&entry.element)?).ok()?;
    }
    Some(map.into())
}

fn constant_value(element: &Element) -> Option<Val<'static>> {
    if element.is_optional {
        None
    } else {
        element.value.as_literal().cloned()
    }
}

fn fold_conversion(call: &Call) -> Checked<Option<Val<'static>>> {
    let ([overload], [argument]) = (call.overloads.as_slice(), call.arguments.as_slice()) else {
        return Ok(None);
    };
    let Some(value) = argument.as_literal() else {
        return Ok(None);
    };
    match overload.call(&Meter::new(None), slice::from_ref(value)) {
        Ok(converted) => Ok(Some(converted)),
        Err(error) => Err(invalid_argument(&call.name, argument.offset, &error)),
    }
}

/// If `call` takes a regular expression and that is a literal, replaces the literal with its compiled form.
fn compile_pattern(call: &mut Call) -> Checked<()> {
    if !matches!(call.overloads[0].cost_rule, CostRule::RegexMatch | CostRule::RegexFind) {
        return Ok(());
    }
    let argument = &mut call.arguments[1];
    if let Some(Val::String(source)) = argument.as_literal() {
        let pattern =
            Pattern::compile(source).map_err(|error| invalid_argument(&call.name, argument.offset, &error))?;
        *argument.node = Node::Literal(Val::Pattern(pattern));
    }
    Ok(())
}

fn invalid_argument(function: &str, offset: usize, cause: &impl Display) -> Issue {
    match function {
        // Upstream has validators for the literals of these three, which give no cause.
        "matches" | "duration" | "timestamp" => Issue::new(offset, format!("invalid {function} argument")),
        _ => Issue::new(offset, format!("invalid {function} argument: {cause}")),
    }
}
