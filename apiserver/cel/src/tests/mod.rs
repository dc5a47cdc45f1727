//! Expressions, from text to result.

mod limits;
mod messages;
mod policies;

use serde_json::{Value, json};

use crate::{Bindings, Environment, EvaluationError, REQUEST_BUDGET, Type};

fn sample() -> (Environment, Value) {
    let mut sample: Value = serde_json::from_str(include_str!("sample.json")).unwrap();
    let declared = Type::from_schema(&sample["schema"], false).unwrap();
    (Environment::new().with_variable("self", declared), sample["value"].take())
}

/// The result on `self`, and what it cost.
fn run(environment: &Environment, source: &str, value: &Value) -> (Result<Value, EvaluationError>, u64) {
    let program = environment.compile(source).unwrap_or_else(|error| panic!("{error}"));
    let mut budget = REQUEST_BUDGET;
    let result = program.evaluate(&Bindings::new().bind("self", value), &mut budget);
    (result, REQUEST_BUDGET - budget)
}

/// Each line holds what kube-apiserver 1.34 made of a rule on the sample: its outcome, and its estimated cost.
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
        let result = run(&environment, source, &value).0;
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
fn mistakes_are_named_and_placed() {
    let refusal = |source| sample().0.compile(source).unwrap_err().0;
    assert_eq!(refusal("true &&\nself.x1"), "ERROR: <input>:2:5: undefined field 'x1'\n | self.x1\n | ....^");
    assert!(refusal("self.n == 'a'").contains("found no matching overload for '_==_' applied to '(int, string)'"));
    assert!(refusal("other").contains("undeclared reference to 'other'"));
    assert!(refusal("Object{}").contains("undeclared reference to 'Object'"));
    assert!(refusal("[1, 'a']").contains("expected type 'int' but found 'string'"));
}

#[test]
fn stored_expressions_have_the_newest_list_functions() {
    let (environment, value) = sample();
    let source = "[self.ints.sort(), self.ints.sortBy(a, -a), self.ints.slice(1, 3), self.ints.reverse(), \
        lists.range(2), [[1], [1, 2]].flatten().distinct()]";
    let expected = json!([[1, 2, 3], [3, 2, 1], [1, 2], [2, 1, 3], [0, 1], [1, 2]]);
    assert_eq!(run(&environment.for_stored_expressions(), source, &value).0, Ok(expected));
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
    assert!(environment.compile(source).unwrap_err().0.contains("undeclared reference to 'cel'"));
    assert_eq!(run(&environment.with_cel_bind(), source, &value).0, Ok(json!("webweb")));
}
