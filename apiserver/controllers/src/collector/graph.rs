//! Who owns whom, as far as the watches have shown. It decides what to look at, and never what to delete.
//!
//! It holds only objects that have owners or wait for the collector, and the UIDs that they refer to.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::discovery::Resource;
use crate::informers::Event;
use crate::object::{Metadata, Reference};

pub const FOREGROUND: &str = "foregroundDeletion";
pub const ORPHAN: &str = "orphan";

pub type Uid = Arc<str>;

#[derive(Default)]
pub struct Graph {
    nodes: HashMap<Uid, Node>,
    owners: HashMap<Uid, Owner>,
    /// Counts the starts and ends of lists. What is stamped before a list's start was not in that list.
    clock: u64,
    /// When the latest list of each resource began.
    lists: HashMap<String, u64>,
}

#[derive(Clone)]
pub struct Place {
    pub resource: Arc<Resource>,
    pub namespace: Box<str>,
    pub name: Box<str>,
}

struct Node {
    place: Place,
    owners: Box<[Arc<Reference>]>,
    waits: Option<Wait>,
    seen: u64,
}

/// Why a deleted object waits for the collector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Foreground,
    Orphan,
}

#[derive(Default)]
struct Owner {
    dependents: HashSet<Uid>,
    /// Its dependents mostly refer to it alike, and then share this.
    reference: Arc<Reference>,
    life: Life,
}

#[derive(Default)]
enum Life {
    #[default]
    Unknown,
    /// Further dependents need no check: a watch will tell when it goes.
    Alive {
        place: Place,
        seen: u64,
    },
    Deleted,
}

impl Wait {
    pub fn of(metadata: &Metadata) -> Option<Self> {
        match metadata.is_deleting() {
            true if metadata.has_finalizer(ORPHAN) => Some(Self::Orphan),
            true if metadata.has_finalizer(FOREGROUND) => Some(Self::Foreground),
            _ => None,
        }
    }
}

impl Place {
    pub fn of(resource: &Arc<Resource>, metadata: &Metadata) -> Self {
        Self {
            resource: resource.clone(),
            namespace: metadata.namespace.as_str().into(),
            name: metadata.name.as_str().into(),
        }
    }

    pub fn path(&self) -> String {
        self.resource.path(&self.namespace, &self.name)
    }

    fn can_own_in(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || *self.namespace == *namespace
    }
}

impl Graph {
    /// Gives the objects to look at because of this event.
    pub fn observe(&mut self, resource: &Arc<Resource>, event: Event) -> Vec<Uid> {
        let mut due = Vec::new();
        match event {
            Event::Listing => {
                self.clock += 1;
                self.lists.insert(resource.id.clone(), self.clock);
            }
            Event::Listed => self.sweep(resource, &mut due),
            Event::Present(object) => self.update(resource, &object.metadata, &mut due),
            Event::Deleted(object) => {
                let uid = object.metadata.uid.as_str();
                self.remove(uid, &mut due);
                if let Some(owner) = self.owners.get_mut(uid) {
                    owner.life = Life::Deleted;
                    due.extend(owner.dependents.iter().cloned());
                }
            }
        }
        due
    }

    fn update(&mut self, resource: &Arc<Resource>, metadata: &Metadata, due: &mut Vec<Uid>) {
        let uid = metadata.uid.as_str();
        let waits = Wait::of(metadata);
        let seen = self.clock;
        if let Some(owner) = self.owners.get_mut(uid) {
            owner.life = Life::Alive { place: Place::of(resource, metadata), seen };
        }
        let references = &metadata.owner_references;
        if let Some(node) = self.nodes.get_mut(uid)
            && node.waits == waits
            && Arc::ptr_eq(&node.place.resource, resource)
            && node.owners.iter().map(Arc::as_ref).eq(references)
        {
            node.seen = seen;
            return;
        }
        self.remove(uid, due);
        if references.is_empty() && waits.is_none() {
            return;
        }
        let uid = Uid::from(uid);
        let owners = references.iter().map(|reference| self.link(reference, &uid)).collect();
        self.nodes
            .insert(uid.clone(), Node { place: Place::of(resource, metadata), owners, waits, seen });
        if waits == Some(Wait::Foreground) {
            due.extend(self.dependents(&uid).cloned());
        }
        if waits.is_some() || !self.is_safe(&uid) {
            due.push(uid);
        }
    }

