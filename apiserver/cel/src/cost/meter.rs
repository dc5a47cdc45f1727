//! Adds up the cost of one evaluation while it runs.
//!
//! Upstream's prices leave some work nearly free, such as comparing two large objects or joining two long lists. So the
//! meter keeps a second count, of work, in which one unit is about one byte allocated. An evaluation costs the greater
//! of the two. That bounds time and memory by the budget, and leaves ordinary expressions at upstream's cost.
//!
//! Every method that adds to either count fails once the count passes [`EXPRESSION_LIMIT`].

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::{
    AUTHORIZATION_CHECK, CostRule, NEW_LIST, double_scan_cost, new_list_cost, regex_cost, scan_cost, selector_cost,
    sort_cost,
};
use crate::eval::{Outcome, Result, Val};
use crate::library::Pattern;
use crate::{Authorize, EXPRESSION_LIMIT, EvaluationError};

/// How many units of work count as one unit of cost.
const WORK_PER_COST: u64 = 64;
/// The least work that costs more than the limit.
const WORK_LIMIT: u64 = (EXPRESSION_LIMIT + 1) * WORK_PER_COST;
/// How many bytes can be read or compared for one unit of work.
const BYTES_READ_PER_WORK: usize = 16;
/// The work for allocating a string, apart from its content.
const WORK_PER_STRING: usize = 16;

/// Each time that this much more has been spent, a slow evaluation may move off the threads that serve connections.
const CHECKPOINT_COST: u64 = 4096;
const CHECKPOINT_WORK: u64 = CHECKPOINT_COST * WORK_PER_COST;

/// When the overload of a call is chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dispatch {
    /// The checker found exactly one overload.
    Static,
    /// The values of the arguments chose among several. Upstream then has no formula for some calls, and charges one.
    Dynamic,
}

/// The counts of one evaluation, and the little other state that the library's functions need.
pub struct Meter<'m> {
    cost: Cell<u64>,
    /// Never more than [`WORK_LIMIT`].
    work: Cell<u64>,
    pub authorize: Option<Authorize<'m>>,
    /// The regular expression that was last compiled from data. A comprehension tends to use the same one many times.
    pub last_pattern: RefCell<Option<Arc<Pattern>>>,
}

impl<'m> Meter<'m> {
    pub fn new(authorize: Option<Authorize<'m>>) -> Self {
        Self { cost: Cell::new(0), work: Cell::new(0), authorize, last_pattern: RefCell::new(None) }
    }

    /// What the evaluation has cost so far.
    pub fn spent(&self) -> u64 {
        self.cost.get().max(self.work.get() / WORK_PER_COST)
    }

    /// Adds to the cost in upstream's units.
    pub fn charge(&self, cost: u64) -> Result<()> {
        let before = self.cost.get();
        let after = before.saturating_add(cost);
        self.cost.set(after);
        if before / CHECKPOINT_COST != after / CHECKPOINT_COST {
            keelson_offload::move_if_slow();
        }
        if after > EXPRESSION_LIMIT {
            Err(EvaluationError::CostLimit)
        } else {
            Ok(())
        }
    }

    pub fn refund(&self, cost: u64) {
        self.cost.set(self.cost.get().saturating_sub(cost));
    }

    pub fn add_work(&self, units: usize) -> Result<()> {
        let before = self.work.get();
        let after = before.saturating_add(units as u64).min(WORK_LIMIT);
        self.work.set(after);
        if before / CHECKPOINT_WORK != after / CHECKPOINT_WORK {
            keelson_offload::move_if_slow();
        }
        if after == WORK_LIMIT {
            Err(EvaluationError::CostLimit)
        } else {
            Ok(())
        }
    }

    /// Adds the work of allocating room for this many values.
    pub fn add_values(&self, count: usize) -> Result<()> {
        self.add_work(count.saturating_mul(size_of::<Val>()))
    }

    /// Adds the work of reading or comparing this many bytes.
    pub fn add_read(&self, bytes: usize) -> Result<()> {
        self.add_work(bytes / BYTES_READ_PER_WORK)
    }

