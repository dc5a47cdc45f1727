//! One kind's cases. Creates are dry runs. Then a few objects are stored in turn, and updated by dry runs.

use keelson_model::ValueExt;
use keelson_model::table::{self, ApiResource};
use serde_json::{Value, json};

use super::compare::{self, Report, UID, steady};
use super::is_exact;
use super::mutate::Mutator;
use super::servers::{Answer, Pair};
use super::values::Values;
use crate::harness::until;

/// A server would dial the address in a stored one, so these go only as dry runs.
const DIALING: [&str; 3] = ["mutatingwebhookconfigurations", "validatingwebhookconfigurations", "apiservices"];
/// A stored one bears on other people's requests.
const FAR_REACHING: [&str; 4] =
    ["admissionregistration.k8s.io", "flowcontrol.apiserver.k8s.io", "servicecidrs", "priorityclasses"];
const DRY: &str = "?dryRun=All";
/// Cases in one round, for a kind with fewer fields than that.
const MIN_CASES: usize = 80;
const MIN_EXACT_CASES: usize = 500;
/// Updates of one stored object.
const UPDATES: usize = 40;

pub struct Trial<'a> {
    pair: &'a mut Pair,
    names: &'static ApiResource,
    collection: String,
    mutator: Mutator<'a>,
    report: Report,
}

impl<'a> Trial<'a> {
    pub async fn run(
        pair: &'a mut Pair,
        names: &'static ApiResource,
        values: &'a Values,
        seeds: Vec<Value>,
        (seed, rounds): (u64, u64),
        unique: &str,
    ) -> Report {
        let namespace = format!("{unique}-{}", names.plural);
        let scope = if names.namespaced {
            format!("/namespaces/{namespace}")
        } else {
            String::new()
        };
        let collection = format!("{}{scope}/{}", names.root(), names.plural);
        let mutator = Mutator::new(table::kind(&names.api_version, &names.kind).unwrap(), values, seed);
        let least = if is_exact(&names.plural) { MIN_EXACT_CASES } else { MIN_CASES };
        // A pod template's fields are many, and the pods have them all.
        let share = if names.plural != "pods" && mutator.field_count() > MIN_EXACT_CASES {
            4
        } else {
            1
        };
        let cases = mutator.field_count().max(least) / share * rounds as usize;
        let mut trial = Self { pair, names, collection, mutator, report: Report::default() };
        if trial.pair.ours.get(&trial.collection).await.code != 200 {
            trial.report.fail("we do not serve it".to_owned());
            return trial.report;
        }
        let namespace = json!({"metadata": {"name": namespace}});
        if names.namespaced {
            let account = json!({"metadata": {"name": "default"}, "automountServiceAccountToken": false});
            trial.pair.send("POST", "/api/v1/namespaces", [&namespace; 2]).await;
            trial.pair.send("POST", &format!("/api/v1{scope}/serviceaccounts"), [&account; 2]).await;
        }
        let accepted = trial.create(&seeds, cases * 3 / 5).await;
        let is_far_reaching = FAR_REACHING.iter().any(|name| *name == names.plural || *name == names.group());
        if !(DIALING.contains(&&*names.plural) || trial.pair.shared && is_far_reaching) {
            for turn in 0..(cases * 2 / 5 / UPDATES).max(seeds.len()) {
                // Outside a namespace only seeds are stored: they are known to do no harm.
                let mutant = trial.mutator.random.choice(&accepted).filter(|_| names.namespaced && turn >= seeds.len());
                trial.update(mutant.unwrap_or(&seeds[turn % seeds.len()]), turn < seeds.len()).await;
            }
        }
        if names.plural == "services" && !trial.pair.shared {
            for _ in 0..cases / 5 {
                let parent = trial.mutator.random.choice(&accepted).unwrap_or(&seeds[0]);
                trial.allocate(parent).await;
            }
        }
        if names.namespaced {
            trial.remove(&format!("/api/v1{scope}/serviceaccounts/default")).await;
            trial.remove(&format!("/api/v1{scope}")).await;
        }
        trial.report
    }

    fn judge(&mut self, verb: &str, answers: &[Answer; 2], parent: &Value, sent: &Value) {
        self.report.add(&self.names.plural, answers, || compare::describe(verb, parent, sent));
    }

