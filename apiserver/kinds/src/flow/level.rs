//! PriorityLevelConfigurations.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::{Value, json};

use super::defaults;
use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::{Change, Strategy};

const SPEC: &str = "flowcontrol.v1.PriorityLevelConfigurationSpec";
const MAX_QUEUES: i64 = 10_000_000;
/// A flow's hand is dealt from this many bits of its hash.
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
            return super::validate_status(object, errors);
        }
        crate::metadata::validate_core_finalizers(object, errors);
        let spec = FieldRef::new(&object["spec"], "spec");
        let is_exempt = object["metadata"]["name"] == "exempt";
        let [kind, exempt, limited] = ["type", "exempt", "limited"].map(|name| spec.field(name));
        if is_exempt != (kind.text() == "Exempt") {
            errors.invalid(kind, kind.text(), "must be 'Exempt' if and only if `name` is 'exempt'");
        }
        errors.one_of(kind, kind.text(), &["Exempt", "Limited"]);
        match kind.text() {
            "Exempt" if !limited.is_null() => errors.forbidden(limited, "must be nil if the type is not Limited"),
            "Limited" if !exempt.is_null() => errors.forbidden(exempt, "must be nil if the type is Limited"),
            _ => {}
        }
        match kind.text() {
            "Exempt" => validate_shares(exempt, errors),
            "Limited" if limited.is_null() => errors.required(limited, "must not be empty when type is Limited"),
            "Limited" => {
                validate_shares(limited, errors);
                if let Some(percent @ ..0) = limited["borrowingLimitPercent"].as_i64() {
                    errors.invalid(
                        limited.field("borrowingLimitPercent"),
                        percent,
                        "if specified, must be a non-negative integer",
                    );
                }
                validate_response(limited.field("limitResponse"), errors);
            }
            _ => {}
        }
        // An administrator may give the exempt level a share.
        let mut fixed = object["spec"].clone();
        if is_exempt {
            fixed.set("exempt", json!({"nominalConcurrencyShares": 0, "lendablePercent": 0}));
        }
        super::validate_fixed(object, &fixed, SPEC, defaults::levels, errors);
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

fn validate_shares(section: FieldRef, errors: &mut FieldErrors) {
    if let Some(shares @ ..0) = section["nominalConcurrencyShares"].as_i64() {
        errors.invalid(section.field("nominalConcurrencyShares"), shares, "must be a non-negative integer");
    }
    let lendable = section.field("lendablePercent");
    if !(0..=100).contains(&lendable.number()) {
        errors.invalid(lendable, lendable.number(), "must be between 0 and 100, inclusive");
    }
}

fn validate_response(response: FieldRef, errors: &mut FieldErrors) {
    let kind = response.field("type");
    let queuing = response.field("queuing");
    errors.one_of(kind, kind.text(), &["Queue", "Reject"]);
    match (kind.text(), queuing.is_null()) {
        ("Reject", false) => errors.forbidden(queuing, "must be nil if limited.limitResponse.type is not Limited"),
        ("Queue", true) => errors.required(queuing, "must not be empty if limited.limitResponse.type is Limited"),
        ("Queue", false) => {
            let [length, queues, hand] = ["queueLengthLimit", "queues", "handSize"].map(|name| queuing.field(name));
            for number in [length, queues, hand].into_iter().filter(|number| number.number() <= 0) {
                errors.invalid(number, number.number(), "must be positive");
            }
            if queues.number() > MAX_QUEUES {
                errors.invalid(queues, queues.number(), format!("must not be greater than {MAX_QUEUES}"));
            }
            if hand.number() > 0 && hand.number() > queues.number() {
                errors.invalid(hand, hand.number(), format!("should not be greater than queues ({})", queues.number()));
            } else if hand.number() > 0 && (queues.number() as f64).log2() * hand.number() as f64 > HASH_BITS {
                let why = format!(
                    "required entropy bits of deckSize {} and handSize {} should not be greater than {HASH_BITS}",
                    queues.number(),
                    hand.number()
                );
                errors.invalid(hand, hand.number(), why);
            }
        }
        _ => {}
    }
}
