//! Admission control. [`builtin`] has the plugins that are compiled in, and [`dynamic`] the webhooks and policies.

pub mod builtin;
pub mod dynamic;
