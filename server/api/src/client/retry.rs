//! Which calls may be repeated, how soon, and for how long.

use std::time::Duration;

use tokio::time::Instant;
use tonic::Code;

use super::Options;
use crate::{Error, methods};

/// The pause after every endpoint has failed once. Each further pause is twice as long, up to [`MAX_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// The paths of the methods that change nothing.
const READ_ONLY_METHODS: [&str; 14] = [
    methods::RANGE.path,
    methods::LEASE_TIME_TO_LIVE.path,
    methods::LEASE_LEASES.path,
    methods::MEMBER_LIST.path,
    methods::STATUS.path,
    methods::HASH.path,
    methods::HASH_KV.path,
    methods::AUTH_STATUS.path,
    methods::AUTHENTICATE.path,
    methods::USER_GET.path,
    methods::USER_LIST.path,
    methods::ROLE_GET.path,
    methods::ROLE_LIST.path,
    methods::LEADER.path,
];

/// Whether a request that was sent, and failed with `error`, is sure to have changed nothing.
pub(super) fn is_safe_after_sending(path: &str, error: &Error) -> bool {
    READ_ONLY_METHODS.contains(&path) || *error == Error::NotForLearner
}

/// Paces the attempts of one call, and decides when to give up.
pub(super) struct Retries {
    endpoint_count: usize,
    failures: usize,
    next_pause: Duration,
    started: Instant,
    retry_for: Duration,
}

impl Retries {
    pub fn new(options: &Options) -> Self {
        Self {
            endpoint_count: options.endpoints.len(),
            failures: 0,
            next_pause: FIRST_PAUSE,
            started: Instant::now(),
            retry_for: options.retry_for,
        }
    }

    /// Waits until the next attempt is due, or returns `error` if there is to be no other attempt.
    pub async fn wait_after(&mut self, error: Error) -> Result<(), Error> {
        self.failures += 1;
        let only_endpoint_is_learner = error == Error::NotForLearner && self.endpoint_count == 1;
        if error.code() != Code::Unavailable || only_endpoint_is_learner {
            return Err(error);
        }
        let tried_every_endpoint = self.failures.is_multiple_of(self.endpoint_count);
        if !tried_every_endpoint {
            return Ok(());
        }

        if self.started.elapsed() + self.next_pause >= self.retry_for {
            return Err(error);
        }
        tokio::time::sleep(self.next_pause).await;
        self.next_pause = MAX_PAUSE.min(self.next_pause * 2);
        Ok(())
    }
}
