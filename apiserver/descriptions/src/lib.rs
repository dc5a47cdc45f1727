//! The descriptions of built-in kinds and their fields.
