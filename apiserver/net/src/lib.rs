//! What the API server takes from outside: its flags and files, its certificates, and calls to other servers.

pub mod inputs;
pub mod outbound;
pub mod pki;
