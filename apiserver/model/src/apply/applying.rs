//! Server-side apply, from top to bottom.

use crate::ValueExt;
use crate::status::{Result, Status};
use serde_json::{Value, json};

use crate::apply::configuration::{self, claims};
use crate::apply::difference::Reading;
use crate::apply::entries::{Entries, Entry};
use crate::apply::merging::{overlay, prune, restate_empty};
use crate::apply::set::{self, Set};
use crate::apply::tracking::{Changes, Elsewhere, UNOWNED, record};
use crate::apply::{FieldManager, MergeSchema, conflicts, last_applied};

/// Who owns the fields of an object that had no record when it was first applied to.
const FIRST_OWNER: &str = "before-first-apply";

/// The object, with its `managedFields`, after `configuration` is applied to `live` or to nothing.
/// It may hold nulls and values in any spelling, so it is to be conformed and defaulted like a client's.
pub fn apply(
    shape: &MergeSchema,
    live: Option<&Value>,
    configuration: &Value,
    writer: &FieldManager,
    force: bool,
) -> Result<Value> {
    let mut apply = Apply::begin(shape, live, configuration, writer)?;
    if let Some(earlier) = apply.take_earlier_claim() {
        let owned = apply.owned(|_| true);
        prune(shape, &mut apply.object, &earlier.fields, &owned);
        restate_empty(&shape.root, &mut apply.object, configuration);
    }
    apply.finish(Elsewhere::new(), force)
}

/// An apply whose configuration has been laid over the object. What the applier has given up is still to be removed.
pub struct Apply<'a> {
    shape: &'a MergeSchema,
    configuration: &'a Value,
    writer: &'a FieldManager<'a>,
    /// The stored object, without its `managedFields`.
    pub live: Value,
    pub object: Value,
    own: Entry,
    pub others: Entries,
}

impl<'a> Apply<'a> {
    pub fn begin(
        shape: &'a MergeSchema,
        live: Option<&Value>,
        configuration: &'a Value,
        writer: &'a FieldManager<'a>,
    ) -> Result<Self> {
        let root = &shape.root;
        check(shape, live, configuration, writer)?;
        let nothing = json!({"apiVersion": configuration["apiVersion"], "kind": configuration["kind"]});
        let mut live = root.as_go(live.unwrap_or(&nothing));
        let stored = live.get_mut("metadata").map(|metadata| metadata.take_field("managedFields"));
        let mut others = Entries::stored(stored.unwrap_or_default());
        if others.0.is_empty() {
            let first_owner = FieldManager { manager: FIRST_OWNER, ..*writer };
            record(shape, &nothing, &live, &mut others, &first_owner, Elsewhere::new());
        }
        others.fit(root, writer.api_version);

        let mut own = Entry::new(writer, true, claims(root, configuration));
        writer.reset_fields.iter().for_each(|path| set::cut(&mut own.fields, path));
        set::subtract(&mut own.fields, &UNOWNED);
        let mut object = live.clone();
        overlay(root, &mut object, configuration);
        Ok(Self { shape, configuration, writer, live, object, own, others })
    }

    /// Removes the applier's last entry from the others. Gives it unless the applier claims the very same again.
    pub fn take_earlier_claim(&mut self) -> Option<Entry> {
        let earlier = self.others.take(&self.own)?;
        self.own.time.clone_from(&earlier.time);
        let is_same = earlier.api_version == self.own.api_version && earlier.fields == self.own.fields;
        if is_same { None } else { Some(earlier) }
    }

    /// All that may not be removed, as far as the managers of the chosen versions say.
    pub fn owned(&self, chosen: impl Fn(&str) -> bool) -> Set {
        let mut owned = UNOWNED.clone();
        for entry in self.others.0.iter().chain([&self.own]).filter(|entry| chosen(&entry.api_version)) {
            set::add(&mut owned, entry.fields.clone());
        }
        owned
    }

    /// Refuses a conflict, or else records the new owners.
    pub fn finish(self, elsewhere: Elsewhere, force: bool) -> Result<Value> {
        let Self { shape, configuration, writer, live, mut object, mut own, mut others } = self;
        let root = &shape.root;
        let is_kubectl = writer.manager == last_applied::MANAGER;
        let changes = Changes::between(shape, &live, &object, writer, Reading::Literally, elsewhere);
        if !force {
            let forgiven = || {
                if is_kubectl {
                    last_applied::unchanged_fields(root, &live)
                } else {
                    Set::new()
                }
            };
            conflicts::refuse(&others, &changes, forgiven)?;
        }
        changes.dispossess(&mut others);
        if object != live {
            own.stamp();
        }
        if is_kubectl {
            last_applied::refresh(&mut object, configuration);
        }
        others.0.push(own);
        others.fit(root, writer.api_version);
        others.store(&mut object);
        Ok(object)
    }
}

/// Why [`merge`] refuses a configuration.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MergeError {
    /// The configuration does not fit the schema. The text names each field that does not.
    #[error("{0}")]
    SchemaMismatch(String),
    /// The configuration holds atomic lists or objects, at these paths.
    #[error("invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {}", .0.join(", "))]
    AtomicValues(Vec<String>),
}

/// Lays `configuration` over `object` with no regard to owners, as an admission policy does.
/// It may not hold an atomic list or object, which would silently drop what the policy did not know of.
pub fn merge(shape: &MergeSchema, object: &Value, configuration: &Value) -> std::result::Result<Value, MergeError> {
    configuration::check(&shape.root, configuration).map_err(MergeError::SchemaMismatch)?;
    let mut atomic = Vec::new();
    configuration::find_atomic(&shape.root, configuration, "", &mut atomic);
    if !atomic.is_empty() {
        return Err(MergeError::AtomicValues(atomic));
    }
    let mut merged = object.clone();
    overlay(&shape.root, &mut merged, configuration);
    Ok(merged)
}

fn check(shape: &MergeSchema, live: Option<&Value>, configuration: &Value, writer: &FieldManager) -> Result<()> {
    let api_version = configuration["apiVersion"].text();
    let kind = configuration["kind"].text();
    let expected_kind = live.and_then(|live| live["kind"].as_str()).unwrap_or(kind);
    if api_version != writer.api_version || kind.is_empty() || kind != expected_kind {
        return Err(Status::bad_request(format!("invalid object type: {api_version:.256}, Kind={kind:.256}")));
    }
    if !configuration["metadata"]["managedFields"].is_null() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }
    configuration::check(&shape.root, configuration).map_err(|problems| {
        let [namespace, name] = ["namespace", "name"].map(|field| configuration["metadata"][field].text());
        let subject = format!("{namespace:.256}/{name:.256}; {api_version}, Kind={kind:.256}");
        // Upstream's code, though the fault is the client's. It gives no reason, and kubectl then prints the message alone.
        Status {
            reason: "".into(),
            ..Status::internal(format!("failed to create typed patch object ({subject}): {problems}"))
        }
    })
}
