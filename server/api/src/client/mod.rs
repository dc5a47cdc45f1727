//! A client of the etcd v3 API that fails over between members.
//!
//! - Calls go to one endpoint until that endpoint fails, and then to the next.
//! - A read is repeated after `Unavailable`. A write is repeated only if it cannot have been applied: it never left
//!   this process, or it was refused for its token or by a learner.
//! - Every failure of a connection is reported as `Unavailable`.
//!
//! Deadlines are left to the caller, and so is reopening a broken stream.

mod address;
mod connection;
mod endpoint;
mod messages;
mod options;
mod retry;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use parking_lot::Mutex;
use prost::Message;
use tokio::task::JoinSet;
use tonic::Code;

use self::connection::Call;
use self::endpoint::Endpoint;
use self::messages::{CallError, ResponseReader};
pub use self::options::{Credentials, Options};
use self::retry::Retries;
use crate::methods::{self, Method};
use crate::{Error, framing, pb};

/// How often one call may log in again. Once is not enough, because a change of users or roles between the login and
/// the call makes the new token stale too.
const MAX_LOGINS_PER_CALL: usize = 3;

/// The responses of a streaming call. Dropping the stream cancels the call.
pub type Responses<Response> = BoxStream<'static, Result<Response, Error>>;

/// A client of one cluster. Clones share their connections and their token.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
}

struct Shared {
    options: Options,
    /// In the order of `options.endpoints`, and never empty.
    endpoints: Vec<Endpoint>,
    /// The index of the endpoint that new calls go to.
    current: AtomicUsize,
    /// Whether `Authenticate` has been answered at least once.
    logged_in: AtomicBool,
    /// `None` even after logging in, if the store has authentication turned off.
    token: Mutex<Option<HeaderValue>>,
}

/// A call that a connection has accepted.
struct StartedCall {
    call: Call,
    /// The index of the endpoint that the call went to.
    endpoint: usize,
}

