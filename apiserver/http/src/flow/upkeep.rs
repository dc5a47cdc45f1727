//! Keeps the default schemas and levels, and says on each schema whether its level exists.

use std::time::Duration;

use futures_util::future::try_join_all;
use http::StatusCode;
use keelson_kinds::flow::defaults::{self, MANDATORY};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::{Entry, Resource};
use serde_json::{Value, json};

use crate::flow::Flow;

const AUTOUPDATE: &str = "apf.kubernetes.io/autoupdate-spec";
const INTERVAL: Duration = Duration::from_secs(60);

impl Flow {
    /// Creates each default that is missing, and resets one that was changed unless it is annotated to be left alone.
    pub async fn bootstrap(&self, registry: &Registry) -> Result<()> {
        let levels = defaults::levels().into_iter().map(|each| (&self.levels, each));
        let all = levels.chain(defaults::schemas().into_iter().map(|each| (&self.schemas, each)));
        try_join_all(all.map(|(resource, (name, spec))| keep_default(registry, resource, name, spec)))
            .await
            .map(drop)
    }

    /// Never ends.
    pub async fn maintain(&self, registry: &Registry) {
        let mut schemas = self.schemas.cache.changes();
        let mut levels = self.levels.cache.changes();
        let mut rounds = tokio::time::interval_at(tokio::time::Instant::now() + INTERVAL, INTERVAL);
        loop {
            let all = self.schemas.all_readable("");
            let mut outcome = try_join_all(all.iter().map(|schema| self.report(registry, schema))).await.map(drop);
            tokio::select! {
                _ = schemas.changed() => {}
                _ = levels.changed() => {}
                _ = rounds.tick() => outcome = outcome.and(self.bootstrap(registry).await),
            }
            if let Err(error) = outcome {
                tracing::warn!(%error, "cannot keep the flow schemas and priority levels");
            }
        }
    }

    async fn report(&self, registry: &Registry, entry: &Entry) -> Result<()> {
        let mut schema = entry.object()?;
        let level = schema["spec"]["priorityLevelConfiguration"]["name"].text();
        let (status, reason, message) = match self.levels.cached("", level)? {
            Some(_) => ("False", "Found", format!("The priority level {level:?} exists")),
            None => ("True", "NotFound", format!("The priority level {level:?} does not exist")),
        };
        let mut conditions = schema["status"]["conditions"].items().to_vec();
        // Another server's wording is left as it is, or the two would overwrite each other for ever.
        if conditions.iter().any(|each| each["type"] == "Dangling" && each["status"] == status) {
            return Ok(());
        }
        conditions.retain(|each| each["type"] != "Dangling");
        conditions.push(json!({
            "type": "Dangling", "status": status, "reason": reason, "message": message, "lastTransitionTime": Time::now().text(),
        }));
        schema["status"].set("conditions", conditions);
        let target = Target { subresource: "status", ..Target::new(&self.schemas, "", entry.name()) };
        unless_overtaken(registry.commit(target, &Write::Replace(schema), &Caller::server()).await)
    }
}

async fn keep_default(registry: &Registry, resource: &Resource, name: &str, spec: Value) -> Result<()> {
    let Some(entry) = resource.cached("", name)? else {
        let object = json!({"metadata": {"name": name, "annotations": {AUTOUPDATE: "true"}}, "spec": spec});
        return unless_overtaken(registry.create(resource, "", object, &Caller::server()).await);
    };
    let mut object = entry.object()?;
    // Validation keeps the mandatory ones as they must be.
    if MANDATORY.contains(&name) || object["metadata"]["annotations"][AUTOUPDATE] != "true" || object["spec"] == spec {
        return Ok(());
    }
    object.set("spec", spec);
    unless_overtaken(
        registry
            .commit(Target::new(resource, "", name), &Write::Replace(object), &Caller::server())
            .await,
    )
}

fn unless_overtaken<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(status) if !matches!(status.code, StatusCode::CONFLICT | StatusCode::NOT_FOUND) => Err(status),
        _ => Ok(()),
    }
}
