//! The type checker. It gives each node of a tree its type, and finds what each name and each call refers to.
//!
//! In a tree that has passed, no identifier is unresolved, every call has at least one overload, and no type has a
//! variable in it. The evaluator must still check the types of values, because anything may hide behind `dyn`.

mod aggregates;
mod comprehensions;
mod constants;
mod literals;
mod names;
mod solver;
mod ty;

use std::collections::BTreeSet;

use crate::syntax::{Access, Call, Expr, Issue, Node};
use crate::types::Type;
use crate::{Environment, library};
use solver::Solver;
use ty::join_types;

pub use constants::fold_constants;
pub use literals::validate_literals;
pub use ty::{Kind, Ty};

type Checked<T = Ty> = Result<T, Issue>;

/// What an expression reads from its environment.
#[derive(Debug, Default)]
pub struct References {
    /// Each `variable`, and each `variable.field` for a field that is selected directly from a variable.
    pub names: BTreeSet<String>,
    /// The depth of the deepest composited variable.
    pub composited_depth: usize,
}

/// Checks `expr` in place. It goes on after an issue, so that all of them can be reported at once.
pub fn check(expr: &mut Expr, environment: &Environment) -> Result<References, Vec<Issue>> {
    let mut checker = Checker {
        environment,
        solver: Solver::default(),
        locals: Vec::new(),
        references: References::default(),
        issues: Vec::new(),
    };
    checker.check(expr);
    if !checker.issues.is_empty() {
        return Err(checker.issues);
    }
    checker.finalize_types(expr);
    Ok(checker.references)
}

struct Checker<'e> {
    environment: &'e Environment,
    solver: Solver,
    /// The variables of the enclosing comprehensions, outermost first.
    locals: Vec<Local>,
    references: References,
    issues: Vec<Issue>,
}

struct Local {
    name: String,
    ty: Ty,
}

