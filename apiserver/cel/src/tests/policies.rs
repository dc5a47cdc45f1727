//! What admission policies add: variables, the authorizer, and literals of objects.

use std::sync::Arc;

use serde_json::json;

use super::run;
use crate::{AccessCheck, Bindings, Decision, Environment, EvaluationError, Type};

#[test]
fn variables_are_evaluated_when_read_and_only_once() {
    let mut environment = Environment::new().with_variable("self", Type::dynamic());
    for (name, source) in [("sum", "self.sum()"), ("fails", "self.absent"), ("broken", "(")] {
        environment.define(name, environment.compile(source).map(Arc::new));
    }
    let sum = environment.compile("variables.sum").unwrap();
    let value = json!(vec![1; 100]);
    let bindings = Bindings::new().bind("self", &value);
    let mut budget = 1000;
    for remaining in [897, 895] {
        assert_eq!((sum.evaluate(&bindings, &mut budget), budget), (Ok(json!(100)), remaining));
    }
    let failure = |source| run(&environment, source, &value).result.unwrap_err().to_string();
    assert!(failure("variables.fails").starts_with("composited variable \"fails\" fails to evaluate"));
    assert!(failure("variables.broken").starts_with("composited variable \"broken\" fails to compile"));
    assert!(
        environment
            .compile("variables.other")
            .unwrap_err()
            .to_string()
            .contains("undefined field 'other'")
    );
}

#[test]
fn an_undecided_check_stops_the_evaluation_and_costs_nothing() {
    let source = "authorizer.requestResource.subresource('scale').labelSelector('a=b').check('get').allowed() || true";
    let program = Environment::new().with_authorizer().compile(source).unwrap();
    let request = AccessCheck { resource: "pods".into(), ..AccessCheck::default() };
    let expected_check = AccessCheck {
        verb: "get".into(),
        subresource: "scale".into(),
        label_selector: "a=b".into(),
        ..request.clone()
    };
    let mut budget = 400_000;
    let undecided = program.evaluate(&Bindings::new().with_authorizer(&|_| None, &request), &mut budget);
    assert_eq!((undecided, budget), (Err(EvaluationError::Undecided(Box::new(expected_check))), 400_000));
    let bindings = Bindings::new().with_authorizer(&|_| Some(Decision::default()), &request);
    assert_eq!(program.evaluate(&bindings, &mut budget), Ok(json!(true)));
    assert_eq!(program.evaluate(&bindings, &mut budget), Err(EvaluationError::OutOfBudget));
}

#[test]
fn mutations_become_json() {
    let environment = Environment::new().with_variable("self", Type::dynamic()).with_mutations();
    let object =
        "Object{spec: Object.spec{replicas: self.n + 1, ?paused: self.?paused, ports: [Object.spec.ports{port: 80}]}}";
    let patch = "[JSONPatch{op: 'add', path: '/' + jsonpatch.escapeKey('a/~'), value: {'k': 'v'}}]";
    let evaluate_to_json = |source| run(&environment, source, &json!({"n": 1})).result.unwrap();
    assert_eq!(evaluate_to_json(object), json!({"spec": {"replicas": 2, "ports": [{"port": 80}]}}));
    assert_eq!(evaluate_to_json(patch), json!([{"op": "add", "path": "/a~1~0", "value": {"k": "v"}}]));
    assert_eq!(environment.compile(object).unwrap().result_type(), "Object");
    assert_eq!(environment.compile(patch).unwrap().result_type(), "list(JSONPatch)");
    assert!(environment.compile("JSONPatch{other: 1}").is_err());
}
