//! One kind's cases. Creates are dry runs. Then a few objects are stored in turn, and updated by dry runs.

use keelson_model::ValueExt;
use keelson_model::table::{self, ApiResource};
use serde_json::{Value, json};

use super::compare::{self, Report, UID, normalized};
use super::mutate::Mutator;
use super::servers::{Answer, Pair};
use super::values::Values;
use super::{Run, is_exact};
use crate::harness::wait_for;

/// A server would dial the address in a stored object of these kinds, so they are sent only as dry runs.
const DIALING: [&str; 3] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations", "apiservices"];
/// Groups and plurals whose stored objects would affect other users of a shared server.
const FAR_REACHING: [&str; 4] =
    ["admissionregistration.k8s.io", "flowcontrol.apiserver.k8s.io", "servicecidrs", "priorityclasses"];
const DRY_RUN: &str = "?dryRun=All";
/// Cases in one round, for a kind with fewer fields than that.
const MIN_CASES: usize = 80;
const MIN_EXACT_CASES: usize = 500;
/// Updates of one stored object.
const UPDATES: usize = 40;

/// The state of the comparison of one kind.
pub struct Trial<'a> {
    pair: &'a mut Pair,
    resource: &'static ApiResource,
    collection: String,
    mutator: Mutator<'a>,
    report: Report,
}

impl<'a> Trial<'a> {
    /// Runs every case of one kind, in a namespace of its own if the kind has namespaces.
    pub async fn run(
        pair: &'a mut Pair,
        resource: &'static ApiResource,
        values: &'a Values,
        seeds: Vec<Value>,
        run: &Run,
    ) -> Report {
        let Run { seed, rounds, ref unique } = *run;
        let namespace = format!("{unique}-{}", resource.plural);
        let scope = if resource.namespaced {
            format!("/namespaces/{namespace}")
        } else {
            String::new()
        };
        let collection = format!("{}{scope}/{}", resource.root(), resource.plural);
        let mutator = Mutator::new(table::kind(&resource.api_version, &resource.kind).unwrap(), values, seed);
        let minimum = if is_exact(&resource.plural) { MIN_EXACT_CASES } else { MIN_CASES };
        // A pod template's fields are many, and the pods have them all.
        let share = if resource.plural != "pods" && mutator.field_count() > MIN_EXACT_CASES {
            4
        } else {
            1
        };
        let cases = mutator.field_count().max(minimum) / share * rounds as usize;

        let mut trial = Self { pair, resource, collection, mutator, report: Report::default() };
        if trial.pair.ours.get(&trial.collection).await.code != 200 {
            trial.report.fail("we do not serve it".to_owned());
            return trial.report;
        }

        let namespace = json!({"metadata": {"name": namespace}});
        if resource.namespaced {
            let account = json!({"metadata": {"name": "default"}, "automountServiceAccountToken": false});
            trial.pair.send("POST", "/api/v1/namespaces", [&namespace; 2]).await;
            trial.pair.send("POST", &format!("/api/v1{scope}/serviceaccounts"), [&account; 2]).await;
        }

        // Three fifths of the cases are creates, and the rest are updates.
        let accepted = trial.create(&seeds, cases * 3 / 5).await;
        let is_far_reaching = FAR_REACHING.iter().any(|name| *name == resource.plural || *name == resource.group());
        let must_not_be_stored = DIALING.contains(&&*resource.plural) || (trial.pair.shared && is_far_reaching);
        if !must_not_be_stored {
            for turn in 0..(cases * 2 / 5 / UPDATES).max(seeds.len()) {
                // Outside a namespace only seeds are stored: they are known to do no harm.
                let is_seed_turn = turn < seeds.len();
                let object = match trial.mutator.random.choice(&accepted) {
                    Some(mutant) if resource.namespaced && !is_seed_turn => mutant,
                    _ => &seeds[turn % seeds.len()],
                };
                trial.update(object, is_seed_turn).await;
            }
        }
        if resource.plural == "services" && !trial.pair.shared {
            for _ in 0..cases / 5 {
                let parent = trial.mutator.random.choice(&accepted).unwrap_or(&seeds[0]);
                trial.allocate(parent).await;
            }
        }

        if resource.namespaced {
            trial.remove(&format!("/api/v1{scope}/serviceaccounts/default")).await;
            trial.remove(&format!("/api/v1{scope}")).await;
        }
        trial.report
    }

    fn record(&mut self, verb: &str, answers: &[Answer; 2], parent: &Value, sent: &Value) {
        self.report.add(&self.resource.plural, answers, || compare::describe(verb, parent, sent));
    }

