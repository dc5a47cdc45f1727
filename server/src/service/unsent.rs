//! Bounds the large responses that one connection has had encoded and has not read yet.

use std::sync::Arc;

use bytes::Bytes;
use keelson_api::Error;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::shared::blocking;

/// A larger response waits for all of it, and so goes alone.
const UNSENT_BYTES: usize = 64 << 20;
/// A larger response is encoded on another thread, or it would hold up the other connections on this one.
const ENCODED_IN_PLACE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Unsent(Arc<Semaphore>);

impl Default for Unsent {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(UNSENT_BYTES)))
    }
}

struct Counted {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Unsent {
    /// Waits for room before encoding, since until then a response only points into mapped files. The room comes back
    /// when the last of the bytes is dropped.
    pub(super) async fn encode(
        self,
        len: usize,
        encode: impl FnOnce() -> Result<Bytes, Error> + Send + 'static,
    ) -> Result<Bytes, Error> {
        let room = self.0.acquire_many_owned(len.min(UNSENT_BYTES) as u32).await.map_err(|_| Error::Stopped)?;
        let counted = move || Ok(Bytes::from_owner(Counted { bytes: encode()?, _room: room }));
        if len <= ENCODED_IN_PLACE_BYTES { counted() } else { blocking(counted).await? }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_response_waits_until_those_before_it_have_left() {
        let unsent = Unsent::default();
        let first = unsent.clone().encode(10 * UNSENT_BYTES, || Ok("first".into())).await.unwrap();
        let mut second = Box::pin(unsent.clone().encode(1, || Ok("second".into())));
        let rest_of_first = first.slice(1..);
        drop(first);
        assert!((&mut second).now_or_never().is_none() && unsent.0.available_permits() == 0);
        drop(rest_of_first);
        assert_eq!(second.await, Ok("second".into()));
    }
}
