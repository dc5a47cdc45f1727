//! URLs, parsed as Go's `net/url` parses them.
//!
//! Go is laxer than the RFC, as in allowing spaces in a path, and it does not normalise as browsers do. No crate agrees
//! with it, so the parser is our own.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_text::go;
use percent_encoding::percent_decode_str;

use super::overload::Implementation::Unary;
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Entries, Outcome, Val, failure};

// The characters that each part of a URL may have besides ASCII letters and digits.
const SCHEME_PUNCTUATION: &str = "+-.";
const USER_PUNCTUATION: &str = "-._:~!$&'()*+,;=%@";
const HOST_PUNCTUATION: &str = "-_.~!$&'()*+,;=:[]<>\"%";
const ESCAPED_PATH_PUNCTUATION: &str = "-_.~!$&'()*+,;=:@[]%/";

pub(super) fn register(library: &mut Library) {
    library.function("url(string) -> url", CostRule::ScanAndCopy, Unary(string_to_url));
    library.function("isURL(string) -> bool", CostRule::Constant, Unary(is_url));

    library.method("url.getScheme() -> string", CostRule::Constant, Unary(get_scheme));
    library.method("url.getHost() -> string", CostRule::Constant, Unary(get_host));
    library.method("url.getHostname() -> string", CostRule::Constant, Unary(get_hostname));
    library.method("url.getPort() -> string", CostRule::Constant, Unary(get_port));
    library.method("url.getEscapedPath() -> string", CostRule::Constant, Unary(get_escaped_path));
    library.method("url.getQuery() -> map<string, list<string>>", CostRule::Constant, Unary(get_query));
}

fn string_to_url(meter: &Meter, text: &Val) -> Outcome<'static> {
    // Escaping can make a path three times as long.
    meter.add_work(3 * text.compared_bytes())?;
    match Url::parse(text.as_str()?) {
        Ok(url) => Ok(Val::Url(Arc::new(url))),
        Err(error) => Err(failure(format!("URL parse error during conversion from string: {error}"))),
    }
}

fn is_url(meter: &Meter, text: &Val) -> Outcome<'static> {
    meter.add_work(text.compared_bytes())?;
    Ok(Val::Bool(is_request_uri(text.as_str()?)))
}

fn get_scheme(meter: &Meter, url: &Val) -> Outcome<'static> {
    meter.new_string(url.as_url()?.scheme.as_str())
}

/// Gives the host with its port.
fn get_host(meter: &Meter, url: &Val) -> Outcome<'static> {
    meter.new_string(url.as_url()?.host.as_str())
}

/// Gives the host without its port, and without the brackets around an IPv6 address.
fn get_hostname(meter: &Meter, url: &Val) -> Outcome<'static> {
    let (hostname, _) = split_port(&url.as_url()?.host);
    meter.new_string(hostname.trim_matches(['[', ']']))
}

fn get_port(meter: &Meter, url: &Val) -> Outcome<'static> {
    let (_, port) = split_port(&url.as_url()?.host);
    meter.new_string(port)
}

fn get_escaped_path(meter: &Meter, url: &Val) -> Outcome<'static> {
    meter.new_string(url.as_url()?.escaped_path.as_str())
}

/// Gives the values of each parameter. As in Go, a parameter with a semicolon or an invalid escape is skipped.
fn get_query(meter: &Meter, url: &Val) -> Outcome<'static> {
    let query = &url.as_url()?.query;
    meter.add_work(query.len())?;

    let mut values_by_key = BTreeMap::<_, Vec<Val>>::new();
    for parameter in query.split('&') {
        if parameter.contains(';') || validate_escapes(parameter).is_err() {
            continue;
        }
        for (key, value) in form_urlencoded::parse(parameter.as_bytes()) {
            // This is room for a key, a list and a value, with the allocations around them.
            meter.add_values(8)?;
            values_by_key.entry(key).or_default().push(value.into_owned().into());
        }
    }

    let mut map = Entries::default();
    for (key, values) in values_by_key {
        map.insert(key.into_owned().into(), values.into())?;
    }
    Ok(map.into())
}

/// An absolute URL, or an absolute path with an optional query and fragment.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Url {
    /// In lower case.
    scheme: String,
    /// The user information. In an opaque URL such as `mailto:a@b`, it holds what follows the scheme instead. No
    /// function reads it, but it tells URLs apart.
    user: String,
    /// Unescaped, and with the port.
    host: String,
    escaped_path: String,
    query: String,
    fragment: String,
}

/// Which of Go's two parsing functions to follow. They differ in whether `//name` without a scheme begins with a host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GoFunction {
    Parse,
    ParseRequestUri,
}

#[derive(Debug, thiserror::Error)]
#[error("parse {text:?}: {problem}")]
struct UrlError<'t> {
    text: &'t str,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("empty url")]
    Empty,
    #[error("net/url: invalid control character in URL")]
    ControlCharacter,
    #[error("missing protocol scheme")]
    MissingScheme,
    #[error("invalid URI for request")]
    Relative,
    #[error("net/url: invalid userinfo")]
    InvalidUser,
    #[error("missing ']' in host")]
    UnclosedBracket,
    #[error("invalid port {0:?} after host")]
    InvalidPort(String),
    #[error("invalid character {0:?} in host name")]
    InvalidHostCharacter(String),
    #[error("invalid URL escape {0:?}")]
    InvalidEscape(String),
}