    fn link(&mut self, reference: &Reference, dependent: &Uid) -> Arc<Reference> {
        let owner = self.owners.entry(reference.uid.as_str().into()).or_default();
        owner.dependents.insert(dependent.clone());
        if *owner.reference != *reference {
            owner.reference = Arc::new(reference.clone());
        }
        owner.reference.clone()
    }

    fn remove(&mut self, uid: &str, due: &mut Vec<Uid>) {
        let Some(node) = self.nodes.remove(uid) else { return };
        for owner in node.owners.iter().map(|reference| reference.uid.as_str()) {
            if let Some(known) = self.owners.get_mut(owner) {
                known.dependents.remove(uid);
                if known.dependents.is_empty() {
                    self.owners.remove(owner);
                }
            }
            if self.waits(owner).is_some() {
                due.push(owner.into());
            }
        }
        if self.nodes.len() * 8 < self.nodes.capacity() {
            self.nodes.shrink_to_fit();
            self.owners.shrink_to_fit();
        }
    }

    /// Accounts for the deletions that happened while the resource was not watched.
    fn sweep(&mut self, resource: &Resource, due: &mut Vec<Uid>) {
        self.clock += 1;
        let began = self.lists.remove(&resource.id).unwrap_or_default();
        let missed = |place: &Place, seen: u64| seen < began && place.resource.id == resource.id;
        let gone = self.nodes.iter().filter(|(_, node)| missed(&node.place, node.seen));
        for uid in gone.map(|(uid, _)| uid.clone()).collect::<Vec<_>>() {
            self.remove(&uid, due);
        }
        for owner in self.owners.values_mut() {
            if matches!(&owner.life, Life::Alive { place, seen } if missed(place, *seen)) {
                owner.life = Life::Unknown;
                due.extend(owner.dependents.iter().cloned());
            }
        }
    }

    /// Whether all of an object's owners are known to live, and to keep their dependents.
    pub fn is_safe(&self, uid: &str) -> bool {
        let sound = |node: &Node| node.owners.iter().all(|reference| self.is_sound(reference, &node.place.namespace));
        self.nodes.get(uid).is_none_or(sound)
    }

    fn is_sound(&self, reference: &Reference, namespace: &str) -> bool {
        let uid = reference.uid.as_str();
        let Some(Owner { life: Life::Alive { place, .. }, .. }) = self.owners.get(uid) else {
            return false;
        };
        *place.name == *reference.name
            && place.resource.is_kind(&reference.api_version, &reference.kind)
            && place.can_own_in(namespace)
            && self.waits(uid).is_none()
    }

    pub fn clock(&self) -> u64 {
        self.clock
    }

    /// Notes an owner that a read found. False if a list began or ended since `clock`, and may have missed it.
    pub fn confirm(&mut self, uid: &str, place: Place, clock: u64) -> bool {
        if clock == self.clock
            && let Some(owner @ Owner { life: Life::Unknown, .. }) = self.owners.get_mut(uid)
        {
            // Only the watch can vouch for it during a list.
            owner.life = Life::Alive { place, seen: 0 };
        }
        clock == self.clock
    }

    pub fn saw_deletion(&self, uid: &str) -> bool {
        matches!(self.owners.get(uid), Some(Owner { life: Life::Deleted, .. }))
    }

    pub fn place(&self, uid: &str) -> Option<Place> {
        self.nodes.get(uid).map(|node| node.place.clone())
    }

    pub fn waits(&self, uid: &str) -> Option<Wait> {
        self.nodes.get(uid)?.waits
    }

    pub fn dependents(&self, uid: &str) -> impl Iterator<Item = &Uid> {
        self.owners.get(uid).into_iter().flat_map(|owner| &owner.dependents)
    }

    /// Whether a foreground deletion must go on waiting. It does not wait for an object that waits for it in turn.
    pub fn is_blocked(&self, uid: &str) -> bool {
        let Some(node) = self.nodes.get(uid) else { return false };
        let mut waiting_for_it = HashSet::new();
        let mut next = vec![node];
        while let Some(node) = next.pop() {
            for owner in node.owners.iter().filter(|each| each.blocks()).map(|each| each.uid.as_str()) {
                if self.waits(owner) == Some(Wait::Foreground) && waiting_for_it.insert(owner) {
                    next.extend(self.nodes.get(owner));
                }
            }
        }
        let others = self.dependents(uid).filter(|dependent| !waiting_for_it.contains(&***dependent));
        others.filter_map(|dependent| self.nodes.get(dependent)).any(|dependent| {
            node.place.can_own_in(&dependent.place.namespace)
                && dependent.owners.iter().any(|reference| reference.blocks() && reference.uid == uid)
        })
    }
}
