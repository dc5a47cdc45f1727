//! The way to the cluster: the global flags turned into a client, and calls with their deadlines.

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

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// Servers hang up on clients that ping much more often.
const MIN_KEEP_ALIVE: Duration = Duration::from_secs(10);
/// etcdctl's words for running out of time, which scripts look for.
const TIMED_OUT: &str = "context deadline exceeded";

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    options: Options,
    /// As the user gave it.
    command_timeout: Option<Duration>,
}

impl Store {
    pub fn new(globals: &Globals) -> Result<Self> {
        if globals.discovery_srv.is_some() {
            return fail(UNSUPPORTED, "--discovery-srv is not supported: name the members with --endpoints");
        }
        let globals = &crate::up::locate(globals)?;
        let options = Options {
            endpoints: globals.endpoints.iter().map(|endpoint| endpoint.trim().to_owned()).collect(),
            tls: tls_config(globals).map_err(|error| Failure::new(BAD_ARGUMENTS, error))?,
            dial_timeout: globals.dial_timeout,
            // Giving up just before the deadline keeps the cause.
            retry_for: globals.command_timeout.unwrap_or(DEFAULT_TIMEOUT) / 10 * 9,
            keep_alive: (!globals.keepalive_time.is_zero()).then(|| globals.keepalive_time.max(MIN_KEEP_ALIVE)),
            keep_alive_timeout: globals.keepalive_timeout,
            require_leader: false,
            credentials: credentials(globals)?.map(|(name, password)| Credentials { name, password }),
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
    pub fn at(&self, endpoint: &str) -> Result<Self> {
        Self::with_options(Options { endpoints: vec![endpoint.into()], ..self.options.clone() }, self.command_timeout)
    }

    /// A store on new connections, whose streams leave a member that has lost its leader.
    pub fn for_streams(&self) -> Result<Self> {
        Self::with_options(Options { require_leader: true, ..self.options.clone() }, self.command_timeout)
    }

    /// A store on new connections, which tries another endpoint first.
    pub fn rotated(&self) -> Result<Self> {
        let mut options = self.options.clone();
        options.endpoints.rotate_left(1);
        Self::with_options(options, self.command_timeout)
    }

    /// The endpoints given or, for `cluster`, every client URL of every member.
    pub async fn endpoints(&self, cluster: bool) -> Result<Vec<String>> {
        if !cluster {
            return Ok(self.options.endpoints.clone());
        }
        let list = self.call(&methods::MEMBER_LIST, pb::MemberListRequest { linearizable: false }).await;
        let list = list.map_err(|failure| failure.context("failed to fetch endpoints from the member list"))?;
        let endpoints: Vec<_> = list.members.into_iter().flat_map(|member| member.client_ur_ls).collect();
        if endpoints.is_empty() {
            return fail(FAILED, "no member lists a client URL, since the cluster has not had a leader yet");
        }
        Ok(endpoints)
    }

    pub async fn call<Request, Response>(
        &self,
        method: &Method<Request, Response>,
        request: Request,
    ) -> Result<Response>
    where
        Request: Message + Clone + 'static,
        Response: Message + Default + 'static,
    {
        self.promptly(async { Ok(self.client.call(method, request).await?) }).await
    }

    /// Gives `work` the time that one request may take.
    pub async fn promptly<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        within(self.command_timeout.unwrap_or(DEFAULT_TIMEOUT), work).await
    }

    /// For work that grows with the store: it has a deadline only if the user set one.
    pub async fn patiently<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        within(self.command_timeout.unwrap_or(Duration::MAX), work).await
    }
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    let mut result = tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| fail(FAILED, TIMED_OUT));
    if let Err(failure) = &mut result {
        if failure.is(&Error::AuthFailed) {
            failure.code = BAD_CONNECTION;
        }
        // The client paces its attempts, and stops well before the deadline if the next would be too late.
        if failure.unreachable && started.elapsed() >= timeout.min(DEFAULT_TIMEOUT) / 3 {
            failure.message = format!("{TIMED_OUT}: {}", failure.message);
        }
    }
    result
}

/// The requests of a streaming call, and the way to add to them.
pub fn requests<T: Send + 'static>() -> (mpsc::Sender<T>, impl Stream<Item = T> + Send + 'static) {
    let (sender, mut receiver) = mpsc::channel(1);
    (sender, stream::poll_fn(move |context| receiver.poll_recv(context)))
}

/// Whether a stream that ended so is worth opening again.
pub fn is_passing(error: &Error) -> bool {
    matches!(error.code(), Code::Unavailable | Code::Internal)
}

pub fn revision(header: &Option<pb::ResponseHeader>) -> i64 {
    header.unwrap_or_default().revision
}

fn credentials(globals: &Globals) -> Result<Option<(String, String)>> {
    let Some(user) = globals.user.as_deref().filter(|user| !user.is_empty()) else {
        return Ok(None);
    };
    Ok(Some(match (&globals.password, user.split_once(':')) {
        (Some(password), _) => (user.into(), password.clone()),
        (None, Some((name, password))) => (name.into(), password.into()),
        (None, None) => (user.into(), ask_password("Password: ")?),
    }))
}

pub fn ask_password(prompt: &str) -> Result<String> {
    rpassword::prompt_password(prompt).map_err(|error| Failure::from(error).context("failed to ask for a password"))
}

fn tls_config(globals: &Globals) -> std::result::Result<Option<Arc<ClientConfig>>, tls::Error> {
    let files = [&globals.cacert, &globals.cert, &globals.key].map(Option::as_deref);
    if files == [None; 3] && globals.insecure_transport && !globals.insecure_skip_tls_verify {
        return Ok(None);
    }
    let mut config = tls::client_config(files[0], files[1], files[2])?;
    if globals.insecure_skip_tls_verify {
        Arc::make_mut(&mut config)
            .dangerous()
            .set_certificate_verifier(Arc::new(tls::WithoutAuthority::AcceptAny));
    }
    Ok(Some(config))
}
