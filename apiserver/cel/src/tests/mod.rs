//! Tests that take expressions from their text to their result.

mod limits;
mod messages;
mod policies;

use serde_json::{Value, json};

use crate::{Bindings, Environment, EvaluationError, REQUEST_BUDGET, Type};

/// An environment in which `self` has the schema in `sample.json`, and the value from that file.
fn sample() -> (Environment, Value) {
    let mut sample: Value = serde_json::from_str(include_str!("sample.json")).unwrap();
    let declared = Type::from_schema(&sample["schema"], false).unwrap();
    (Environment::new().with_variable("self", declared), sample["value"].take())
}

/// Evaluates `source` with `value` as `self`.
fn run(environment: &Environment, source: &str, value: &Value) -> Evaluation {
    let program = environment.compile(source).unwrap_or_else(|error| panic!("{error}"));
    let mut budget = REQUEST_BUDGET;
    let result = program.evaluate(&Bindings::new().bind("self", value), &mut budget);
    Evaluation { result, cost: REQUEST_BUDGET - budget }
}

#[derive(Debug, PartialEq)]
struct Evaluation {
    result: Result<Value, EvaluationError>,
    cost: u64,
}

/// The report for an expression that does not compile in the sample's environment.
fn compile_error(source: &str) -> String {
    let (environment, _) = sample();
    environment.compile(source).unwrap_err().to_string()
}

/// Each line of `expressions.txt` has the outcome and the estimated cost that kube-apiserver 1.34 gives for a rule on
/// the sample, and then the rule.
#[test]
fn outcomes_and_estimates_are_those_of_upstream() {
    let (environment, value) = sample();
    for line in include_str!("expressions.txt").lines() {
        let (outcome, rest) = line.split_once(' ').unwrap();
        let (cost, source) = rest.trim_start().split_once(' ').unwrap();
        let Ok(program) = environment.compile(source) else {
            assert_eq!(outcome, "refused", "{source}");
            continue;
        };
        let result = run(&environment, source, &value).result;
        assert_eq!(result.map_or("error".into(), |value| value.to_string()), outcome, "{source}");
        let estimate = if program.max_cost() > 1_000_000_000 {
            "huge".into()
        } else {
            program.max_cost().to_string()
        };
        assert_eq!(estimate, cost, "{source}");
    }
}

#[test]
fn issues_are_reported_with_their_places() {
    assert_eq!(compile_error("true &&\nself.x1"), "ERROR: <input>:2:5: undefined field 'x1'\n | self.x1\n | ....^");
    assert!(
        compile_error("self.n == 'a'").contains("found no matching overload for '_==_' applied to '(int, string)'")
    );
    assert!(compile_error("other").contains("undeclared reference to 'other'"));
    assert!(compile_error("Object{}").contains("undeclared reference to 'Object'"));
    assert!(compile_error("[1, 'a']").contains("expected type 'int' but found 'string'"));
}

#[test]
fn stored_expressions_have_the_newest_list_functions() {
    let (environment, value) = sample();
    let source = "[self.ints.sort(), self.ints.sortBy(a, -a), self.ints.slice(1, 3), self.ints.reverse(), \
        lists.range(2), [[1], [1, 2]].flatten().distinct()]";
    let expected = json!([[1, 2, 3], [3, 2, 1], [1, 2], [2, 1, 3], [0, 1], [1, 2]]);
    assert_eq!(run(&environment.for_stored_expressions(), source, &value).result, Ok(expected));
}

#[test]
fn an_optional_variable_is_empty_until_bound() {
    let environment = Environment::new().with_variable("oldSelf", Type::optional(Type::int()));
    let program = environment.compile("oldSelf.orValue(1)").unwrap();
    let old = json!(2);
    assert_eq!(program.evaluate(&Bindings::new(), &mut 100), Ok(json!(1)));
    assert_eq!(program.evaluate(&Bindings::new().bind("oldSelf", &old), &mut 100), Ok(json!(2)));
    assert!(program.uses("oldSelf") && !program.uses("self"));
}

#[test]
fn a_value_can_be_named_where_that_is_allowed() {
    let (environment, value) = sample();
    let source = "cel.bind(x, self.labels, cel.bind(unused, self.absent, x.app + x.app))";
    assert!(environment.compile(source).unwrap_err().to_string().contains("undeclared reference to 'cel'"));
    assert_eq!(run(&environment.with_cel_bind(), source, &value).result, Ok(json!("webweb")));
}
