//! A client of the etcd v3 API that fails over between members.
//!
//! - Calls go to one endpoint until it fails, and then to the next.
//! - A read is repeated after `Unavailable`. A write is repeated only if it never left this process, or if it was
//!   refused for its token or by a learner.
//! - Every failure of a connection is `Unavailable`.
//!
//! Deadlines are left to the caller, and so is reopening a broken stream.

mod connection;
mod endpoint;
mod messages;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use parking_lot::Mutex;
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic::Code;

use self::connection::Call;
use self::endpoint::Endpoint;
use self::messages::{Answer, Failure};
use crate::methods::{self, Method};
use crate::{Error, framing, pb};

/// The pause after every endpoint has failed doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// For one call. More than one, because users and roles may change again between a login and the call.
const MAX_LOGINS: usize = 3;

/// The methods that change nothing, and so may be repeated.
const READS: [&str; 14] = [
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

/// Where and how to connect.
#[derive(Clone)]
pub struct Options {
    /// `host:port`, or `http`, `https`, `unix` or `unixs` URLs.
    pub endpoints: Vec<String>,
    /// Used for all but `http` endpoints. Without it, `https` and `unixs` trust the system's authorities.
    pub tls: Option<Arc<rustls::ClientConfig>>,
    /// For one connection: its TLS handshake and the server's first answer too.
    pub dial_timeout: Duration,
    /// How long a call goes on trying. Each endpoint is tried once, however short this is.
    pub retry_for: Duration,
    /// How often a connection with calls in flight is pinged. etcd hangs up below 5 s.
    pub keep_alive: Option<Duration>,
    pub keep_alive_timeout: Duration,
    /// Sends `hasleader`: a member without a leader then fails calls and ends streams instead of waiting.
    pub require_leader: bool,
    /// A user and a password.
    pub credentials: Option<Credentials>,
}

/// What a client gives to `Authenticate` in exchange for a token.
#[derive(Clone)]
pub struct Credentials {
    /// The name of a user of the store.
    pub name: String,
    /// That user's password, in the clear.
    pub password: String,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            tls: None,
            dial_timeout: Duration::from_secs(2),
            retry_for: Duration::from_secs(5),
            keep_alive: Some(Duration::from_secs(10)),
            keep_alive_timeout: Duration::from_secs(10),
            require_leader: false,
            credentials: None,
        }
    }
}

/// The responses of a streaming call. Dropping it cancels the call.
pub type Responses<Response> = BoxStream<'static, Result<Response, Error>>;

/// Clones share their connections and their token.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: Options,
    endpoints: Vec<Endpoint>,
    /// The index of the endpoint in use.
    current: AtomicUsize,
    logged_in: AtomicBool,
    /// Empty even after logging in, if the store has authentication turned off.
    token: Mutex<Option<HeaderValue>>,
}

