//! The CEL expressions of an issuer's configuration. Each has one variable: the token's claims, or the mapped user.

use keelson_cel::{Bindings, EXPRESSION_LIMIT, Environment, Program, Type};
use serde_json::Value;

use super::error::{InvalidField, Refusal};
use crate::authn::jose::string_list;

/// What an expression looks at.
#[derive(Clone, Copy)]
pub(super) enum Variable {
    Claims,
    User,
}

impl Variable {
    fn name(self) -> &'static str {
        match self {
            Self::Claims => "claims",
            Self::User => "user",
        }
    }

    fn cel_type(self) -> Type {
        let strings = || Type::list(Type::string());
        match self {
            Self::Claims => Type::map(Type::dynamic()),
            Self::User => Type::object(
                "kubernetes.UserInfo",
                [
                    ("username", Type::string()),
                    ("uid", Type::string()),
                    ("groups", strings()),
                    ("extra", Type::map(strings())),
                ],
            ),
        }
    }
}

pub(super) struct Expression {
    /// The expression's path in the configuration, for messages.
    field: String,
    variable: Variable,
    program: Program,
}

impl Expression {
    pub fn compile(field: String, variable: Variable, source: &str) -> Result<Self, InvalidField> {
        let environment =
            Environment::new().for_stored_expressions().with_variable(variable.name(), variable.cel_type());
        match environment.compile(source) {
            Ok(program) => Ok(Self { field, variable, program }),
            Err(error) => Err(InvalidField::new(field, error)),
        }
    }

    /// Whether the source mentions `claims.NAME`.
    pub fn uses_claim(&self, name: &str) -> bool {
        self.program.selects(Variable::Claims.name(), name)
    }

    pub fn evaluate_string(&self, input: &Value) -> Result<String, Refusal> {
        match self.evaluate(input)? {
            Value::String(text) => Ok(text),
            _ => Err(Refusal::ResultNotString { field: self.field.clone() }),
        }
    }

    /// Accepts null, a string or a list of strings, and drops the strings that are empty.
    pub fn evaluate_strings(&self, input: &Value) -> Result<Vec<String>, Refusal> {
        let Some(mut items) = string_list(&self.evaluate(input)?) else {
            return Err(Refusal::ResultNotStrings { field: self.field.clone() });
        };
        items.retain(|item| !item.is_empty());
        Ok(items)
    }

    fn evaluate(&self, input: &Value) -> Result<Value, Refusal> {
        let mut budget = EXPRESSION_LIMIT;
        let bindings = Bindings::new().bind(self.variable.name(), input);
        self.program
            .evaluate(&bindings, &mut budget)
            .map_err(|cause| Refusal::Evaluation { field: self.field.clone(), cause })
    }
}

/// An expression that must be true for a token to be accepted.
pub(super) struct Rule {
    pub expression: Expression,
    message: String,
}

impl Rule {
    /// `field` is the path of the rule, under which `source` is its `expression`.
    pub fn compile(field: &str, variable: Variable, source: &str, message: &str) -> Result<Self, InvalidField> {
        let expression = Expression::compile(format!("{field}.expression"), variable, source)?;
        match expression.program.result_type() {
            "bool" | "dyn" => Ok(Self { expression, message: message.to_owned() }),
            other => Err(InvalidField::new(&expression.field, format!("must give a bool, not {other}"))),
        }
    }

    pub fn enforce(&self, input: &Value) -> Result<(), Refusal> {
        if self.expression.evaluate(input)? != true {
            return Err(Refusal::RuleFailed { field: self.expression.field.clone(), message: self.message.clone() });
        }
        Ok(())
    }
}
