//! Priority and fairness.