impl Client {
    /// Checks the endpoints' spelling. Nothing connects until the first call.
    pub fn new(options: Options) -> Result<Self, Error> {
        let invalid = |message| Error::Other(Code::InvalidArgument, message);
        let parse = |url: &String| {
            Endpoint::new(url, &options).map_err(|cause| invalid(format!("invalid endpoint {url:?}: {cause}")))
        };
        let endpoints = options.endpoints.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        if endpoints.is_empty() {
            return Err(invalid("no endpoint is given".into()));
        }
        let (current, logged_in, token) = Default::default();
        Ok(Self(Arc::new(Shared { options, endpoints, current, logged_in, token })))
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
        if !self.0.logged_in.load(Ordering::Acquire) {
            self.log_in().await?;
        }
        let mut logins = 0;
        loop {
            match self.unary(method.path, &request).await {
                // These refusals come before anything is changed.
                Err(Error::InvalidToken | Error::AuthOldRevision | Error::UserEmpty)
                    if self.0.options.credentials.is_some() && logins < MAX_LOGINS =>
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
        let (index, call) = self.begin(method.path, &mut Attempts::new(&self.0.options)).await?;
        let shared = self.0.clone();
        let mut sending = JoinSet::new();
        sending.spawn(messages::send_all(call.body, requests.map(|request| framing::encode(&request).into()).boxed()));
        let held = (sending, call.in_flight);
        // etcd sends no headers until it has something to say, which may be only after the caller has.
        let responses = Answer::begin(call.response).map_ok(|answer| {
            stream::try_unfold((answer, held), |(mut answer, held)| async move {
                Ok(answer.next().await?.map(|response| (response, (answer, held))))
            })
        });
        Ok(responses.try_flatten_stream().map_err(move |failure| shared.failed(index, failure)).boxed())
    }

    /// Gets a new token, if there are credentials and the store wants any.
    async fn log_in(&self) -> Result<(), Error> {
        let Some(Credentials { name, password }) = self.0.options.credentials.clone() else {
            return Ok(());
        };
        let request = pb::AuthenticateRequest { name, password };
        let token = match self.unary(methods::AUTHENTICATE.path, &request).await {
            Ok(pb::AuthenticateResponse { token, .. }) => Some(
                token
                    .parse()
                    .map_err(|_| Error::Other(Code::Internal, "the store's token is not text".into()))?,
            ),
            Err(Error::AuthNotEnabled) => None,
            Err(error) => return Err(error),
        };
        *self.0.token.lock() = token;
        self.0.logged_in.store(true, Ordering::Release);
        Ok(())
    }

    async fn unary<Request, Response>(&self, path: &'static str, request: &Request) -> Result<Response, Error>
    where
        Request: Message + 'static,
        Response: Message + Default + 'static,
    {
        let mut attempts = Attempts::new(&self.0.options);
        let request = bytes::Bytes::from(framing::encode(request));
        loop {
            let (index, Call { response, mut body, in_flight: _held }) = self.begin(path, &mut attempts).await?;
            // If this fails, the answer says why.
            _ = body.send_data(request.clone(), true);
            let answer = async {
                let mut answer = Answer::begin(response).await?;
                match (answer.next().await?, answer.next::<()>().await?) {
                    (Some(response), None) => Ok(response),
                    _ => Err(Failure::Connection("the call did not end with one answer".into())),
                }
            };
            match answer.await.map_err(|failure| self.0.failed(index, failure)) {
                Err(error) if READS.contains(&path) || error == Error::NotForLearner => attempts.failed(error).await?,
                result => return result,
            }
        }
    }

    /// Tries the endpoints in turn until a connection takes the call. Gives that endpoint's index.
    async fn begin(&self, path: &'static str, attempts: &mut Attempts) -> Result<(usize, Call), Error> {
        let shared = &self.0;
        loop {
            let index = shared.current.load(Ordering::Relaxed);
            match shared.endpoints[index].call(path, || shared.headers(path), &shared.options).await {
                Ok(call) => return Ok((index, call)),
                Err(cause) => attempts.failed(shared.failed(index, Failure::Connection(cause))).await?,
            }
        }
    }
}

impl Shared {
    fn headers(&self, path: &str) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(4);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
        if self.options.require_leader {
            headers.insert(HeaderName::from_static("hasleader"), HeaderValue::from_static("true"));
        }
        if let Some(token) = self.token.lock().clone().filter(|_| path != methods::AUTHENTICATE.path) {
            headers.insert(HeaderName::from_static("token"), token);
        }
        headers
    }

    /// Turns an endpoint's failure into an error, and moves on if another endpoint might do better.
    fn failed(&self, index: usize, failure: Failure) -> Error {
        let error = match failure {
            Failure::Connection(cause) => {
                Error::Other(Code::Unavailable, format!("{}: {cause}", self.endpoints[index].url))
            }
            Failure::Answer(error) => error,
        };
        if error.code() == Code::Unavailable {
            // Many calls fail together; only the first moves on.
            let next = (index + 1) % self.endpoints.len();
            _ = self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
        }
        error
    }
}

/// Paces the attempts of one call, and ends them.
struct Attempts {
    endpoints: usize,
    failures: usize,
    pause: Duration,
    started: Instant,
    retry_for: Duration,
}

impl Attempts {
    fn new(options: &Options) -> Self {
        let endpoints = options.endpoints.len();
        Self {
            endpoints,
            failures: 0,
            pause: FIRST_PAUSE,
            started: Instant::now(),
            retry_for: options.retry_for,
        }
    }

    /// Returns when it is time for the next attempt, or gives `error` back if there is to be none.
    async fn failed(&mut self, error: Error) -> Result<(), Error> {
        self.failures += 1;
        if error.code() != Code::Unavailable || (error == Error::NotForLearner && self.endpoints == 1) {
            return Err(error);
        }
        if self.failures.is_multiple_of(self.endpoints) {
            if self.started.elapsed() + self.pause >= self.retry_for {
                return Err(error);
            }
            tokio::time::sleep(self.pause).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        }
        Ok(())
    }
}
