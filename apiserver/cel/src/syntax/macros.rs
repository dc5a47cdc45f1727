//! Expands macros, which are written like calls but do not evaluate their arguments as a call would.
//!
//! A macro is recognised by its name and its number of arguments. Any other call stays a call.

use super::{Access, Call, Comprehension, Expr, Issue, Macro, Node};

pub fn expand(mut call: Call) -> Result<Node, Issue> {
    if !call.is_method && call.name == "has" && call.arguments.len() == 1 {
        return expand_has(call.arguments.remove(0));
    }
    match recognize_comprehension(&call) {
        Some((kind, variable_count)) => expand_comprehension(call, kind, variable_count).map(Node::Comprehension),
        None => Ok(Node::Call(call)),
    }
}

fn expand_has(argument: Expr) -> Result<Node, Issue> {
    match *argument.node {
        Node::Select { operand, field, access: Access::Plain } => {
            Ok(Node::Select { operand, field, access: Access::Presence })
        }
        _ => Err(Issue::new(argument.offset, "invalid argument to has() macro")),
    }
}

/// The macro that `call` is, and how many variables it binds.
fn recognize_comprehension(call: &Call) -> Option<(Macro, usize)> {
    if !call.is_method {
        return None;
    }
    let (receiver, arguments) = call.arguments.split_first()?;
    Some(match (call.name.as_str(), arguments.len()) {
        ("all", 2) => (Macro::All, 1),
        ("all", 3) => (Macro::All, 2),
        ("exists", 2) => (Macro::Exists, 1),
        ("exists", 3) => (Macro::Exists, 2),
        ("exists_one", 2) => (Macro::ExistsOne, 1),
        ("exists_one" | "existsOne", 3) => (Macro::ExistsOne, 2),
        ("map", 2 | 3) | ("filter", 2) => (Macro::TransformList, 1),
        ("transformList", 3 | 4) => (Macro::TransformList, 2),
        ("transformMap", 3 | 4) => (Macro::TransformMap, 2),
        ("transformMapEntry", 3 | 4) => (Macro::TransformMapEntry, 2),
        ("sortBy", 2) => (Macro::SortBy, 1),
        ("optMap", 2) => (Macro::OptMap, 1),
        ("optFlatMap", 2) => (Macro::OptFlatMap, 1),
        ("bind", 3) if receiver.as_identifier() == Some("cel") => (Macro::Bind, 1),
        _ => return None,
    })
}

/// Takes apart `range.name(variables..., filter, body)`, in which the filter is optional.
fn expand_comprehension(call: Call, kind: Macro, variable_count: usize) -> Result<Comprehension, Issue> {
    let mut arguments = call.arguments;
    let receiver = arguments.remove(0);

    let mut variables: Vec<String> = Vec::new();
    for argument in arguments.drain(..variable_count) {
        let Some(name) = argument.as_identifier() else {
            return Err(Issue::new(argument.offset, "argument must be a simple name"));
        };
        if variables.iter().any(|earlier| earlier == name) {
            return Err(Issue::new(argument.offset, format!("duplicate variable name: {name}")));
        }
        variables.push(name.to_owned());
    }

    // The receiver of `cel.bind(name, value, body)` is only a namespace.
    let range = if kind == Macro::Bind { arguments.remove(0) } else { receiver };
    let body = if call.name == "filter" {
        // `range.filter(x, condition)` is `range.map(x, condition, x)`.
        Expr::new(Node::Identifier(variables[0].clone()), range.offset)
    } else {
        arguments.pop().expect("every other macro ends with its body")
    };
    Ok(Comprehension { kind, range, variables, filter: arguments.pop(), body })
}
