//! A request's options: `ListOptions`, `CreateOptions`, `DeleteOptions` and the like, from its query.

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

const VERSION_MATCH: &str = "resourceVersionMatch";
const MAX_FIELD_MANAGER_BYTES: usize = 128;

/// The decoded keys and values of a query string, in their order.
pub struct Query<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

pub struct WatchOptions {
    pub filter: Filter,
    /// Where the watch begins. `None` asks for the store's current revision.
    pub revision: Option<Revision>,
    /// Whether to begin with an event for every object that exists.
    pub initial_events: bool,
    /// Whether a bookmark marks the end of the initial events.
    pub initial_events_bookmark: bool,
    pub bookmarks: bool,
    pub timeout: Option<Duration>,
}

/// The writes that take `fieldManager` and `fieldValidation`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WriteKind {
    Create,
    Update,
    Patch,
    Apply,
}

/// Validated `CreateOptions`, `UpdateOptions` or `PatchOptions`.
pub struct WriteOptions {
    pub field_validation: FieldValidation,
    /// The options as admission is shown them, or null if none was given.
    pub object: Value,
}

impl<'a> Query<'a> {
    pub fn parse(text: &'a str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).collect())
    }

    /// Every value of `key`.
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| &**value)
    }

    fn first(&self, key: &'static str) -> Option<&str> {
        self.all(key).next()
    }

    /// The first value of `key`, or the empty string.
    pub fn text(&self, key: &'static str) -> &str {
        self.first(key).unwrap_or_default()
    }

    /// A boolean as upstream reads it: anything but `0` and `false` is true, even an empty value.
    pub fn boolean(&self, key: &'static str) -> Option<bool> {
        self.first(key).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// Whether a boolean is given and true.
    pub fn is_set(&self, key: &'static str) -> bool {
        self.boolean(key) == Some(true)
    }

    fn integer(&self, key: &'static str) -> Result<Option<i64>> {
        let Some(text) = self.first(key) else { return Ok(None) };
        match text.parse() {
            Ok(number) => Ok(Some(number)),
            Err(_) => Err(Status::bad_request(format!("{key} is not an integer: {text:?}"))),
        }
    }

    fn resource_version(&self) -> Result<Option<Revision>> {
        let text = self.text("resourceVersion");
        if text.is_empty() {
            return Ok(None);
        }
        match text.parse() {
            Ok(revision @ 0..) => Ok(Some(Revision::new(revision))),
            _ => Err(Status::bad_request(format!("invalid resource version: {text:?}"))),
        }
    }

    fn filter(&self, kind: &Kind, path: &ResourcePath) -> Result<Filter> {
        let selectors = Selectors {
            namespace: path.namespace,
            name: path.name,
            labels: self.text("labelSelector"),
            fields: self.text("fieldSelector"),
        };
        Filter::new(kind, selectors)
    }

    /// How long the client will wait for a response. A malformed or zero `timeout` counts as none.
    pub fn timeout(&self) -> Option<Duration> {
        let timeout = keelson_text::go::parse_duration(self.first("timeout")?).ok()?;
        if timeout.is_zero() { None } else { Some(timeout) }
    }

    /// How fresh the result of a get must be.
    pub fn version_match(&self) -> Result<VersionMatch> {
        Ok(self.resource_version()?.map_or(VersionMatch::Latest, VersionMatch::NotOlderThan))
    }

    pub fn list_options(&self, kind: &Kind, path: &ResourcePath) -> Result<ListOptions> {
        let mut options = ListOptions::latest(self.filter(kind, path)?);
        let limit = match self.integer("limit")? {
            Some(limit @ 1..) => usize::try_from(limit).ok(),
            _ => None,
        };
        // A list makes no use of this option, but upstream refuses a malformed one.
        self.integer("timeoutSeconds")?;
        self.validate_list_options()?;
        options.limit = limit.unwrap_or(usize::MAX);

        let resource_version = self.resource_version()?;
        let token = self.text("continue");
        if !token.is_empty() {
            if resource_version.is_some_and(|revision| revision != Revision::ZERO) {
                return Err(Status::bad_request("specifying resource version is not allowed when using continue"));
            }
            let ContinueToken { version, start } = ContinueToken::parse(token)?;
            options.version = version;
            options.start = start;
            return Ok(options);
        }

        // Without `resourceVersionMatch`, a limit asks for exactly the version given.
        let is_exact = match self.text(VERSION_MATCH) {
            "" => limit.is_some(),
            version_match => version_match == "Exact",
        };
        options.version = match resource_version {
            None => VersionMatch::Latest,
            Some(Revision::ZERO) => {
                // Informers send a limit with version 0, and get everything from the cache at once.
                options.limit = usize::MAX;
                VersionMatch::NotOlderThan(Revision::ZERO)
            }
            Some(revision) if is_exact => VersionMatch::Exact(revision),
            Some(revision) => VersionMatch::NotOlderThan(revision),
        };
        Ok(options)
    }

    fn validate_list_options(&self) -> Result<()> {
        let resource_version = self.text("resourceVersion");
        let version_match = self.text(VERSION_MATCH);

        let mut errors = FieldErrors::default();
        if !version_match.is_empty() {
            errors.one_of(VERSION_MATCH, version_match, &["Exact", "NotOlderThan", ""]);
            let mut forbid =
                |when: &str| errors.forbidden(VERSION_MATCH, format!("{VERSION_MATCH} is forbidden {when}"));
            if resource_version.is_empty() {
                forbid("unless resourceVersion is provided");
            }
            if !self.text("continue").is_empty() {
                forbid("when continue is provided");
            }
            if resource_version == "0" && version_match == "Exact" {
                forbid("as \"Exact\" for resourceVersion \"0\"");
            }
        }
        if self.boolean("sendInitialEvents").is_some() {
            errors.forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list");
        }
        errors.finish(options_ref("ListOptions"))
    }

    /// Whether a watch begins with an event for every object that exists.
    pub fn asks_for_initial_events(&self) -> bool {
        self.boolean("sendInitialEvents")
            .unwrap_or_else(|| matches!(self.resource_version(), Ok(None | Some(Revision::ZERO))))
    }

    pub fn watch_options(&self, kind: &Kind, path: &ResourcePath) -> Result<WatchOptions> {
        let filter = self.filter(kind, path)?;
        let timeout = match self.integer("timeoutSeconds")?.map(u32::try_from) {
            Some(Ok(seconds @ 1..)) => Some(Duration::from_secs(seconds.into())),
            _ => None,
        };
        self.validate_watch_options()?;

        let bookmarks = self.is_set("allowWatchBookmarks");
        let initial_events = self.asks_for_initial_events();
        Ok(WatchOptions {
            filter,
            revision: self.resource_version()?,
            initial_events,
            initial_events_bookmark: initial_events && bookmarks,
            bookmarks,
            timeout,
        })
    }

    fn validate_watch_options(&self) -> Result<()> {
        let version_match = self.text(VERSION_MATCH);
        let has_continue = !self.text("continue").is_empty();
        let has_send_initial_events = self.boolean("sendInitialEvents").is_some();
        let begins_with_state = matches!(self.text("resourceVersion"), "" | "0");

        let mut errors = FieldErrors::default();
        if version_match.is_empty() && has_continue && begins_with_state {
            errors.forbidden(VERSION_MATCH, "a watch that begins with the present state takes no continue");
        }
        if has_send_initial_events && version_match != "NotOlderThan" {
            errors.forbidden(VERSION_MATCH, "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan");
        }
        if !version_match.is_empty() {
            errors.one_of(VERSION_MATCH, version_match, &["NotOlderThan"]);
            if !has_send_initial_events || has_continue {
                let rule = "a watch takes resourceVersionMatch only with sendInitialEvents and no continue";
                errors.forbidden(VERSION_MATCH, rule);
            }
        }
        errors.finish(options_ref("ListOptions"))
    }

    pub fn write_options(&self, write: WriteKind) -> Result<WriteOptions> {
        self.validate_write_options(write)?;
        let field_validation = match self.text("fieldValidation") {
            "Ignore" => FieldValidation::Ignore,
            "Strict" => FieldValidation::Strict,
            _ => FieldValidation::Warn,
        };

        let mut object = Value::Null;
        object.set("dryRun", self.first("dryRun").map(|mode| [mode]));
        for key in ["fieldManager", "fieldValidation"] {
            object.set(key, self.first(key).filter(|value| !value.is_empty()));
        }
        Ok(WriteOptions { field_validation, object })
    }

    fn validate_write_options(&self, write: WriteKind) -> Result<()> {
        let mut errors = FieldErrors::default();
        for mode in self.all("dryRun") {
            errors.one_of("dryRun", mode, &["All"]);
        }
        errors.one_of("fieldValidation", self.text("fieldValidation"), &["", "Ignore", "Strict", "Warn"]);

        let manager = self.text("fieldManager");
        if manager.len() > MAX_FIELD_MANAGER_BYTES {
            errors.too_long("fieldManager", MAX_FIELD_MANAGER_BYTES);
        } else if manager.chars().any(char::is_control) {
            errors.invalid("fieldManager", manager, "must have only printable characters");
        } else if write == WriteKind::Apply && manager.is_empty() {
            errors.required("fieldManager", "is required for apply patch");
        }
        if write == WriteKind::Patch && self.boolean("force").is_some() {
            errors.forbidden("force", "may not be specified for non-apply patch");
        }

        errors.finish(options_ref(match write {
            WriteKind::Create => "CreateOptions",
            WriteKind::Update => "UpdateOptions",
            WriteKind::Patch | WriteKind::Apply => "PatchOptions",
        }))
    }

    /// Validated `DeleteOptions`. A `body`, which must already conform to that schema, is used in place of the query.
    pub fn delete_options(&self, body: Option<Value>) -> Result<Value> {
        let mut options = body.unwrap_or_default();
        if options.is_null() {
            options.set("gracePeriodSeconds", self.integer("gracePeriodSeconds")?);
            options.set("orphanDependents", self.boolean("orphanDependents"));
            options.set("propagationPolicy", self.first("propagationPolicy"));
            for key in ["uid", "resourceVersion"] {
                if let Some(value) = self.first(key) {
                    options["preconditions"].set(key, value);
                }
            }
        }
        if !matches!(options["kind"].text(), "" | "DeleteOptions") {
            return Err(Status::bad_request(format!("the body is a {}, and not DeleteOptions", options["kind"])));
        }

        // Upstream ignores `dryRun` in the query when there is a body. We obey it, since ignoring it destroys data.
        let mut dry_run = options["dryRun"].items().to_vec();
        dry_run.extend(self.all("dryRun").map(Value::from));
        dry_run.dedup();
        options.set("dryRun", Some(dry_run).filter(|modes| !modes.is_empty()));

        DeleteOptions::check(&options)?;
        options.take_field("kind");
        options.take_field("apiVersion");
        Ok(options)
    }
}

/// Names a kind of options in the refusal of invalid ones.
fn options_ref(kind: &str) -> ObjectRef<'_> {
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
            let listing = Query::parse(query).list_options(
                &keelson_kinds::stored().find(|kind| kind.names.plural == "secrets").unwrap(),
                &ResourcePath::default(),
            );
            let found = listing.map(|listing| (listing.version, listing.limit)).map_err(|status| status.code.as_u16());
            assert_eq!(found, expected, "{query}");
        }
    }
}
