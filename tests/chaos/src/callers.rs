//! Tells which member opened a connection, without reading a byte of it.
//!
//! All members share one list of peer URLs and derive their ids from it, so they cannot each be given different ports
//! to call. But the kernel knows the caller: the two ports identify a socket, and that socket is among the open files
//! of some process.

use std::fs;
use std::path::{Path, PathBuf};

const TCP_TABLE: &str = "/proc/net/tcp";
/// The table is not read atomically, so one read can miss a row.
const TABLE_READS: usize = 3;

// The columns of the table, counted from 0.
const LOCAL_ADDRESS_COLUMN: usize = 1;
const REMOTE_ADDRESS_COLUMN: usize = 2;
const INODE_COLUMN: usize = 9;

/// The position in `pids` of the process that holds the connection between these ports, itself or in a descendant.
/// `None` if the caller has gone already, or is not a member.
pub(crate) fn identify(from_port: u16, to_port: u16, pids: &[Option<u32>]) -> Option<usize> {
    let socket = (0..TABLE_READS).find_map(|_| find_socket(from_port, to_port))?;
    pids.iter().position(|pid| pid.is_some_and(|pid| holds_socket(&pid.to_string(), &socket)))
}

/// What a descriptor of the connection's calling end links to in `/proc/PID/fd`.
fn find_socket(from_port: u16, to_port: u16) -> Option<PathBuf> {
    let local_suffix = format!(":{from_port:04X}");
    let remote_suffix = format!(":{to_port:04X}");
    let socket_of_row = |row: &str| {
        let column = |position| row.split_whitespace().nth(position);
        if !column(LOCAL_ADDRESS_COLUMN)?.ends_with(&local_suffix)
            || !column(REMOTE_ADDRESS_COLUMN)?.ends_with(&remote_suffix)
        {
            return None;
        }
        match column(INODE_COLUMN)? {
            // The socket is closed, and no process holds it.
            "0" => None,
            inode => Some(format!("socket:[{inode}]").into()),
        }
    };
    fs::read_to_string(TCP_TABLE).ok()?.lines().find_map(socket_of_row)
}

fn holds_socket(pid: &str, socket: &Path) -> bool {
    if let Ok(descriptors) = fs::read_dir(format!("/proc/{pid}/fd")) {
        for descriptor in descriptors.flatten() {
            if fs::read_link(descriptor.path()).is_ok_and(|target| target == socket) {
                return true;
            }
        }
    }
    // The command may be a script that runs the store as its child.
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    children.split_whitespace().any(|child| holds_socket(child, socket))
}
