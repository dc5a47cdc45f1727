//! Label and field selectors, as they are written in a URL.

mod fields;
mod labels;
mod structured;

pub use fields::{FieldTerm, parse_fields};
pub use labels::LabelSelector;
pub use structured::{selector_text, selects};