    /// Gives the mutants that both accepted. They are parents of later ones, which thereby get further from the seeds.
    async fn create(&mut self, seeds: &[Value], cases: usize) -> Vec<Value> {
        let path = format!("{}{DRY}", self.collection);
        let mut accepted = Vec::<Value>::new();
        for case in 0..seeds.len() + cases {
            let random = &mut self.mutator.random;
            let parent = random.choice(&accepted).filter(|_| random.bool()).unwrap_or(&seeds[case % seeds.len()]);
            let object = seeds.get(case).cloned().unwrap_or_else(|| self.mutator.mutant(parent, false));
            let answers = self.pair.send("POST", &path, [&object; 2]).await;
            let Some(seed) = seeds.iter().find(|seed| seed["metadata"]["name"] == parent["metadata"]["name"]) else {
                continue;
            };
            self.judge("create", &answers, if case < seeds.len() { &object } else { seed }, &object);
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

    async fn update(&mut self, object: &Value, is_seed: bool) {
        let path = format!("{}/{}", self.collection, object["metadata"]["name"].text());
        if is_seed {
            let answers = self.pair.send("PUT", &format!("{path}{DRY}"), [object; 2]).await;
            self.judge("PUT of a missing object", &answers, object, object);
        }
        if self.store(&path, object).await {
            if is_seed {
                self.look(&path, object).await;
            }
            let belongs = |other: &&'static ApiResource| {
                other.api_version == self.names.api_version && other.kind == self.names.kind
            };
            let parts = table::resources()
                .iter()
                .filter(belongs)
                .filter(|other| other.facts.list("verbs").any(|verb| verb == "update"));
            let parts: Vec<_> = parts.filter_map(|other| other.plural.strip_prefix(&self.names.plural)).collect();
            let mut stored = self.pair.send("GET", &path, [&Value::Null; 2]).await;
            if is_seed {
                for part in &parts {
                    let parent = steady(&stored[0].body);
                    let mut renamed = parent.clone();
                    renamed["metadata"].set("generateName", "Not_a_DNS_name");
                    let answers = self.put(&format!("{path}{part}{DRY}"), &renamed, &stored).await;
                    self.judge(&format!("update{part}"), &answers, &parent, &renamed);
                }
            }
            for _ in 0..UPDATES {
                let random = &mut self.mutator.random;
                let part = random.choice(&parts).filter(|_| random.u8(..3) > 0).copied().unwrap_or_default();
                // Clients send back what they read, or their own manifest again.
                let parent = if part.is_empty() && random.u8(..4) == 0 {
                    object.clone()
                } else {
                    steady(&stored[0].body)
                };
                let mutant = self.mutator.mutant(&parent, matches!(part, "/status" | "/approval"));
                let mut answers = self.put(&format!("{path}{part}{DRY}"), &mutant, &stored).await;
                if answers.iter().any(|answer| answer.code == 409) {
                    stored = self.pair.send("GET", &path, [&Value::Null; 2]).await;
                    answers = self.put(&format!("{path}{part}{DRY}"), &mutant, &stored).await;
                }
                self.judge(&format!("update{part}"), &answers, &parent, &mutant);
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
            self.judge(verb, &answers, parent, &mutant);
        }
        self.remove(&path).await;
    }

    /// Stores an object in both, with its status if it has one. Says whether they then hold the same.
    async fn store(&mut self, path: &str, object: &Value) -> bool {
        let theirs = self.pair.upstream.send("POST", &self.collection, object).await;
        let mut same = object.clone();
        if self.names.plural == "services" && theirs.code == 201 {
            // We are asked for the addresses and ports that upstream chose.
            same.set("spec", theirs.body["spec"].clone());
        }
        let mut answers = [theirs, self.pair.ours.send("POST", &self.collection, &same).await];
        self.judge("create for good", &answers, object, object);
        if answers.iter().any(|answer| answer.code != 201) {
            return false;
        }
        // The servers themselves write the status of these, a moment later.
        if let Some(last) = [("customresourcedefinitions", "Established"), ("flowschemas", "Dangling")]
            .iter()
            .find(|kind| kind.0 == self.names.plural)
        {
            for server in [&mut self.pair.upstream, &mut self.pair.ours] {
                let is_last = |condition: &Value| condition["type"] == last.1 && condition["reason"] != "Installing";
                let settled = async || {
                    server.get(path).await.body["status"]["conditions"].items().iter().any(is_last).then_some(())
                };
                until("the object's status", settled).await;
            }
        } else if !object["status"].is_null() {
            let mut with_status = steady(&answers[0].body);
            with_status.set("status", object["status"].clone());
            answers = self.put(&format!("{path}/status"), &with_status, &answers).await;
            self.judge("update/status for good", &answers, object, object);
        }
        compare::differences(&answers).is_empty()
    }

    /// Sends each server the object with that server's own version and UID.
    async fn put(&mut self, path: &str, object: &Value, stored: &[Answer; 2]) -> [Answer; 2] {
        let own = stored.each_ref().map(|stored| {
            let mut object = object.clone();
            let metadata = &stored.body["metadata"];
            compare::each_text(&mut object, &mut |text| *text = text.replace(UID, metadata["uid"].text()));
            object["metadata"].set("resourceVersion", metadata["resourceVersion"].clone());
            object
        });
        self.pair.send("PUT", path, own.each_ref()).await
    }

    /// What does not depend on the object's fields: its row, an update with no version, and the answer to a delete.
    async fn look(&mut self, path: &str, seed: &Value) {
        let mut tables = self.pair.send("TABLE", path, [&Value::Null; 2]).await;
        for table in &mut tables {
            let uid = table.body["rows"][0]["object"]["metadata"]["uid"].as_str().unwrap_or(UID).to_owned();
            compare::each_text(&mut table.body, &mut |text| *text = text.replace(&uid, UID));
            let cells = table.body["columnDefinitions"].items().iter().zip(table.body["rows"][0]["cells"].items());
            let cell = |(column, cell): (&Value, &Value)| {
                let is_age = cell.text().strip_suffix('s').is_some_and(|seconds| seconds.parse::<u8>().is_ok());
                json!([
                    column["name"],
                    column["type"],
                    column["format"],
                    column["priority"],
                    Some(cell).filter(|_| !is_age)
                ])
            };
            table.body = json!({"metadata": {}, "columns": cells.map(cell).collect::<Vec<_>>()});
        }
        self.judge("Table", &tables, seed, seed);
        for (method, body) in [("PUT", seed), ("DELETE", &Value::Null)] {
            let answers = self.pair.send(method, &format!("{path}{DRY}"), [body; 2]).await;
            self.judge(&format!("plain {method}"), &answers, seed, seed);
        }
    }

    /// Does the work of the controllers, which neither server has.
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
            until(&format!("{path} to go"), gone).await;
        }
    }
}
