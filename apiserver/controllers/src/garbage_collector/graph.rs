//! Who owns whom, as far as the watches have shown.
//!
//! The graph decides which objects the garbage collector looks at. It never decides what is deleted, since it may be
//! behind. To stay small, it holds only the objects that have owners or wait for the collector, and the UIDs that
//! those objects refer to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::discovery::Resource;
use crate::informers::Event;
use crate::object::{Metadata, OwnerReference};

pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
pub const ORPHAN_FINALIZER: &str = "orphan";

/// The maps give back their memory when they have this many times more room than entries.
const SHRINK_FACTOR: usize = 8;

pub type Uid = Arc<str>;

/// A count of the starts and ends of lists. An object last seen before the epoch in which a list began was not in that
/// list.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

#[derive(Default)]
pub struct Graph {
    /// The objects that have owners or a pending deletion.
    nodes: HashMap<Uid, Node>,
    /// The UIDs that at least one node refers to. An object can be both here and in `nodes`.
    owners: HashMap<Uid, Owner>,
    epoch: Epoch,
    /// The epoch in which each unfinished list began, by resource id.
    list_starts: HashMap<String, Epoch>,
}

/// Where an object is in the API.
#[derive(Clone)]
pub struct Location {
    pub resource: Arc<Resource>,
    pub namespace: Box<str>,
    pub name: Box<str>,
}

struct Node {
    location: Location,
    owner_references: Box<[Arc<OwnerReference>]>,
    pending_deletion: Option<PendingDeletion>,
    last_seen: Epoch,
}

/// What the collector must do before it removes its finalizer from a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingDeletion {
    /// Delete the object's dependents.
    Foreground,
    /// Remove the dependents' references to the object.
    Orphan,
}

#[derive(Default)]
struct Owner {
    /// Never empty: an owner is forgotten together with its last dependent.
    dependents: HashSet<Uid>,
    /// The latest reference to this owner. Most dependents have an equal one, and share this copy to save memory.
    reference: Arc<OwnerReference>,
    existence: Existence,
}

#[derive(Default)]
enum Existence {
    /// Neither a watch nor a read has shown the owner.
    #[default]
    Unknown,
    /// New dependents need no read of the owner, since a watch will report its deletion.
    Exists { location: Location, last_seen: Epoch },
    /// A watch reported the owner's deletion.
    Deleted,
}

impl PendingDeletion {
    pub fn of(metadata: &Metadata) -> Option<Self> {
        if !metadata.is_deleting() {
            None
        } else if metadata.has_finalizer(ORPHAN_FINALIZER) {
            Some(Self::Orphan)
        } else if metadata.has_finalizer(FOREGROUND_FINALIZER) {
            Some(Self::Foreground)
        } else {
            None
        }
    }
}

impl Location {
    pub fn of(resource: &Arc<Resource>, metadata: &Metadata) -> Self {
        Self {
            resource: resource.clone(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
        }
    }

    pub fn path(&self) -> String {
        self.resource.object_path(&self.namespace, &self.name)
    }

    /// A namespaced object can own only objects in its own namespace.
    fn can_own_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || *self.namespace == *namespace
    }
}

impl Graph {
    /// Applies an event, and returns the objects that the collector should look at because of it.
    pub fn observe(&mut self, resource: &Arc<Resource>, event: Event) -> Vec<Uid> {
        let mut to_check = Vec::new();
        match event {
            Event::ListStarted => {
                self.advance_epoch();
                self.list_starts.insert(resource.id.clone(), self.epoch);
            }
            Event::ListFinished => {
                self.advance_epoch();
                self.forget_unlisted(resource, &mut to_check);
            }
            Event::Applied(object) => self.update(resource, &object.metadata, &mut to_check),
            Event::Deleted(object) => {
                let uid = object.metadata.uid.as_str();
                self.remove_node(uid, &mut to_check);
                if let Some(owner) = self.owners.get_mut(uid) {
                    owner.existence = Existence::Deleted;
                    to_check.extend(owner.dependents.iter().cloned());
                }
            }
        }
        to_check
    }

