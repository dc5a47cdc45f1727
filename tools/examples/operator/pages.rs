//! Publishes each Page as a ConfigMap of its own, and as a line in its namespace's table of contents.
//!
//! The Page owns its ConfigMap, so the garbage collector removes that. The table is shared and has no owner, so a
//! finalizer holds the Page until its line is gone.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ApiResource, GroupVersionKind, Object, Patch, PatchParams};
use kube::runtime::controller::{Action, Config, Controller};
use kube::runtime::finalizer::{self, Event, finalizer};
use kube::runtime::watcher;
use kube::{Client, Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

const NAME: &str = "pages.example.com";
const CONTENTS: &str = "contents";
/// A burst of changes to one Page costs one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);

type Page = Object<Spec, Status>;

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Spec {
    title: String,
    text: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct Status {
    #[serde(default)]
    conditions: Vec<Condition>,
}

fn pages() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Page"))
}

/// Runs for ever, and says how each reconcile ended.
pub async fn run(client: Client, say: impl Fn(String)) {
    let ours = watcher::Config::default().labels(&format!("app.kubernetes.io/managed-by={NAME}"));
    Controller::new_with(Api::<Page>::all_with(client.clone(), &pages()), watcher::Config::default(), pages())
        .owns(Api::<ConfigMap>::all(client.clone()), ours)
        .with_config(Config::default().debounce(DEBOUNCE))
        .run(reconcile, |_, _, _| Action::requeue(RETRY), Arc::new(client))
        .for_each(async |outcome| match outcome {
            Ok((page, _)) => say(format!("reconciled {page}")),
            Err(error) => say(format!("failed: {error}")),
        })
        .await;
}

async fn reconcile(page: Arc<Page>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let namespace = page.namespace().unwrap_or_default();
    let api = Api::<Page>::namespaced_with(Client::clone(&client), &namespace, &pages());
    let maps = Api::<ConfigMap>::namespaced(Client::clone(&client), &namespace);
    let act = async |event: Event<Page>| {
        match event {
            Event::Apply(page) => {
                let published = publish(&page, &maps).await;
                report(&page, &api, &published).await?;
                published?;
            }
            Event::Cleanup(page) => withdraw(&page, &maps).await?,
        }
        Ok(Action::await_change())
    };
    finalizer(&api, &format!("{NAME}/contents"), page, act).await
}

async fn publish(page: &Page, maps: &Api<ConfigMap>) -> kube::Result<()> {
    let name = page.name_any();
    let Spec { title, text } = &page.spec;
    let own_name = format!("page-{name}");
    let metadata = json!({
        "name": own_name,
        "labels": {"app.kubernetes.io/managed-by": NAME},
        "ownerReferences": [page.controller_owner_ref(&pages())],
    });
    let data = json!({"index.md": format!("# {title}\n\n{text}\n")});
    let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
    maps.patch(&own_name, &PatchParams::apply(NAME).force(), &Patch::Apply(own)).await?;
    // Each Page is a manager of its own, so that applying its line leaves the other lines alone.
    let manager = PatchParams::apply(&format!("{NAME}/{}", page.uid().unwrap_or_default())).force();
    let line = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONTENTS}, "data": {name: title}});
    maps.patch(CONTENTS, &manager, &Patch::Apply(line)).await.map(drop)
}

async fn withdraw(page: &Page, maps: &Api<ConfigMap>) -> kube::Result<()> {
    let removal = Patch::Merge(json!({"data": {page.name_any(): null}}));
    match maps.patch(CONTENTS, &PatchParams::default(), &removal).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// The same outcome writes the same status, which makes no event and so no further reconcile.
async fn report(page: &Page, api: &Api<Page>, published: &kube::Result<()>) -> kube::Result<()> {
    let (status, reason, message) = match published {
        Ok(()) => ("True", "Published", String::new()),
        Err(error) => ("False", "NotPublished", error.to_string()),
    };
    let mut before = page.status.iter().flat_map(|status| &status.conditions);
    let since = before.find(|each| each.type_ == "Ready" && each.status == status);
    let ready = Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: page.metadata.generation,
        last_transition_time: since.map_or(Time(Timestamp::now()), |each| each.last_transition_time.clone()),
    };
    let status = json!({"apiVersion": pages().api_version, "kind": "Page", "status": {"conditions": [ready]}});
    api.patch_status(&page.name_any(), &PatchParams::apply(NAME).force(), &Patch::Apply(status))
        .await
        .map(drop)
}
