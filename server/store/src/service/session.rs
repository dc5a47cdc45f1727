//! A caller's session: who is calling, whether this member takes the call, and what the caller may do.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue};
use keelson_api::{Code, Error};
use keelson_member::state::Permit;
use keelson_member::{Caller, Op, Published};
use keelson_raft::Index;
use tokio::time::timeout;

use super::budget::ConnectionBudget;
use super::responses::{Encoding, Recipient};
use crate::shared::{Outcome, Shared};

/// One caller's access to the store. Its methods are those of the etcd v3 API.
#[derive(Clone)]
pub struct Session {
    pub(super) shared: Arc<Shared>,
    credentials: Credentials,
    /// Whether the caller would rather fail than wait on a member without a leader.
    pub(super) needs_leader: bool,
    /// The code with which a learner refuses this caller.
    learner_code: Code,
    /// `None` for a caller in this process, whose responses are neither encoded nor counted against the budget.
    pub(super) recipient: Option<Recipient>,
}

#[derive(Clone)]
enum Credentials {
    /// The caller is in this process, and may do anything.
    Trusted,
    /// What the caller presented. The token has not been checked yet.
    Remote { token: Option<HeaderValue>, certificate_name: Option<Arc<str>> },
}

/// Which members serve a method.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServedBy {
    Voters,
    /// Learners too.
    AllMembers,
}

impl Session {
    pub(crate) fn trusted(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            credentials: Credentials::Trusted,
            needs_leader: false,
            learner_code: Error::NotForLearner.code(),
            recipient: None,
        }
    }

    /// The session for one call from a client, whose metadata is in `headers`.
    pub(crate) fn remote(
        shared: Arc<Shared>,
        headers: &HeaderMap,
        certificate_name: Option<Arc<str>>,
        budget: Arc<ConnectionBudget>,
        encoding: Encoding,
    ) -> Self {
        let mut token = None;
        let mut authorization = None;
        let mut needs_leader = false;
        let mut learner_code = Error::NotForLearner.code();
        for (name, value) in headers {
            match name.as_str() {
                // The longer names are how the JSON gateway takes metadata.
                "token" | "grpc-metadata-token" => token = token.or(Some(value)),
                "authorization" | "grpc-metadata-authorization" => authorization = authorization.or(Some(value)),
                "hasleader" | "grpc-metadata-hasleader" => needs_leader = value == "true",
                "client-api-version" => learner_code = learner_code_for(value.as_bytes()),
                _ => {}
            }
        }
        Self {
            shared,
            credentials: Credentials::Remote { token: token.or(authorization).cloned(), certificate_name },
            needs_leader,
            learner_code,
            recipient: Some(Recipient { budget, encoding }),
        }
    }

    /// Where the responses go, in a session that is known to be a client's.
    pub(super) fn remote_recipient(&self) -> Recipient {
        self.recipient.clone().expect("the session is of a remote caller")
    }

    /// Checks that this member can take a call now.
    pub(super) async fn admit(&self, served_by: ServedBy) -> Result<(), Error> {
        // Before a joining member has its first snapshot, it does not even know whether authentication is on.
        let has_joined = |shared: &Shared| shared.published.load().stats.applied > Index::ZERO;
        if !has_joined(&self.shared) {
            let joining = timeout(self.shared.request_timeout, self.shared.wait_until(has_joined));
            Box::pin(joining).await.map_err(|_| Error::TimeoutApplying)?;
        }

        let state = self.shared.published.load();
        let Some(own_record) = state.cluster.member(self.shared.identity.member_id()) else {
            return Err(Error::Stopped);
        };
        if own_record.learner && served_by == ServedBy::Voters {
            return Err(Error::NotForLearner.with_code(self.learner_code));
        }
        if self.needs_leader && state.stats.leader.is_none() {
            return Err(Error::NoLeader);
        }
        Ok(())
    }

    /// Who is calling. A token wins over a certificate, but is ignored while authentication is off.
    pub(super) fn caller(&self, state: &Published) -> Result<Caller, Error> {
        match &self.credentials {
            Credentials::Trusted => Ok(Caller::trusted()),
            Credentials::Remote { token: Some(token), .. } if state.auth.saved().enabled => {
                self.shared.tokens.verify(token.as_bytes(), &state.auth.saved().token_key)
            }
            Credentials::Remote { certificate_name, .. } => {
                Ok(Caller { user: certificate_name.as_deref().unwrap_or_default().into(), ..Caller::default() })
            }
        }
    }

    /// Identifies the caller, and applies `check` to that caller's permissions as they are in `state`.
    pub(super) fn authorize_in(
        &self,
        state: &Published,
        check: impl FnOnce(Permit<'_>) -> Result<(), Error>,
    ) -> Result<Caller, Error> {
        let caller = self.caller(state)?;
        check(state.auth.permit(&caller)?)?;
        Ok(caller)
    }

    /// Authorizes against the latest published state. A refusal may come only from this member being behind, so it is
    /// confirmed against a linearizable state, if one can be had within an election timeout.
    async fn authorize(&self, check: impl Fn(Permit<'_>) -> Result<(), Error>) -> Result<Caller, Error> {
        let refusal = match self.authorize_in(&self.shared.published.load(), &check) {
            Ok(caller) => return Ok(caller),
            Err(refusal) => refusal,
        };
        match Box::pin(timeout(self.shared.settings.election, self.shared.linearizable_state())).await {
            Ok(Ok(state)) => self.authorize_in(&state, check),
            _ => Err(refusal),
        }
    }

    /// Requires only that the caller is some user, or that authentication is off.
    pub(super) fn require_user(&self) -> impl Future<Output = Result<Caller, Error>> {
        self.authorize(|_| Ok(()))
    }

    /// Requires that the caller has the root role, or that authentication is off.
    pub(super) fn require_root(&self) -> impl Future<Output = Result<Caller, Error>> {
        self.authorize(|permit| permit.check_root())
    }

    /// Proposes a write in the caller's name. Its permissions are checked when the write is applied.
    pub(super) async fn write(&self, op: Op) -> Outcome {
        let caller = self.require_user().await?;
        self.shared.write(caller, op).await
    }

    /// Refuses a write that is larger than `--max-request-bytes`.
    pub(super) fn check_size(&self, request: &impl prost::Message) -> Result<(), Error> {
        if request.encoded_len() > self.shared.settings.max_request_bytes {
            return Err(Error::RequestTooLarge);
        }
        Ok(())
    }
}

/// etcd's client moves on from a learner only if the refusal has the code that the client's own release would give,
/// and release 3.6 changed that code.
fn learner_code_for(client_api_version: &[u8]) -> Code {
    let mut numbers = client_api_version.split(|byte| *byte == b'.');
    let mut next_number = || str::from_utf8(numbers.next()?).ok()?.parse::<u32>().ok();
    match (next_number(), next_number()) {
        (Some(major), Some(minor)) if (major, minor) >= (3, 6) => Code::FailedPrecondition,
        _ => Error::NotForLearner.code(),
    }
}
