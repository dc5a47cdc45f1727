//! Stands at each member's advertised peer address, and passes bytes to its real one unless the link is cut.
//!
//! It knows no protocol, and never alters a stream: as in TCP, bytes arrive in order, or late, or the connection ends.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::counts::Count;
use crate::journal::Journal;
use crate::{POLL, callers};

/// What is done to the way from one member to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cut {
    /// The connections that the first opens to the second are reset, old and new.
    Refuse,
    /// Nothing that the first sends reaches the second until the cut heals, whoever opened the connection.
    BlackHole,
}

struct Network {
    /// Of the members that run.
    pids: Vec<Option<u32>>,
    cuts: BTreeMap<(usize, usize), Cut>,
}

impl Network {
    fn is(&self, from: usize, to: usize, cut: Cut) -> bool {
        self.cuts.get(&(from, to)) == Some(&cut)
    }

    /// A port cannot turn away just one caller, but it is closed when nobody may come in. Callers then get a true
    /// "connection refused", which a store may take as a sign of death.
    fn listens(&self, to: usize) -> bool {
        self.pids[to].is_some() && (0..self.pids.len()).any(|from| from != to && !self.is(from, to, Cut::Refuse))
    }
}

pub(crate) struct Proxy {
    network: watch::Sender<Network>,
    _doors: JoinSet<()>,
}

impl Proxy {
    /// Takes each member's advertised and real address.
    pub fn new(addresses: Vec<(SocketAddr, SocketAddr)>, journal: Arc<Journal>) -> Self {
        let network = watch::Sender::new(Network { pids: vec![None; addresses.len()], cuts: BTreeMap::new() });
        let doors = addresses.into_iter().enumerate().map(|(member, (advertised, real))| {
            Door { member, advertised, real, network: network.subscribe(), journal: journal.clone() }.run()
        });
        Self { _doors: doors.collect(), network }
    }

    pub fn set_pid(&self, member: usize, pid: Option<u32>) {
        self.network.send_modify(|network| network.pids[member] = pid);
    }

    pub fn cut(&self, links: &[(usize, usize)], cut: Cut) {
        self.network.send_modify(|network| network.cuts.extend(links.iter().map(|link| (*link, cut))));
    }

    pub fn heal(&self) {
        self.network.send_modify(|network| network.cuts.clear());
    }
}

/// The way in to one member.
#[derive(Clone)]
struct Door {
    member: usize,
    advertised: SocketAddr,
    real: SocketAddr,
    network: watch::Receiver<Network>,
    journal: Arc<Journal>,
}

impl Door {
    async fn when(&self, holds: impl Fn(&Network) -> bool) {
        if self.network.clone().wait_for(holds).await.is_err() {
            std::future::pending().await
        }
    }

    async fn run(self) {
        let mut connections = JoinSet::new();
        loop {
            self.when(|network| network.listens(self.member)).await;
            tokio::select! {
                () = self.when(|network| !network.listens(self.member)) => {}
                // A child holds a copy of the last listener between its fork and its exec.
                Err(error) = self.accept(&mut connections) => {
                    self.journal.note(format!("the proxy of m{} will listen again: {error}", self.member));
                    tokio::time::sleep(POLL).await;
                }
            }
        }
    }

    async fn accept(&self, connections: &mut JoinSet<Option<()>>) -> io::Result<()> {
        let listener = TcpListener::bind(self.advertised).await?;
        loop {
            let (stream, from) = listener.accept().await?;
            connections.spawn(self.clone().serve(stream, from.port()));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self, mut near: TcpStream, port: u16) -> Option<()> {
        let pids = self.network.borrow().pids.clone();
        let own_port = self.advertised.port();
        let caller = tokio::task::spawn_blocking(move || callers::identify(port, own_port, &pids)).await.ok()??;
        tokio::select! {
            biased;
            () = self.when(|network| network.is(caller, self.member, Cut::Refuse)) => {
                self.journal.count(Count::Resets, 1);
            }
            relayed = self.relay(&mut near, caller) => if relayed.is_ok() {
                return Some(());
            }
        }
        // Closing now sends a reset.
        near.set_zero_linger().ok()
    }

    async fn relay(&self, near: &mut TcpStream, caller: usize) -> io::Result<()> {
        self.pass(caller, self.member).await;
        let mut far = TcpStream::connect(self.real).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let (from_near, to_near) = near.split();
        let (from_far, to_far) = far.split();
        let inward = self.pump(from_near, to_far, caller, self.member);
        tokio::try_join!(inward, self.pump(from_far, to_near, self.member, caller)).map(drop)
    }

    async fn pump(&self, mut input: ReadHalf<'_>, mut output: WriteHalf<'_>, from: usize, to: usize) -> io::Result<()> {
        let mut buffer = vec![0; 16 << 10];
        loop {
            // The end of the stream is held up like its bytes.
            let read = input.read(&mut buffer).await;
            self.pass(from, to).await;
            match read? {
                0 => return output.shutdown().await,
                length => output.write_all(&buffer[..length]).await?,
            }
        }
    }

    async fn pass(&self, from: usize, to: usize) {
        if self.network.borrow().is(from, to, Cut::BlackHole) {
            self.journal.count(Count::Stalls, 1);
            self.when(|network| !network.is(from, to, Cut::BlackHole)).await;
        }
    }
}
