//! Named formats: `format.dns1123Label().validate(name)` is empty, or holds a list of what is wrong.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_model::names::{self, Check, Violations, require};

use super::time::{is_date, is_date_time, lenient_duration};
use super::{Code, Table, Url};
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val};

#[derive(Debug)]
pub struct NamedFormat {
    pub name: &'static str,
    /// The length of the regular expression that a check is priced as.
    pub pattern_size: usize,
    check: fn(&str) -> Check,
}

const fn named(name: &'static str, pattern_size: usize, check: fn(&str) -> Check) -> NamedFormat {
    NamedFormat { name, pattern_size, check }
}

static FORMATS: [NamedFormat; 13] = [
    named("dns1123Label", 30, names::dns_label),
    named("dns1123Subdomain", 60, names::dns_subdomain),
    named("dns1035Label", 30, names::dns_1035_label),
    named("qualifiedName", 60, names::qualified_name),
    named("dns1123LabelPrefix", 30, |text| names::dns_label(&names::mask_trailing_dash(text))),
    named("dns1123SubdomainPrefix", 60, |text| names::dns_subdomain(&names::mask_trailing_dash(text))),
    named("dns1035LabelPrefix", 30, |text| names::dns_1035_label(&names::mask_trailing_dash(text))),
    named("labelValue", 40, names::label_value),
    named("uri", 1103, |text| require(Url::for_request(text).is_ok(), "invalid URI for request")),
    named("uuid", 70, |text| require(is_uuid(text), "does not match the UUID format")),
    named("byte", 84, |text| {
        require(!text.is_empty() && BASE64_STANDARD.decode(text).is_ok(), "invalid base64")
    }),
    named("date", 71, |text| require(is_date(text), "invalid date")),
    named("datetime", 71, |text| require(is_date_time(text), "invalid datetime")),
];

/// Whether `text` has one of CEL's named formats, or the format `duration`. Any text has an unknown format.
pub fn has_format(name: &str, text: &str) -> bool {
    match name {
        "duration" => lenient_duration(text).is_some(),
        _ => find(name).is_none_or(|format| (format.check)(text).is_ok()),
    }
}

pub(super) fn add(table: &mut Table) {
    fn nth<'a, const N: usize>(_: &Meter, _: &[Val<'a>]) -> Outcome<'a> {
        Ok(Val::Format(&FORMATS[N]))
    }
    let getters: [Code; FORMATS.len()] = [
        nth::<0>, nth::<1>, nth::<2>, nth::<3>, nth::<4>, nth::<5>, nth::<6>, nth::<7>, nth::<8>, nth::<9>, nth::<10>,
        nth::<11>, nth::<12>,
    ];
    for (format, getter) in FORMATS.iter().zip(getters) {
        table.add(&format!("format.{}() format", format.name), getter);
    }
    table.add("format.named(string) optional<format>", |_, a| Ok(Val::maybe(find(a[0].text()?).map(Val::Format))));
    table.priced(Price::Validate, "format:validate(string) optional<list<string>>", |_, a| {
        let wrong = (a[0].format()?.check)(a[1].text()?).err();
        let listed =
            |faults: Violations| faults.iter().map(|fault| Val::from(fault.to_owned())).collect::<Vec<_>>().into();
        Ok(Val::maybe(wrong.map(listed)))
    });
}

fn find(name: &str) -> Option<&'static NamedFormat> {
    FORMATS.iter().find(|format| format.name == name)
}

/// Each dash may be left out.
fn is_uuid(text: &str) -> bool {
    let group = |rest: &'_ [u8], length| {
        rest.get(..length).is_some_and(|digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit))
    };
    let rest = [8, 4, 4, 4].into_iter().try_fold(text.as_bytes(), |rest, length| {
        group(rest, length).then(|| rest[length..].strip_prefix(b"-").unwrap_or(&rest[length..]))
    });
    rest.is_some_and(|last| last.len() == 12 && group(last, 12))
}
