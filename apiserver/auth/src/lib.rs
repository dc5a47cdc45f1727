//! Authentication ([`authn`]) finds out who sent a request. Authorization ([`authz`]) decides whether that user may do
//! what the request asks.

pub mod authn;
pub mod authz;
mod ttl_cache;
