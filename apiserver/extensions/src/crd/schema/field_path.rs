//! The paths that a rule's `fieldPath` and a selectable field are given by, such as `.spec.labels['a.b']`.

use keelson_model::names::Violations;

use super::{Node, Others};

/// Where a path leads: its name in causes, such as `spec.labels[a.b]`, and its schema if it has one.
pub fn resolve<'a>(path: &str, start: &'a Node, brackets: bool) -> Result<(String, Option<&'a Node>), Violations> {
    const UNKNOWN: &str = "does not refer to a valid field";
    let mut rest = path;
    let mut named = String::new();
    let mut reached = Some(start);
    while !rest.is_empty() {
        let name;
        (name, rest) = match rest.split_at_checked(1) {
            Some((".", "")) => return Err("unexpected end of JSON path".into()),
            Some((".", after)) => {
                let (name, rest) =
                    after.split_at(after.find(['.', '[', ']']).unwrap_or(after.len()).max(after.ceil_char_boundary(1)));
                (name.to_owned(), rest)
            }
            Some(("[", after)) if brackets => quoted(after).ok_or("expected a name in single quotes, and then ]")?,
            Some(("[", _)) => return Err("array notation is not allowed".into()),
            _ => {
                let token = &rest[..rest.find(['.', '[', ']']).unwrap_or(rest.len()).max(1)];
                return Err(format!("expected [ or . but got: {token}").into());
            }
        };
        let node = reached.ok_or(UNKNOWN)?;
        if node.properties.is_empty() && !matches!(node.others, Others::Unspecified) {
            named += &format!("[{name}]");
            reached = node.values();
        } else {
            named += &format!("{}{name}", if named.is_empty() { "" } else { "." });
            reached = Some(node.property(&name).ok_or(UNKNOWN)?);
        }
    }
    Ok((named, reached))
}

/// Reads `'name']`, and gives what follows too.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('\'')?.chars();
    let mut name = String::new();
    loop {
        name.push(match characters.next()? {
            '\'' => return Some((name, characters.as_str().strip_prefix(']')?)),
            '\\' => "\x07\x08\x0c\n\r\t\x0b'\\".chars().nth("abfnrtv'\\".find(characters.next()?)?)?,
            plain => plain,
        });
    }
}
