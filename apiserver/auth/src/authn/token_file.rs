//! The static tokens of `--token-auth-file`. The file is read once, at the start.
//!
//! Each line is `token,name,uid`, optionally followed by `,"group,group"`.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use csv::StringRecord;
use keelson_model::user::User;
use keelson_net::files::{self, FileError};

use super::ConfigError;
use super::token_cache::{Digest, digest};
use super::users::authenticated;

/// Each line gets a CSV reader of its own, so its buffer is kept small.
const LINE_BUFFER_BYTES: usize = 256;

/// What is wrong with a token file. A message gives a line's number but never its content, which holds a token.
#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("is not in UTF-8")]
    NotUtf8,
    #[error("line {0} needs a token, a name and a UID, separated by commas")]
    TooFewColumns(usize),
    #[error("line {0} has a quote that is not closed, or does not follow its comma directly")]
    MisplacedQuote(usize),
}

/// Returns the users by the digests of their tokens.
pub(super) fn read(path: &Path) -> Result<HashMap<Digest, Arc<User>>, ConfigError> {
    parse(&files::read(path)?).map_err(|cause| ConfigError::TokenFile(FileError::new(path, cause)))
}

fn parse(content: &[u8]) -> Result<HashMap<Digest, Arc<User>>, ParseError> {
    let text = str::from_utf8(content).map_err(|_| ParseError::NotUtf8)?;
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
    let mut users = HashMap::new();
    for (number, line) in (1..).zip(lines) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let record = split_columns(line);
        let columns: Vec<_> = record.iter().collect();
        let [token, name, uid, ref rest @ ..] = columns[..] else {
            return Err(ParseError::TooFewColumns(number));
        };
        // The CSV reader accepts both mistakes, and would give the user other groups than were meant.
        let has_unclosed_quote = line.matches('"').count() % 2 == 1;
        if has_unclosed_quote || columns.iter().any(|column| column.starts_with('"')) {
            return Err(ParseError::MisplacedQuote(number));
        }
        if token.is_empty() {
            tracing::warn!("line {number} of --token-auth-file has no token, and is skipped");
            continue;
        }
        if rest.len() > 1 {
            tracing::warn!("line {number} of --token-auth-file has columns after the fourth; quote a list of groups");
        }

        let group_list = rest.first().copied().unwrap_or_default();
        let groups = group_list.split(',').map(str::trim).filter(|group| !group.is_empty()).map(str::to_owned);
        let user = User { name: name.to_owned(), uid: uid.to_owned(), groups: groups.collect(), ..User::default() };
        if users.insert(digest([token]), authenticated(user)).is_some() {
            tracing::warn!("line {number} of --token-auth-file repeats a token, and takes it over");
        }
    }
    Ok(users)
}

/// Reads one line as CSV. Lines are read one at a time so that an unclosed quote cannot swallow the following ones.
fn split_columns(line: &str) -> StringRecord {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .trim(csv::Trim::All)
        .buffer_capacity(LINE_BUFFER_BYTES)
        .from_reader(line.as_bytes());
    reader.records().next().and_then(Result::ok).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_does_not_matter_and_a_mistake_names_only_its_line() {
        let users = parse(b"# token,name,uid\r\n\r\n one,ann,1,\"a,b\" \r\n,nobody,2\rtwo,bob,3").unwrap();
        assert_eq!(users.len(), 2);
        assert_eq!(users[&digest(["one"])].groups, ["a", "b", "system:authenticated"]);
        assert_eq!(users[&digest(["two"])].name, "bob");
        assert_eq!(users[&digest(["two"])].uid, "3");
        for line in ["hidden,ann", "hidden,ann,1,\"a", "hidden,ann,1, \"a,b\""] {
            let error = parse(format!("\n{line}").as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 2 ") && !error.contains("hidden"), "{error}");
        }
    }
}
