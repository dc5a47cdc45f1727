//! The functions that treat lists as sets, ignoring the order of items and their repetition.

use super::lists::list_contains;
use super::overload::Implementation::Binary;
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val};

/// The work for taking one item. It counts even if the other list is empty, when upstream's cost is only one.
const WORK_PER_ITEM: usize = 2;

pub(super) fn register(library: &mut Library) {
    let one_way = CostRule::AllPairs { passes: 1 };
    let both_ways = CostRule::AllPairs { passes: 2 };
    library.function("sets.contains(list<A>, list<A>) -> bool", one_way, Binary(contains));
    library.function("sets.intersects(list<A>, list<A>) -> bool", one_way, Binary(intersects));
    library.function("sets.equivalent(list<A>, list<A>) -> bool", both_ways, Binary(equivalent));
}

fn contains(meter: &Meter, superset: &Val, subset: &Val) -> Outcome<'static> {
    Ok(Val::Bool(is_subset(meter, subset, superset)?))
}

fn intersects(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    for item in left.as_list()?.iter() {
        meter.add_work(WORK_PER_ITEM)?;
        if list_contains(right.as_list()?, &item?, meter)? {
            return Ok(Val::Bool(true));
        }
    }
    Ok(Val::Bool(false))
}

fn equivalent(meter: &Meter, left: &Val, right: &Val) -> Outcome<'static> {
    Ok(Val::Bool(is_subset(meter, left, right)? && is_subset(meter, right, left)?))
}

fn is_subset(meter: &Meter, subset: &Val, superset: &Val) -> Result<bool> {
    for item in subset.as_list()?.iter() {
        meter.add_work(WORK_PER_ITEM)?;
        if !list_contains(superset.as_list()?, &item?, meter)? {
            return Ok(false);
        }
    }
    Ok(true)
}
