//! Lets the watchers of a new object hear of it before a webhook is asked about its creator's next write.
//!
//! Clients create a namespace or a class, and at once an object whose webhook looks that up in an informer. Nothing
//! promises that the informer has it, but kube-apiserver is slow enough that it does, and test suites rely on that.
//! This server can call the webhook before the event has left, so it waits a moment in just that case.

use std::sync::{Arc, Weak};
use std::time::Duration;

use keelson_kinds::Kind;
use keelson_model::user::User;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::Revision;
use crate::cache::WatchCache;

/// For an event to be sent, decoded and put in an informer's store.
const HEAD_START: Duration = Duration::from_millis(2);

/// The latest create through this server.
#[derive(Default)]
pub struct LastCreate(Mutex<Option<Create>>);

#[derive(Clone)]
struct Create {
    user: Arc<User>,
    kind: Weak<Kind>,
    cache: Weak<WatchCache>,
    revision: Revision,
    at: Instant,
}

impl LastCreate {
    pub fn record(&self, user: &Arc<User>, kind: &Arc<Kind>, cache: &Arc<WatchCache>, revision: Revision) {
        let create = Create {
            user: Arc::clone(user),
            kind: Arc::downgrade(kind),
            cache: Arc::downgrade(cache),
            revision,
            at: Instant::now(),
        };
        *self.0.lock() = Some(create);
    }

    /// A run of creates of one resource never waits.
    pub async fn wait_for_watchers(&self, user: &User, admitted: &Kind) {
        let Some(create) = self.0.lock().clone() else { return };
        let Some(cache) = create.cache.upgrade() else { return };
        if create.user.name != user.name || std::ptr::eq(create.kind.as_ptr(), admitted) || !cache.has_watchers() {
            return;
        }
        let mut sent = create.at;
        if cache.revision() < create.revision {
            cache.wait_for_revision(create.revision).await;
            sent = Instant::now();
        }
        if sent.elapsed() < HEAD_START {
            sleep_until(sent + HEAD_START).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;
    use crate::cache::{Filter, Start};

    fn user(name: &str) -> Arc<User> {
        Arc::new(User { name: name.to_owned(), ..User::default() })
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_creators_next_write_to_another_resource_waits_and_only_for_watchers() {
        let last = LastCreate::default();
        let ada = user("ada");
        let kind = |plural| Arc::new(keelson_kinds::stored().find(|kind| kind.names.plural == plural).unwrap());
        let [namespaces, pods] = ["namespaces", "pods"].map(kind);
        let waits = |user: &User, admitted: &Kind| last.wait_for_watchers(user, admitted).now_or_never().is_none();
        let cache = Arc::new(WatchCache::default());
        cache.replace(Vec::new(), Revision::new(4));
        last.record(&ada, &namespaces, &cache, Revision::new(5));
        assert!(!waits(&ada, &pods));

        let everything = Arc::new(Filter::everything());
        let _watch = cache.watch(everything, Start::After(Revision::new(4))).unwrap().unwrap();
        assert!(!waits(&user("bob"), &pods) && !waits(&ada, &namespaces));

        let mut waiting = pin!(last.wait_for_watchers(&ada, &pods));
        tokio::time::advance(10 * HEAD_START).await;
        assert!(waiting.as_mut().now_or_never().is_none(), "the cache lacks the object");
        cache.advance(Vec::new(), Revision::new(5));
        let announced = Instant::now();
        waiting.await;
        assert!(announced.elapsed() >= HEAD_START);
        assert!(!waits(&ada, &pods));
    }
}
