//! Custom objects, against one definition that uses most of what a schema can say.

use fastrand::Rng;
use keelson_model::{ValueExt, text};
use serde_json::{Value, json};

use super::Run;
use super::compare::{self, Report};
use super::servers::Pair;
use crate::harness::wait_until;
use crate::objects::DEFINITIONS;

const CASES: u64 = 600;

/// Defines the kind in both servers, and compares dry runs of creates and updates of its objects.
pub async fn run(pair: &mut Pair, run: &Run) -> Report {
    let Run { seed, rounds, ref unique } = *run;
    let file = include_str!("seeds/custom.yaml").replace("UNIQUE", unique);
    let file = text::from_yaml(file.as_bytes()).unwrap().value;
    let definition = &file["definition"];
    let object = &file["object"];
    let collection = format!("/apis/{}/gadgets", object["apiVersion"].text());

    let mut stored = Vec::new();
    for server in [&mut pair.upstream, &mut pair.ours] {
        let answer = server.send("POST", DEFINITIONS, definition).await;
        assert_eq!(answer.code, 201, "{}", answer.body);
        wait_until("the definition to be served", async || server.get(&collection).await.code == 200).await;
        let answer = server.send("POST", &collection, object).await;
        assert_eq!(answer.code, 201, "{}", answer.body);
        stored.push(answer.body);
    }

    let mut random = Rng::with_seed(seed);
    let mut report = Report::default();
    for _ in 0..CASES * rounds {
        let (method, path, part) = random
            .choice([("POST", "", "spec"), ("PUT", "/one", "spec"), ("PUT", "/one/status", "status")])
            .unwrap();
        let mut mutant = object.clone();
        for _ in 0..random.u8(1..3) {
            change(&mut mutant[part], file["values"].items(), &mut random);
        }
        let bodies = [&stored[0], &stored[1]].map(|stored| {
            let mut body = mutant.clone();
            let version = &stored["metadata"]["resourceVersion"];
            let replaces = json!({"name": "one", "resourceVersion": version});
            body["metadata"] = if method == "PUT" { replaces } else { json!({"name": "two"}) };
            body
        });
        let answers = pair.send(method, &format!("{collection}{path}?dryRun=All"), bodies.each_ref()).await;
        report.add("gadgets", &answers, || compare::describe(&format!("{method} {path}"), object, &mutant));
    }

    let path = format!("{DEFINITIONS}/{}", definition["metadata"]["name"].text());
    pair.send("DELETE", &path, [&Value::Null; 2]).await;
    report
}

/// Replaces, drops, adds or repeats one part of `value`, at any depth.
fn change(value: &mut Value, values: &[Value], random: &mut Rng) {
    let other = random.choice(values).unwrap().clone();
    match (random.u8(..10), value) {
        (0, Value::Object(fields)) => drop(fields.insert("extra".into(), other)),
        (1, Value::Object(fields)) if !fields.is_empty() => {
            let key = fields.keys().nth(random.usize(..fields.len())).unwrap().clone();
            fields.remove(&key);
        }
        (3.., Value::Object(fields)) if !fields.is_empty() => {
            change(random.choice(fields.values_mut()).unwrap(), values, random);
        }
        (0, Value::Array(items)) => items.push(other),
        (1, Value::Array(items)) => items.extend(items.first().cloned()),
        (3.., Value::Array(items)) if !items.is_empty() => change(random.choice(items).unwrap(), values, random),
        (_, whole) => *whole = other,
    }
}