impl Checker<'_> {
    /// Sets and returns the type of `expr`. An expression with an issue gets the type `dyn`, so that the expressions
    /// around it are not blamed as well.
    fn check(&mut self, expr: &mut Expr) -> Ty {
        let offset = expr.offset;
        let checked = match &mut *expr.node {
            Node::Literal(value) => Ok(Ty::Simple(value.kind())),
            Node::Index { operand, key, access } => self.check_index(operand, key, *access, offset),
            Node::Call(call) => self.check_call(call, offset),
            Node::Logical { terms, .. } => {
                for term in terms {
                    self.check_condition(term);
                }
                Ok(Ty::BOOL)
            }
            Node::Conditional { condition, if_true, if_false } => {
                self.check_conditional(condition, if_true, if_false, offset)
            }
            Node::List(elements) => self.check_list(elements),
            Node::Map(entries) => self.check_map(entries),
            Node::Object { type_name, fields } => self.check_object(type_name, fields, offset),
            Node::Comprehension(comprehension) => self.check_comprehension(comprehension, offset),
            _ => self.check_name_or_selection(expr),
        };
        expr.ty = match checked {
            Ok(ty) => self.solver.substitute(&ty),
            Err(issue) => {
                self.issues.push(issue);
                Ty::Dyn
            }
        };
        expr.ty.clone()
    }

    /// Gives every node the type that has been inferred by the end. A variable that is still unbound becomes `dyn`.
    fn finalize_types(&self, expr: &mut Expr) {
        expr.ty = self.solver.substitute(&expr.ty).map_leaves(&|leaf| match leaf {
            Ty::Variable(_) => Ty::Dyn,
            _ => leaf.clone(),
        });
        for child in expr.node.children_mut() {
            self.finalize_types(child);
        }
    }

    /// Checks an expression that must be a `bool`.
    fn check_condition(&mut self, expr: &mut Expr) {
        let ty = self.check(expr);
        if !self.solver.unify(&ty, &Ty::BOOL) {
            self.issues.push(type_mismatch(&Ty::BOOL, expr));
        }
    }

    fn check_name_or_selection(&mut self, expr: &mut Expr) -> Checked {
        if let Some(ty) = self.resolve_name(expr)? {
            return Ok(ty);
        }
        let Node::Select { operand, field, access } = &mut *expr.node else {
            return Err(undeclared_reference(expr.as_identifier().unwrap_or_default(), expr.offset));
        };
        self.check(operand);
        self.selection_type(operand, field, *access, expr.offset)
    }

    fn selection_type(&mut self, operand: &Expr, field: &str, access: Access, offset: usize) -> Checked {
        if let Node::Variable { name, .. } = &*operand.node {
            self.references.names.insert(format!("{name}.{field}"));
        }
        let selected = match operand.ty.optional_inner().unwrap_or(&operand.ty) {
            Ty::Container(Kind::Map, key_and_value) => key_and_value[1].clone(),
            Ty::Object(object) => field_type(object, field, offset)?,
            Ty::Dyn | Ty::Variable(_) => Ty::Dyn,
            other => return Err(Issue::new(offset, format!("type '{other}' does not support field selection"))),
        };
        Ok(access_type(&operand.ty, access, selected))
    }

    fn check_index(&mut self, operand: &mut Expr, key: &mut Expr, access: Access, offset: usize) -> Checked {
        let operand_ty = self.check(operand);
        let key_ty = self.check(key);
        let container = operand_ty.optional_inner().unwrap_or(&operand_ty);
        let selected = match (container, container.parameters()) {
            (Ty::Container(Kind::List, _), [item]) if self.solver.unify(&key_ty, &Ty::INT) => item.clone(),
            (Ty::Container(Kind::Map, _), [key, value]) if self.solver.unify(&key_ty, key) => value.clone(),
            (Ty::Dyn | Ty::Variable(_), _) => Ty::Dyn,
            _ => {
                let operator = if access == Access::Plain { "_[_]" } else { "_[?_]" };
                return Err(no_function_overload(operator, &[operand_ty, key_ty], offset));
            }
        };
        Ok(access_type(&operand_ty, access, selected))
    }

    fn check_call(&mut self, call: &mut Call, offset: usize) -> Checked {
        names::resolve_namespaced_function(call);
        for argument in &mut call.arguments {
            self.check(argument);
        }
        self.resolve_overloads(call, offset)
    }

    /// Records in `call` each overload that fits its arguments. If their results differ, the call's type is `dyn`.
    fn resolve_overloads(&mut self, call: &mut Call, offset: usize) -> Checked {
        let overloads = match library::overloads(&call.name) {
            Some(overloads) if self.environment.allows_function(&call.name) => overloads,
            _ => return Err(undeclared_reference(&call.name, offset)),
        };
        let argument_types: Vec<Ty> = call.arguments.iter().map(|argument| argument.ty.clone()).collect();

        let mut call_type = None;
        for overload in overloads {
            if overload.is_method != call.is_method || overload.parameters.len() != argument_types.len() {
                continue;
            }
            // Each use of a generic signature gets new variables for its type parameters.
            let variables = [self.solver.new_variable(), self.solver.new_variable()];
            let instantiate = |ty: &Ty| {
                ty.map_leaves(&|leaf| match leaf {
                    Ty::Variable(parameter) => variables[*parameter].clone(),
                    _ => leaf.clone(),
                })
            };
            let parameters: Vec<_> = overload.parameters.iter().map(instantiate).collect();
            if !self.solver.unify_all(&argument_types, &parameters) {
                continue;
            }
            let result = self.solver.substitute(&instantiate(&overload.result));
            call_type = match call_type {
                Some(earlier) if earlier != result => Some(Ty::Dyn),
                _ => Some(result),
            };
            call.overloads.push(overload);
        }

        call_type.ok_or_else(|| match argument_types.split_first() {
            Some((receiver, arguments)) if call.is_method => {
                no_method_overload(&call.name, receiver, arguments, offset)
            }
            _ => no_function_overload(&call.name, &argument_types, offset),
        })
    }

    fn check_conditional(
        &mut self,
        condition: &mut Expr,
        if_true: &mut Expr,
        if_false: &mut Expr,
        offset: usize,
    ) -> Checked {
        let operand_types = [self.check(condition), self.check(if_true), self.check(if_false)];
        let result = self.solver.new_variable();
        if !self.solver.unify_all(&operand_types, &[Ty::BOOL, result.clone(), result.clone()]) {
            return Err(no_function_overload("_?_:_", &operand_types, offset));
        }
        Ok(result)
    }
}

/// The type of a selection or an index that reaches a value of the type `selected`.
fn access_type(operand: &Ty, access: Access, selected: Ty) -> Ty {
    match access {
        Access::Presence => Ty::BOOL,
        Access::Plain if operand.optional_inner().is_none() => selected,
        // Whatever is selected from an optional is optional too.
        Access::Plain | Access::Optional => Ty::optional(selected),
    }
}

fn field_type(object: &Type, field: &str, offset: usize) -> Checked {
    match object.field(field) {
        Some((_, declared)) => Ok(declared.into()),
        None if names::accepts_any_field(object.name()) => Ok(Ty::Dyn),
        None => Err(undefined_field(field, offset)),
    }
}

fn no_function_overload(name: &str, arguments: &[Ty], offset: usize) -> Issue {
    let arguments = join_types(arguments);
    Issue::new(offset, format!("found no matching overload for '{name}' applied to '({arguments})'"))
}

fn no_method_overload(name: &str, receiver: &Ty, arguments: &[Ty], offset: usize) -> Issue {
    let arguments = join_types(arguments);
    Issue::new(offset, format!("found no matching overload for '{name}' applied to '{receiver}.({arguments})'"))
}

fn type_mismatch(expected: &Ty, found: &Expr) -> Issue {
    Issue::new(found.offset, format!("expected type '{expected}' but found '{}'", found.ty))
}

fn undeclared_reference(name: &str, offset: usize) -> Issue {
    Issue::new(offset, format!("undeclared reference to '{name}' (in container '')"))
}

fn undefined_field(field: &str, offset: usize) -> Issue {
    Issue::new(offset, format!("undefined field '{field}'"))
}
