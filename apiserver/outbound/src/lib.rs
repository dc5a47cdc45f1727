//! The HTTPS client for webhooks and token issuers.
