//! Stories of several managers and one object.
