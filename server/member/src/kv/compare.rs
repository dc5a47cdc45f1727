//! Evaluates a transaction's comparisons.
//!
//! Odd comparisons are treated as etcd treats them. An operand that is missing, or of another type than the target,
//! counts as zero or as empty. An unknown target compares as equal, and an unknown operator always holds.

use std::cmp::Ordering;

use keelson_api::pb;
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_engine::{Span, Version, View};

use crate::Failure;

/// Whether every comparison holds at the view's revision. It stops at the first that does not.
pub(super) fn all_hold(view: &View, comparisons: &[pb::Compare]) -> Result<bool, Failure> {
    for compare in comparisons {
        if !holds(view, compare)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A comparison over a range must hold for every key in the range.
fn holds(view: &View, compare: &pb::Compare) -> Result<bool, Failure> {
    let mut has_key = false;
    for version in view.range(Span::new(&compare.key, &compare.range_end), view.revision()) {
        if !satisfies(compare, order_of(view, version, compare)?) {
            return Ok(false);
        }
        has_key = true;
    }
    if has_key {
        return Ok(true);
    }

    // A missing key's numbers are all zero, and no comparison of its value holds.
    let is_of_value = compare.target == CompareTarget::Value as i32;
    Ok(!is_of_value && satisfies(compare, 0.cmp(&number_operand(compare))))
}

/// How the key's target field compares with the operand.
fn order_of(view: &View, version: &Version, compare: &pb::Compare) -> Result<Ordering, Failure> {
    let number = match CompareTarget::try_from(compare.target) {
        Ok(CompareTarget::Value) => return Ok(view.value(version)?[..].cmp(value_operand(compare))),
        Ok(CompareTarget::Version) => version.version,
        Ok(CompareTarget::Create) => version.create_revision.0,
        Ok(CompareTarget::Mod) => version.mod_revision().0,
        Ok(CompareTarget::Lease) => version.lease.0,
        Err(_) => 0,
    };
    Ok(number.cmp(&number_operand(compare)))
}

fn number_operand(compare: &pb::Compare) -> i64 {
    match (CompareTarget::try_from(compare.target), &compare.target_union) {
        (Ok(CompareTarget::Version), Some(TargetUnion::Version(operand)))
        | (Ok(CompareTarget::Create), Some(TargetUnion::CreateRevision(operand)))
        | (Ok(CompareTarget::Mod), Some(TargetUnion::ModRevision(operand)))
        | (Ok(CompareTarget::Lease), Some(TargetUnion::Lease(operand))) => *operand,
        _ => 0,
    }
}

fn value_operand(compare: &pb::Compare) -> &[u8] {
    match &compare.target_union {
        Some(TargetUnion::Value(operand)) => operand,
        _ => &[],
    }
}

fn satisfies(compare: &pb::Compare, order: Ordering) -> bool {
    match CompareResult::try_from(compare.result) {
        Ok(CompareResult::Equal) => order.is_eq(),
        Ok(CompareResult::Greater) => order.is_gt(),
        Ok(CompareResult::Less) => order.is_lt(),
        Ok(CompareResult::NotEqual) => order.is_ne(),
        Err(_) => true,
    }
}
