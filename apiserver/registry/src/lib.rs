//! The verbs of the Kubernetes API over an etcd v3 store, with the watch cache.
