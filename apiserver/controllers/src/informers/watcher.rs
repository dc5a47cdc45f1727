//! Lists and watches one resource through kube's watcher, and recovers from its failures.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::runtime::watcher;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{Detail, Event};
use crate::discovery::Resource;
use crate::object::Object;
use crate::queue::backoff;
use crate::{Client, Context};

/// A watch that has not failed for this long starts its count of failures anew.
const FORGET_FAILURES_AFTER: Duration = Duration::from_secs(60);
/// A watch logs nothing until it has failed this many times in a row.
const FIRST_LOGGED_FAILURE: u32 = 8;
/// A watch backs off as a key does after this many more failures, so that its first pause is about 150 ms.
const BACKOFF_HEAD_START: u32 = 3;
/// The pause stops growing after this many failures, at about 10 s.
const MAX_BACKOFF_FAILURES: u32 = 7;

/// Passes the resource's events to `dispatch`, and tries again after every failure.
pub(super) async fn list_and_watch(
    context: &Context,
    resource: &Arc<Resource>,
    detail: Detail,
    dispatch: &(dyn Fn(Event) + Sync),
) {
    let open_stream = || match detail {
        Detail::Metadata => event_stream::<true>(&context.client, resource),
        Detail::Full => event_stream::<false>(&context.client, resource),
    };
    let mut stream = open_stream();
    let mut failures = 0_u32;
    let mut last_failure = Instant::now();
    while let Some(event) = stream.next().await {
        match event {
            Ok(watcher::Event::Init) => dispatch(Event::ListStarted),
            Ok(watcher::Event::InitDone) => dispatch(Event::ListFinished),
            Ok(watcher::Event::InitApply(object) | watcher::Event::Apply(object)) => dispatch(Event::Applied(&object)),
            Ok(watcher::Event::Delete(object)) => dispatch(Event::Deleted(&object)),
            Err(error) => {
                if needs_new_list(&error) {
                    stream = open_stream();
                }
                if last_failure.elapsed() > FORGET_FAILURES_AFTER {
                    failures = 0;
                }
                failures += 1;
                last_failure = Instant::now();

                if failures == 1 && status_code(&error) == Some(StatusCode::NOT_FOUND) {
                    context.informers.discovery_outdated.notify_one();
                }
                // An outage fails every watch at once, so each watch logs ever more seldom.
                if failures >= FIRST_LOGGED_FAILURE && failures.is_power_of_two() {
                    tracing::warn!(resource = ?resource.id, error = ?error.to_string(), "cannot watch");
                }
                sleep(backoff(failures.min(MAX_BACKOFF_FAILURES) + BACKOFF_HEAD_START)).await;
            }
        }
    }
}

/// Whether resuming the watch from its last resource version, as kube's watcher would, cannot help.
fn needs_new_list(error: &watcher::Error) -> bool {
    match status_code(error) {
        // The resource version is too old or too new, and would be refused for ever.
        Some(StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT) => true,
        // The server ended the watch at a value that it cannot read, so an event is missing.
        Some(StatusCode::INTERNAL_SERVER_ERROR) => matches!(error, watcher::Error::WatchError(_)),
        _ => false,
    }
}

fn status_code(error: &watcher::Error) -> Option<StatusCode> {
    match error {
        watcher::Error::WatchError(status)
        | watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status)) => StatusCode::from_u16(status.code).ok(),
        _ => None,
    }
}

fn event_stream<const METADATA_ONLY: bool>(
    client: &Client,
    resource: &Arc<Resource>,
) -> BoxStream<'static, watcher::Result<watcher::Event<Box<Object>>>> {
    let api = kube::Api::<KubeObject<METADATA_ONLY>>::all_with(client.kube.clone(), resource);
    let unwrap_object = |event: watcher::Event<KubeObject<METADATA_ONLY>>| match event {
        watcher::Event::Init => watcher::Event::Init,
        watcher::Event::InitDone => watcher::Event::InitDone,
        watcher::Event::InitApply(wrapper) | watcher::Event::Apply(wrapper) => watcher::Event::Apply(wrapper.object),
        watcher::Event::Delete(wrapper) => watcher::Event::Delete(wrapper.object),
    };
    watcher(api, watcher::Config::default()).map_ok(unwrap_object).boxed()
}

/// An [`Object`] of any resource, in the form that kube's watcher needs.
///
/// kube decides by the type whether to ask the server for metadata alone, so that is a parameter of the type.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Object")]
struct KubeObject<const METADATA_ONLY: bool> {
    /// Holds only the resource version, from which the watcher resumes.
    meta: Box<ObjectMeta>,
    object: Box<Object>,
}

impl<const METADATA_ONLY: bool> From<Object> for KubeObject<METADATA_ONLY> {
    fn from(object: Object) -> Self {
        let resource_version = Some(object.metadata.resource_version.clone());
        Self {
            meta: Box::new(ObjectMeta { resource_version, ..ObjectMeta::default() }),
            object: Box::new(object),
        }
    }
}

impl<const METADATA_ONLY: bool> kube::Resource for KubeObject<METADATA_ONLY> {
    type DynamicType = Arc<Resource>;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.preferred_version().into()
    }

    fn plural(resource: &Arc<Resource>) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