impl Client {
    /// Checks the syntax of the endpoints. Nothing connects until the first call.
    pub fn new(options: Options) -> Result<Self, Error> {
        if options.endpoints.is_empty() {
            return Err(Error::Other(Code::InvalidArgument, "no endpoint is given".into()));
        }
        let mut endpoints = Vec::new();
        for url in &options.endpoints {
            let endpoint = Endpoint::new(url, &options)
                .map_err(|cause| Error::Other(Code::InvalidArgument, format!("invalid endpoint {url:?}: {cause}")))?;
            endpoints.push(endpoint);
        }
        let shared = Shared {
            options,
            endpoints,
            current: AtomicUsize::new(0),
            logged_in: AtomicBool::new(false),
            token: Mutex::new(None),
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// Calls a method that takes one request and gives one response.
    pub async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response, Error>
    where
        Request: Message + 'static,
        Response: Message + Default + 'static,
    {
        // Without a token, the store would take the name in our certificate for the user.
        if !self.shared.logged_in.load(Ordering::Acquire) {
            self.log_in().await?;
        }
        let mut logins = 0;
        loop {
            match self.unary(method.path, &request).await {
                // The store refuses a token before it changes anything, so even a write may be repeated.
                Err(Error::InvalidToken | Error::AuthOldRevision | Error::UserEmpty)
                    if self.shared.options.credentials.is_some() && logins < MAX_LOGINS_PER_CALL =>
                {
                    logins += 1;
                    self.log_in().await?;
                }
                result => return result,
            }
        }
    }

    /// Opens a streaming call, and returns as soon as a connection has taken it: the server's refusal, if any, is the
    /// first item. For a method that takes one request, pass a stream of one.
    pub async fn stream<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        requests: impl Stream<Item = Request> + Send + 'static,
    ) -> Result<Responses<Response>, Error>
    where
        Request: Message + 'static,
        Response: Message + Default + 'static,
    {
        // A stream cannot be repeated with a better token, so it begins with a new one.
        self.log_in().await?;
        let mut retries = Retries::new(&self.shared.options);
        let StartedCall { call, endpoint } = self.start_call(method.path, &mut retries).await?;

        let frames = requests.map(|request| framing::encode(&request).into()).boxed();
        let mut sending = JoinSet::new();
        sending.spawn(messages::send_all(call.body, frames));
        // The stream of responses owns these, so dropping it stops the sending task and the keep-alive pings.
        let guards = (sending, call.in_flight);

        // etcd sends no headers until it has something to say, which may be only after the caller has.
        let responses = ResponseReader::begin(call.response).map_ok(|reader| {
            stream::try_unfold((reader, guards), |(mut reader, guards)| async move {
                Ok(reader.next().await?.map(|response| (response, (reader, guards))))
            })
        });
        let shared = self.shared.clone();
        Ok(responses
            .try_flatten_stream()
            .map_err(move |error| shared.handle_failure(endpoint, error))
            .boxed())
    }

    /// Gets a new token, if the client has credentials and the store has authentication turned on.
    async fn log_in(&self) -> Result<(), Error> {
        let Some(Credentials { name, password }) = self.shared.options.credentials.clone() else {
            return Ok(());
        };
        let request = pb::AuthenticateRequest { name, password };
        let token = match self.unary(methods::AUTHENTICATE.path, &request).await {
            Ok(pb::AuthenticateResponse { token, .. }) => {
                let not_text = |_| Error::Other(Code::Internal, "the store's token is not text".into());
                Some(token.parse().map_err(not_text)?)
            }
            Err(Error::AuthNotEnabled) => None,
            Err(error) => return Err(error),
        };
        *self.shared.token.lock() = token;
        self.shared.logged_in.store(true, Ordering::Release);
        Ok(())
    }

    /// Sends one request with the current token, and repeats it on other endpoints where that is safe.
    async fn unary<Request, Response>(&self, path: &'static str, request: &Request) -> Result<Response, Error>
    where
        Request: Message + 'static,
        Response: Message + Default + 'static,
    {
        let mut retries = Retries::new(&self.shared.options);
        let frame = Bytes::from(framing::encode(request));
        loop {
            let StartedCall { call, endpoint } = self.start_call(path, &mut retries).await?;
            let error = match messages::exchange(call, frame.clone()).await {
                Ok(response) => return Ok(response),
                Err(error) => self.shared.handle_failure(endpoint, error),
            };
            if !retry::is_safe_after_sending(path, &error) {
                return Err(error);
            }
            retries.wait_after(error).await?;
        }
    }

    /// Tries the endpoints in turn until a connection accepts the call's headers.
    async fn start_call(&self, path: &'static str, retries: &mut Retries) -> Result<StartedCall, Error> {
        let shared = &self.shared;
        loop {
            let endpoint = shared.current.load(Ordering::Relaxed);
            let error = match shared.endpoints[endpoint].call(path, || shared.headers(path), &shared.options).await {
                Ok(call) => return Ok(StartedCall { call, endpoint }),
                Err(cause) => shared.handle_failure(endpoint, cause.into()),
            };
            retries.wait_after(error).await?;
        }
    }
}

impl Shared {
    /// The headers for a call of the method at `path`.
    fn headers(&self, path: &str) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(4);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        if self.options.require_leader {
            headers.insert(HeaderName::from_static("hasleader"), HeaderValue::from_static("true"));
        }
        if path != methods::AUTHENTICATE.path
            && let Some(token) = self.token.lock().clone()
        {
            headers.insert(HeaderName::from_static("token"), token);
        }
        headers
    }

    /// Turns a failure at `endpoint` into the caller's error, and fails over if another endpoint might do better.
    fn handle_failure(&self, endpoint: usize, error: CallError) -> Error {
        let error = match error {
            CallError::Connection(cause) => {
                Error::Other(Code::Unavailable, format!("{}: {cause}", self.endpoints[endpoint].url))
            }
            CallError::Status(error) => error,
        };
        if error.code() == Code::Unavailable {
            // Many calls fail together. Only the first of them moves the client on, or endpoints would be skipped.
            let next = (endpoint + 1) % self.endpoints.len();
            _ = self.current.compare_exchange(endpoint, next, Ordering::Relaxed, Ordering::Relaxed);
        }
        error
    }
}