    fn advance_epoch(&mut self) {
        self.epoch.0 += 1;
    }

    fn update(&mut self, resource: &Arc<Resource>, metadata: &Metadata, to_check: &mut Vec<Uid>) {
        let uid = metadata.uid.as_str();
        let last_seen = self.epoch;
        if let Some(owner) = self.owners.get_mut(uid) {
            owner.existence = Existence::Exists { location: Location::of(resource, metadata), last_seen };
        }

        // Most updates change nothing that the graph holds.
        let pending_deletion = PendingDeletion::of(metadata);
        let references = &metadata.owner_references;
        if let Some(node) = self.nodes.get_mut(uid)
            && node.pending_deletion == pending_deletion
            && Arc::ptr_eq(&node.location.resource, resource)
            && node.owner_references.iter().map(Arc::as_ref).eq(references)
        {
            node.last_seen = last_seen;
            return;
        }

        self.remove_node(uid, to_check);
        if references.is_empty() && pending_deletion.is_none() {
            return;
        }
        let uid = Uid::from(uid);
        let owner_references = references.iter().map(|reference| self.add_dependent(reference, &uid)).collect();
        let location = Location::of(resource, metadata);
        self.nodes.insert(uid.clone(), Node { location, owner_references, pending_deletion, last_seen });

        if pending_deletion == Some(PendingDeletion::Foreground) {
            to_check.extend(self.dependents(&uid).cloned());
        }
        if pending_deletion.is_some() || !self.all_owners_exist(&uid) {
            to_check.push(uid);
        }
    }

    /// Records `dependent` under the owner that `reference` names, and returns a shared copy of the reference.
    fn add_dependent(&mut self, reference: &OwnerReference, dependent: &Uid) -> Arc<OwnerReference> {
        let owner = self.owners.entry(reference.uid.as_str().into()).or_default();
        owner.dependents.insert(dependent.clone());
        if *owner.reference != *reference {
            owner.reference = Arc::new(reference.clone());
        }
        owner.reference.clone()
    }

    /// Removes a node and its edges. An owner with a pending deletion may have been waiting for just that.
    fn remove_node(&mut self, uid: &str, to_check: &mut Vec<Uid>) {
        let Some(node) = self.nodes.remove(uid) else { return };
        for reference in &node.owner_references {
            let owner_uid = reference.uid.as_str();
            if let Some(owner) = self.owners.get_mut(owner_uid) {
                owner.dependents.remove(uid);
                if owner.dependents.is_empty() {
                    self.owners.remove(owner_uid);
                }
            }
            if self.pending_deletion(owner_uid).is_some() {
                to_check.push(owner_uid.into());
            }
        }
        if self.nodes.len() * SHRINK_FACTOR < self.nodes.capacity() {
            self.nodes.shrink_to_fit();
            self.owners.shrink_to_fit();
        }
    }

    /// Forgets the objects that a finished list did not have. They were deleted while the resource was not watched.
    fn forget_unlisted(&mut self, resource: &Resource, to_check: &mut Vec<Uid>) {
        let list_start = self.list_starts.remove(&resource.id).unwrap_or_default();
        let is_unlisted =
            |location: &Location, last_seen: Epoch| last_seen < list_start && location.resource.id == resource.id;

        let unlisted_nodes = self.nodes.iter().filter(|(_, node)| is_unlisted(&node.location, node.last_seen));
        let unlisted_uids: Vec<_> = unlisted_nodes.map(|(uid, _)| uid.clone()).collect();
        for uid in unlisted_uids {
            self.remove_node(&uid, to_check);
        }

        for owner in self.owners.values_mut() {
            if let Existence::Exists { location, last_seen } = &owner.existence
                && is_unlisted(location, *last_seen)
            {
                owner.existence = Existence::Unknown;
                to_check.extend(owner.dependents.iter().cloned());
            }
        }
    }

