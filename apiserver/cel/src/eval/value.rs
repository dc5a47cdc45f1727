//! Values at run time.
//!
//! Cloning a value never copies its content: a value either borrows from the bound JSON or the program, or is shared.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use ipnet::IpNet;
use keelson_model::Quantity;

use super::{Entries, List, Map, Result, no_such_overload};
use crate::check::Kind;
use crate::library::{NamedFormat, Pattern, Timestamp, Url};
use crate::{AccessCheck, Decision};

/// A value of CEL. The name is cel-go's, and tells it from JSON's `Value`.
#[derive(Clone, Debug)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Text<'a>),
    /// A string literal that is used as a regular expression, and was compiled together with its expression.
    Pattern(Arc<Pattern>),
    Bytes(Arc<[u8]>),
    /// A duration in nanoseconds.
    Duration(i64),
    Timestamp(Timestamp),
    /// A type as a value, by its name.
    Type(Text<'a>),
    List(List<'a>),
    /// A map or an object.
    Map(Map<'a>),
    Optional(Option<Arc<Val<'a>>>),
    Quantity(Arc<Quantity>),
    Semver(Arc<semver::Version>),
    Url(Arc<Url>),
    Ip(IpAddr),
    Cidr(IpNet),
    Format(&'static NamedFormat),
    /// A check that is being built. The stage is `Authorizer`, `PathCheck`, `GroupCheck` or `ResourceCheck`.
    AccessCheck {
        stage: Kind,
        check: Arc<AccessCheck>,
    },
    Decision(Arc<Decision>),
}

/// A string that is cheap to clone.
#[derive(Clone, Debug)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Shared(Arc<str>),
}

impl Val<'_> {
    pub fn optional(value: Option<Self>) -> Self {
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
            Self::AccessCheck { stage, .. } => *stage,
            Self::Decision(_) => Kind::Decision,
        }
    }

    /// How many bytes comparing this value may have to read, not counting any items or fields. It is for the meter.
    pub fn compared_bytes(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            // Bytes in JSON are decoded each time that they are reached, which is far slower than comparing them.
            Self::Bytes(bytes) => 16 * bytes.len(),
            Self::Url(url) => url.byte_count(),
            Self::Semver(version) => version.pre.len(),
            _ => 0,
        }
    }
}

/// Each accessor fails with `no such overload` for a value of another type. That is how the library's functions check
/// the arguments that the checker knew only as `dyn`.
impl<'a> Val<'a> {
    pub fn as_str(&self) -> Result<&str> {
        match self {
            Self::String(text) => Ok(text),
            Self::Pattern(pattern) => Ok(pattern.source()),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_bool(&self) -> Result<bool> {
        match self {
            Self::Bool(value) => Ok(*value),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_int(&self) -> Result<i64> {
        match self {
            Self::Int(number) => Ok(*number),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_uint(&self) -> Result<u64> {
        match self {
            Self::Uint(number) => Ok(*number),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_double(&self) -> Result<f64> {
        match self {
            Self::Double(number) => Ok(*number),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_duration(&self) -> Result<i64> {
        match self {
            Self::Duration(nanoseconds) => Ok(*nanoseconds),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_timestamp(&self) -> Result<Timestamp> {
        match self {
            Self::Timestamp(timestamp) => Ok(*timestamp),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_list(&self) -> Result<&List<'a>> {
        match self {
            Self::List(list) => Ok(list),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_map(&self) -> Result<&Map<'a>> {
        match self {
            Self::Map(map) => Ok(map),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_optional(&self) -> Result<Option<&Self>> {
        match self {
            Self::Optional(inner) => Ok(inner.as_deref()),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_quantity(&self) -> Result<Quantity> {
        match self {
            Self::Quantity(quantity) => Ok(**quantity),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_semver(&self) -> Result<&semver::Version> {
        match self {
            Self::Semver(version) => Ok(version),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_url(&self) -> Result<&Url> {
        match self {
            Self::Url(url) => Ok(url),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_ip(&self) -> Result<IpAddr> {
        match self {
            Self::Ip(address) => Ok(*address),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_cidr(&self) -> Result<IpNet> {
        match self {
            Self::Cidr(network) => Ok(*network),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_format(&self) -> Result<&NamedFormat> {
        match self {
            Self::Format(format) => Ok(format),
            _ => Err(no_such_overload()),
        }
    }

    pub fn as_decision(&self) -> Result<&Decision> {
        match self {
            Self::Decision(decision) => Ok(decision),
            _ => Err(no_such_overload()),
        }
    }
}

impl From<String> for Val<'_> {
    fn from(text: String) -> Self {
        Self::String(text.into())
    }
}

impl From<Quantity> for Val<'_> {
    fn from(quantity: Quantity) -> Self {
        Self::Quantity(Arc::new(quantity))
    }
}

impl<'a> From<Vec<Val<'a>>> for Val<'a> {
    fn from(items: Vec<Val<'a>>) -> Self {
        Self::List(List::Built { items: Arc::new(items), declared: None })
    }
}

impl<'a> From<Entries<'a>> for Val<'a> {
    fn from(entries: Entries<'a>) -> Self {
        Self::Map(Map::Built(Arc::new(entries)))
    }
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
