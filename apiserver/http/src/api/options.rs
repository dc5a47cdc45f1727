//! A request's options, from its query and, for a delete, its body.

use std::borrow::Cow;
use std::time::Duration;

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::status::{FieldErrors, ObjectRef, Result, Status};
use keelson_registry::{DeleteOptions, FieldValidation};
use keelson_storage::cache::{Filter, Selectors};
use keelson_storage::{ContinueToken, ListOptions, Revision, VersionMatch};
use serde_json::Value;

use super::path::ResourcePath;

const MATCH: &str = "resourceVersionMatch";
const MAX_MANAGER_BYTES: usize = 128;

pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

pub struct WatchOptions {
    pub filter: Filter,
    /// `None` for the present, by a consistent read.
    pub revision: Option<Revision>,
    /// Whether to begin with every object that exists.
    pub initial_events: bool,
    /// Whether to mark the end of those with a bookmark.
    pub initial_end: bool,
    pub bookmarks: bool,
    pub timeout: Option<Duration>,
}

impl<'a> Query<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).collect())
    }

    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |pair| pair.0 == key).map(|pair| &*pair.1)
    }

    pub fn text(&self, key: &'static str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    /// As upstream reads it, anything but `0` and `false` is true, even nothing.
    pub fn flag(&self, key: &'static str) -> Option<bool> {
        self.all(key).next().map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    fn number(&self, key: &'static str) -> Result<Option<i64>> {
        let parse =
            |text: &str| text.parse().map_err(|_| Status::bad_request(format!("{key} is not an integer: {text:?}")));
        self.all(key).next().map(parse).transpose()
    }

    fn revision(&self) -> Result<Option<Revision>> {
        match self.text("resourceVersion") {
            "" => Ok(None),
            text => match text.parse() {
                Ok(revision @ 0..) => Ok(Some(Revision::new(revision))),
                _ => Err(Status::bad_request(format!("invalid resource version: {text:?}"))),
            },
        }
    }

    fn filter(&self, kind: &Kind, path: &ResourcePath) -> Result<Filter> {
        Filter::new(
            kind,
            Selectors {
                namespace: path.namespace,
                name: path.name,
                labels: self.text("labelSelector"),
                fields: self.text("fieldSelector"),
            },
        )
    }

    pub fn version(&self) -> Result<VersionMatch> {
        Ok(self.revision()?.map_or(VersionMatch::Latest, VersionMatch::NotOlderThan))
    }

    pub fn listing(&self, kind: &Kind, path: &ResourcePath) -> Result<ListOptions> {
        let mut listing = ListOptions::latest(self.filter(kind, path)?);
        let limit = self.number("limit")?.and_then(|limit| usize::try_from(limit).ok()).filter(|limit| *limit > 0);
        self.number("timeoutSeconds")?;
        let given = self.text("resourceVersion");
        let matching = self.text(MATCH);
        let token = self.text("continue");

        let mut errors = FieldErrors::default();
        if !matching.is_empty() {
            errors.one_of(MATCH, matching, &["Exact", "NotOlderThan", ""]);
            for (wrong, when) in [
                (given.is_empty(), "unless resourceVersion is provided"),
                (!token.is_empty(), "when continue is provided"),
                (given == "0" && matching == "Exact", "as \"Exact\" for resourceVersion \"0\""),
            ] {
                if wrong {
                    errors.forbidden(MATCH, format!("{MATCH} is forbidden {when}"));
                }
            }
        }
        if self.flag("sendInitialEvents").is_some() {
            errors.forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list");
        }
        errors.finish(options("ListOptions"))?;

        listing.limit = limit.unwrap_or(usize::MAX);
        listing.version = match (self.revision()?, token) {
            (None, "") => VersionMatch::Latest,
            (Some(Revision::ZERO), "") => {
                // Informers send a limit with version 0, and get everything from the cache at once.
                listing.limit = usize::MAX;
                VersionMatch::NotOlderThan(Revision::ZERO)
            }
            (Some(revision), "") if matching == "Exact" || matching.is_empty() && limit.is_some() => {
                VersionMatch::Exact(revision)
            }
            (Some(revision), "") => VersionMatch::NotOlderThan(revision),
            (None | Some(Revision::ZERO), token) => {
                let ContinueToken { version, start } = ContinueToken::parse(token)?;
                listing.start = start;
                version
            }
            (Some(_), _) => {
                return Err(Status::bad_request("specifying resource version is not allowed when using continue"));
            }
        };
        Ok(listing)
    }

    /// Whether a watch begins with every object that exists.
    pub fn asks_for_initial_events(&self) -> bool {
        self.flag("sendInitialEvents")
            .unwrap_or_else(|| matches!(self.revision(), Ok(None | Some(Revision::ZERO))))
    }

    pub fn watch(&self, kind: &Kind, path: &ResourcePath) -> Result<WatchOptions> {
        let filter = self.filter(kind, path)?;
        let seconds = self.number("timeoutSeconds")?.and_then(|seconds| u32::try_from(seconds).ok());
        let initial = self.flag("sendInitialEvents");
        let matching = self.text(MATCH);

        let mut errors = FieldErrors::default();
        if matching.is_empty() && !self.text("continue").is_empty() && matches!(self.text("resourceVersion"), "" | "0")
        {
            errors.forbidden(MATCH, "a watch that begins with the present state takes no continue");
        }
        if initial.is_some() && matching != "NotOlderThan" {
            errors.forbidden(MATCH, "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan");
        }
        if !matching.is_empty() {
            errors.one_of(MATCH, matching, &["NotOlderThan"]);
            if initial.is_none() || !self.text("continue").is_empty() {
                errors
                    .forbidden(MATCH, "a watch takes resourceVersionMatch only with sendInitialEvents and no continue");
            }
        }
        errors.finish(options("ListOptions"))?;

        let revision = self.revision()?;
        let bookmarks = self.flag("allowWatchBookmarks") == Some(true);
        let initial_events = self.asks_for_initial_events();
        let timeout = seconds.filter(|seconds| *seconds > 0).map(|seconds| Duration::from_secs(seconds.into()));
        Ok(WatchOptions {
            filter,
            revision,
            initial_events,
            initial_end: initial_events && bookmarks,
            bookmarks,
            timeout,
        })
    }

    /// How long the client will wait.
    pub fn timeout(&self) -> Option<Duration> {
        keelson_text::go::parse_duration(self.text("timeout")).ok().filter(|timeout| !timeout.is_zero())
    }

    /// `name` is `CreateOptions`, `UpdateOptions` or `PatchOptions`. Also gives the options as an object.
    pub fn write(&self, name: &str, applies: bool) -> Result<(FieldValidation, Value)> {
        let mut errors = FieldErrors::default();
        self.all("dryRun").for_each(|mode| errors.one_of("dryRun", mode, &["All"]));
        let validation = self.text("fieldValidation");
        let manager = self.text("fieldManager");
        errors.one_of("fieldValidation", validation, &["", "Ignore", "Strict", "Warn"]);
        if manager.len() > MAX_MANAGER_BYTES {
            errors.too_long("fieldManager", MAX_MANAGER_BYTES);
        } else if manager.chars().any(char::is_control) {
            errors.invalid("fieldManager", manager, "must have only printable characters");
        } else if applies && manager.is_empty() {
            errors.required("fieldManager", "is required for apply patch");
        }
        if name == "PatchOptions" && !applies && self.flag("force").is_some() {
            errors.forbidden("force", "may not be specified for non-apply patch");
        }
        errors.finish(options(name))?;
        let strictness = match validation {
            "Ignore" => FieldValidation::Ignore,
            "Strict" => FieldValidation::Strict,
            _ => FieldValidation::Warn,
        };
        let mut given = Value::Null;
        given.set("dryRun", self.all("dryRun").next().map(|mode| [mode]));
        for (key, text) in [("fieldManager", manager), ("fieldValidation", validation)] {
            given.set(key, Some(text).filter(|text| !text.is_empty()));
        }
        Ok((strictness, given))
    }

    /// The `DeleteOptions`, checked. A body, which conforms to that kind, replaces the query.
    pub fn delete(&self, body: Option<Value>) -> Result<Value> {
        let mut given = body.unwrap_or_default();
        if given.is_null() {
            given.set("gracePeriodSeconds", self.number("gracePeriodSeconds")?);
            given.set("orphanDependents", self.flag("orphanDependents"));
            given.set("propagationPolicy", self.all("propagationPolicy").next());
            for key in ["uid", "resourceVersion"] {
                self.all(key).take(1).for_each(|wanted| given["preconditions"].set(key, wanted));
            }
        }
        if !matches!(given["kind"].text(), "" | "DeleteOptions") {
            return Err(Status::bad_request(format!("the body is a {}, and not DeleteOptions", given["kind"])));
        }
        // Unlike upstream, a dry run in the query holds even with a body: the other way round would destroy data.
        let mut modes = given["dryRun"].items().to_vec();
        modes.extend(self.all("dryRun").map(Value::from));
        modes.dedup();
        given.set("dryRun", Some(modes).filter(|modes| !modes.is_empty()));
        DeleteOptions::check(&given)?;
        ["kind", "apiVersion"].into_iter().for_each(|key| drop(given.take_field(key)));
        Ok(given)
    }
}

fn options(kind: &str) -> ObjectRef<'_> {
    ObjectRef { group: "meta.k8s.io", kind, name: "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lists_version_follows_from_its_options() {
        for (query, expected) in [
            ("limit=2", Ok((VersionMatch::Latest, 2))),
            ("limit=2&resourceVersion=0", Ok((VersionMatch::NotOlderThan(Revision::ZERO), usize::MAX))),
            ("resourceVersion=7", Ok((VersionMatch::NotOlderThan(Revision::new(7)), usize::MAX))),
            ("limit=2&resourceVersion=7", Ok((VersionMatch::Exact(Revision::new(7)), 2))),
            (
                "limit=2&resourceVersion=7&resourceVersionMatch=NotOlderThan",
                Ok((VersionMatch::NotOlderThan(Revision::new(7)), 2)),
            ),
            ("resourceVersion=0&resourceVersionMatch=Exact", Err(422)),
            ("resourceVersion=-1", Err(400)),
            ("continue=nonsense", Err(400)),
        ] {
            let listing = Query::parse(query).listing(
                &keelson_kinds::stored().find(|kind| kind.names.plural == "secrets").unwrap(),
                &ResourcePath::default(),
            );
            let found = listing.map(|listing| (listing.version, listing.limit)).map_err(|status| status.code.as_u16());
            assert_eq!(found, expected, "{query}");
        }
    }
}
