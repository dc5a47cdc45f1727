//! Whether a user may do something: the Node, RBAC and webhook authorizers in a chain, and the reviews that ask it.
//!
//! The first authorizer with an opinion decides. Members of `system:masters` are allowed before any is asked.

mod chain;
mod defaults;
mod escalation;
mod flags;
mod node;
mod rbac;
mod references;
mod reviews;
mod rules;
mod webhook;

pub use chain::{Actions, Chain};
pub use escalation::NoEscalation;
pub use flags::Flags;
pub use node::node_name;
pub use references::{Reference, references};
