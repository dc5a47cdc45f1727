//! No expression can take unbounded time, memory or stack.

use std::sync::Arc;

use serde_json::json;

use super::{Evaluation, run, sample};
use crate::syntax::MAX_DEPTH;
use crate::{Bindings, Environment, EvaluationError, Type};

fn dynamic() -> Environment {
    Environment::new().with_variable("self", Type::dynamic())
}

#[test]
fn cost_follows_the_data() {
    let numbers = json!(vec![1; 1000]);
    assert_eq!(run(&dynamic(), "self.all(a, a > 0)", &numbers), Evaluation { result: Ok(json!(true)), cost: 5002 });
    for (source, cost) in [("self.exists(a, a == 1)", 11), ("{'k': self[0]}.k", 34), ("true ? self[0] : 0", 1)] {
        assert_eq!(run(&dynamic(), source, &numbers).cost, cost, "{source}");
    }
    assert_eq!(
        run(&dynamic(), "self.all(a, self.all(b, a == b)) || true", &numbers).result,
        Err(EvaluationError::CostLimit)
    );
}

#[test]
fn work_that_upstream_prices_low_is_still_bounded() {
    let doubled = |step: &str, end: &str| format!("[self]{}{end}", format!(".map(a, {step})").repeat(60));
    let sources = [doubled("a + a", ""), doubled("[a, a]", ""), doubled("{1: a, 2: a}", ".all(a, a == a)")];
    for source in sources {
        assert_eq!(run(&dynamic(), &source, &json!([1])).result, Err(EvaluationError::CostLimit), "{source}");
    }
    assert_eq!(
        run(&dynamic(), "self.replace('', self)", &json!("a".repeat(100_000))).result,
        Err(EvaluationError::CostLimit)
    );
}

#[test]
fn the_deepest_expressions_fit_on_a_small_stack() {
    let shapes = [
        ("(", ")"),
        ("[", "]"),
        ("{1: ", "}"),
        ("dyn(", ")"),
        ("self.map(a, ", ")"),
        ("self.all(a, ", ")"),
        ("", " + self"),
        ("", "[?0]"),
        ("false ? self : ", ""),
        ("self[", "]"),
        ("Object{a: ", "}"),
    ];
    let run_all = move || {
        for (before, after) in shapes {
            let nested = |depth| format!("{}self{}", before.repeat(depth), after.repeat(depth));
            let environment = dynamic().with_mutations();
            assert_ne!(run(&environment, &nested(MAX_DEPTH - 1), &json!([0])).result, Err(EvaluationError::CostLimit));
            assert!(environment.compile(&nested(MAX_DEPTH + 1)).unwrap_err().to_string().contains("recursion limit"));
        }
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(run_all).unwrap().join().unwrap();
}

#[test]
fn a_chain_of_variables_counts_as_depth() {
    let mut environment = dynamic();
    environment.define("v", environment.compile("1").map(Arc::new));
    for _ in 1..MAX_DEPTH / 2 {
        environment.define("v", Ok(Arc::new(environment.compile("variables.v").unwrap())));
    }
    assert!(environment.compile("variables.v").unwrap_err().to_string().contains("recursion limit"));
}

#[test]
fn damaged_expressions_are_refused_or_run() {
    let (environment, value) = sample();
    let mut ran = 0;
    for line in include_str!("expressions.txt").lines() {
        // The outcome and the cost take up the first 17 columns.
        let source = &line[17..];
        for (cut, removed) in source.char_indices().step_by(7) {
            let before = &source[..cut];
            let after = &source[cut + removed.len_utf8()..];
            for damaged in [before.to_owned(), format!("{before}{after}"), format!("{before}é{after}")] {
                if let Ok(program) = environment.compile(&damaged) {
                    ran += usize::from(program.evaluate(&Bindings::new().bind("self", &value), &mut 100_000).is_ok());
                }
            }
        }
    }
    assert!(ran > 100, "{ran}");
}
