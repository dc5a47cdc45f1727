//! The etcd v3 services. A handler is a plain function of a [`Session`] and a decoded request, whatever carried it.

mod auth;
mod budget;
mod cluster;
mod concurrency;
mod kv;
mod lease;
mod maintenance;
mod responses;
mod routes;
mod streams;
mod tokens;
mod watch;

use std::sync::Arc;

pub(crate) use budget::{Budget, Reader};
use keelson_api::{Code, Error};
use keelson_member::state::Permit;
use keelson_member::{Caller, Op, Published};
use keelson_raft::Index;
use responses::Recipient;
pub(crate) use responses::{Encoding, Outgoing};
pub(crate) use routes::{Handler, ROUTES, Route};
pub(crate) use tokens::Tokens;

use crate::shared::{Outcome, Shared};

/// One caller's access to the store.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    credentials: Credentials,
    /// Whether the caller would rather fail than wait on a member without a leader.
    needs_leader: bool,
    /// The code with which a learner turns this caller away.
    learner_code: Code,
    /// None for a caller in this process, whose responses are not encoded and need no room.
    recipient: Option<Recipient>,
}

#[derive(Clone)]
enum Credentials {
    Trusted,
    Remote { token: Option<http::HeaderValue>, certificate_name: Option<Arc<str>> },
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

    pub(crate) fn remote(
        shared: Arc<Shared>,
        headers: &http::HeaderMap,
        certificate_name: Option<Arc<str>>,
        reader: Arc<Reader>,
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
        let token = token.or(authorization).cloned();
        let credentials = Credentials::Remote { token, certificate_name };
        Self {
            shared,
            credentials,
            needs_leader,
            learner_code,
            recipient: Some(Recipient { reader, encoding }),
        }
    }

    fn recipient(&self) -> Recipient {
        self.recipient.clone().expect("only remote callers come by a route")
    }

    /// Whether this member takes a call now. A learner takes only those `for_learners`.
    async fn admit(&self, for_learners: bool) -> Result<(), Error> {
        let joined = |shared: &Shared| shared.published.load().stats.applied > Index::ZERO;
        if !joined(&self.shared) {
            // Before its first snapshot it does not even know whether authentication is on.
            let waiting = tokio::time::timeout(self.shared.request_timeout, self.shared.until(joined));
            Box::pin(waiting).await.map_err(|_| Error::TimeoutApplying)?;
        }
        let state = self.shared.published.load();
        match state.cluster.member(self.shared.identity.member_id()) {
            None => Err(Error::Stopped),
            Some(member) if member.learner && !for_learners => Err(Error::NotForLearner.with_code(self.learner_code)),
            Some(_) if self.needs_leader && state.stats.leader.is_none() => Err(Error::NoLeader),
            Some(_) => Ok(()),
        }
    }

    /// A token wins over a certificate.
    fn caller(&self, state: &Published) -> Result<Caller, Error> {
        match &self.credentials {
            Credentials::Trusted => Ok(Caller::trusted()),
            Credentials::Remote { token: Some(token), .. } if state.auth.saved().enabled => {
                self.shared.tokens.check(token.as_bytes(), &state.auth.saved().token_key)
            }
            Credentials::Remote { certificate_name, .. } => {
                Ok(Caller { user: certificate_name.as_deref().unwrap_or_default().into(), ..Caller::default() })
            }
        }
    }

    fn check(&self, state: &Published, allowed: impl FnOnce(Permit<'_>) -> Result<(), Error>) -> Result<Caller, Error> {
        let caller = self.caller(state)?;
        allowed(state.auth.permit(&caller)?).map(|()| caller)
    }

    /// Checks against what is published here. A refusal may be only because this member is behind, so it is confirmed
    /// against a linearizable state if one can be had.
    async fn authorize(&self, allowed: impl Fn(Permit<'_>) -> Result<(), Error>) -> Result<Caller, Error> {
        let first = self.check(&self.shared.published.load(), &allowed);
        let Err(refusal) = first else { return first };
        match Box::pin(tokio::time::timeout(self.shared.settings.election, self.shared.linearizable())).await {
            Ok(Ok(state)) => self.check(&state, allowed),
            _ => Err(refusal),
        }
    }

    /// Permissions are checked when the write is applied. Here it only has to be from somebody.
    async fn write(&self, op: Op) -> Outcome {
        let caller = self.authorize(|_| Ok(())).await?;
        self.shared.write(caller, op).await
    }

    fn check_size(&self, request: &impl prost::Message) -> Result<(), Error> {
        if request.encoded_len() > self.shared.settings.max_request_bytes {
            Err(Error::RequestTooLarge)
        } else {
            Ok(())
        }
    }
}

/// etcd's client moves on from a learner only if the refusal has the code that its own release gives, and 3.6 changed it.
fn learner_code_for(client_api_version: &[u8]) -> Code {
    let mut numbers = client_api_version.split(|byte| *byte == b'.');
    let mut next_number = || str::from_utf8(numbers.next()?).ok()?.parse::<u32>().ok();
    let version = next_number().zip(next_number());
    if version >= Some((3, 6)) {
        Code::FailedPrecondition
    } else {
        Error::NotForLearner.code()
    }
}

fn unexpected<T>() -> Result<T, Error> {
    Err(Error::Other(Code::Internal, "the member gave a reply of the wrong kind".into()))
}
