//! Tells which member opened a connection, without reading a byte of it.
//!
//! Members share one list of peer URLs and make their ids from it, so they cannot each be given other ports to call.
//! But the kernel knows: the two ports name a socket, and that socket is among some process's open files.

use std::fs;
use std::path::{Path, PathBuf};

/// The position in `pids` of the process that holds, itself or in a child, the connection from port `from` to port
/// `to`. None if the caller has gone already, or is no member.
pub(crate) fn identify(from: u16, to: u16, pids: &[Option<u32>]) -> Option<usize> {
    // The table is not read atomically, so a row can be missed.
    let socket = (0..3).find_map(|_| socket(from, to))?;
    pids.iter().position(|pid| pid.is_some_and(|pid| holds(&pid.to_string(), &socket)))
}

/// What a descriptor of that connection links to.
fn socket(from: u16, to: u16) -> Option<PathBuf> {
    let local = format!(":{from:04X}");
    let remote = format!(":{to:04X}");
    fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|row| {
        let mut fields = row.split_whitespace();
        let is_it = fields.nth(1)?.ends_with(&local) && fields.next()?.ends_with(&remote);
        is_it
            .then(|| fields.nth(6).filter(|inode| *inode != "0"))?
            .map(|inode| format!("socket:[{inode}]").into())
    })
}

fn holds(pid: &str, socket: &Path) -> bool {
    let mut files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.any(|file| fs::read_link(file.path()).is_ok_and(|target| target == socket)) || {
        // The command may be a script that runs the store as its child.
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        children.split_whitespace().any(|child| holds(child, socket))
    }
}
