//! `--token-auth-file`: lines of `token,name,uid` and perhaps `,"group,group"`. It is read once.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_model::user::User;

use crate::authn::memo::{Digest, digest};
use crate::authn::users::signed_in;

/// An error names a line but never shows it, as it holds a token.
pub(crate) fn parse(content: &[u8]) -> Result<HashMap<Digest, Arc<User>>, String> {
    let text = str::from_utf8(content).map_err(|_| "is not in UTF-8")?;
    let mut users = HashMap::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let mut reader = csv::ReaderBuilder::new();
        let mut reader =
            reader.has_headers(false).trim(csv::Trim::All).buffer_capacity(256).from_reader(line.as_bytes());
        let record = reader.records().next().and_then(Result::ok).unwrap_or_default();
        let fields: Vec<_> = record.iter().collect();
        let [token, name, uid, ref rest @ ..] = fields[..] else {
            return Err(format!("line {number} needs a token, a name and a UID, separated by commas"));
        };
        if line.matches('"').count() % 2 == 1 || fields.iter().any(|field| field.starts_with('"')) {
            return Err(format!("line {number} has a quote that is not closed, or does not follow its comma directly"));
        } else if token.is_empty() {
            tracing::warn!("line {number} of --token-auth-file has no token, and is skipped");
            continue;
        } else if rest.len() > 1 {
            tracing::warn!("line {number} of --token-auth-file has columns after the fourth; quote a list of groups");
        }
        let groups = rest.first().into_iter().flat_map(|list| list.split(',')).map(str::trim);
        let groups = groups.filter(|group| !group.is_empty()).map(str::to_owned).collect();
        let user = User { name: name.to_owned(), uid: uid.to_owned(), groups, ..User::default() };
        if users.insert(digest([token]), signed_in(user)).is_some() {
            tracing::warn!("line {number} of --token-auth-file repeats a token, and takes it over");
        }
    }
    Ok(users)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layout_does_not_matter_and_a_mistake_names_only_its_line() {
        let users = parse(b"# token,name,uid\r\n\r\n one,ann,1,\"a,b\" \r\n,nobody,2\rtwo,bob,3").unwrap();
        assert_eq!(users.len(), 2);
        assert_eq!(users[&digest(["one"])].groups, ["a", "b", "system:authenticated"]);
        assert_eq!((users[&digest(["two"])].name.as_str(), users[&digest(["two"])].uid.as_str()), ("bob", "3"));
        for line in ["hidden,ann", "hidden,ann,1,\"a", "hidden,ann,1, \"a,b\""] {
            let error = parse(format!("\n{line}").as_bytes()).unwrap_err();
            assert!(error.starts_with("line 2 ") && !error.contains("hidden"), "{error}");
        }
    }
}
