//! The caller's half of the handshake, and the questions that it answers by itself.

use std::io;

use keelson_engine::Revision;
use keelson_member::state::Cluster;
use keelson_raft::MemberId;
use prost::Message;
use tokio::io::{AsyncWriteExt, BufWriter};

use super::Transport;
use super::history::recorded_in;
use super::rejections::Situation;
use super::wire::{self, FrameReader, GREETING, Hello, MAX_HELLO_BYTES, PATIENCE, Purpose, Verdict, Welcome};
use crate::net::{Stream, Tls};
use crate::shared::Shared;

const WRITE_BUFFER_BYTES: usize = 128 << 10;

pub(super) struct Call {
    pub stream: BufWriter<Stream>,
    pub reader: FrameReader,
    pub welcome: Welcome,
}

async fn call(url: &str, tls: &Tls, hello: &Hello) -> io::Result<Call> {
    let url = url.parse().map_err(io::Error::other)?;
    let stream = tokio::time::timeout(PATIENCE / 5, tls.dial(&url)).await??;
    let mut stream = BufWriter::with_capacity(WRITE_BUFFER_BYTES, stream);
    let mut reader = FrameReader::default();
    stream.write_all(GREETING).await?;
    wire::send(&mut stream, hello.encode_to_vec()).await?;
    // Working out a hash takes a while.
    let patience = if matches!(hello.purpose, Some(Purpose::Hash(_))) {
        PATIENCE
    } else {
        PATIENCE / 2
    };
    let welcome = Welcome::decode(reader.next(&mut stream, MAX_HELLO_BYTES, patience).await?)?;
    Ok(Call { stream, reader, welcome })
}

fn welcomed(call: Call) -> io::Result<Call> {
    match call.welcome.verdict() {
        Verdict::Welcome => Ok(call),
        _ => Err(io::Error::new(io::ErrorKind::PermissionDenied, call.welcome.reason.escape_debug().to_string())),
    }
}

fn introduction(shared: &Shared, to: MemberId, purpose: Purpose) -> Hello {
    let keelson_member::Identity { cluster_id, member_id: from, incarnation, .. } = shared.identity;
    let cluster = &shared.state().cluster;
    let peer_urls = cluster.member(MemberId(from)).map(|own| own.peer_urls.clone()).unwrap_or_default();
    Hello {
        cluster_id,
        from,
        incarnation,
        to: to.0,
        peer_urls,
        recorded: wire::encode_incarnations(&recorded_in(cluster)),
        ..Hello::new(purpose)
    }
}

impl Transport {
    /// Opens the connection for our messages to `to`. Being rejected by enough members stops this one.
    pub(super) async fn call_for_messages(&self, to: MemberId, urls: &[String]) -> io::Result<Call> {
        let shared = &self.shared;
        let met = wire::encode_incarnations(&self.first_peers.current(&shared.state()));
        let hello = Hello { met, ..introduction(shared, to, Purpose::Messages(())) };
        let call = call_any(urls, &self.tls, &hello).await;
        let state = shared.state();
        // One that knows of its own removal stops in its own time.
        if !state.cluster.is_removed(hello.from()) {
            let verdict = call.as_ref().ok().map(|call| call.welcome.verdict());
            let situation = Situation::new(&state, shared.settings.election);
            if let Some(reason) = self.rejections.lock().note(to, verdict, &situation) {
                shared.fail(reason);
            }
        }
        welcomed(call?)
    }
}

pub(super) async fn call_member(
    shared: &Shared,
    tls: &Tls,
    to: MemberId,
    urls: &[String],
    purpose: Purpose,
) -> io::Result<Call> {
    welcomed(call_any(urls, tls, &introduction(shared, to, purpose)).await?)
}

/// Calls a member at the first of its URLs that answers.
pub(super) async fn call_any(urls: &[String], tls: &Tls, hello: &Hello) -> io::Result<Call> {
    let mut failure: Option<io::Error> = None;
    for url in urls {
        match call(url, tls, hello).await {
            Ok(call) => return Ok(call),
            // The member is known to be down only if every URL refuses.
            Err(error) if failure.is_some() && error.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("the member has no peer URL")))
}

/// The members that the one at `url` knows, and their cluster's id.
pub(crate) async fn ask_for_members(url: &str, tls: &Tls) -> io::Result<(Cluster, u64)> {
    let Call { welcome, .. } = welcomed(call(url, tls, &Hello::new(Purpose::Members(()))).await?)?;
    Ok((welcome.cluster.unwrap_or_default(), welcome.cluster_id))
}

/// A member's hash up to `revision`, and the compacted revision that it starts from.
pub(crate) async fn ask_for_hash(
    shared: &Shared,
    tls: &Tls,
    to: MemberId,
    urls: &[String],
    revision: Revision,
) -> io::Result<(u32, Revision)> {
    let Call { welcome, .. } = call_member(shared, tls, to, urls, Purpose::Hash(revision.0)).await?;
    Ok((welcome.hash, Revision(welcome.compacted)))
}
