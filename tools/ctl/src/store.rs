//! The client of the store: built from the global flags, and with a deadline on each call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, Stream};
use keelson_api::client::{Client, Credentials, Options};
use keelson_api::methods::{self, Method};
use keelson_api::{Code, Error, pb, tls};
use prost::Message;
use rustls::ClientConfig;
use tokio::sync::mpsc;

use crate::cli::Globals;
use crate::failure::{BAD_ARGUMENTS, BAD_CONNECTION, FAILED, Failure, Result, UNSUPPORTED, fail};

/// For one request, unless `--command-timeout` is given.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Servers hang up on clients that ping much more often.
const MIN_KEEP_ALIVE: Duration = Duration::from_secs(10);
/// etcdctl's words for running out of time, which scripts look for.
const TIMED_OUT: &str = "context deadline exceeded";

/// A client that connects at its first call, and fails over between its endpoints.
#[derive(Clone)]
pub struct Store {
    /// Calls that are made on it directly have no deadline.
    pub client: Client,
    options: Options,
    /// The value of `--command-timeout`, if the user gave one.
    command_timeout: Option<Duration>,
}

impl Store {
    pub fn new(globals: &Globals) -> Result<Self> {
        if globals.discovery_srv.is_some() {
            return fail(UNSUPPORTED, "--discovery-srv is not supported: name the members with --endpoints");
        }
        let globals = &crate::up::resolve_data_dir(globals)?;
        let keep_alive = match globals.keepalive_time {
            Duration::ZERO => None,
            interval => Some(interval.max(MIN_KEEP_ALIVE)),
        };
        let options = Options {
            endpoints: globals.endpoints.iter().map(|endpoint| endpoint.trim().to_owned()).collect(),
            tls: tls_config(globals).map_err(|error| Failure::new(BAD_ARGUMENTS, error))?,
            dial_timeout: globals.dial_timeout,
            // Giving up just before the deadline lets the error name the cause, and not only the timeout.
            retry_for: globals.command_timeout.unwrap_or(DEFAULT_TIMEOUT) / 10 * 9,
            keep_alive,
            keep_alive_timeout: globals.keepalive_timeout,
            require_leader: false,
            credentials: credentials(globals)?,
        };
        Self::with_options(options, globals.command_timeout)
    }

    fn with_options(options: Options, command_timeout: Option<Duration>) -> Result<Self> {
        let client = Client::new(options.clone()).map_err(|error| Failure::new(BAD_ARGUMENTS, error))?;
        Ok(Self { client, options, command_timeout })
    }

    pub fn uses_tls(&self) -> bool {
        self.options.tls.is_some()
    }

    /// A store that talks only to `endpoint`.
    pub fn for_endpoint(&self, endpoint: &str) -> Result<Self> {
        Self::with_options(Options { endpoints: vec![endpoint.into()], ..self.options.clone() }, self.command_timeout)
    }

    /// A store on new connections, whose streams leave a member that has lost its leader.
    pub fn for_streams(&self) -> Result<Self> {
        Self::with_options(Options { require_leader: true, ..self.options.clone() }, self.command_timeout)
    }

    /// A store on new connections, which tries the next endpoint first.
    pub fn rotated(&self) -> Result<Self> {
        let mut options = self.options.clone();
        options.endpoints.rotate_left(1);
        Self::with_options(options, self.command_timeout)
    }

    /// The endpoints that the user named.
    pub fn endpoints(&self) -> &[String] {
        &self.options.endpoints
    }

    /// The endpoints that the user named or, with the flag `--cluster`, every client URL of every member.
    pub async fn select_endpoints(&self, whole_cluster: bool) -> Result<Vec<String>> {
        if !whole_cluster {
            return Ok(self.endpoints().to_vec());
        }
        let list = self.call(&methods::MEMBER_LIST, pb::MemberListRequest { linearizable: false }).await;
        let list = list.map_err(|failure| failure.context("failed to fetch endpoints from the member list"))?;
        let endpoints: Vec<_> = list.members.into_iter().flat_map(|member| member.client_ur_ls).collect();
        if endpoints.is_empty() {
            return fail(FAILED, "no member lists a client URL, since the cluster has not had a leader yet");
        }
        Ok(endpoints)
    }

