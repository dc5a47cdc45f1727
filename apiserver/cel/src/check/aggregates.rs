//! Checks the literals of lists, maps and objects.

use super::{Checked, Checker, Ty, field_type, names, type_mismatch, undeclared_reference, undefined_field};
use crate::library::WellKnownType;
use crate::syntax::{Element, FieldInitializer, Issue, MapEntry};

impl Checker<'_> {
    pub(super) fn check_list(&mut self, elements: &mut [Element]) -> Checked {
        let mut item_types = Vec::new();
        for element in elements {
            item_types.push(self.check_element(element)?);
        }
        Ok(Ty::list(self.common_type(item_types)))
    }

    pub(super) fn check_map(&mut self, entries: &mut [MapEntry]) -> Checked {
        let mut key_types = Vec::new();
        let mut value_types = Vec::new();
        for entry in entries {
            key_types.push(self.check(&mut entry.key));
            value_types.push(self.check_element(&mut entry.element)?);
        }
        Ok(Ty::map(self.common_type(key_types), self.common_type(value_types)))
    }

    pub(super) fn check_object(&mut self, type_name: &str, fields: &mut [FieldInitializer], offset: usize) -> Checked {
        if let Some(well_known) = WellKnownType::named(type_name) {
            let type_of =
                |field: &str, offset| well_known.field_type(field).ok_or_else(|| undefined_field(field, offset));
            self.check_fields(fields, type_of)?;
            return Ok(well_known.ty());
        }
        let object = match names::mutation_type(type_name) {
            Some(object) if self.environment.allows_mutations => object,
            _ => return Err(undeclared_reference(type_name, offset)),
        };
        self.check_fields(fields, |field, offset| field_type(&object, field, offset))?;
        Ok(Ty::Object(object))
    }

    /// `type_of` gives the declared type of a field, or an issue at the given offset.
    fn check_fields(
        &mut self,
        fields: &mut [FieldInitializer],
        type_of: impl Fn(&str, usize) -> Checked,
    ) -> Checked<()> {
        for FieldInitializer { name, element } in fields {
            let provided = self.check_element(element)?;
            let expected = type_of(name, element.value.offset)?;
            if !self.solver.unify(&provided, &expected) {
                let message =
                    format!("expected type of field '{name}' is '{expected}' but provided type is '{provided}'");
                return Err(Issue::new(element.value.offset, message));
            }
        }
        Ok(())
    }

    /// Returns the type of what an element puts into its aggregate. For `?value`, that is the type inside the optional.
    fn check_element(&mut self, element: &mut Element) -> Checked {
        let ty = self.check(&mut element.value);
        if !element.is_optional || ty == Ty::Dyn {
            return Ok(ty);
        }
        match ty.optional_inner() {
            Some(inner) => Ok(inner.clone()),
            None => Err(type_mismatch(&Ty::optional(ty), &element.value)),
        }
    }

    /// The type that covers all of `types`. It is `dyn` if they do not unify, and still to be inferred if there are
    /// none.
    fn common_type(&mut self, types: Vec<Ty>) -> Ty {
        let mut types = types.into_iter();
        let Some(mut common) = types.next() else {
            return self.solver.new_variable();
        };
        for ty in types {
            common = if self.solver.unify(&common, &ty) {
                common.most_general(ty)
            } else {
                Ty::Dyn
            };
        }
        common
    }
}
