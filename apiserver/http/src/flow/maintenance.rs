//! Maintains the default FlowSchemas and priority levels, and the `Dangling` condition of every FlowSchema.

use std::time::Duration;

use futures_util::future::try_join_all;
use keelson_kinds::flow::defaults::{self, MANDATORY};
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_model::time::Time;
use keelson_registry::{Caller, Registry, Target, Write, ignore_lost_race};
use keelson_storage::{Entry, Resource};
use serde_json::{Value, json};

use super::FlowControl;

/// While this annotation is `true` on a default object, changes to its spec are undone.
const AUTOUPDATE_ANNOTATION: &str = "apf.kubernetes.io/autoupdate-spec";
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);

impl FlowControl {
    /// Creates each default that is missing, and resets one that was changed unless it is annotated to be left alone.
    pub async fn bootstrap(&self, registry: &Registry) -> Result<()> {
        let levels = defaults::levels().into_iter().map(|level| (&self.priority_levels, level));
        let schemas = defaults::schemas().into_iter().map(|schema| (&self.flow_schemas, schema));
        let writes = levels
            .chain(schemas)
            .map(|(resource, (name, spec))| ensure_default(registry, resource, name, spec));
        try_join_all(writes).await.map(drop)
    }

    /// Updates the conditions after every change, and restores the defaults at intervals. This never returns.
    pub async fn maintain(&self, registry: &Registry) {
        let mut schemas = self.flow_schemas.cache.changes();
        let mut levels = self.priority_levels.cache.changes();
        let mut resync = tokio::time::interval_at(tokio::time::Instant::now() + RESYNC_INTERVAL, RESYNC_INTERVAL);
        loop {
            let all = self.flow_schemas.all_readable("");
            let mut outcome = try_join_all(all.iter().map(|schema| self.update_dangling_condition(registry, schema)))
                .await
                .map(drop);
            tokio::select! {
                _ = schemas.changed() => {}
                _ = levels.changed() => {}
                _ = resync.tick() => outcome = outcome.and(self.bootstrap(registry).await),
            }
            if let Err(error) = outcome {
                tracing::warn!(%error, "cannot keep the flow schemas and priority levels");
            }
        }
    }

    /// A FlowSchema is dangling if its priority level does not exist.
    async fn update_dangling_condition(&self, registry: &Registry, entry: &Entry) -> Result<()> {
        let mut schema = entry.object()?;
        let level = schema["spec"]["priorityLevelConfiguration"]["name"].text();
        let (status, reason, message) = match self.priority_levels.cached("", level)? {
            Some(_) => ("False", "Found", format!("The priority level {level:?} exists")),
            None => ("True", "NotFound", format!("The priority level {level:?} does not exist")),
        };
        let mut conditions = schema["status"]["conditions"].items().to_vec();
        // Only the status is compared. Servers that word the message differently would overwrite each other for ever.
        if conditions
            .iter()
            .any(|condition| condition["type"] == "Dangling" && condition["status"] == status)
        {
            return Ok(());
        }
        conditions.retain(|condition| condition["type"] != "Dangling");
        conditions.push(json!({
            "type": "Dangling",
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": Time::now().text(),
        }));
        schema["status"].set("conditions", conditions);
        let target = Target { subresource: "status", ..Target::new(&self.flow_schemas, "", entry.name()) };
        ignore_lost_race(registry.commit(target, &Write::Replace(schema), &Caller::server()).await)
    }
}

async fn ensure_default(registry: &Registry, resource: &Resource, name: &str, spec: Value) -> Result<()> {
    let Some(entry) = resource.cached("", name)? else {
        let object = json!({"metadata": {"name": name, "annotations": {AUTOUPDATE_ANNOTATION: "true"}}, "spec": spec});
        return ignore_lost_race(registry.create(resource, "", object, &Caller::server()).await);
    };
    let mut object = entry.object()?;
    // A mandatory object needs no restoring, because validation refuses changes to it.
    let is_auto_updated = object["metadata"]["annotations"][AUTOUPDATE_ANNOTATION] == "true";
    if MANDATORY.contains(&name) || !is_auto_updated || object["spec"] == spec {
        return Ok(());
    }
    object.set("spec", spec);
    let target = Target::new(resource, "", name);
    ignore_lost_race(registry.commit(target, &Write::Replace(object), &Caller::server()).await)
}