    /// Gives the mutants that both accepted. They are parents of later ones, which thereby get further from the seeds.
    async fn create(&mut self, seeds: &[Value], cases: usize) -> Vec<Value> {
        let path = format!("{}{DRY_RUN}", self.collection);
        let mut accepted = Vec::<Value>::new();
        for case in 0..seeds.len() + cases {
            let random = &mut self.mutator.random;
            let parent = match random.choice(&accepted) {
                Some(mutant) if random.bool() => mutant,
                _ => &seeds[case % seeds.len()],
            };
            let object = seeds.get(case).cloned().unwrap_or_else(|| self.mutator.mutant(parent, false));
            let answers = self.pair.send("POST", &path, [&object; 2]).await;
            let Some(seed) = seeds.iter().find(|seed| seed["metadata"]["name"] == parent["metadata"]["name"]) else {
                continue;
            };
            self.record("create", &answers, if case < seeds.len() { &object } else { seed }, &object);
            if case < seeds.len() && answers[0].code != 201 {
                self.report.fail(format!("upstream refuses a seed: {}", answers[0].body["message"]));
            }
            let named = object["metadata"]["name"] == seed["metadata"]["name"];
            if case >= seeds.len() && named && answers[0].code == 201 && compare::differences(&answers).is_empty() {
                accepted.push(object);
            }
        }
        accepted
    }

