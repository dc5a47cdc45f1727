//! Tells a service manager that a server is ready. Units for etcd and kube-apiserver are of `Type=notify`, and wait.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};

pub fn report_ready() {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty()) else {
        return;
    };
    let send = || UnixDatagram::unbound()?.send_to_addr(b"READY=1\n", &address(&socket)?);
    if let Err(error) = send() {
        tracing::warn!(%error, "cannot tell the service manager that this is ready");
    }
}

/// `@NAME` is in Linux's abstract namespace. Anything else is a path.
fn address(socket: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = socket.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(socket)
}
