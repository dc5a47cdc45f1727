//! Calls that are not calls: `has`, and those that bind variables.

use super::{Access, Call, Expr, Loop, Macro, Mistake, Node};

pub fn expand(mut call: Call) -> Result<Node, Mistake> {
    let (kind, variables) = match (call.method, call.name.as_str(), call.arguments.len()) {
        (false, "has", 1) => return presence(call.arguments.remove(0)),
        (true, "all", count @ (3 | 4)) => (Macro::All, count - 2),
        (true, "exists", count @ (3 | 4)) => (Macro::Exists, count - 2),
        (true, "exists_one", count @ (3 | 4)) | (true, "existsOne", count @ 4) => (Macro::ExistsOne, count - 2),
        (true, "map", 3 | 4) | (true, "filter", 3) => (Macro::List, 1),
        (true, "transformList", 4 | 5) => (Macro::List, 2),
        (true, "transformMap", 4 | 5) => (Macro::Map, 2),
        (true, "transformMapEntry", 4 | 5) => (Macro::MapEntries, 2),
        (true, "sortBy", 3) => (Macro::SortBy, 1),
        (true, "optMap", 3) => (Macro::OptMap, 1),
        (true, "optFlatMap", 3) => (Macro::OptFlatMap, 1),
        (true, "bind", 4) if call.arguments[0].name() == Some("cel") => (Macro::Bind, 1),
        _ => return Ok(Node::Call(call)),
    };
    let range = if kind == Macro::Bind {
        call.arguments.remove(0);
        call.arguments.remove(1)
    } else {
        call.arguments.remove(0)
    };
    let mut names: Vec<String> = Vec::new();
    for argument in call.arguments.drain(..variables) {
        let name = argument.name().ok_or_else(|| Mistake::new(argument.at, "argument must be a simple name"))?;
        if names.iter().any(|earlier| earlier == name) {
            return Err(Mistake::new(argument.at, format!("duplicate variable name: {name}")));
        }
        names.push(name.to_owned());
    }
    let body = match call.name.as_str() {
        "filter" => Expr::new(Node::Name(names[0].clone()), range.at),
        _ => call.arguments.remove(call.arguments.len() - 1),
    };
    Ok(Node::Loop(Loop { kind, range, names, filter: call.arguments.pop(), body }))
}

fn presence(argument: Expr) -> Result<Node, Mistake> {
    match *argument.node {
        Node::Select(of, field, Access::Plain) => Ok(Node::Select(of, field, Access::Test)),
        _ => Err(Mistake::new(argument.at, "invalid argument to has() macro")),
    }
}
