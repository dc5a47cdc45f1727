//! URLs, cut up as Go does it. That is laxer than the RFC, as in allowing spaces in a path, so no crate fits.

use std::collections::BTreeMap;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::Table;
use crate::cost::{Meter, Price};
use crate::run::{Entries, Outcome, Val, fail};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Url {
    scheme: String,
    user: String,
    host: String,
    /// Escaped.
    path: String,
    query: String,
    fragment: String,
}

/// Why a text is no URL, in Go's words.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("empty url")]
    Empty,
    #[error("net/url: invalid control character in URL")]
    Control,
    #[error("missing protocol scheme")]
    NoScheme,
    #[error("invalid URI for request")]
    Relative,
    #[error("net/url: invalid userinfo")]
    User,
    #[error("missing ']' in host")]
    UnclosedHost,
    #[error("invalid port {0:?} after host")]
    Port(String),
    #[error("invalid character {0:?} in host name")]
    Host(String),
    #[error("invalid URL escape {0:?}")]
    Escape(String),
}

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Copy, "url(string) url", |m, a| {
        m.work(3 * a[0].length())?;
        let text = a[0].text()?;
        let url =
            Url::parse(text).map_err(|why| fail(format!("URL parse error during conversion from string: {why}")))?;
        Ok(Val::Url(Arc::new(url)))
    });
    table.add("isURL(string) bool", |m, a| {
        m.work(a[0].length())?;
        Ok(Url::for_request(a[0].text()?).is_ok().into())
    });
    table.add("url:getScheme() string", |m, a| m.text(&*a[0].url()?.scheme));
    table.add("url:getHost() string", |m, a| m.text(&*a[0].url()?.host));
    table.add("url:getHostname() string", |m, a| {
        m.text(name_and_port(&a[0].url()?.host).0.trim_matches(['[', ']']))
    });
    table.add("url:getPort() string", |m, a| m.text(name_and_port(&a[0].url()?.host).1));
    table.add("url:getEscapedPath() string", |m, a| m.text(&*a[0].url()?.path));
    table.add("url:getQuery() map<string, list<string>>", query);
}

impl Url {
    fn parse(text: &str) -> Result<Self, String> {
        Self::for_request(text)?;
        let (before, fragment) = text.split_once('#').unwrap_or((text, ""));
        Ok(Self { fragment: fragment.to_owned(), ..Self::read(before, false)? })
    }

    /// An absolute URL or an absolute path, in which `#` means nothing.
    pub(super) fn for_request(text: &str) -> Result<Self, String> {
        Self::read(text, true)
    }

    fn read(text: &str, in_request: bool) -> Result<Self, String> {
        Self::cut(text, in_request).map_err(|fault| format!("parse {text:?}: {fault}"))
    }

    pub fn length(&self) -> usize {
        [&self.scheme, &self.user, &self.host, &self.path, &self.query, &self.fragment]
            .iter()
            .map(|part| part.len())
            .sum()
    }

    fn cut(text: &str, in_request: bool) -> Result<Self, Fault> {
        if text.contains(|each: char| each.is_ascii_control()) {
            return Err(Fault::Control);
        } else if text.is_empty() {
            return Err(Fault::Empty);
        } else if text.starts_with(':') {
            return Err(Fault::NoScheme);
        }
        let is_scheme = |name: &str| name.starts_with(|first: char| first.is_ascii_alphabetic()) && only(name, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let url = Self { scheme: scheme.to_ascii_lowercase(), query: query.to_owned(), ..Self::default() };
        if !rest.starts_with('/') && text != "*" {
            // What follows `mailto:` and its like is not a path, but still tells URLs apart.
            return if scheme.is_empty() {
                Err(Fault::Relative)
            } else {
                Ok(Self { user: rest.to_owned(), ..url })
            };
        }
        let (authority, path) = match rest.strip_prefix("//") {
            Some(after) if !scheme.is_empty() || !in_request && !after.starts_with('/') => {
                after.split_at(after.find('/').unwrap_or(after.len()))
            }
            _ => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        check_authority(user, host)?;
        [user, host, path].into_iter().try_for_each(check_escapes)?;
        let path = match only(path, "-_.~!$&'()*+,;=:@[]%/") {
            true => path.to_owned(),
            false => keelson_text::go::escape_url_path(&percent_decode_str(path).collect::<Vec<_>>()),
        };
        Ok(Self {
            user: user.to_owned(),
            host: percent_decode_str(host).decode_utf8_lossy().into_owned(),
            path,
            ..url
        })
    }
}

fn only(text: &str, signs: &str) -> bool {
    text.chars().all(|each| each.is_ascii_alphanumeric() || signs.contains(each))
}

fn is_well_escaped(text: &str) -> bool {
    check_escapes(text).is_ok()
}

fn check_escapes(text: &str) -> Result<(), Fault> {
    for (at, _) in text.match_indices('%') {
        if text[at + 1..].bytes().take(2).filter(u8::is_ascii_hexdigit).count() < 2 {
            return Err(Fault::Escape(text[at..].chars().take(3).collect()));
        }
    }
    Ok(())
}

fn check_authority(user: &str, host: &str) -> Result<(), Fault> {
    let (name, port) = name_and_port(host);
    let is_stranger =
        |each: &char| each.is_ascii() && !each.is_ascii_alphanumeric() && !"-_.~!$&'()*+,;=:[]<>\"%".contains(*each);
    if !only(user, "-._:~!$&'()*+,;=%@") {
        Err(Fault::User)
    } else if name.starts_with('[') && !name.ends_with(']') {
        Err(Fault::UnclosedHost)
    } else if !port.bytes().all(|byte| byte.is_ascii_digit()) {
        Err(Fault::Port(format!(":{port}")))
    } else if let Some(stranger) = host.chars().find(is_stranger) {
        Err(Fault::Host(stranger.into()))
    } else {
        Ok(())
    }
}

fn name_and_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""))
}

fn query<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let query = &arguments[0].url()?.query;
    meter.work(query.len())?;
    let mut lists = BTreeMap::<_, Vec<_>>::new();
    let pairs = query.split('&').filter(|pair| !pair.contains(';') && is_well_escaped(pair));
    for (key, value) in pairs.flat_map(|pair| form_urlencoded::parse(pair.as_bytes())) {
        meter.slots(8)?;
        lists.entry(key).or_default().push(value.into_owned().into());
    }
    let mut map = Entries::default();
    for (key, values) in lists {
        map.insert(key.into_owned().into(), values.into())?;
    }
    Ok(map.into())
}
