//! Values at run time. Those that come from JSON borrow it, and are given their CEL type only when reached.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use ipnet::IpNet;
use keelson_model::Quantity;
use serde_json::Value;

use super::{Entries, List, Map, Outcome, fail, no_overload};
use crate::check::{Kind, Ty};
use crate::cost::Meter;
use crate::library::{Instant, NamedFormat, Pattern, Url, duration_text, lenient_duration};
use crate::types::{Form, Type};
use crate::{AccessCheck, Decision, EvaluationError};

#[derive(Clone, Debug)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Text<'a>),
    /// A string literal that is used as a regular expression.
    Pattern(Arc<Pattern>),
    Bytes(Arc<[u8]>),
    /// In nanoseconds.
    Duration(i64),
    Timestamp(Instant),
    Type(Text<'a>),
    List(List<'a>),
    Map(Map<'a>),
    Optional(Option<Arc<Val<'a>>>),
    Quantity(Arc<Quantity>),
    Semver(Arc<semver::Version>),
    Url(Arc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Format(&'static NamedFormat),
    /// A question for the authorizer, and how far it has been built.
    Question(Kind, Arc<AccessCheck>),
    Decision(Arc<Decision>),
}

#[derive(Clone, Debug)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Arc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl<T: Into<Arc<str>>> From<T> for Text<'_> {
    fn from(text: T) -> Self {
        Self::Shared(text.into())
    }
}

/// Defines methods that give what one variant holds, and fail for any other.
macro_rules! accessors {
    ($($name:ident: $pattern:pat => $value:expr, $result:ty;)*) => {
        $(pub fn $name(&self) -> Result<$result, EvaluationError> {
            if let $pattern = self { Ok($value) } else { Err(no_overload()) }
        })*
    };
}

impl<'a> Val<'a> {
    accessors! {
        bool: Self::Bool(value) => *value, bool;
        int: Self::Int(value) => *value, i64;
        uint: Self::Uint(value) => *value, u64;
        double: Self::Double(value) => *value, f64;
        bytes: Self::Bytes(value) => value, &[u8];
        duration: Self::Duration(value) => *value, i64;
        instant: Self::Timestamp(value) => *value, Instant;
        list: Self::List(value) => value, &List<'a>;
        map: Self::Map(value) => value, &Map<'a>;
        optional: Self::Optional(value) => value.as_deref(), Option<&Self>;
        quantity: Self::Quantity(value) => **value, Quantity;
        semver: Self::Semver(value) => value, &semver::Version;
        url: Self::Url(value) => value, &Url;
        ip: Self::Ip(value) => *value, IpAddr;
        cidr: Self::Cidr(value) => *value, IpNet;
        format: Self::Format(value) => value, &NamedFormat;
        question: Self::Question(_, value) => value, &AccessCheck;
        decision: Self::Decision(value) => value, &Decision;
    }

    pub fn text(&self) -> Result<&str, EvaluationError> {
        match self {
            Self::String(text) => Ok(text),
            Self::Pattern(pattern) => Ok(pattern.source()),
            _ => Err(no_overload()),
        }
    }

    pub fn maybe(value: Option<Self>) -> Self {
        Self::Optional(value.map(Arc::new))
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) => Kind::Int,
            Self::Uint(_) => Kind::Uint,
            Self::Double(_) => Kind::Double,
            Self::String(_) | Self::Pattern(_) => Kind::String,
            Self::Bytes(_) => Kind::Bytes,
            Self::Duration(_) => Kind::Duration,
            Self::Timestamp(_) => Kind::Timestamp,
            Self::Type(_) => Kind::Type,
            Self::List(_) => Kind::List,
            Self::Map(_) => Kind::Map,
            Self::Optional(_) => Kind::Optional,
            Self::Quantity(_) => Kind::Quantity,
            Self::Semver(_) => Kind::Semver,
            Self::Url(_) => Kind::Url,
            Self::Ip(_) => Kind::Ip,
            Self::Cidr(_) => Kind::Cidr,
            Self::Format(_) => Kind::Format,
            Self::Question(kind, _) => *kind,
            Self::Decision(_) => Kind::Decision,
        }
    }

    /// Reads JSON as its declared type, or, without one, as whatever it looks like.
    pub fn read(json: &'a Value, declared: Option<&'a Type>) -> Outcome<'a> {
        let form = declared.map_or(&Form::Dyn, |declared| &declared.0.form);
        let value = match (json, form) {
            (Value::Null, _) => Some(Self::Null),
            (_, Form::Optional(inner)) => Some(Self::maybe(Some(Self::read(json, Some(inner))?))),
            (Value::Bool(value), Form::Dyn | Form::Bool) => Some(Self::Bool(*value)),
            (Value::Number(number), Form::Dyn) => number.as_i64().map(Self::Int).or(number.as_f64().map(Self::Double)),
            (Value::Number(number), Form::Double) => number.as_f64().map(Self::Double),
            (Value::Number(number), Form::Int) => {
                let whole = || number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < i64::MAX as f64);
                number.as_i64().or_else(|| whole().map(|number| number as i64)).map(Self::Int)
            }
            (Value::String(text), Form::Dyn | Form::String) => Some(Self::String(Text::Borrowed(text))),
            (Value::String(text), _) => Self::parse(text, form),
            (Value::Array(items), Form::Dyn) => Some(Self::List(List::Json(items, None))),
            (Value::Array(items), Form::List(..)) => Some(Self::List(List::Json(items, declared))),
            (Value::Object(fields), Form::Dyn) => Some(Self::Map(Map::Json(fields, None))),
            (Value::Object(fields), Form::Map(_) | Form::Object(..)) => Some(Self::Map(Map::Json(fields, declared))),
            _ => None,
        };
        value.ok_or_else(|| fail(format!("invalid data, expected {}", declared.map_or(Ty::Dyn, Ty::from))))
    }

    fn parse(text: &str, form: &Form) -> Option<Self> {
        match form {
            Form::Bytes => BASE64_STANDARD
                .decode(text)
                .or_else(|_| BASE64_URL_SAFE.decode(text))
                .ok()
                .map(|bytes| Self::Bytes(bytes.into())),
            Form::Duration => lenient_duration(text).map(Self::Duration),
            Form::Timestamp => Instant::parse_lenient(text).map(Self::Timestamp),
            Form::Quantity => Quantity::parse(text).map(Self::from),
            Form::Semver => text.parse().ok().map(|version| Self::Semver(Arc::new(version))),
            _ => None,
        }
    }

    /// An empty optional becomes null.
    pub fn json(&self, meter: &Meter) -> Result<Value, EvaluationError> {
        meter.slots(1)?;
        let text = match self {
            Self::Null | Self::Optional(None) => return Ok(Value::Null),
            Self::Optional(Some(inner)) => return inner.json(meter),
            Self::Bool(value) => return Ok((*value).into()),
            Self::Int(value) => return Ok((*value).into()),
            Self::Uint(value) => return Ok((*value).into()),
            Self::Double(value) if value.is_finite() => return Ok((*value).into()),
            Self::List(list) => return list.iter().map(|item| item?.json(meter)).collect(),
            Self::Map(map) => return map.json(meter),
            Self::String(text) | Self::Type(text) => text.to_string(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes),
            Self::Duration(nanoseconds) => duration_text(*nanoseconds),
            Self::Timestamp(instant) => instant.to_string(),
            Self::Quantity(quantity) => quantity.to_string(),
            Self::Semver(version) => version.to_string(),
            Self::Ip(address) => address.to_string(),
            Self::Cidr(network) => network.to_string(),
            _ => return Err(fail(format!("this value of type {} has no form in JSON", self.kind().name()))),
        };
        meter.work(text.len())?;
        Ok(text.into())
    }
}

macro_rules! conversions {
    ($($from:ty: $make:expr;)*) => {
        $(impl<'a> From<$from> for Val<'a> {
            fn from(value: $from) -> Self {
                $make(value)
            }
        })*
    };
}

conversions! {
    bool: Self::Bool;
    i64: Self::Int;
    u64: Self::Uint;
    f64: Self::Double;
    String: |text: String| Self::String(text.into());
    Quantity: |quantity| Self::Quantity(Arc::new(quantity));
    Vec<Val<'a>>: |items| Self::List(List::Built(Arc::new(items), None));
    Entries<'a>: |entries| Self::Map(Map::Built(Arc::new(entries)));
}
