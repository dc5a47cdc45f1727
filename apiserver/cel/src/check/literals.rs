//! Literals: the mistakes in them that show before a run, and the work on them that need be done only once.

use super::{Checked, Ty, mismatch};
use crate::cost::{Meter, Price};
use crate::library::{Pattern, check_format};
use crate::run::{Entries, Val};
use crate::syntax::{Call, Expr, Item, Mistake, Node};

/// Requires each aggregate's members to have one type, unless `mixed`, and formats to match their arguments.
pub fn check_literals(expr: &mut Expr, mut mixed: bool) -> Checked<()> {
    match &*expr.node {
        Node::List(items) if !mixed => alike(items.iter().map(member))?,
        Node::Map(entries) if !mixed => {
            alike(entries.iter().map(|(key, _)| (&key.ty, key)))?;
            alike(entries.iter().map(|(_, item)| member(item)))?;
        }
        Node::Call(call) if call.name == "format" => {
            mixed = true;
            if let (Some(Val::String(format)), Node::List(items)) =
                (call.arguments[0].literal(), &*call.arguments[1].node)
            {
                let types: Vec<_> = items.iter().map(|item| member(item).0).collect();
                check_format(format, &types).map_err(|error| Mistake::new(expr.at, error.to_string()))?;
            }
        }
        _ => {}
    }
    expr.node.children().into_iter().try_for_each(|child| check_literals(child, mixed))
}

fn member(item: &Item) -> (&Ty, &Expr) {
    (item.value.ty.inside_optional().filter(|_| item.optional).unwrap_or(&item.value.ty), &item.value)
}

fn alike<'e>(mut members: impl Iterator<Item = (&'e Ty, &'e Expr)>) -> Checked<()> {
    let Some((first, _)) = members.next() else { return Ok(()) };
    members.find(|(ty, _)| *ty != first).map_or(Ok(()), |(_, odd)| Err(mismatch(first, odd)))
}

/// Builds constant aggregates, conversions and regular expressions.
pub fn fold_constants(expr: &mut Expr) -> Checked<()> {
    for child in expr.node.children() {
        fold_constants(child)?;
    }
    let constant = |item: &Item| item.value.literal().filter(|_| !item.optional).cloned();
    let folded = match &mut *expr.node {
        Node::List(items) => items.iter().map(constant).collect::<Option<Vec<_>>>().map(Val::from),
        Node::Map(entries) => {
            let mut map = Entries::default();
            let mut put = |(key, item): &(Expr, Item)| map.insert(key.literal()?.clone(), constant(item)?).ok();
            entries.iter().all(|entry| put(entry).is_some()).then(|| map.into())
        }
        Node::Call(call) => fold_call(call)?,
        _ => None,
    };
    if let Some(value) = folded {
        *expr.node = Node::Literal(value);
    }
    Ok(())
}

/// Upstream gives no cause for the literals that it checks on their own.
fn invalid_argument(function: &str, at: usize, cause: &impl std::fmt::Display) -> Mistake {
    match function {
        "matches" | "duration" | "timestamp" => Mistake::new(at, format!("invalid {function} argument")),
        _ => Mistake::new(at, format!("invalid {function} argument: {cause}")),
    }
}

fn fold_call(call: &mut Call) -> Checked<Option<Val<'static>>> {
    let name = call.name.as_str();
    if matches!(call.overloads[0].price, Price::Match | Price::Find) {
        let argument = &mut call.arguments[1];
        if let Some(Val::String(source)) = argument.literal() {
            let wrong = |error| invalid_argument(name, argument.at, &error);
            *argument.node = Node::Literal(Val::Pattern(Pattern::new(source).map_err(wrong)?));
        }
    } else if matches!(name, "bool" | "int" | "uint" | "double" | "string" | "bytes" | "duration" | "timestamp")
        && let ([overload], Some(value)) = (&call.overloads[..], call.arguments[0].literal())
    {
        let converted = (overload.run)(&Meter::new(None), std::slice::from_ref(value));
        let wrong = |error| invalid_argument(name, call.arguments[0].at, &error);
        return converted.map(Some).map_err(wrong);
    }
    Ok(None)
}
