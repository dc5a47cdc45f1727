//! Checks the macros that bind variables.

use super::{Checked, Checker, Kind, Local, Ty, no_method_overload, type_mismatch, undeclared_reference};
use crate::syntax::{Comprehension, Issue, Macro};

impl Checker<'_> {
    pub(super) fn check_comprehension(&mut self, comprehension: &mut Comprehension, offset: usize) -> Checked {
        // The parser expands every macro. Where one is not available, upstream takes it for a call, and says this.
        if comprehension.kind == Macro::SortBy && !self.environment.allows_function("sortBy") {
            return Err(undeclared_reference("sortBy", offset));
        }
        if comprehension.kind == Macro::Bind && !self.environment.allows_cel_bind {
            return Err(undeclared_reference("cel", offset));
        }

        self.check(&mut comprehension.range);
        let scope_start = self.locals.len();
        for (name, ty) in comprehension.variables.iter().zip(variable_types(comprehension)?) {
            self.locals.push(Local { name: name.clone(), ty });
        }
        if let Some(filter) = &mut comprehension.filter {
            self.check_condition(filter);
        }
        self.check(&mut comprehension.body);
        let first_variable = self.locals[scope_start].ty.clone();
        self.locals.truncate(scope_start);

        self.result_type(comprehension, first_variable)
    }

    fn result_type(&mut self, comprehension: &Comprehension, first_variable: Ty) -> Checked {
        let Comprehension { kind, range, body, .. } = comprehension;
        // The macros that do not return at once have the type of their body, which must be of a certain form.
        let expected = match kind {
            Macro::Bind => return Ok(body.ty.clone()),
            Macro::TransformList => return Ok(Ty::list(body.ty.clone())),
            Macro::TransformMap => return Ok(Ty::map(first_variable, body.ty.clone())),
            Macro::OptMap => return Ok(Ty::optional(body.ty.clone())),
            Macro::SortBy if body.ty == Ty::Dyn || body.ty.kind().is_some_and(Kind::is_comparable) => {
                return Ok(Ty::list(first_variable));
            }
            Macro::SortBy => {
                return Err(no_method_overload("sortBy", &range.ty, std::slice::from_ref(&body.ty), body.offset));
            }
            Macro::All | Macro::Exists | Macro::ExistsOne => Ty::BOOL,
            Macro::TransformMapEntry => Ty::map(self.solver.new_variable(), self.solver.new_variable()),
            Macro::OptFlatMap => Ty::optional(self.solver.new_variable()),
        };
        if self.solver.unify(&body.ty, &expected) {
            Ok(expected)
        } else {
            Err(type_mismatch(&expected, body))
        }
    }
}

/// The types of a comprehension's variables, in order. There may be more types than variables.
fn variable_types(comprehension: &Comprehension) -> Checked<Vec<Ty>> {
    let Comprehension { kind, range, variables, .. } = comprehension;
    let needs_optional = matches!(kind, Macro::OptMap | Macro::OptFlatMap);
    match &range.ty {
        ty if *kind == Macro::Bind => Ok(vec![ty.clone()]),
        Ty::Dyn | Ty::Variable(_) => Ok(vec![Ty::Dyn, Ty::Dyn]),
        Ty::Container(Kind::Optional, inner) if needs_optional => Ok(inner.to_vec()),
        // Upstream expands these two macros to a call of `hasValue`.
        ty if needs_optional => Err(no_method_overload("hasValue", ty, &[], range.offset)),
        Ty::Container(Kind::List, item) if variables.len() == 2 => Ok(vec![Ty::INT, item[0].clone()]),
        Ty::Container(Kind::List, item) => Ok(item.to_vec()),
        Ty::Container(Kind::Map, key_and_value) if *kind != Macro::SortBy => Ok(key_and_value.to_vec()),
        ty => {
            let message =
                format!("expression of type '{ty}' cannot be range of a comprehension (must be list, map, or dynamic)");
            Err(Issue::new(range.offset, message))
        }
    }
}
