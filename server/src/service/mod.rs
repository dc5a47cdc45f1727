//! The etcd v3 services. A handler is a plain function of a [`Session`] and a decoded request, whatever carried it.

mod auth;
mod cluster;
mod concurrency;
mod kv;
mod lease;
mod maintenance;
mod routes;
mod streams;
mod tokens;
mod unsent;
mod watch;

use std::sync::Arc;

use keelson_api::{Code, Error};
use keelson_member::state::Permit;
use keelson_member::{Caller, Op, Published};
pub(crate) use routes::{Handler, Outgoing, ROUTES, Route};
pub(crate) use tokens::Tokens;
pub(crate) use unsent::Unsent;

use crate::shared::{Outcome, Shared};

/// One caller's access to the store.
#[derive(Clone)]
pub struct Session {
    shared: Arc<Shared>,
    credentials: Credentials,
    /// Whether the caller would rather fail than wait on a member without a leader.
    needs_leader: bool,
    unsent: Unsent,
}

#[derive(Clone)]
enum Credentials {
    Trusted,
    Remote { token: Option<http::HeaderValue>, certificate_name: Option<Arc<str>> },
}

impl Session {
    pub(crate) fn trusted(shared: Arc<Shared>) -> Self {
        Self { shared, credentials: Credentials::Trusted, needs_leader: false, unsent: Unsent::default() }
    }

    pub(crate) fn remote(
        shared: Arc<Shared>,
        headers: &http::HeaderMap,
        certificate_name: Option<Arc<str>>,
        unsent: Unsent,
    ) -> Self {
        let (mut token, mut authorization, mut needs_leader) = (None, None, false);
        for (name, value) in headers {
            match name.as_str() {
                // The longer names are how the JSON gateway takes metadata.
                "token" | "grpc-metadata-token" => token = token.or(Some(value)),
                "authorization" | "grpc-metadata-authorization" => authorization = authorization.or(Some(value)),
                "hasleader" | "grpc-metadata-hasleader" => needs_leader = value == "true",
                _ => {}
            }
        }
        let token = token.or(authorization).cloned();
        Self { shared, credentials: Credentials::Remote { token, certificate_name }, needs_leader, unsent }
    }

    /// Whether this member takes a call now. A learner takes only those `for_learners`.
    async fn admit(&self, for_learners: bool) -> Result<(), Error> {
        let joined = |shared: &Shared| shared.published.load().stats.applied > 0;
        if !joined(&self.shared) {
            // Before its first snapshot it does not even know whether authentication is on.
            let waiting = tokio::time::timeout(self.shared.request_timeout, self.shared.until(joined));
            Box::pin(waiting).await.map_err(|_| Error::TimeoutApplying)?;
        }
        let state = self.shared.published.load();
        match state.cluster.members.get(&self.shared.identity.member_id) {
            None => Err(Error::Stopped),
            Some(member) if member.learner && !for_learners => Err(Error::NotForLearner),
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

fn unexpected<T>() -> Result<T, Error> {
    Err(Error::Other(Code::Internal, "the member gave a reply of the wrong kind".into()))
}
