//! systemd's readiness protocol. Units for etcd and kube-apiserver have `Type=notify`, and wait for this message.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Tells the service manager, if there is one, that the server is ready.
pub fn notify_ready() {
    let socket = std::env::var_os("NOTIFY_SOCKET").unwrap_or_default();
    if socket.is_empty() {
        return;
    }
    if let Err(error) = send(&socket, b"READY=1\n") {
        tracing::warn!(%error, "cannot tell the service manager that this is ready");
    }
}

fn send(socket: &OsStr, message: &[u8]) -> io::Result<()> {
    UnixDatagram::unbound()?.send_to_addr(message, &parse_address(socket)?)?;
    Ok(())
}

/// `@NAME` is an address in Linux's abstract namespace. Anything else is a path.
fn parse_address(socket: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = socket.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(socket)
}