    /// Makes one request, within the request timeout.
    pub async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response>
    where
        Request: Message + Clone + 'static,
        Response: Message + Default + 'static,
    {
        self.with_request_timeout(async { Ok(self.client.call(method, request).await?) }).await
    }

    /// Makes one request whose time grows with the store, so that it has a deadline only if the user set one.
    pub async fn call_slow<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response>
    where
        Request: Message + Clone + 'static,
        Response: Message + Default + 'static,
    {
        self.with_explicit_timeout(async { Ok(self.client.call(method, request).await?) }).await
    }

    /// Limits `work` to `--command-timeout`, or to the default for one request.
    pub async fn with_request_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        with_timeout(self.command_timeout.unwrap_or(DEFAULT_TIMEOUT), work).await
    }

    /// Limits `work` only if the user gave `--command-timeout`. This is for work whose time grows with the store.
    pub async fn with_explicit_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        with_timeout(self.command_timeout.unwrap_or(Duration::MAX), work).await
    }
}

/// Runs `work`, and gives a timeout or a failed login etcdctl's wording and exit code.
async fn with_timeout<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    let mut failure = match tokio::time::timeout(timeout, work).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(failure)) => failure,
        Err(_) => return fail(FAILED, TIMED_OUT),
    };
    if failure.is_from(&Error::AuthFailed) {
        failure.code = BAD_CONNECTION;
    }
    // The client backs off between attempts, and gives up well before the deadline if the next attempt would be too
    // late. A failure that took a good part of the time is therefore a timeout too.
    if failure.unreachable && started.elapsed() >= timeout.min(DEFAULT_TIMEOUT) / 3 {
        failure.message = format!("{TIMED_OUT}: {}", failure.message);
    }
    Err(failure)
}

/// A channel whose receiving end is the stream of requests of a streaming call. It holds one request.
pub fn request_channel<T: Send + 'static>() -> (mpsc::Sender<T>, impl Stream<Item = T> + Send + 'static) {
    let (sender, mut receiver) = mpsc::channel(1);
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)))
}

/// Whether a stream that ended with this error is worth opening again.
pub fn is_transient(error: &Error) -> bool {
    matches!(error.code(), Code::Unavailable | Code::Internal)
}

/// The store's revision when it made a response.
pub fn revision_of(header: &Option<pb::ResponseHeader>) -> i64 {
    header.unwrap_or_default().revision
}

/// The login that `--user` and `--password` name. A password that is in neither is asked for at the terminal.
fn credentials(globals: &Globals) -> Result<Option<Credentials>> {
    let Some(user) = globals.user.as_deref().filter(|user| !user.is_empty()) else {
        return Ok(None);
    };
    let (name, password) = match (&globals.password, user.split_once(':')) {
        (Some(password), _) => (user, password.clone()),
        (None, Some((name, password))) => (name, password.into()),
        (None, None) => (user, ask_password("Password: ")?),
    };
    Ok(Some(Credentials { name: name.into(), password }))
}

/// Reads a password from the terminal, without showing it.
pub fn ask_password(prompt: &str) -> Result<String> {
    rpassword::prompt_password(prompt).map_err(|error| Failure::from(error).context("failed to ask for a password"))
}

/// The TLS settings, or `None` if no flag asks for TLS.
fn tls_config(globals: &Globals) -> Result<Option<Arc<ClientConfig>>, tls::Error> {
    let Globals { cacert, cert, key, .. } = globals;
    let names_file = cacert.is_some() || cert.is_some() || key.is_some();
    if !names_file && globals.insecure_transport && !globals.insecure_skip_tls_verify {
        return Ok(None);
    }
    let mut config = tls::client_config(cacert.as_deref(), cert.as_deref(), key.as_deref())?;
    if globals.insecure_skip_tls_verify {
        let verifier = Arc::new(tls::WithoutAuthority::AcceptAny);
        Arc::make_mut(&mut config).dangerous().set_certificate_verifier(verifier);
    }
    Ok(Some(config))
}