    /// Whether every owner of an object is known to exist, with no pending deletion. Such an object needs no work.
    pub fn all_owners_exist(&self, uid: &str) -> bool {
        let Some(node) = self.nodes.get(uid) else { return true };
        node.owner_references
            .iter()
            .all(|reference| self.owner_exists(reference, &node.location.namespace))
    }

    /// A matching UID is not enough: the reference must also have the owner's name and kind, from a valid namespace.
    fn owner_exists(&self, reference: &OwnerReference, dependent_namespace: &str) -> bool {
        let uid = reference.uid.as_str();
        let Some(Owner { existence: Existence::Exists { location, .. }, .. }) = self.owners.get(uid) else {
            return false;
        };
        *location.name == *reference.name
            && location.resource.is_kind(&reference.api_version, &reference.kind)
            && location.can_own_in(dependent_namespace)
            && self.pending_deletion(uid).is_none()
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Records that a read, begun in `read_epoch`, found an owner.
    ///
    /// Returns false if a list began or ended since then. That list may have hidden the owner's deletion, so the caller
    /// must read again.
    pub fn confirm_owner(&mut self, uid: &str, location: Location, read_epoch: Epoch) -> bool {
        if read_epoch != self.epoch {
            return false;
        }
        if let Some(owner) = self.owners.get_mut(uid)
            && matches!(owner.existence, Existence::Unknown)
        {
            // The earliest epoch, so that a list which is under way must still show the owner.
            owner.existence = Existence::Exists { location, last_seen: Epoch::default() };
        }
        true
    }

    /// Whether a watch reported the deletion of this owner.
    pub fn saw_deletion(&self, uid: &str) -> bool {
        matches!(self.owners.get(uid), Some(Owner { existence: Existence::Deleted, .. }))
    }

    pub fn location(&self, uid: &str) -> Option<Location> {
        self.nodes.get(uid).map(|node| node.location.clone())
    }

    pub fn pending_deletion(&self, uid: &str) -> Option<PendingDeletion> {
        self.nodes.get(uid)?.pending_deletion
    }

    pub fn dependents(&self, uid: &str) -> impl Iterator<Item = &Uid> {
        self.owners.get(uid).into_iter().flat_map(|owner| &owner.dependents)
    }

    /// Whether an object's foreground deletion must still wait for a dependent.
    ///
    /// A dependent that is itself waiting for this object does not count, or a cycle would wait for ever.
    pub fn is_blocked(&self, uid: &str) -> bool {
        let Some(node) = self.nodes.get(uid) else { return false };
        let waiting = self.owners_waiting_for(node);
        self.dependents(uid).any(|dependent_uid| {
            let dependent_uid: &str = dependent_uid;
            let Some(dependent) = self.nodes.get(dependent_uid) else { return false };
            !waiting.contains(dependent_uid)
                && node.location.can_own_in(&dependent.location.namespace)
                && dependent
                    .owner_references
                    .iter()
                    .any(|reference| reference.blocks_deletion() && reference.uid == uid)
        })
    }

    /// The UIDs of the objects whose foreground deletions wait for `start`, directly or through others.
    fn owners_waiting_for<'a>(&'a self, start: &'a Node) -> HashSet<&'a str> {
        let mut waiting = HashSet::new();
        let mut to_visit = vec![start];
        while let Some(node) = to_visit.pop() {
            for reference in node.owner_references.iter().filter(|reference| reference.blocks_deletion()) {
                let owner_uid = reference.uid.as_str();
                if self.pending_deletion(owner_uid) == Some(PendingDeletion::Foreground) && waiting.insert(owner_uid) {
                    to_visit.extend(self.nodes.get(owner_uid));
                }
            }
        }
        waiting
    }
}
