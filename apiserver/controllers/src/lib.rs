//! The controllers that a cluster without nodes needs.
