//! Whether they may: RBAC, the node authorizer and webhooks.
