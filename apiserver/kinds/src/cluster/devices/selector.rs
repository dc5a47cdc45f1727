//! Device selectors: CEL expressions that the scheduler runs. They are compiled here, to check their type and cost.

use std::sync::LazyLock;

use keelson_cel::{EXPRESSION_LIMIT, Environment, Type};
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;

use super::{MAX_ITEMS, validate_list};
use crate::common::FieldRef;
use crate::rules::FieldChecks;

const MAX_EXPRESSION_BYTES: usize = 10 << 10;

/// The variable `device`. Its sizes are the limits that a ResourceSlice must obey, and bound an expression's cost.
static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(|| {
    let by_domain_and_name = |value| Type::map(Type::map(value).with_max_size(32)).with_max_size(32);
    let fields = [
        ("driver", Type::string().with_max_size(63)),
        ("attributes", by_domain_and_name(Type::dynamic().with_max_size(64))),
        ("capacity", by_domain_and_name(Type::quantity())),
    ];
    Environment::new()
        .with_cel_bind()
        .with_variable("device", Type::object("kubernetes.DRADevice", fields))
});

/// Whether the selectors of an update are those of the stored object.
#[derive(Clone, Copy, PartialEq)]
pub enum Expressions {
    New,
    /// These are not compiled again, so a later release never refuses them.
    Stored,
}

pub fn validate(selectors: FieldRef, expressions: Expressions, errors: &mut FieldErrors) {
    validate_list(selectors, MAX_ITEMS, errors, |selector, errors| {
        let cel = selector.field("cel");
        let expression = cel.field("expression");
        if cel.is_null() {
            errors.required(cel, "");
        } else if expression.text().len() > MAX_EXPRESSION_BYTES {
            errors.too_long(expression, MAX_EXPRESSION_BYTES);
        } else if expressions == Expressions::New {
            validate_expression(expression, errors);
        }
    });
}

fn validate_expression(expression: FieldRef, errors: &mut FieldErrors) {
    match ENVIRONMENT.compile(expression.text()) {
        Err(error) => errors.invalid_string(expression, format!("compilation failed: {error}")),
        Ok(program) if !matches!(program.result_type(), "bool" | "dyn") => {
            let detail = format!("must evaluate to bool or the unknown type, not {}", program.result_type());
            errors.invalid_string(expression, detail);
        }
        Ok(program) if program.max_cost() > EXPRESSION_LIMIT => {
            errors.forbidden(expression, "too complex, exceeds cost limit");
        }
        Ok(_) => {}
    }
}