    /// Makes a string value, and adds the work of allocating it.
    pub fn new_string(&self, text: impl Into<Arc<str>>) -> Outcome<'static> {
        let text = text.into();
        self.add_work(text.len() + WORK_PER_STRING)?;
        Ok(Val::String(text.into()))
    }

    /// Charges for a call before it runs. A method's receiver is the argument at index zero.
    pub fn charge_call(&self, rule: CostRule, arguments: &[Val], dispatch: Dispatch) -> Result<()> {
        let size = |index: usize| arguments.get(index).map_or(Ok(0), |argument| self.size_of(argument));
        let count = |index: usize| Some(arguments.get(index)?.as_int().ok()?.max(0).unsigned_abs());
        let parsing_cost = || match arguments {
            [_, Val::String(_)] => size(1).map(scan_cost),
            _ => Ok(0),
        };

        let cost = match rule {
            CostRule::Constant | CostRule::Identity | CostRule::Append => 1,
            CostRule::Compare
            | CostRule::Concatenate
            | CostRule::InList
            | CostRule::StringToBytes
            | CostRule::BytesToString
            | CostRule::Sort
                if dispatch == Dispatch::Dynamic =>
            {
                1
            }
            // `join` is charged by its result, in `charge_join`.
            CostRule::Fallback | CostRule::Join => 0,

            CostRule::Equal | CostRule::Compare => match arguments {
                // Counting characters takes time, so only the string with fewer bytes is counted.
                [Val::String(left), Val::String(right)] if right.len() < left.len() => scan_cost(size(1)?),
                [Val::String(_), Val::String(_)] => scan_cost(size(0)?),
                _ => scan_cost(size(0)?.min(size(1)?)),
            },
            CostRule::Concatenate => scan_cost(size(0)? + size(1)?),
            CostRule::InList => size(1)?,

            CostRule::Contains => scan_cost(size(0)?).saturating_mul(scan_cost(size(1)?)),
            CostRule::RegexMatch | CostRule::RegexFind => regex_cost(size(0)?, size(1)?),
            CostRule::PrefixOrSuffix
            | CostRule::Scan
            | CostRule::ScanAndCopy
            | CostRule::StringToBytes
            | CostRule::BytesToString
            | CostRule::Quote => scan_cost(size(0)?),
            CostRule::ScanTwice | CostRule::Replace | CostRule::Split => double_scan_cost(size(0)?),

            CostRule::Traverse => self.traversal_cost(&arguments[0])?,
            CostRule::AllPairs { passes } => 1 + passes * size(0)? * size(1)?,
            CostRule::Slice => {
                let length = count(2).unwrap_or(0).saturating_sub(count(1).unwrap_or(0));
                new_list_cost(length.min(size(0)?), 1.0)
            }
            CostRule::Range => new_list_cost(count(0).unwrap_or(0), 1.0),
            CostRule::Reverse => new_list_cost(size(0)?, 1.0),
            CostRule::Flatten => new_list_cost(size(0)?, count(1).unwrap_or(1) as f64),
            CostRule::Distinct | CostRule::Sort => {
                let item_count = size(0)?;
                let first_item = arguments[0].as_list()?.get(0).transpose()?;
                return self.charge_sort(item_count, first_item.as_ref());
            }

            CostRule::ContainsIp => scan_cost(2 * size(0)?) + parsing_cost()?,
            CostRule::ContainsCidr => scan_cost(2 * size(0)?) + scan_cost(size(0)?) + 1 + parsing_cost()?,
            CostRule::ValidateFormat => regex_cost(size(1)?, size(0)?),
            CostRule::Selector => selector_cost(size(1)?),
            CostRule::Authorize => AUTHORIZATION_CHECK,
        };
        self.charge(cost)
    }

    /// Charges for sorting a list. The first sort key tells whether they all are text.
    pub fn charge_sort(&self, item_count: u64, first_key: Option<&Val>) -> Result<()> {
        let keys_are_text = matches!(first_key, Some(Val::String(_) | Val::Bytes(_)));
        self.charge(sort_cost(item_count, keys_are_text).max(NEW_LIST))
    }

    /// Charges for a `join` whose result has this many characters.
    pub fn charge_join(&self, characters: usize) -> Result<()> {
        self.charge(double_scan_cost(characters as u64))
    }

    /// The size of a value in upstream's formulas. For a string that is its characters, and counting them adds work.
    pub fn size_of(&self, value: &Val) -> Result<u64> {
        let size = match value {
            Val::String(_) | Val::Pattern(_) => {
                let text = value.as_str()?;
                self.add_read(text.len())?;
                text.chars().count()
            }
            Val::Bytes(bytes) => bytes.len(),
            Val::List(list) => list.len(),
            Val::Map(map) => map.len(),
            Val::Optional(Some(inner)) => return self.size_of(inner),
            Val::Cidr(network) => network.prefix_len().div_ceil(8).into(),
            Val::Format(format) => format.pattern_size,
            _ => 1,
        };
        Ok(size as u64)
    }

    /// The cost of visiting everything in a value. Working that out visits it all too, which adds work.
    fn traversal_cost(&self, value: &Val) -> Result<u64> {
        self.add_work(2)?;
        match value {
            Val::String(text) => Ok(text.len() as u64 / 10),
            Val::Bytes(bytes) => Ok(bytes.len() as u64 / 10),
            Val::List(list) => list.iter().map(|item| self.traversal_cost(&item?)).sum(),
            Val::Map(map) => map
                .iter()
                .map(|(key, value)| Ok(self.traversal_cost(&key)? + self.traversal_cost(&value?)?))
                .sum(),
            _ => Ok(1),
        }
    }
}
