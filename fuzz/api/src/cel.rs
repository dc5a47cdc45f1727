//! An expression, compiled and evaluated on a sample: once typed by its schema, and once untyped.

use std::sync::LazyLock;

use keelson_cel::{Bindings, Environment, Type};
use serde_json::Value;

/// Small, so that an evaluation which escapes its budget shows as a timeout or as running out of memory.
const BUDGET: u64 = 20_000;

static SAMPLE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../apiserver/cel/src/tests/sample.json")).unwrap());
static ENVIRONMENTS: LazyLock<[Environment; 2]> = LazyLock::new(|| {
    let typed = Environment::new().with_variable("self", Type::from_schema(&SAMPLE["schema"], false).unwrap());
    [typed, Environment::new().with_variable("self", Type::dynamic()).for_stored_expressions().with_mutations().with_cel_bind()]
});

pub fn seeds() -> Vec<Vec<u8>> {
    let lines = include_str!("../../../apiserver/cel/src/tests/expressions.txt").lines();
    let sources = lines.filter(|line| !line.starts_with("refused"));
    let sources = sources.filter_map(|line| Some(line.split_once(' ')?.1.trim_start().split_once(' ')?.1));
    let newest = [
        "self.ints.sortBy(a, -a) + self.ints.slice(1, 3).reverse() + lists.range(2) + [[1]].flatten().distinct()",
        "cel.bind(a, Object{spec: Object.spec{n: 1}}, [JSONPatch{op: 'add', path: jsonpatch.escapeKey('/'), value: a}])",
    ];
    sources.chain(newest).map(Into::into).collect()
}

pub fn run(input: &[u8]) -> bool {
    let Ok(source) = str::from_utf8(input) else { return false };
    let mut compiled = false;
    for program in ENVIRONMENTS.iter().filter_map(|environment| environment.compile(source).ok()) {
        let mut budget = BUDGET;
        _ = program.evaluate(&Bindings::new().bind("self", &SAMPLE["value"]), &mut budget);
        assert!(budget <= BUDGET);
        compiled = true;
    }
    compiled
}
