//! ServiceCIDRs: the ranges that Services' addresses come from.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::{parse_cidr, strict_cidr, texts};
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

pub struct ServiceCidr;

impl Strategy for ServiceCidr {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        // Unlike other kinds, this one takes a status from any write.
        if change.subresource == "status" {
            common::reset_spec_or_status(object, change);
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let ranges = FieldRef::new(&object["spec"]["cidrs"], "spec.cidrs");
        let Some(old) = change.old else {
            return validate_ranges(ranges, errors);
        };
        let before = old["spec"]["cidrs"].items();
        // The one change allowed is to add the second family.
        match (before.len(), ranges.items().len()) {
            (1, 2) => {}
            (before, now) if before != now => return errors.refuse(ranges, "field is immutable"),
            _ => {}
        }
        ranges
            .elements()
            .zip(before)
            .for_each(|(range, before)| errors.immutable(range, &range, before));
        if ranges.items().len() > before.len() {
            validate_ranges(ranges, errors);
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        let ranges = |object: &Value| texts(&object["spec"]["cidrs"]).collect::<Vec<_>>().join(",");
        vec![Column::name(), Column::new("CIDRs", "The range of each family.", ranges), Column::age()]
    }
}

fn validate_ranges(ranges: FieldRef, errors: &mut FieldErrors) {
    match ranges.items().len() {
        0 => return errors.required(ranges, "at least one CIDR required"),
        3.. => return errors.invalid(ranges, json!({"CIDRs": ranges.value}), "may only hold up to 2 values"),
        _ => ranges.elements().for_each(|range| errors.spelled_if_set(range, strict_cidr)),
    }
    let valid = texts(&ranges).filter_map(parse_cidr);
    if matches!(valid.map(|range| range.addr().is_ipv4()).collect::<Vec<_>>()[..], [first, second] if first == second) {
        errors.invalid(
            ranges,
            ranges.items(),
            "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64",
        );
    }
}
