//! Times as Kubernetes writes them: RFC 3339 in UTC, to the second or to the microsecond.

use time::format_description::well_known::Rfc3339;
use time::{OffsetDateTime, UtcDateTime};

/// Go's zero time, the first moment of year 1, which is written as `null`.
const ZERO_SECONDS: i64 = -62_135_596_800;

/// A moment in the years 0 to 9999.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time(UtcDateTime);

impl Time {
    pub fn now() -> Self {
        Self(UtcDateTime::now())
    }

    pub fn parse(text: &str) -> Option<Self> {
        // Go is stricter than the RFC: capital letters only, and no leap second.
        let strict = text.get(10..11) == Some("T") && text.get(17..19) != Some("60") && !text.ends_with('z');
        let time = OffsetDateTime::parse(text, &Rfc3339).ok().filter(|_| strict)?;
        Self::from_unix(time.unix_timestamp(), time.nanosecond())
    }

    /// Like `parse`, but there must be exactly six decimals.
    pub(crate) fn parse_micro(text: &str) -> Option<Self> {
        let decimals = text.split_once('.')?.1.bytes().take_while(u8::is_ascii_digit).count();
        Self::parse(text).filter(|_| decimals == 6)
    }

    pub fn from_unix(seconds: i64, nanoseconds: u32) -> Option<Self> {
        let time = UtcDateTime::from_unix_timestamp(seconds).ok()?.replace_nanosecond(nanoseconds).ok()?;
        (0..=9999).contains(&time.year()).then_some(Self(time))
    }

    pub fn seconds(self) -> i64 {
        self.0.unix_timestamp()
    }

    pub(crate) fn microseconds(self) -> u32 {
        self.0.microsecond()
    }

    pub(crate) fn is_zero(self) -> bool {
        self.seconds() == ZERO_SECONDS && self.microseconds() == 0
    }

    /// To the second.
    pub fn text(self) -> String {
        let (year, month, day) = self.0.to_calendar_date();
        let (hour, minute, second) = self.0.as_hms();
        // Objects are full of times, and padding through `format!` costs several times this.
        let pairs = [(year / 100) as u8, (year % 100) as u8, month.into(), day, hour, minute, second];
        let mut text = String::with_capacity(27);
        for (pair, after) in pairs.into_iter().zip(["", "-", "-", "T", ":", ":", "Z"]) {
            text.extend([pair / 10, pair % 10].map(|digit| char::from(b'0' + digit)));
            text.push_str(after);
        }
        text
    }

    pub fn micro_text(self) -> String {
        format!("{}.{:06}Z", self.text().trim_end_matches('Z'), self.microseconds())
    }
}
