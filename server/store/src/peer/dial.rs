//! The caller's half of the handshake, and the questions that a handshake alone answers.
//!
//! A refusal by the callee is an error of the kind `PermissionDenied`.

use std::io;
use std::time::Duration;

use keelson_engine::Revision;
use keelson_member::state::Cluster;
use keelson_raft::MemberId;
use prost::Message;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::Transport;
use super::frames::{self, FrameReader};
use super::history::recorded_in;
use super::rejections::OwnState;
use super::wire::{self, GREETING, Hello, MAX_HANDSHAKE_BYTES, Purpose, Verdict, Welcome};
use crate::net::{Stream, Tls};
use crate::shared::Shared;

const WRITE_BUFFER_BYTES: usize = 128 << 10;
/// The time allowed for connecting, including the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(5);
/// A welcome with a hash takes longer, since the callee has to work the hash out.
const HASH_TIMEOUT: Duration = Duration::from_secs(10);

/// A connection whose callee has answered the hello, though perhaps with a refusal.
pub(super) struct Call {
    pub stream: BufWriter<Stream>,
    pub reader: FrameReader,
    pub welcome: Welcome,
}

impl Call {
    async fn open(url: &str, tls: &Tls, hello: &Hello) -> io::Result<Self> {
        let url = url.parse().map_err(io::Error::other)?;
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, tls.dial(&url)).await??;
        let mut stream = BufWriter::with_capacity(WRITE_BUFFER_BYTES, stream);
        stream.write_all(GREETING).await?;
        frames::send(&mut stream, hello.encode_to_vec()).await?;

        let timeout = match hello.purpose {
            Some(Purpose::Hash(_)) => HASH_TIMEOUT,
            _ => WELCOME_TIMEOUT,
        };
        let mut reader = FrameReader::default();
        let welcome = Welcome::decode(reader.next(&mut stream, MAX_HANDSHAKE_BYTES, timeout).await?)?;
        Ok(Self { stream, reader, welcome })
    }

    /// Calls a member at the first of its URLs that answers.
    ///
    /// The error is `ConnectionRefused` only if every URL refuses, since only that shows the member to be down.
    pub async fn open_any(urls: &[String], tls: &Tls, hello: &Hello) -> io::Result<Self> {
        let mut failure: Option<io::Error> = None;
        for url in urls {
            match Self::open(url, tls, hello).await {
                Ok(call) => return Ok(call),
                Err(error) if failure.is_some() && error.kind() == io::ErrorKind::ConnectionRefused => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("the member has no peer URL")))
    }

    /// Turns the callee's refusal into an error.
    fn require_accepted(self) -> io::Result<Self> {
        if self.welcome.verdict() == Verdict::Accepted {
            return Ok(self);
        }
        // The reason comes from the other end and goes into our log, so it is escaped.
        Err(io::Error::new(io::ErrorKind::PermissionDenied, self.welcome.reason.escape_debug().to_string()))
    }
}

/// The hello with which this member introduces itself to `to`.
fn own_hello(shared: &Shared, to: MemberId, purpose: Purpose) -> Hello {
    let identity = &shared.identity;
    let cluster = &shared.state().cluster;
    Hello {
        cluster_id: identity.cluster_id,
        from: identity.member_id().0,
        incarnation: identity.incarnation,
        to: to.0,
        peer_urls: cluster.member(identity.member_id()).map(|own| own.peer_urls.clone()).unwrap_or_default(),
        recorded: wire::encode_incarnations(&recorded_in(cluster)),
        ..Hello::new(purpose)
    }
}

impl Transport {
    /// Opens the connection for our messages to `to`. Being rejected by enough members stops this member.
    pub(super) async fn call_for_messages(&self, to: MemberId, urls: &[String]) -> io::Result<Call> {
        let shared = &self.shared;
        let met = wire::encode_incarnations(&self.first_peers.current(&shared.state()));
        let hello = Hello { met, ..own_hello(shared, to, Purpose::Messages(())) };
        let call = Call::open_any(urls, &self.tls, &hello).await;

        let state = shared.state();
        // A member that has applied its own removal stops by itself, once it has answered its callers.
        if !state.cluster.is_removed(shared.identity.member_id()) {
            let verdict = call.as_ref().ok().map(|call| call.welcome.verdict());
            let own_state = OwnState::new(&state, shared.settings.election);
            if let Some(reason) = self.rejections.lock().record(to, verdict, &own_state) {
                shared.fail(reason);
            }
        }
        call?.require_accepted()
    }
}

/// Calls another member of this cluster. A refusal is only an error, and never stops this member.
pub(super) async fn call_member(
    shared: &Shared,
    tls: &Tls,
    to: MemberId,
    urls: &[String],
    purpose: Purpose,
) -> io::Result<Call> {
    Call::open_any(urls, tls, &own_hello(shared, to, purpose)).await?.require_accepted()
}

/// A cluster as one of its members knows it.
pub(crate) struct MembersAnswer {
    pub cluster_id: u64,
    pub cluster: Cluster,
}

/// Asks the member at `url` about its cluster. The caller need not be a member yet.
pub(crate) async fn ask_for_members(url: &str, tls: &Tls) -> io::Result<MembersAnswer> {
    let hello = Hello::new(Purpose::Members(()));
    let Call { welcome, .. } = Call::open(url, tls, &hello).await?.require_accepted()?;
    Ok(MembersAnswer { cluster_id: welcome.cluster_id, cluster: welcome.cluster.unwrap_or_default() })
}

/// Another member's hash of its keys.
pub(crate) struct HashAnswer {
    pub hash: u32,
    /// That member's compacted revision, from which the hash starts.
    pub compacted: Revision,
}

/// Asks a member for its hash up to `revision`.
pub(crate) async fn ask_for_hash(
    shared: &Shared,
    tls: &Tls,
    to: MemberId,
    urls: &[String],
    revision: Revision,
) -> io::Result<HashAnswer> {
    let Call { welcome, .. } = call_member(shared, tls, to, urls, Purpose::Hash(revision.0)).await?;
    Ok(HashAnswer { hash: welcome.hash, compacted: Revision(welcome.compacted) })
}
