//! Type inference by unification.
//!
//! A type that is not known yet, such as that of the items of `[]`, is a type variable. Unifying two types binds the
//! variables in them so that the types agree. Unlike in most languages, `dyn` unifies with everything, and a bound
//! variable can later be widened, as from `int` to `dyn`.

use std::slice;

use super::{Kind, Ty};

/// How many nodes a type may have. Each macro can double a type, so a larger type is treated as `dyn`.
const MAX_TYPE_NODES: usize = 200;
/// How many nodes the unification of two types may visit. After that, the rest is assumed to unify.
const MAX_UNIFICATION_STEPS: usize = 4 * MAX_TYPE_NODES;

#[derive(Default)]
pub(super) struct Solver {
    /// What each type variable is bound to, by its number. No variable is bound to a type that contains it.
    bindings: Vec<Option<Ty>>,
    /// The bindings that the current unification has replaced, to be restored if it fails.
    undo_log: Vec<Undo>,
}

struct Undo {
    variable: usize,
    previous: Option<Ty>,
}

impl Solver {
    pub fn new_variable(&mut self) -> Ty {
        self.bindings.push(None);
        Ty::Variable(self.bindings.len() - 1)
    }

    /// Returns whether a value of type `actual` may stand where `expected` is. If not, no binding changes.
    pub fn unify(&mut self, actual: &Ty, expected: &Ty) -> bool {
        self.unify_all(slice::from_ref(actual), slice::from_ref(expected))
    }

    /// Unifies each type with its partner. Unless all of them unify, no binding changes.
    pub fn unify_all(&mut self, actual: &[Ty], expected: &[Ty]) -> bool {
        self.undo_log.clear();
        for (actual, expected) in actual.iter().zip(expected) {
            let mut remaining_steps = MAX_UNIFICATION_STEPS;
            if !self.unify_within(actual, expected, &mut remaining_steps) {
                self.undo();
                return false;
            }
        }
        true
    }

    /// Replaces each bound variable in a type with what it is bound to.
    pub fn substitute(&self, ty: &Ty) -> Ty {
        let mut remaining_nodes = MAX_TYPE_NODES;
        self.substitute_within(ty, &mut remaining_nodes).unwrap_or(Ty::Dyn)
    }

    fn undo(&mut self) {
        while let Some(Undo { variable, previous }) = self.undo_log.pop() {
            self.bindings[variable] = previous;
        }
    }

    /// Returns `None` if the result would be too large.
    fn substitute_within(&self, ty: &Ty, remaining_nodes: &mut usize) -> Option<Ty> {
        *remaining_nodes = remaining_nodes.checked_sub(1)?;
        match ty {
            Ty::Variable(variable) => match &self.bindings[*variable] {
                Some(bound) => self.substitute_within(bound, remaining_nodes),
                None => Some(ty.clone()),
            },
            Ty::Container(kind, parameters) => {
                let parameters = parameters.iter().map(|parameter| self.substitute_within(parameter, remaining_nodes));
                Some(Ty::Container(*kind, parameters.collect::<Option<_>>()?))
            }
            _ => Some(ty.clone()),
        }
    }

    fn unify_within(&mut self, actual: &Ty, expected: &Ty, remaining_steps: &mut usize) -> bool {
        if *remaining_steps == 0 {
            return true;
        }
        *remaining_steps -= 1;
        match (actual, expected) {
            (other, Ty::Variable(variable)) | (Ty::Variable(variable), other) => {
                self.bind(*variable, other, remaining_steps)
            }
            (Ty::Dyn, _) | (_, Ty::Dyn) => true,
            (Ty::Simple(Kind::Null), other) | (other, Ty::Simple(Kind::Null)) => other.is_nullable(),
            (Ty::Container(actual_kind, actual), Ty::Container(expected_kind, expected)) => {
                let mut pairs = actual.iter().zip(expected.iter());
                actual_kind == expected_kind
                    && pairs.all(|(actual, expected)| self.unify_within(actual, expected, remaining_steps))
            }
            _ => actual == expected,
        }
    }

    /// Binds `variable` to `ty`. If it is bound already, the two types must unify, and the more general one is kept.
    fn bind(&mut self, variable: usize, ty: &Ty, remaining_steps: &mut usize) -> bool {
        let binding = match self.bindings[variable].clone() {
            None => self.substitute(ty),
            Some(bound) => {
                if !self.unify_within(ty, &bound, remaining_steps) {
                    return false;
                }
                self.substitute(ty).most_general(self.substitute(&bound))
            }
        };
        // A variable unifies with itself, but not with a larger type that contains it, which would be infinite.
        if contains_variable(&binding, variable) {
            return binding == Ty::Variable(variable);
        }
        let previous = self.bindings[variable].replace(binding);
        self.undo_log.push(Undo { variable, previous });
        true
    }
}

fn contains_variable(ty: &Ty, variable: usize) -> bool {
    *ty == Ty::Variable(variable) || ty.parameters().iter().any(|parameter| contains_variable(parameter, variable))
}
