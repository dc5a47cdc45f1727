//! The Common Expression Language as Kubernetes has it: type checks, cost limits and libraries.
