//! The loopback ports of a cluster's processes.
//!
//! Peer ports are part of the members' identities, so they are kept in a file. Client ports are chosen at each start.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use keelson_net::pki::write_private;

use super::MAX_MEMBERS;

/// The first line of the file of peer ports. Each later line is one member's port.
const FORMAT_LINE: &str = "keelson up ports, format 1";
/// Below the ports that systems give to outgoing connections, so that none is taken while its process is down.
const PORTS: Range<u16> = 20_000..26_000;

/// Finds `count` ports that nothing listens on, and that are not `reserved`.
pub fn find_free(count: usize, reserved: &[u16]) -> Result<Vec<u16>> {
    // The search starts at a random port, so that clusters that start together do not pick the same ones.
    let start = fastrand::u16(PORTS);
    let candidates = (start..PORTS.end).chain(PORTS.start..start);
    let is_free = |port: &u16| !reserved.contains(port) && TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    let ports: Vec<u16> = candidates.filter(is_free).take(count).collect();
    ensure!(ports.len() == count, "too few ports are free in {PORTS:?}");
    Ok(ports)
}

/// Reads the file of peer ports. Gives `None` if there is no such file.
pub fn load(path: &Path) -> Result<Option<Vec<u16>>> {
    let ports = match std::fs::read_to_string(path) {
        Ok(text) => parse(&text),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => Err(error.into()),
    };
    ports.map(Some).with_context(|| path.display().to_string())
}

/// Writes the file of peer ports.
pub fn save(path: &Path, ports: &[u16]) -> Result<()> {
    let lines: String = ports.iter().map(|port| format!("{port}\n")).collect();
    write_private(path, &format!("{FORMAT_LINE}\n{lines}"))?;
    Ok(())
}

fn parse(text: &str) -> Result<Vec<u16>> {
    let mut lines = text.lines();
    ensure!(
        lines.next() == Some(FORMAT_LINE),
        "it does not begin with {FORMAT_LINE:?}; a newer Keelson may have written it"
    );
    let ports: Vec<u16> = lines.map(str::parse).collect::<Result<_, _>>().context("a line is not a port")?;
    ensure!((1..=MAX_MEMBERS as usize).contains(&ports.len()), "it must list 1 to {MAX_MEMBERS} ports");
    Ok(ports)
}
