//! The input is a CEL expression. It is compiled and evaluated on a sample twice: once with the sample's schema as its
//! type, and once as `dyn` with every optional feature allowed.

use std::sync::LazyLock;

use keelson_cel::{Bindings, Environment, Type};
use serde_json::Value;

/// The budget is small, so that an evaluation that escapes it shows as a timeout or as running out of memory.
const BUDGET: u64 = 20_000;

static SAMPLE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../apiserver/cel/src/tests/sample.json")).unwrap());
static ENVIRONMENTS: LazyLock<[Environment; 2]> = LazyLock::new(|| {
    let typed = Environment::new().with_variable("self", Type::from_schema(&SAMPLE["schema"], false).unwrap());
    let untyped = Environment::new()
        .with_variable("self", Type::dynamic())
        .for_stored_expressions()
        .with_mutations()
        .with_cel_bind();
    [typed, untyped]
});

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let lines = include_str!("../../../apiserver/cel/src/tests/expressions.txt").lines();
    let sources = lines.filter_map(accepted_source);
    let with_optional_features = [
        "self.ints.sortBy(a, -a) + self.ints.slice(1, 3).reverse() + lists.range(2) + [[1]].flatten().distinct()",
        "cel.bind(a, Object{spec: Object.spec{n: 1}}, [JSONPatch{op: 'add', path: jsonpatch.escapeKey('/'), value: a}])",
    ];
    sources.chain(with_optional_features).map(Into::into).collect()
}

/// The expression on a line of `expressions.txt`, unless the line says that it does not compile.
fn accepted_source(line: &str) -> Option<&str> {
    let (outcome, rest) = line.split_once(' ')?;
    let (_cost, source) = rest.trim_start().split_once(' ')?;
    (outcome != "refused").then_some(source)
}

/// Runs one input, and returns whether it was accepted.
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
