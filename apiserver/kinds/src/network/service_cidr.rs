//! ServiceCIDRs: the ranges from which Services get their cluster IPs.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::addresses::check_strict_cidr;
use super::parse_cidr;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::strings;
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

pub struct ServiceCidr;

impl Strategy for ServiceCidr {
    fn checks_names_on_update(&self, _subresource: &str) -> bool {
        false
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        // Unlike other kinds, a ServiceCIDR accepts a status on any write.
        if change.subresource == "status" {
            common::reset_spec_or_status(object, change);
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let ranges = FieldRef::new(&object["spec"]["cidrs"], "spec.cidrs");
        let Some(old) = change.old else {
            validate_ranges(ranges, errors);
            return;
        };
        let old_ranges = old["spec"]["cidrs"].items();
        // The only change that is allowed is to add a range of the second IP family.
        let adds_family = old_ranges.len() == 1 && ranges.items().len() == 2;
        if !adds_family && old_ranges.len() != ranges.items().len() {
            errors.invalid_field(ranges, "field is immutable");
            return;
        }
        for (range, old_range) in ranges.elements().zip(old_ranges) {
            errors.immutable(range, &range, old_range);
        }
        if adds_family {
            validate_ranges(ranges, errors);
        }
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        common::spec_or_status_reset_fields(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        let ranges = |object: &Value| strings(&object["spec"]["cidrs"]).collect::<Vec<_>>().join(",");
        vec![Column::name(), Column::new("CIDRs", "The range of each family.", ranges), Column::age()]
    }
}

fn validate_ranges(ranges: FieldRef, errors: &mut FieldErrors) {
    if ranges.items().is_empty() {
        errors.required(ranges, "at least one CIDR required");
        return;
    }
    if ranges.items().len() > 2 {
        errors.invalid(ranges, json!({"CIDRs": ranges.value}), "may only hold up to 2 values");
        return;
    }
    for range in ranges.elements() {
        errors.check_if_set(range, check_strict_cidr);
    }
    let parsed: Vec<_> = strings(&ranges).filter_map(parse_cidr).collect();
    if let [first, second] = parsed[..]
        && first.addr().is_ipv4() == second.addr().is_ipv4()
    {
        let detail = "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64";
        errors.invalid(ranges, ranges.items(), detail);
    }
}
