//! PriorityLevelConfigurations, each of which gives its requests a share of the server's concurrency, and queues.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::defaults;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::rules::FieldChecks;
use crate::{Change, Strategy, metadata};

pub const SPEC: &str = "flowcontrol.v1.PriorityLevelConfigurationSpec";
const MAX_QUEUES: i64 = 10_000_000;
/// Shuffle sharding picks a flow's queues (its "hand") with this many bits of the flow's hash.
const HASH_BITS: f64 = 60.0;

pub struct PriorityLevel;

impl Strategy for PriorityLevel {
    fn set_defaults(&self, object: &mut Value) {
        for (section, shares) in [("/spec/exempt", 0), ("/spec/limited", 30)] {
            if let Some(section) = object.pointer_mut(section) {
                section.set_default("nominalConcurrencyShares", shares);
                section.set_default("lendablePercent", 0);
            }
        }
        if let Some(queuing) = object.pointer_mut("/spec/limited/limitResponse/queuing") {
            for (key, value) in [("handSize", 8), ("queues", 64), ("queueLengthLimit", 50)] {
                if queuing[key].number() == 0 {
                    queuing.set(key, value);
                }
            }
        }
    }

    fn prepare(&self, object: &mut Value, change: Change) {
        super::prepare(object, change, SPEC);
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        if change.subresource == "status" {
            super::validate_status(object, errors);
            return;
        }
        metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let is_exempt = object["metadata"]["name"] == "exempt";
        let kind = spec.field("type");
        let exempt = spec.field("exempt");
        let limited = spec.field("limited");
        if is_exempt != (kind.text() == "Exempt") {
            errors.invalid_string(kind, "must be 'Exempt' if and only if `name` is 'exempt'");
        }
        errors.check_one_of(kind, &["Exempt", "Limited"]);
        match kind.text() {
            "Exempt" => {
                errors.forbid_if_set(limited, "must be nil if the type is not Limited");
                validate_shares(exempt, errors);
            }
            "Limited" => {
                errors.forbid_if_set(exempt, "must be nil if the type is Limited");
                validate_limited(limited, errors);
            }
            _ => {}
        }
        // An administrator may give the exempt level a share, so that part of its spec is left out of the comparison.
        let mut compared_spec = object["spec"].clone();
        if is_exempt {
            compared_spec.set("exempt", json!({"nominalConcurrencyShares": 0, "lendablePercent": 0}));
        }
        super::validate_mandatory_spec(object, &compared_spec, SPEC, defaults::levels, errors);
    }

    fn reset_fields(&self, subresource: &str) -> &'static [&'static str] {
        super::reset_fields(subresource)
    }

    fn columns(&self) -> Vec<Column> {
        let number = |name, description, path: &'static str| {
            Column::new(name, description, move |level| match common::value_at(&level["spec"]["limited"], path) {
                Value::Null => "<none>".into(),
                number => number.clone(),
            })
        };
        vec![
            Column::name(),
            Column::text("Type", "Limited or Exempt.", "spec.type", ""),
            number("NominalConcurrencyShares", "Its part of the server's seats.", "nominalConcurrencyShares"),
            number("Queues", "How many queues it has.", "limitResponse.queuing.queues"),
            number("HandSize", "How many of them one flow may use.", "limitResponse.queuing.handSize"),
            number("QueueLengthLimit", "How many requests may wait in one.", "limitResponse.queuing.queueLengthLimit"),
            Column::age(),
        ]
    }
}

fn validate_limited(limited: FieldRef, errors: &mut FieldErrors) {
    if limited.is_null() {
        errors.required(limited, "must not be empty when type is Limited");
        return;
    }
    validate_shares(limited, errors);
    let borrowing_limit = limited.field("borrowingLimitPercent");
    if borrowing_limit.number() < 0 {
        errors.invalid_field(borrowing_limit, "if specified, must be a non-negative integer");
    }
    validate_limit_response(limited.field("limitResponse"), errors);
}

fn validate_shares(section: FieldRef, errors: &mut FieldErrors) {
    let shares = section.field("nominalConcurrencyShares");
    if shares.number() < 0 {
        errors.invalid_field(shares, "must be a non-negative integer");
    }
    let lendable = section.field("lendablePercent");
    if !(0..=100).contains(&lendable.number()) {
        errors.invalid(lendable, lendable.number(), "must be between 0 and 100, inclusive");
    }
}

fn validate_limit_response(response: FieldRef, errors: &mut FieldErrors) {
    let kind = response.field("type");
    let queuing = response.field("queuing");
    errors.check_one_of(kind, &["Queue", "Reject"]);
    match kind.text() {
        "Reject" => errors.forbid_if_set(queuing, "must be nil if limited.limitResponse.type is not Limited"),
        "Queue" if queuing.is_null() => {
            errors.required(queuing, "must not be empty if limited.limitResponse.type is Limited")
        }
        "Queue" => validate_queuing(queuing, errors),
        _ => {}
    }
}

fn validate_queuing(queuing: FieldRef, errors: &mut FieldErrors) {
    for name in ["queueLengthLimit", "queues", "handSize"] {
        let field = queuing.field(name);
        if field.number() <= 0 {
            errors.invalid(field, field.number(), "must be positive");
        }
    }
    let queues = queuing["queues"].number();
    if queues > MAX_QUEUES {
        errors.invalid(queuing.field("queues"), queues, format!("must not be greater than {MAX_QUEUES}"));
    }
    let hand_size = queuing["handSize"].number();
    if hand_size <= 0 {
        return;
    }
    let entropy_bits = (queues as f64).log2() * hand_size as f64;
    if hand_size > queues {
        errors.invalid(queuing.field("handSize"), hand_size, format!("should not be greater than queues ({queues})"));
    } else if entropy_bits > HASH_BITS {
        let detail = format!(
            "required entropy bits of deckSize {queues} and handSize {hand_size} should not be greater than {HASH_BITS}"
        );
        errors.invalid(queuing.field("handSize"), hand_size, detail);
    }
}