/// Whether Go's `ParseRequestURI` accepts `text`. For that function, `#` is an ordinary character.
pub(super) fn is_request_uri(text: &str) -> bool {
    Url::parse_without_fragment(text, GoFunction::ParseRequestUri).is_ok()
}

impl Url {
    /// The total length of all parts.
    pub fn byte_count(&self) -> usize {
        let parts = [&self.scheme, &self.user, &self.host, &self.escaped_path, &self.query, &self.fragment];
        parts.into_iter().map(String::len).sum()
    }

    /// Like upstream, this checks the text as a request's URI, and then parses it again to separate the fragment.
    fn parse(text: &str) -> Result<Self, UrlError<'_>> {
        Self::parse_without_fragment(text, GoFunction::ParseRequestUri)
            .map_err(|problem| UrlError { text, problem })?;

        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        let url =
            Self::parse_without_fragment(text, GoFunction::Parse).map_err(|problem| UrlError { text, problem })?;
        Ok(Self { fragment: fragment.to_owned(), ..url })
    }

    fn parse_without_fragment(text: &str, function: GoFunction) -> Result<Self, Problem> {
        if text.contains(|character: char| character.is_ascii_control()) {
            return Err(Problem::ControlCharacter);
        }
        if text.is_empty() {
            return Err(Problem::Empty);
        }
        if text.starts_with(':') {
            return Err(Problem::MissingScheme);
        }

        let (scheme, rest) = split_scheme(text);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut url = Self { scheme: scheme.to_ascii_lowercase(), query: query.to_owned(), ..Self::default() };

        let has_absolute_path = rest.starts_with('/') || text == "*";
        if !has_absolute_path {
            if scheme.is_empty() {
                return Err(Problem::Relative);
            }
            url.user = rest.to_owned();
            return Ok(url);
        }

        let (authority, path) = match rest.strip_prefix("//") {
            Some(after) if !scheme.is_empty() || (function == GoFunction::Parse && !after.starts_with('/')) => {
                after.split_at(after.find('/').unwrap_or(after.len()))
            }
            _ => ("", rest),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        validate_authority(user, host)?;
        for part in [user, host, path] {
            validate_escapes(part)?;
        }

        url.user = user.to_owned();
        url.host = percent_decode_str(host).decode_utf8_lossy().into_owned();
        url.escaped_path = escape_path(path);
        Ok(url)
    }
}

/// The scheme is empty if the text has none.
fn split_scheme(text: &str) -> (&str, &str) {
    match text.split_once(':') {
        Some((scheme, rest))
            if scheme.starts_with(|first: char| first.is_ascii_alphabetic())
                && has_only(scheme, SCHEME_PUNCTUATION) =>
        {
            (scheme, rest)
        }
        _ => ("", text),
    }
}

/// The port is empty if the host has none. A colon within the brackets of an IPv6 address does not begin one.
fn split_port(host: &str) -> (&str, &str) {
    host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((host, ""))
}

/// Keeps a path that is validly escaped as it is written, and escapes any other afresh.
fn escape_path(path: &str) -> String {
    if has_only(path, ESCAPED_PATH_PUNCTUATION) {
        return path.to_owned();
    }
    let unescaped: Vec<u8> = percent_decode_str(path).collect();
    go::escape_url_path(&unescaped)
}

fn validate_authority(user: &str, host: &str) -> Result<(), Problem> {
    if !has_only(user, USER_PUNCTUATION) {
        return Err(Problem::InvalidUser);
    }
    let (hostname, port) = split_port(host);
    if hostname.starts_with('[') && !hostname.ends_with(']') {
        return Err(Problem::UnclosedBracket);
    }
    if !port.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Problem::InvalidPort(format!(":{port}")));
    }
    // A host may have any character beyond ASCII.
    match host.chars().find(|&character| character.is_ascii() && !is_allowed(character, HOST_PUNCTUATION)) {
        Some(invalid) => Err(Problem::InvalidHostCharacter(invalid.into())),
        None => Ok(()),
    }
}

/// Checks that two hexadecimal digits follow each `%`.
fn validate_escapes(text: &str) -> Result<(), Problem> {
    for (offset, _) in text.match_indices('%') {
        let escape = &text[offset..];
        let digits = escape.as_bytes().get(1..3);
        if !digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)) {
            return Err(Problem::InvalidEscape(escape.chars().take(3).collect()));
        }
    }
    Ok(())
}

fn has_only(text: &str, punctuation: &str) -> bool {
    text.chars().all(|character| is_allowed(character, punctuation))
}

fn is_allowed(character: char, punctuation: &str) -> bool {
    character.is_ascii_alphanumeric() || punctuation.contains(character)
}
