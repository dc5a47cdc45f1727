//! Authentication ([`authn`]) and authorization ([`authz`]).

pub mod authn;
pub mod authz;
