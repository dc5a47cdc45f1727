//! What a name refers to. Some names have dots, so `a.b` is a selection only if it names nothing as a whole.

use super::{Checked, Checker, Kind, Ty, undefined};
use crate::library;
use crate::run::Val;
use crate::syntax::{Access, Call, Expr, Node};
use crate::types::Type;

impl Checker<'_> {
    /// If `expr` as a whole is a name, puts what it refers to in its place.
    pub(super) fn resolve(&mut self, expr: &mut Expr) -> Checked<Option<Ty>> {
        let found = match &*expr.node {
            Node::Name(name) => self.simple(name),
            Node::Select(of, field, access) if of.name() == Some("variables") && self.has_definitions() => {
                Some(self.defined(field, *access, expr.at)?)
            }
            _ => dotted(expr).and_then(|name| self.global(&name)),
        };
        Ok(found.map(|(node, ty)| {
            *expr.node = node;
            ty
        }))
    }

    fn has_definitions(&self) -> bool {
        !self.environment.definitions.is_empty() && self.locals.iter().all(|(name, _)| name != "variables")
    }

    fn simple(&mut self, name: &str) -> Option<(Node, Ty)> {
        if let Some(slot) = self.locals.iter().rposition(|(local, _)| local == name) {
            return Some((Node::Local(slot), self.locals[slot].1.clone()));
        }
        let Some((_, declared)) = self.environment.variables.iter().rfind(|(known, _)| known == name) else {
            return self.global(name);
        };
        self.reads.names.insert(name.to_owned());
        Some((Node::Variable(name.to_owned(), declared.clone()), declared.into()))
    }

    fn global(&mut self, name: &str) -> Option<(Node, Ty)> {
        if self.environment.authorizer && matches!(name, "authorizer" | "authorizer.requestResource") {
            self.reads.names.insert("authorizer".into());
            let kind = if name == "authorizer" {
                Kind::Authorizer
            } else {
                Kind::ResourceCheck
            };
            return Some((Node::Authorizer(kind == Kind::ResourceCheck), Ty::Plain(kind)));
        }
        if name == "google.protobuf.NullValue.NULL_VALUE" {
            return Some((Node::Literal(Val::Int(0)), Ty::Plain(Kind::Int)));
        }
        let is_type = Kind::named(name).is_some() || self.environment.mutations && literal_type(name).is_some();
        is_type.then(|| (Node::Literal(Val::Type(name.to_owned().into())), Ty::Plain(Kind::Type)))
    }

    fn defined(&mut self, name: &str, access: Access, at: usize) -> Checked<(Node, Ty)> {
        let found = self
            .environment
            .definitions
            .iter()
            .rfind(|each| each.name == name)
            .ok_or_else(|| undefined(name, at))?;
        self.reads.names.extend(["variables".to_owned(), format!("variables.{name}")]);
        let ty = found.program.as_ref().map_or(Ty::Dyn, |program| {
            self.reads.depth = self.reads.depth.max(program.depth);
            // Upstream remembers only the built-in types of a variable.
            let built_in = |ty: &Ty| {
                if ty.kind().is_some_and(Kind::is_ordered) {
                    ty.clone()
                } else {
                    Ty::Dyn
                }
            };
            if program.tree.ty.inside_optional().is_some() {
                Ty::Dyn
            } else {
                program.tree.ty.mapped(&built_in)
            }
        });
        let node = Node::Defined(found.clone());
        Ok(match access {
            Access::Plain => (node, ty),
            Access::Test => (Node::Literal(Val::Bool(true)), Ty::Plain(Kind::Bool)),
            Access::Optional => {
                let overloads = library::overloads("optional.of").unwrap_or_default().iter().collect();
                let call =
                    Call { name: "optional.of".into(), method: false, arguments: vec![Expr::new(node, at)], overloads };
                (Node::Call(call), Kind::Optional.of([ty]))
            }
        })
    }
}

fn dotted(expr: &Expr) -> Option<String> {
    match &*expr.node {
        Node::Name(name) => Some(name.clone()),
        Node::Select(of, field, Access::Plain) => Some(dotted(of)? + "." + field),
        _ => None,
    }
}

/// Turns what looks like a method of `sets` into a call of `sets.contains`, and so on.
pub fn qualify(call: &mut Call) {
    if call.method
        && let Some(name) = call.arguments[0].name().map(|space| format!("{space}.{}", call.name))
        && library::overloads(&name).is_some()
    {
        call.arguments.remove(0);
        (call.name, call.method) = (name, false);
    }
}

pub fn is_open(name: &str) -> bool {
    name == "Object" || name.starts_with("Object.")
}

/// The types that a mutation may write literals of.
pub fn literal_type(name: &str) -> Option<Type> {
    if name == "JSONPatch" {
        let texts = ["op", "path", "from"].map(|field| (field, Type::string()));
        return Some(Type::object(name, texts.into_iter().chain([("value", Type::dynamic())])));
    }
    is_open(name).then(|| Type::object(name, []))
}
