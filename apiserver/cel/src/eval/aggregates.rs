//! Evaluates the literals of lists, maps and objects. Those that are constant were built when they were compiled.

use super::{Entries, Evaluator, Outcome, Result, Text, Val};
use crate::cost::{NEW_LIST, NEW_MAP, NEW_OBJECT};
use crate::library::WellKnownType;
use crate::syntax::{Element, FieldInitializer, MapEntry};

impl<'a> Evaluator<'_, 'a> {
    pub(super) fn eval_list(&mut self, elements: &'a [Element]) -> Outcome<'a> {
        self.meter.charge(NEW_LIST)?;
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            if let Some(item) = self.eval_element(element)? {
                items.push(item);
            }
        }
        Ok(items.into())
    }

    pub(super) fn eval_map(&mut self, entries: &'a [MapEntry]) -> Outcome<'a> {
        self.meter.charge(NEW_MAP)?;
        let mut map = Entries::default();
        for entry in entries {
            let key = self.eval(&entry.key)?;
            self.meter.add_read(key.compared_bytes())?;
            if let Some(value) = self.eval_element(&entry.element)? {
                map.insert(key, value)?;
            }
        }
        Ok(map.into())
    }

    pub(super) fn eval_object(&mut self, type_name: &'a str, fields: &'a [FieldInitializer]) -> Outcome<'a> {
        self.meter.charge(NEW_OBJECT)?;
        let mut entries = Entries::for_object(type_name);
        for field in fields {
            if let Some(value) = self.eval_element(&field.element)? {
                entries.insert(Val::String(Text::Borrowed(&field.name)), value)?;
            }
        }
        let object = Val::from(entries);
        match WellKnownType::named(type_name) {
            Some(well_known) => well_known.build(type_name, object.as_map()?, &self.meter),
            None => Ok(object),
        }
    }

    /// Returns `None` for an element that is marked with `?` and is an empty optional.
    fn eval_element(&mut self, element: &'a Element) -> Result<Option<Val<'a>>> {
        // This is room for a value and for its key.
        self.meter.add_values(2)?;
        let value = self.eval(&element.value)?;
        if element.is_optional {
            Ok(value.as_optional()?.cloned())
        } else {
            Ok(Some(value))
        }
    }
}
