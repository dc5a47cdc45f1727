//! Encryption of stored values.