    /// Stores `object` in both servers, compares dry runs of updates to it and its subresources, and removes it.
    async fn update(&mut self, object: &Value, is_seed: bool) {
        let path = format!("{}/{}", self.collection, object["metadata"]["name"].text());
        if is_seed {
            let answers = self.pair.send("PUT", &format!("{path}{DRY_RUN}"), [object; 2]).await;
            self.record("PUT of a missing object", &answers, object, object);
        }
        if self.store(&path, object).await {
            if is_seed {
                self.compare_table_and_plain_verbs(&path, object).await;
            }
            let belongs = |other: &&'static ApiResource| {
                other.api_version == self.resource.api_version && other.kind == self.resource.kind
            };
            let parts = table::resources()
                .iter()
                .filter(belongs)
                .filter(|other| other.facts.list("verbs").any(|verb| verb == "update"));
            let parts: Vec<_> = parts.filter_map(|other| other.plural.strip_prefix(&self.resource.plural)).collect();
            let mut stored = self.pair.send("GET", &path, [&Value::Null; 2]).await;
            if is_seed {
                for part in &parts {
                    let parent = normalized(&stored[0].body);
                    let mut renamed = parent.clone();
                    renamed["metadata"].set("generateName", "Not_a_DNS_name");
                    let answers = self.put(&format!("{path}{part}{DRY_RUN}"), &renamed, &stored).await;
                    self.record(&format!("update{part}"), &answers, &parent, &renamed);
                }
            }
            for _ in 0..UPDATES {
                let random = &mut self.mutator.random;
                // At least a third of the updates go to the object itself.
                let part = match random.choice(&parts) {
                    Some(part) if random.u8(..3) > 0 => *part,
                    _ => "",
                };
                // Clients send back what they read, or their own manifest again.
                let parent = if part.is_empty() && random.u8(..4) == 0 {
                    object.clone()
                } else {
                    normalized(&stored[0].body)
                };
                let mutant = self.mutator.mutant(&parent, matches!(part, "/status" | "/approval"));
                let mut answers = self.put(&format!("{path}{part}{DRY_RUN}"), &mutant, &stored).await;
                if answers.iter().any(|answer| answer.code == 409) {
                    stored = self.pair.send("GET", &path, [&Value::Null; 2]).await;
                    answers = self.put(&format!("{path}{part}{DRY_RUN}"), &mutant, &stored).await;
                }
                self.record(&format!("update{part}"), &answers, &parent, &mutant);
            }
        }
        self.remove(&path).await;
    }

    /// A dry run does not check that a Service's addresses and ports are free and in range, so these writes are real.
    /// What each server then chooses is random, which leaves the refusals to compare.
    async fn allocate(&mut self, parent: &Value) {
        let path = format!("{}/{}", self.collection, parent["metadata"]["name"].text());
        let mut mutant = self.mutator.mutant(parent, false);
        mutant.set("metadata", parent["metadata"].clone());
        let (verb, answers) = if self.mutator.random.bool() && self.store(&path, parent).await {
            ("real update", self.pair.send("PUT", &path, [&mutant; 2]).await)
        } else {
            self.remove(&path).await;
            ("real create", self.pair.send("POST", &self.collection, [&mutant; 2]).await)
        };
        if answers.iter().any(|answer| answer.code >= 300) {
            self.record(verb, &answers, parent, &mutant);
        }
        self.remove(&path).await;
    }

    /// Stores an object in both, with its status if it has one. Says whether they then hold the same.
    async fn store(&mut self, path: &str, object: &Value) -> bool {
        let theirs = self.pair.upstream.send("POST", &self.collection, object).await;
        let mut same = object.clone();
        if self.resource.plural == "services" && theirs.code == 201 {
            // We are asked for the addresses and ports that upstream chose.
            same.set("spec", theirs.body["spec"].clone());
        }
        let mut answers = [theirs, self.pair.ours.send("POST", &self.collection, &same).await];
        self.record("create for good", &answers, object, object);
        if answers.iter().any(|answer| answer.code != 201) {
            return false;
        }
        // The servers themselves write the status of these, a moment later.
        if let Some((_, last_condition)) = [("customresourcedefinitions", "Established"), ("flowschemas", "Dangling")]
            .iter()
            .find(|(plural, _)| *plural == self.resource.plural)
        {
            for server in [&mut self.pair.upstream, &mut self.pair.ours] {
                let is_last =
                    |condition: &Value| condition["type"] == *last_condition && condition["reason"] != "Installing";
                let settled = async || {
                    server.get(path).await.body["status"]["conditions"].items().iter().any(is_last).then_some(())
                };
                wait_for("the object's status", settled).await;
            }
        } else if !object["status"].is_null() {
            let mut with_status = normalized(&answers[0].body);
            with_status.set("status", object["status"].clone());
            answers = self.put(&format!("{path}/status"), &with_status, &answers).await;
            self.record("update/status for good", &answers, object, object);
        }
        compare::differences(&answers).is_empty()
    }

    /// Sends each server the object with that server's own version and UID.
    async fn put(&mut self, path: &str, object: &Value, stored: &[Answer; 2]) -> [Answer; 2] {
        let own = stored.each_ref().map(|stored| {
            let mut object = object.clone();
            let metadata = &stored.body["metadata"];
            compare::visit_strings(&mut object, &mut |text| *text = text.replace(UID, metadata["uid"].text()));
            object["metadata"].set("resourceVersion", metadata["resourceVersion"].clone());
            object
        });
        self.pair.send("PUT", path, own.each_ref()).await
    }

    /// What does not depend on the object's fields: its row, an update with no version, and the answer to a delete.
    async fn compare_table_and_plain_verbs(&mut self, path: &str, seed: &Value) {
        let mut tables = self.pair.send("TABLE", path, [&Value::Null; 2]).await;
        for table in &mut tables {
            let uid = table.body["rows"][0]["object"]["metadata"]["uid"].as_str().unwrap_or(UID).to_owned();
            compare::visit_strings(&mut table.body, &mut |text| *text = text.replace(&uid, UID));
            let cells = table.body["columnDefinitions"].items().iter().zip(table.body["rows"][0]["cells"].items());
            let cell = |(column, cell): (&Value, &Value)| {
                let is_age = cell.text().strip_suffix('s').is_some_and(|seconds| seconds.parse::<u8>().is_ok());
                let cell = if is_age { &Value::Null } else { cell };
                json!([column["name"], column["type"], column["format"], column["priority"], cell])
            };
            table.body = json!({"metadata": {}, "columns": cells.map(cell).collect::<Vec<_>>()});
        }
        self.record("Table", &tables, seed, seed);
        for (method, body) in [("PUT", seed), ("DELETE", &Value::Null)] {
            let answers = self.pair.send(method, &format!("{path}{DRY_RUN}"), [body; 2]).await;
            self.record(&format!("plain {method}"), &answers, seed, seed);
        }
    }

    /// Deletes an object from both servers. It clears the finalizers too, since neither server runs the controllers.
    async fn remove(&mut self, path: &str) {
        let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
        for server in [&mut self.pair.upstream, &mut self.pair.ours] {
            server.send("DELETE", path, &options).await;
            let gone = async || {
                let mut left = server.send("PATCH", path, &json!({"metadata": {"finalizers": null}})).await;
                if left.body["kind"] == "Namespace" {
                    left.body.take_field("spec");
                    server.send("PUT", &format!("{path}/finalize"), &left.body).await;
                }
                (server.send("DELETE", path, &options).await.code == 404).then_some(())
            };
            wait_for(&format!("{path} to go"), gone).await;
        }
    }
}
