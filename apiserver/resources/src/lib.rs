//! What particular built-in resources do beyond being stored.
//!
//! These are the rules that need I/O, and so cannot be part of a kind's `Strategy`. Each reaches the registry as one
//! of its hooks or actions.

pub mod namespaces;
pub mod pods;
pub mod services;

#[cfg(test)]
mod tests;
