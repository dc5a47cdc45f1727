//! Resolves names. Some names have dots in them, so `a.b` is a selection only if it names nothing as a whole.

use super::{Checked, Checker, Kind, Ty, undefined_field};
use crate::eval::Val;
use crate::library;
use crate::syntax::{Access, Call, Expr, Node};
use crate::types::Type;

/// What a name refers to: the node that takes its place in the tree, and the type of that node.
struct Resolved {
    node: Node,
    ty: Ty,
}

impl Checker<'_> {
    /// If `expr` as a whole is a known name, replaces it with what it refers to, and returns its type.
    pub(super) fn resolve_name(&mut self, expr: &mut Expr) -> Checked<Option<Ty>> {
        let resolved = match &*expr.node {
            Node::Identifier(name) => self.resolve_identifier(name),
            Node::Select { operand, field, access } if self.is_composited_namespace(operand) => {
                Some(self.resolve_composited(field, *access, expr.offset)?)
            }
            _ => dotted_name(expr).and_then(|name| self.resolve_global(&name)),
        };
        let Some(Resolved { node, ty }) = resolved else {
            return Ok(None);
        };
        *expr.node = node;
        Ok(Some(ty))
    }

    /// Looks among the variables of comprehensions from the innermost, then the declared variables, then global names.
    fn resolve_identifier(&mut self, name: &str) -> Option<Resolved> {
        if let Some(slot) = self.locals.iter().rposition(|local| local.name == name) {
            return Some(Resolved { node: Node::Local(slot), ty: self.locals[slot].ty.clone() });
        }
        if let Some(variable) = self.environment.variables.iter().rfind(|variable| variable.name == name) {
            self.references.names.insert(name.to_owned());
            let node = Node::Variable { name: name.to_owned(), declared: variable.declared.clone() };
            return Some(Resolved { node, ty: Ty::from(&variable.declared) });
        }
        self.resolve_global(name)
    }

    /// Resolves the authorizer, the one constant of protobuf's enums, and the names of types.
    fn resolve_global(&mut self, name: &str) -> Option<Resolved> {
        let (node, kind) = match name {
            "authorizer" if self.environment.has_authorizer => (Node::Authorizer, Kind::Authorizer),
            "authorizer.requestResource" if self.environment.has_authorizer => {
                (Node::RequestResource, Kind::ResourceCheck)
            }
            "google.protobuf.NullValue.NULL_VALUE" => (Node::Literal(Val::Int(0)), Kind::Int),
            _ if self.is_type_name(name) => (Node::Literal(Val::Type(name.to_owned().into())), Kind::Type),
            _ => return None,
        };
        if matches!(node, Node::Authorizer | Node::RequestResource) {
            self.references.names.insert("authorizer".to_owned());
        }
        Some(Resolved { node, ty: Ty::Simple(kind) })
    }

    fn is_type_name(&self, name: &str) -> bool {
        Kind::from_type_name(name).is_some() || (self.environment.allows_mutations && mutation_type(name).is_some())
    }

    /// Whether `expr` is the `variables` of a policy, and not a comprehension's variable with that name.
    fn is_composited_namespace(&self, expr: &Expr) -> bool {
        expr.as_identifier() == Some("variables")
            && !self.environment.composited.is_empty()
            && self.locals.iter().all(|local| local.name != "variables")
    }

    /// Resolves `variables.NAME`, `variables.?NAME` or `has(variables.NAME)`.
    fn resolve_composited(&mut self, name: &str, access: Access, offset: usize) -> Checked<Resolved> {
        let Some(variable) = self.environment.composited.iter().rfind(|variable| variable.name == name) else {
            return Err(undefined_field(name, offset));
        };
        self.references.names.insert("variables".to_owned());
        self.references.names.insert(format!("variables.{name}"));

        let mut ty = Ty::Dyn;
        if let Ok(program) = &variable.program {
            self.references.composited_depth = self.references.composited_depth.max(program.depth);
            ty = composited_type(&program.tree.ty);
        }

        let node = Node::Composited(variable.clone());
        // A declared variable is always present.
        Ok(match access {
            Access::Plain => Resolved { node, ty },
            Access::Presence => Resolved { node: Node::Literal(Val::Bool(true)), ty: Ty::BOOL },
            Access::Optional => Resolved { node: optional_of(Expr::new(node, offset)), ty: Ty::optional(ty) },
        })
    }
}

/// The type that readers of a composited variable see. Upstream keeps only lists, maps and CEL's own scalars, and
/// turns everything else into `dyn`.
fn composited_type(result: &Ty) -> Ty {
    if result.optional_inner().is_some() {
        return Ty::Dyn;
    }
    result.map_leaves(&|leaf| {
        if leaf.kind().is_some_and(Kind::is_comparable) {
            leaf.clone()
        } else {
            Ty::Dyn
        }
    })
}

/// The resolved call `optional.of(value)`.
fn optional_of(value: Expr) -> Node {
    const NAME: &str = "optional.of";
    let overloads = library::overloads(NAME).expect("the library has optional.of").iter().collect();
    Node::Call(Call { name: NAME.to_owned(), is_method: false, arguments: vec![value], overloads })
}

/// The text of an expression that consists only of identifiers and dots.
fn dotted_name(expr: &Expr) -> Option<String> {
    match &*expr.node {
        Node::Identifier(name) => Some(name.clone()),
        Node::Select { operand, field, access: Access::Plain } => Some(dotted_name(operand)? + "." + field),
        _ => None,
    }
}

/// The parser reads `sets.contains(a, b)` as a method of `sets`. This makes it a call of the function `sets.contains`.
pub(super) fn resolve_namespaced_function(call: &mut Call) {
    if !call.is_method {
        return;
    }
    let Some(namespace) = call.arguments[0].as_identifier() else { return };
    let name = format!("{namespace}.{}", call.name);
    if library::overloads(&name).is_some() {
        call.arguments.remove(0);
        call.name = name;
        call.is_method = false;
    }
}

/// Whether a type is one of those with which a mutating policy writes a part of any object.
pub(super) fn accepts_any_field(type_name: &str) -> bool {
    type_name == "Object" || type_name.starts_with("Object.")
}

/// The type with this name, if it is one that a mutating policy may write literals of.
pub(super) fn mutation_type(name: &str) -> Option<Type> {
    if name == "JSONPatch" {
        let fields =
            [("op", Type::string()), ("path", Type::string()), ("from", Type::string()), ("value", Type::dynamic())];
        return Some(Type::object(name, fields));
    }
    accepts_any_field(name).then(|| Type::object(name, []))
}
