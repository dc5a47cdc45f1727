//! A TCP proxy between the members, whose links can be cut.
//!
//! The proxy listens at each member's advertised peer address, and passes bytes to and from its real one. It knows no
//! protocol and never alters a stream: as with TCP itself, bytes arrive in order, or late, or the connection ends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, io};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::counts::Count;
use crate::journal::Journal;
use crate::{POLL_INTERVAL, callers};

const COPY_BUFFER_BYTES: usize = 16 << 10;

/// One direction between two members.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Link {
    pub from: usize,
    pub to: usize,
}

impl fmt::Debug for Link {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "({}, {})", self.from, self.to)
    }
}

/// How a [`Link`] is cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cut {
    /// The connections that `from` opens to `to` are reset, both old and new.
    Refuse,
    /// Nothing that `from` sends reaches `to` until the cut heals, whichever of them opened the connection.
    BlackHole,
}

#[derive(Clone, Copy)]
pub(crate) struct PeerAddresses {
    /// Where the member's peers connect, and so where the proxy listens.
    pub advertised: SocketAddr,
    /// Where the member listens.
    pub real: SocketAddr,
}

/// The campaign's handle on the proxy. Dropping it closes every listener and connection.
pub(crate) struct Proxy {
    network: watch::Sender<Network>,
    _forwarders: JoinSet<()>,
}

impl Proxy {
    pub fn new(addresses: Vec<PeerAddresses>, journal: Arc<Journal>) -> Self {
        let network = watch::Sender::new(Network { pids: vec![None; addresses.len()], cuts: BTreeMap::new() });
        let mut forwarders = JoinSet::new();
        for (member, addresses) in addresses.into_iter().enumerate() {
            let forwarder = Forwarder { member, addresses, network: network.subscribe(), journal: journal.clone() };
            forwarders.spawn(forwarder.run());
        }
        Self { network, _forwarders: forwarders }
    }

    /// Tells the proxy a member's process id, or with `None` that the member is down.
    pub fn set_pid(&self, member: usize, pid: Option<u32>) {
        self.network.send_modify(|network| network.pids[member] = pid);
    }

    pub fn cut(&self, links: &[Link], cut: Cut) {
        self.network.send_modify(|network| network.cuts.extend(links.iter().map(|&link| (link, cut))));
    }

    /// Ends every cut.
    pub fn heal(&self) {
        self.network.send_modify(|network| network.cuts.clear());
    }
}

/// The state that the campaign sets and every connection follows.
struct Network {
    /// Each member's process id, or `None` while it is down.
    pids: Vec<Option<u32>>,
    cuts: BTreeMap<Link, Cut>,
}

impl Network {
    fn has_cut(&self, link: Link, cut: Cut) -> bool {
        self.cuts.get(&link) == Some(&cut)
    }

    /// Whether a member's advertised port should be open.
    ///
    /// A port cannot refuse just one caller, but it is closed when every caller is to be refused. Callers then get a
    /// true "connection refused", which a store may take as a sign that its peer is dead.
    fn should_listen(&self, member: usize) -> bool {
        let mut peers = (0..self.pids.len()).filter(|&peer| peer != member);
        self.pids[member].is_some() && peers.any(|peer| !self.has_cut(Link { from: peer, to: member }, Cut::Refuse))
    }
}

/// Forwards the connections that are opened to one member.
#[derive(Clone)]
struct Forwarder {
    member: usize,
    addresses: PeerAddresses,
    network: watch::Receiver<Network>,
    journal: Arc<Journal>,
}

impl Forwarder {
    async fn run(self) {
        let mut connections = JoinSet::new();
        loop {
            self.wait_until(|network| network.should_listen(self.member)).await;
            tokio::select! {
                () = self.wait_until(|network| !network.should_listen(self.member)) => {}
                // Binding can fail for a moment, since a child holds a copy of the last listener between fork and exec.
                Err(error) = self.listen(&mut connections) => {
                    self.journal.log(format!("the proxy of m{} will listen again: {error}", self.member));
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        }
    }

    async fn wait_until(&self, condition: impl Fn(&Network) -> bool) {
        let is_proxy_dropped = self.network.clone().wait_for(condition).await.is_err();
        if is_proxy_dropped {
            // This task is about to be aborted.
            std::future::pending().await
        }
    }

    /// Accepts connections until it fails or is cancelled. The connections outlive it.
    async fn listen(&self, connections: &mut JoinSet<()>) -> io::Result<()> {
        let listener = TcpListener::bind(self.addresses.advertised).await?;
        loop {
            let (stream, caller_address) = listener.accept().await?;
            connections.spawn(self.clone().serve(stream, caller_address.port()));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self, mut caller_stream: TcpStream, caller_port: u16) {
        let pids = self.network.borrow().pids.clone();
        let own_port = self.addresses.advertised.port();
        let identified = tokio::task::spawn_blocking(move || callers::identify(caller_port, own_port, &pids)).await;
        let Ok(Some(caller)) = identified else { return };

        let inward = Link { from: caller, to: self.member };
        let should_reset = tokio::select! {
            biased;
            () = self.wait_until(|network| network.has_cut(inward, Cut::Refuse)) => {
                self.journal.count(Count::Resets);
                true
            }
            result = self.relay(&mut caller_stream, inward) => result.is_err(),
        };
        if should_reset {
            // With no time to linger, closing the socket sends a reset.
            _ = caller_stream.set_zero_linger();
        }
    }

    /// Connects to the member, and copies bytes both ways until both ends have closed.
    async fn relay(&self, caller_stream: &mut TcpStream, inward: Link) -> io::Result<()> {
        self.wait_while_black_holed(inward).await;
        let mut member_stream = TcpStream::connect(self.addresses.real).await?;
        caller_stream.set_nodelay(true)?;
        member_stream.set_nodelay(true)?;

        let outward = Link { from: inward.to, to: inward.from };
        let (from_caller, to_caller) = caller_stream.split();
        let (from_member, to_member) = member_stream.split();
        tokio::try_join!(self.copy(from_caller, to_member, inward), self.copy(from_member, to_caller, outward))?;
        Ok(())
    }

    async fn copy(&self, mut input: ReadHalf<'_>, mut output: WriteHalf<'_>, link: Link) -> io::Result<()> {
        let mut buffer = vec![0; COPY_BUFFER_BYTES];
        loop {
            // A black hole holds up an error or the end of the stream just as it holds up bytes.
            let result = input.read(&mut buffer).await;
            self.wait_while_black_holed(link).await;
            match result? {
                0 => return output.shutdown().await,
                length => output.write_all(&buffer[..length]).await?,
            }
        }
    }

    async fn wait_while_black_holed(&self, link: Link) {
        if self.network.borrow().has_cut(link, Cut::BlackHole) {
            self.journal.count(Count::Stalls);
            self.wait_until(|network| !network.has_cut(link, Cut::BlackHole)).await;
        }
    }
}
