//! Label and field selectors, both as a query string has them and as objects hold them.

mod fields;
mod labels;
mod structured;

pub use fields::{FieldTerm, parse_fields};
pub use labels::LabelSelector;
pub use structured::{selector_text, selects};
