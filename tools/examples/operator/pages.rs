//! Publishes each Page as a ConfigMap of its own, and as an entry in its namespace's table of contents.
//!
//! The two show the two ways to clean up after an object:
//! - The Page owns its ConfigMap, so the garbage collector deletes the ConfigMap with the Page.
//! - The table of contents is shared and has no owner, so a finalizer holds the Page until its entry is removed.
//!
//! Every write is idempotent, so a reconcile may be repeated or interrupted at any point.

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

/// Names the operator as a field manager, and in the label on the ConfigMaps of its Pages.
const OPERATOR: &str = "pages.example.com";
const MANAGED_BY_LABEL: &str = "app.kubernetes.io/managed-by";
const FINALIZER: &str = "pages.example.com/contents";
/// The ConfigMap in each namespace that maps the names of its Pages to their titles.
const TABLE_OF_CONTENTS: &str = "contents";
/// How long a Page must stay unchanged before it is reconciled, so that a burst of changes costs one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(500);
/// How long after a failed reconcile the Page is tried again.
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// The custom resource that `crd.yaml` defines.
type Page = Object<PageSpec, PageStatus>;

/// What the user asks for.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct PageSpec {
    title: String,
    text: String,
}

/// What the operator reports.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
struct PageStatus {
    /// Holds the condition `Ready` once the Page has been reconciled.
    #[serde(default)]
    conditions: Vec<Condition>,
}

/// Tells kube where Pages are served, which it cannot learn from a generic `Object`.
fn page_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Page"))
}

/// Runs the controller for all namespaces until the future is dropped. `log` gets one line for each reconcile.
pub async fn run(client: Client, log: impl Fn(String)) {
    let pages = Api::<Page>::all_with(client.clone(), &page_resource());
    let config_maps = Api::<ConfigMap>::all(client.clone());
    let managed_only = watcher::Config::default().labels(&format!("{MANAGED_BY_LABEL}={OPERATOR}"));

    Controller::new_with(pages, watcher::Config::default(), page_resource())
        // A change to a Page's ConfigMap reconciles the Page, which restores the ConfigMap.
        .owns(config_maps, managed_only)
        .with_config(Config::default().debounce(DEBOUNCE))
        .run(reconcile, |_page, _error, _client| Action::requeue(RETRY_DELAY), Arc::new(client))
        .for_each(async |outcome| match outcome {
            Ok((page, _action)) => log(format!("reconciled {page}")),
            Err(error) => log(format!("failed: {error}")),
        })
        .await;
}

/// Brings the cluster in line with one Page, whether the Page is new, changed or being deleted.
async fn reconcile(page: Arc<Page>, client: Arc<Client>) -> Result<Action, finalizer::Error<kube::Error>> {
    let namespace = page.namespace().unwrap_or_default();
    let pages = Api::<Page>::namespaced_with(Client::clone(&client), &namespace, &page_resource());
    let config_maps = Api::<ConfigMap>::namespaced(Client::clone(&client), &namespace);

    let handle_event = async |event: Event<Page>| {
        match event {
            Event::Apply(page) => {
                // A failure is shown in the Page's status first, and then returned so that it is retried.
                let outcome = publish(&page, &config_maps).await;
                update_status(&page, &pages, &outcome).await?;
                outcome?;
            }
            Event::Cleanup(page) => remove_from_contents(&page, &config_maps).await?,
        }
        Ok(Action::await_change())
    };
    // kube adds the finalizer before the first `Apply`, and removes it once a `Cleanup` has succeeded.
    finalizer(&pages, FINALIZER, page, handle_event).await
}

async fn publish(page: &Page, config_maps: &Api<ConfigMap>) -> kube::Result<()> {
    apply_config_map(page, config_maps).await?;
    add_to_contents(page, config_maps).await
}

/// Creates or updates the ConfigMap `page-NAME`, which holds the Page as Markdown.
async fn apply_config_map(page: &Page, config_maps: &Api<ConfigMap>) -> kube::Result<()> {
    let name = format!("page-{}", page.name_any());
    let PageSpec { title, text } = &page.spec;
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "name": name,
            "labels": {MANAGED_BY_LABEL: OPERATOR},
            "ownerReferences": [page.controller_owner_ref(&page_resource())],
        },
        "data": {"index.md": format!("# {title}\n\n{text}\n")},
    });

    // Forcing takes back any of these fields that someone else has changed.
    let params = PatchParams::apply(OPERATOR).force();
    config_maps.patch(&name, &params, &Patch::Apply(config_map)).await?;
    Ok(())
}

/// Sets the Page's entry in the table of contents, and creates the table if there is none.
async fn add_to_contents(page: &Page, config_maps: &Api<ConfigMap>) -> kube::Result<()> {
    let entry = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": TABLE_OF_CONTENTS},
        "data": {page.name_any(): page.spec.title},
    });

    // An apply removes the fields that its manager set earlier and now omits. Each Page is therefore a manager of its
    // own, so that applying one entry leaves the others alone.
    let manager = format!("{OPERATOR}/{}", page.uid().unwrap_or_default());
    let params = PatchParams::apply(&manager).force();
    config_maps.patch(TABLE_OF_CONTENTS, &params, &Patch::Apply(entry)).await?;
    Ok(())
}

async fn remove_from_contents(page: &Page, config_maps: &Api<ConfigMap>) -> kube::Result<()> {
    let removal = Patch::Merge(json!({"data": {page.name_any(): null}}));
    match config_maps.patch(TABLE_OF_CONTENTS, &PatchParams::default(), &removal).await {
        Ok(_) => Ok(()),
        // Without a table there is no entry to remove, and the Page's deletion must not wait for one.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        Err(error) => Err(error),
    }
}

/// Records the outcome of `publish` in the Page's `Ready` condition.
async fn update_status(page: &Page, pages: &Api<Page>, outcome: &kube::Result<()>) -> kube::Result<()> {
    let patch = json!({
        "apiVersion": page_resource().api_version,
        "kind": "Page",
        "status": {"conditions": [ready_condition(page, outcome)]},
    });
    let params = PatchParams::apply(OPERATOR).force();
    pages.patch_status(&page.name_any(), &params, &Patch::Apply(patch)).await?;
    Ok(())
}

/// The same outcome gives the same condition. Writing it again then changes nothing, and causes no further reconcile.
fn ready_condition(page: &Page, outcome: &kube::Result<()>) -> Condition {
    let (status, reason, message) = match outcome {
        Ok(()) => ("True", "Published", String::new()),
        Err(error) => ("False", "NotPublished", error.to_string()),
    };

    let mut conditions = page.status.iter().flat_map(|status| &status.conditions);
    let unchanged = conditions.find(|condition| condition.type_ == "Ready" && condition.status == status);
    let last_transition_time = match unchanged {
        Some(condition) => condition.last_transition_time.clone(),
        None => Time(Timestamp::now()),
    };

    Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: page.metadata.generation,
        last_transition_time,
    }
}
