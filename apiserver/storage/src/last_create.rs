//! Lets the watchers of a new object hear of it before a webhook is asked about its creator's next write.
//!
//! Clients often create a namespace or a class, and at once an object whose webhook looks the first one up in an
//! informer. Nothing promises that the informer has it, but kube-apiserver is slow enough that it does, and test suites
//! rely on that. This server could call the webhook before the watch event has left, so in just that case it waits.

use std::sync::{Arc, Weak};
use std::time::Duration;

use keelson_kinds::Kind;
use keelson_model::user::User;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::Revision;
use crate::cache::WatchCache;

/// The time allowed for an event to be sent, decoded and put in an informer's store.
const DELIVERY_TIME: Duration = Duration::from_millis(2);

/// Remembers the latest create that went through this server.
#[derive(Default)]
pub struct LastCreate(Mutex<Option<Create>>);

#[derive(Clone)]
struct Create {
    user: Arc<User>,
    /// Weak, like `cache`, so that a custom resource is freed when its definition goes.
    kind: Weak<Kind>,
    cache: Weak<WatchCache>,
    revision: Revision,
    committed_at: Instant,
}

impl LastCreate {
    /// Notes that `user` has just created an object of `kind`, which `cache` will have at `revision`.
    pub fn record(&self, user: &Arc<User>, kind: &Arc<Kind>, cache: &Arc<WatchCache>, revision: Revision) {
        let create = Create {
            user: Arc::clone(user),
            kind: Arc::downgrade(kind),
            cache: Arc::downgrade(cache),
            revision,
            committed_at: Instant::now(),
        };
        *self.0.lock() = Some(create);
    }

    /// Waits until the last create has had time to reach its watchers, if `user` made it and goes on to write another
    /// `kind`. So a run of creates of one resource never waits.
    pub async fn wait_for_watchers(&self, user: &User, kind: &Kind) {
        let Some(create) = self.0.lock().clone() else { return };
        let Some(cache) = create.cache.upgrade() else { return };
        let is_same_kind = std::ptr::eq(create.kind.as_ptr(), kind);
        if create.user.name != user.name || is_same_kind || !cache.has_watchers() {
            return;
        }

        let mut sent_at = create.committed_at;
        if cache.revision() < create.revision {
            cache.wait_for_revision(create.revision).await;
            sent_at = Instant::now();
        }
        if sent_at.elapsed() < DELIVERY_TIME {
            sleep_until(sent_at + DELIVERY_TIME).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;
    use crate::cache::{Filter, Start};

    const BEFORE: Revision = Revision::new(4);
    const CREATED: Revision = Revision::new(5);

    fn user(name: &str) -> Arc<User> {
        Arc::new(User { name: name.to_owned(), ..User::default() })
    }

    fn kind(plural: &str) -> Arc<Kind> {
        Arc::new(keelson_kinds::stored().find(|kind| kind.names.plural == plural).unwrap())
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_creators_next_write_to_another_resource_waits_and_only_for_watchers() {
        let last_create = LastCreate::default();
        let waits = |user: &User, kind: &Kind| last_create.wait_for_watchers(user, kind).now_or_never().is_none();
        let ada = user("ada");
        let namespaces = kind("namespaces");
        let pods = kind("pods");
        let cache = Arc::new(WatchCache::default());
        cache.replace(Vec::new(), BEFORE);
        last_create.record(&ada, &namespaces, &cache, CREATED);
        assert!(!waits(&ada, &pods), "nobody watches");

        let _watch = cache.watch(Arc::new(Filter::everything()), Start::After(BEFORE)).unwrap().unwrap();
        assert!(!waits(&user("bob"), &pods));
        assert!(!waits(&ada, &namespaces));

        let mut waiting = pin!(last_create.wait_for_watchers(&ada, &pods));
        tokio::time::advance(10 * DELIVERY_TIME).await;
        assert!(waiting.as_mut().now_or_never().is_none(), "the cache lacks the object");
        cache.advance(Vec::new(), CREATED);
        let announced = Instant::now();
        waiting.await;
        assert!(announced.elapsed() >= DELIVERY_TIME);
        assert!(!waits(&ada, &pods));
    }
}
