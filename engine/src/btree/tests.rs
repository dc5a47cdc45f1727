use std::cell::Cell;
use std::collections::BTreeMap;

use super::*;

/// A key and a weight. The summary is the number of items and their lowest weight.
#[derive(Clone, Debug, PartialEq)]
struct Pair(u32, u32);

impl Item for Pair {
    type Position = u32;
    type Summary = (u64, u32);

    fn position(&self) -> &u32 {
        &self.0
    }
    fn summary(&self) -> (u64, u32) {
        (1, self.1)
    }
    fn merge(summary: &mut (u64, u32), other: &(u64, u32)) {
        *summary = (summary.0 + other.0, summary.1.min(other.1));
    }
}

/// Checks the invariants below `node`, and gives its depth and number of leaves.
fn check(node: &Node<Pair>) -> (usize, usize) {
    assert!(node.len() <= FANOUT);
    let Node::Inner(children) = node else { return (0, 1) };
    let shapes: Vec<_> = children.iter().map(|child| check(&child.node)).collect();
    for child in children {
        let fresh = Child::new(child.node.clone());
        assert_eq!((child.last, child.summary), (fresh.last, fresh.summary));
    }
    assert!(shapes.iter().all(|shape| shape.0 == shapes[0].0));
    (shapes[0].0 + 1, shapes.iter().map(|shape| shape.1).sum())
}

fn assert_same(tree: &Tree<Pair>, model: &BTreeMap<u32, u32>, random: &mut fastrand::Rng) {
    check(&tree.root);
    assert!(tree.iter().map(|pair| (&pair.0, &pair.1)).eq(model));
    for _ in 0..20 {
        let start = random.u32(..5000);
        let end = random.u32(..5000);
        let weight = random.u32(..100);
        let from = || model.range(start..).map(|(key, weight)| Pair(*key, *weight));
        assert_eq!(tree.seek(|key| *key < start).cloned(), from().next());
        let count = tree.count(|key| *key < start, |key| *key < end, |summary| Some(summary.0), |_| true);
        assert_eq!(count, from().take_while(|pair| pair.0 < end).count() as u64);
        let light = tree.iter_from(|key| *key < start, |summary| summary.1 < weight).filter(|pair| pair.1 < weight);
        assert!(light.cloned().eq(from().filter(|pair| pair.1 < weight)));
    }
}

#[test]
fn agrees_with_a_map_and_clones_never_change() {
    for seed in 0..8 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut model: BTreeMap<u32, u32> = (0..seed as u32 * 300).map(|key| (key * 2, key % 1000)).collect();
        let mut tree = Tree::from_sorted(model.iter().map(|(key, weight)| Pair(*key, *weight)));
        let mut clones = Vec::new();
        for _ in 0..20 {
            let removals = random.u32(..100);
            for _ in 0..random.u32(..1500) {
                let key = random.u32(..5000);
                let weight = random.u32(..1000);
                if random.u32(..100) < removals {
                    tree.remove(&key);
                    model.remove(&key);
                } else {
                    tree.insert(Pair(key, weight));
                    model.insert(key, weight);
                }
            }
            if random.u32(..4) == 0 {
                let below = random.u32(..1200);
                while tree.prune_leaf(|summary| summary.1 < below, |pair| assert!(pair.1 < below)) {}
                model.retain(|_, weight| *weight >= below);
            }
            clones.push((tree.clone(), model.clone()));
        }
        for (tree, model) in &clones {
            assert_same(tree, model, &mut random);
        }
    }
}

#[test]
fn appends_leave_full_leaves() {
    let mut tree = Tree::default();
    (0..10_000).for_each(|key| tree.insert(Pair(key, 0)));
    assert!(check(&tree.root).1 <= 10_000 / FANOUT + 1);
}

#[test]
fn a_count_visits_only_the_edges_of_its_range() {
    let tree = Tree::from_sorted((0..100_000).map(|key| Pair(key, 0)));
    let visited = Cell::new(0);
    let visit = |_: &Pair| visited.replace(visited.get() + 1) < usize::MAX;
    assert_eq!(tree.count(|key| *key < 7, |key| *key < 99_001, |summary| Some(summary.0), visit), 98_994);
    assert!(visited.get() <= 2 * FANOUT);
}

/// Rising and falling keys in a gap meet the same side of the same node again and again.
#[test]
fn insertions_at_one_place_leave_no_slivers() {
    for keys in [Vec::from_iter(1..10_000), Vec::from_iter((1..10_000).rev())] {
        let mut tree = Tree::from_sorted((0..2000).map(|key| Pair(key * 10_000, 0)));
        keys.iter().for_each(|key| tree.insert(Pair(310_000 + key, 0)));
        let (depth, leaves) = check(&tree.root);
        assert!(depth <= 4 && leaves <= 12_000 / (FANOUT / 4), "{depth} levels above {leaves} leaves");
    }
}
