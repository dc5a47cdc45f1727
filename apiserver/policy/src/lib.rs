//! Admission by webhooks and policies.
