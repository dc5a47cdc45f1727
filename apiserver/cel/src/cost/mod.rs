//! What expressions cost, in upstream's units.
//!
//! There are two calculations, which share the rules and formulas here but differ in places, as upstream's do:
//! - [`estimate`] gives the most that an expression can cost, when it is compiled.
//! - A [`Meter`] adds up what one evaluation does cost.

mod estimate;
mod estimate_call;
mod meter;

use crate::syntax::Macro;

pub use estimate::estimate;
pub use meter::{Dispatch, Meter};

/// The base cost of a list's literal.
pub const NEW_LIST: u64 = 10;
/// The base cost of a map's literal.
pub const NEW_MAP: u64 = 30;
/// The base cost of an object's literal.
pub const NEW_OBJECT: u64 = 40;
/// The cost of one authorization check. It is set so that an expression can make two.
const AUTHORIZATION_CHECK: u64 = 350_000;

/// Which formula gives the cost of a call from the sizes of its arguments. Each overload has one rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CostRule {
    /// One unit, whatever the arguments are.
    Constant,
    /// One unit, for a result of the same size as the argument: `dyn`.
    Identity,
    /// An optional's `or` and `orValue`, which are free at run time.
    Fallback,
    /// `==` and `!=`.
    Equal,
    /// `<` and its like, on strings or bytes.
    Compare,
    /// `+` on strings or bytes.
    Concatenate,
    /// `+` on lists.
    Append,
    /// `in` on a list.
    InList,
    /// `startsWith` and `endsWith`.
    PrefixOrSuffix,
    /// A string's `contains`.
    Contains,
    RegexMatch,
    RegexFind,
    /// One pass over the first argument.
    Scan,
    /// Two passes over the first argument.
    ScanTwice,
    /// One pass over the first argument, for a result of the same size.
    ScanAndCopy,
    StringToBytes,
    BytesToString,
    Quote,
    Replace,
    Split,
    Join,
    /// One pass over the first argument and everything in it.
    Traverse,
    /// Each item of one list is compared with each item of another, this many times.
    AllPairs {
        passes: u64,
    },
    Slice,
    Range,
    Reverse,
    Flatten,
    Distinct,
    Sort,
    ContainsIp,
    ContainsCidr,
    /// A named format's `validate`, which is priced as a regular expression.
    ValidateFormat,
    /// Parsing a field selector or a label selector.
    Selector,
    Authorize,
}

/// What a macro costs apart from its range, filter and body. The numbers follow from how upstream expands it.
pub struct MacroCost {
    pub once: u64,
    pub per_item: u64,
}

impl Macro {
    pub fn cost(self) -> MacroCost {
        match self {
            Self::All => MacroCost { once: 1, per_item: 3 },
            Self::Exists => MacroCost { once: 1, per_item: 4 },
            Self::ExistsOne => MacroCost { once: 2, per_item: 2 },
            Self::TransformList => MacroCost { once: NEW_LIST + 1, per_item: NEW_LIST + 2 },
            Self::TransformMap => MacroCost { once: NEW_MAP + 1, per_item: 3 },
            Self::TransformMapEntry => MacroCost { once: NEW_MAP + 1, per_item: 2 },
            Self::SortBy => MacroCost { once: 2 * NEW_LIST + 3, per_item: NEW_LIST + 2 },
            Self::Bind => MacroCost { once: NEW_LIST, per_item: 0 },
            Self::OptMap => MacroCost { once: NEW_LIST + 3, per_item: 0 },
            Self::OptFlatMap => MacroCost { once: NEW_LIST + 2, per_item: 0 },
        }
    }
}

/// Multiplies and rounds up. It uses floating point because upstream does, and the rounding errors must be the same.
fn scale(size: u64, factor: f64) -> u64 {
    (size as f64 * factor).ceil() as u64
}

/// The cost of one pass over a string.
fn scan_cost(size: u64) -> u64 {
    scale(size, 0.1)
}

/// The cost of two passes over a string.
fn double_scan_cost(size: u64) -> u64 {
    scale(size, 0.2)
}

fn regex_cost(text_size: u64, pattern_size: u64) -> u64 {
    scan_cost(text_size.saturating_add(1)).saturating_mul(scale(pattern_size, 0.25))
}

/// The cost of a call that makes a list in `steps` steps, each of which costs `step_cost`.
fn new_list_cost(steps: u64, step_cost: f64) -> u64 {
    scale(steps, step_cost).saturating_add(1 + NEW_LIST)
}

/// The cost of comparing each item of a list with each other item. Strings and bytes cost a little more.
fn sort_cost(item_count: u64, items_are_text: bool) -> u64 {
    new_list_cost(item_count.saturating_mul(item_count), if items_are_text { 2.1 } else { 2.0 })
}

/// The cost of parsing a selector, which has at most one requirement for every two characters.
fn selector_cost(size: u64) -> u64 {
    saturating_sum([NEW_LIST, scan_cost(size), scale(size, 0.5).saturating_mul(NEW_LIST + NEW_OBJECT)])
}

fn saturating_sum(costs: impl IntoIterator<Item = u64>) -> u64 {
    costs.into_iter().fold(0, u64::saturating_add)
}
