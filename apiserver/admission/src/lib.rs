//! Admission: the built-in plugins.
