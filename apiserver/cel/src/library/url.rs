//! URLs, cut up as Go does it. That is laxer than the RFC, as in allowing spaces in a path, so no crate fits.

use std::collections::BTreeMap;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Table;
use crate::cost::{Meter, Price};
use crate::run::{Entries, Outcome, Val, fail};

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'$')
    .remove(b'&')
    .remove(b'+')
    .remove(b',')
    .remove(b'/')
    .remove(b':')
    .remove(b';')
    .remove(b'=')
    .remove(b'@');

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

pub(super) fn add(table: &mut Table) {
    table.priced(Price::Copy, "url(string) url", |m, a| {
        m.work(3 * a[0].length())?;
        let url = Url::parse(a[0].text()?)
            .map_err(|why| fail(format!("URL parse error during conversion from string: {why}")))?;
        Ok(Val::Url(Arc::new(url)))
    });
    table.add("isURL(string) bool", |m, a| {
        m.work(a[0].length())?;
        Ok(Url::for_request(a[0].text()?).is_ok().into())
    });
    table.add("url:getScheme() string", |m, a| m.text(&*a[0].url()?.scheme));
    table.add("url:getHost() string", |m, a| m.text(&*a[0].url()?.host));
    table.add("url:getHostname() string", |m, a| m.text(name_and_port(&a[0].url()?.host).0.trim_matches(['[', ']'])));
    table.add("url:getPort() string", |m, a| m.text(name_and_port(&a[0].url()?.host).1));
    table.add("url:getEscapedPath() string", |m, a| m.text(&*a[0].url()?.path));
    table.add("url:getQuery() map<string, list<string>>", query);
}

impl Url {
    fn parse(text: &str) -> Result<Self, &'static str> {
        Self::for_request(text)?;
        let (before, fragment) = text.split_once('#').unwrap_or((text, ""));
        Ok(Self { fragment: fragment.to_owned(), ..Self::cut(before, false)? })
    }

    /// An absolute URL or an absolute path, in which `#` means nothing.
    pub(super) fn for_request(text: &str) -> Result<Self, &'static str> {
        Self::cut(text, true)
    }

    pub fn length(&self) -> usize {
        [&self.scheme, &self.user, &self.host, &self.path, &self.query, &self.fragment]
            .iter()
            .map(|part| part.len())
            .sum()
    }

    fn cut(text: &str, in_request: bool) -> Result<Self, &'static str> {
        if text.contains(|each: char| each.is_ascii_control()) {
            return Err("invalid control character in URL");
        }
        let is_scheme = |name: &str| name.starts_with(|first: char| first.is_ascii_alphabetic()) && only(name, "+-.");
        let (scheme, rest) = text.split_once(':').filter(|(name, _)| is_scheme(name)).unwrap_or(("", text));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let url = Self { scheme: scheme.to_ascii_lowercase(), query: query.to_owned(), ..Self::default() };
        if !rest.starts_with('/') && text != "*" {
            // What follows `mailto:` and its like is not a path, but still tells URLs apart.
            return if scheme.is_empty() {
                Err("invalid URI for request")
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
        if ![user, host, path].into_iter().all(is_well_escaped) {
            return Err("invalid URL escape");
        }
        let path = match only(path, "-_.~!$&'()*+,;=:@[]%/") {
            true => path.to_owned(),
            false => percent_encode(&percent_decode_str(path).collect::<Vec<_>>(), ESCAPED_IN_PATHS).to_string(),
        };
        Ok(Self { user: user.to_owned(), host: percent_decode_str(host).decode_utf8_lossy().into_owned(), path, ..url })
    }
}

fn only(text: &str, signs: &str) -> bool {
    text.chars().all(|each| each.is_ascii_alphanumeric() || signs.contains(each))
}

fn is_well_escaped(text: &str) -> bool {
    text.split('%').skip(1).all(|after| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2)
}

fn check_authority(user: &str, host: &str) -> Result<(), &'static str> {
    let (name, port) = name_and_port(host);
    if !only(user, "-._:~!$&'()*+,;=%@") {
        Err("invalid userinfo")
    } else if name.starts_with('[') && !name.ends_with(']') {
        Err("missing ']' in host")
    } else if !port.bytes().all(|byte| byte.is_ascii_digit()) {
        Err("invalid port after host")
    } else if !host.split(|each: char| !each.is_ascii()).all(|part| only(part, "-_.~!$&'()*+,;=:[]<>\"%")) {
        Err("invalid character in host name")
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
