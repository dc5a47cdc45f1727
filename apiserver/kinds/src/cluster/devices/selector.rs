//! Device selectors: CEL expressions that the scheduler runs, and that must be sound and cheap before it does.

use std::sync::LazyLock;

use keelson_cel::{EXPRESSION_LIMIT, Environment, Type};
use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;

use super::{MAX_ITEMS, list};
use crate::common::FieldRef;
use crate::rules::Rules;

const MAX_EXPRESSION_BYTES: usize = 10 << 10;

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

/// `compile` is false for selectors that are stored already, which are never refused afterwards.
pub fn validate(selectors: FieldRef, compile: bool, errors: &mut FieldErrors) {
    list(selectors, MAX_ITEMS, errors, |selector, errors| {
        let Some(cel) = selector.field("cel").present() else {
            return errors.required(selector.field("cel"), "");
        };
        let expression = cel.field("expression");
        if expression.text().len() > MAX_EXPRESSION_BYTES {
            return errors.too_long(expression, MAX_EXPRESSION_BYTES);
        }
        match compile.then(|| ENVIRONMENT.compile(expression.text())) {
            Some(Err(error)) => errors.refuse_text(expression, format!("compilation failed: {error}")),
            Some(Ok(program)) if !matches!(program.result_type(), "bool" | "dyn") => {
                let why = format!("must evaluate to bool or the unknown type, not {}", program.result_type());
                errors.refuse_text(expression, &why);
            }
            Some(Ok(program)) if program.max_cost() > EXPRESSION_LIMIT => {
                errors.forbidden(expression, "too complex, exceeds cost limit");
            }
            _ => {}
        }
    });
}
