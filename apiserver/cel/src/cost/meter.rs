//! The running cost of one evaluation.
//!
//! Upstream's prices leave some work nearly free, such as comparing two large objects or joining two long lists. So
//! the meter also counts work, at about one unit for a byte allocated, and an evaluation costs the greater of the two.
//! That bounds time and memory by the budget, and leaves ordinary expressions at upstream's cost.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::{AUTHORIZATION, NEW_LIST, Price, building, matching, scaled, scan, selecting, sorting};
use crate::library::Pattern;
use crate::run::{Outcome, Val};
use crate::{Authorize, EXPRESSION_LIMIT, EvaluationError};

const WORK_PER_COST: u64 = 64;
/// Each time that this much more has been spent, a long evaluation may leave the threads that serve connections.
const CHECKPOINT_COST: u64 = 4096;

pub struct Meter<'m> {
    cost: Cell<u64>,
    work: Cell<u64>,
    pub authorize: Option<Authorize<'m>>,
    /// The regular expression that was last built from data, since a loop tends to use one many times.
    pub pattern: RefCell<Option<Arc<Pattern>>>,
}

impl<'m> Meter<'m> {
    pub fn new(authorize: Option<Authorize<'m>>) -> Self {
        Self { cost: Cell::new(0), work: Cell::new(0), authorize, pattern: RefCell::new(None) }
    }

    pub fn spent(&self) -> u64 {
        self.cost.get().max(self.work.get() / WORK_PER_COST)
    }

    pub fn charge(&self, cost: u64) -> Result<(), EvaluationError> {
        let before = self.cost.replace(self.cost.get().saturating_add(cost));
        if before / CHECKPOINT_COST != self.cost.get() / CHECKPOINT_COST {
            keelson_offload::move_if_slow();
        }
        if self.cost.get() > EXPRESSION_LIMIT {
            Err(EvaluationError::CostLimit)
        } else {
            Ok(())
        }
    }

    pub fn refund(&self, cost: u64) {
        self.cost.set(self.cost.get().saturating_sub(cost));
    }

    pub fn work(&self, units: usize) -> Result<(), EvaluationError> {
        const LIMIT: u64 = (EXPRESSION_LIMIT + 1) * WORK_PER_COST;
        const CHECKPOINT_WORK: u64 = CHECKPOINT_COST * WORK_PER_COST;
        let before = self.work.replace(self.work.get().saturating_add(units as u64).min(LIMIT));
        if before / CHECKPOINT_WORK != self.work.get() / CHECKPOINT_WORK {
            keelson_offload::move_if_slow();
        }
        if self.work.get() == LIMIT {
            Err(EvaluationError::CostLimit)
        } else {
            Ok(())
        }
    }

    /// Accounts for room for so many values.
    pub fn slots(&self, count: usize) -> Result<(), EvaluationError> {
        self.work(count.saturating_mul(size_of::<Val>()))
    }

    /// Accounts for a quick pass over so many bytes.
    pub fn read(&self, bytes: usize) -> Result<(), EvaluationError> {
        self.work(bytes / 16)
    }

    /// Accounts for a new string, and makes it a value.
    pub fn text(&self, text: impl Into<Arc<str>>) -> Outcome<'static> {
        let text = text.into();
        self.work(text.len() + 16)?;
        Ok(Val::String(text.into()))
    }

    /// Charges for a call before it runs. `chosen_late` is for one whose overload the checker could not tell.
    pub fn call(&self, price: Price, arguments: &[Val], chosen_late: bool) -> Result<(), EvaluationError> {
        let size = |place: usize| arguments.get(place).map_or(Ok(0), |argument| self.size(argument));
        let number =
            |place: usize| arguments.get(place).and_then(|each| each.int().ok()).map(|n| n.max(0).unsigned_abs());
        let parsing = || {
            if let [_, Val::String(_)] = arguments {
                size(1).map(scan)
            } else {
                Ok(0)
            }
        };
        self.charge(match price {
            Price::One | Price::Same | Price::Append => 1,
            Price::Order | Price::Concatenate | Price::Member | Price::Encode | Price::Decode | Price::Sort
                if chosen_late =>
            {
                1
            }
            Price::Fallback | Price::Join => 0,
            Price::Equal | Price::Order => match arguments {
                [Val::String(left), Val::String(right)] => scan(size(usize::from(right.len() < left.len()))?),
                _ => scan(size(0)?.min(size(1)?)),
            },
            Price::Concatenate => scan(size(0)? + size(1)?),
            Price::Member => size(1)?,
            Price::Contains => scan(size(0)?).saturating_mul(scan(size(1)?)),
            Price::Match | Price::Find => matching(size(0)?, size(1)?),
            Price::Affix | Price::Scan | Price::Copy | Price::Encode | Price::Decode | Price::Quote => scan(size(0)?),
            Price::ScanTwice | Price::Replace | Price::Split => scaled(size(0)?, 0.2),
            Price::Walk => self.walk(&arguments[0])?,
            Price::Pairs(times) => 1 + times * size(0)? * size(1)?,
            Price::Slice => building(number(2).unwrap_or(0).saturating_sub(number(1).unwrap_or(0)).min(size(0)?), 1.0),
            Price::Range => building(number(0).unwrap_or(0), 1.0),
            Price::Reverse => building(size(0)?, 1.0),
            Price::Flatten => building(size(0)?, number(1).unwrap_or(1) as f64),
            Price::Distinct | Price::Sort => {
                return self.sort(size(0)?, arguments[0].list()?.iter().next().transpose()?.as_ref());
            }
            Price::HoldsIp => scan(2 * size(0)?) + parsing()?,
            Price::HoldsCidr => scan(2 * size(0)?) + scan(size(0)?) + 1 + parsing()?,
            Price::Validate => matching(size(1)?, size(0)?),
            Price::Selector => selecting(size(1)?),
            Price::Authorize => AUTHORIZATION,
        })
    }

    pub fn sort(&self, items: u64, first: Option<&Val>) -> Result<(), EvaluationError> {
        self.charge(sorting(items, matches!(first, Some(Val::String(_) | Val::Bytes(_)))).max(NEW_LIST))
    }

    /// `join` is priced by its result.
    pub fn joined(&self, characters: usize) -> Result<(), EvaluationError> {
        self.charge(scaled(characters as u64, 0.2))
    }

    pub fn size(&self, value: &Val) -> Result<u64, EvaluationError> {
        Ok(match value {
            Val::String(_) | Val::Pattern(_) => {
                let text = value.text()?;
                self.read(text.len())?;
                text.chars().count()
            }
            Val::Bytes(bytes) => bytes.len(),
            Val::List(list) => list.len(),
            Val::Map(map) => map.len(),
            Val::Optional(Some(inner)) => return self.size(inner),
            Val::Cidr(network) => network.prefix_len().div_ceil(8).into(),
            Val::Format(format) => format.pattern_size,
            _ => 1,
        } as u64)
    }

    fn walk(&self, value: &Val) -> Result<u64, EvaluationError> {
        self.work(2)?;
        match value {
            Val::String(text) => Ok(text.len() as u64 / 10),
            Val::Bytes(bytes) => Ok(bytes.len() as u64 / 10),
            Val::List(list) => list.iter().map(|item| self.walk(&item?)).sum(),
            Val::Map(map) => map.iter().map(|(key, value)| Ok(self.walk(&key)? + self.walk(&value?)?)).sum(),
            _ => Ok(1),
        }
    }
}
