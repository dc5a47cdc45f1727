//! The tree against a `BTreeMap`, and the shapes that its splits leave.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::*;

#[derive(Clone, Debug, PartialEq)]
struct Weighted {
    key: u32,
    weight: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Summary {
    count: u64,
    lowest_weight: u32,
}

impl Item for Weighted {
    type Position = u32;
    type Summary = Summary;

    fn position(&self) -> &u32 {
        &self.key
    }

    fn summary(&self) -> Summary {
        Summary { count: 1, lowest_weight: self.weight }
    }

    fn merge(summary: &mut Summary, other: &Summary) {
        summary.count += other.count;
        summary.lowest_weight = summary.lowest_weight.min(other.lowest_weight);
    }
}

/// The weight of each key.
type Model = BTreeMap<u32, u32>;

fn weightless(key: u32) -> Weighted {
    Weighted { key, weight: 0 }
}

fn items_from(model: &Model, start: u32) -> impl Iterator<Item = Weighted> {
    model.range(start..).map(|(&key, &weight)| Weighted { key, weight })
}

struct Shape {
    depth: usize,
    leaves: usize,
}

/// Checks the invariants of the subtree at `node`.
fn check_shape(node: &Node<Weighted>) -> Shape {
    assert!(node.len() <= MAX_SLOTS);
    let Node::Inner(children) = node else {
        return Shape { depth: 0, leaves: 1 };
    };
    for child in children {
        let fresh = Child::new(child.node.clone());
        assert_eq!((child.last, child.summary), (fresh.last, fresh.summary));
    }
    let shapes: Vec<_> = children.iter().map(|child| check_shape(&child.node)).collect();
    let child_depth = shapes[0].depth;
    assert!(shapes.iter().all(|shape| shape.depth == child_depth));
    Shape { depth: child_depth + 1, leaves: shapes.iter().map(|shape| shape.leaves).sum() }
}

fn assert_same(tree: &Tree<Weighted>, model: &Model, random: &mut fastrand::Rng) {
    check_shape(&tree.root);
    assert!(tree.iter().cloned().eq(items_from(model, 0)));
    for _ in 0..20 {
        let start = random.u32(..5000);
        assert_eq!(tree.seek(|key| *key < start).cloned(), items_from(model, start).next());

        let end = random.u32(..5000);
        let count = tree.count(|key| *key < start, |key| *key < end, |summary| Some(summary.count), |_| true);
        assert_eq!(count, items_from(model, start).take_while(|item| item.key < end).count() as u64);

        let limit = random.u32(..100);
        let is_light = |item: &Weighted| item.weight < limit;
        let visited = tree.iter_from(|key| *key < start, |summary| summary.lowest_weight < limit);
        assert!(visited.filter(|item| is_light(item)).cloned().eq(items_from(model, start).filter(is_light)));
    }
}

/// Makes many random insertions and removals, and now and then prunes the light items.
fn edit_randomly(tree: &mut Tree<Weighted>, model: &mut Model, random: &mut fastrand::Rng) {
    let removal_percent = random.u32(..100);
    for _ in 0..random.u32(..1500) {
        let key = random.u32(..5000);
        let weight = random.u32(..1000);
        if random.u32(..100) < removal_percent {
            tree.remove(&key);
            model.remove(&key);
        } else {
            tree.insert(Weighted { key, weight });
            model.insert(key, weight);
        }
    }
    if random.u32(..4) == 0 {
        let limit = random.u32(..1200);
        while tree.prune_leaf(|summary| summary.lowest_weight < limit, |item| assert!(item.weight < limit)) {}
        model.retain(|_, weight| *weight >= limit);
    }
}

#[test]
fn agrees_with_a_map_and_clones_never_change() {
    for seed in 0..8 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut model: Model = (0..seed as u32 * 300).map(|number| (number * 2, number % 1000)).collect();
        let mut tree = Tree::from_sorted(items_from(&model, 0));
        let mut clones = Vec::new();
        for _ in 0..20 {
            edit_randomly(&mut tree, &mut model, &mut random);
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
    for key in 0..10_000 {
        tree.insert(weightless(key));
    }
    assert!(check_shape(&tree.root).leaves <= 10_000 / MAX_SLOTS + 1);
}

#[test]
fn a_count_visits_only_the_edges_of_its_range() {
    let tree = Tree::from_sorted((0..100_000).map(weightless));
    let visited = Cell::new(0);
    let visit = |_: &Weighted| {
        visited.set(visited.get() + 1);
        true
    };
    assert_eq!(tree.count(|key| *key < 7, |key| *key < 99_001, |summary| Some(summary.count), visit), 98_994);
    assert!(visited.get() <= 2 * MAX_SLOTS);
}

/// Rising or falling keys in one gap meet the same side of the same node again and again.
#[test]
fn insertions_at_one_place_leave_no_tiny_leaves() {
    let rising = Vec::from_iter(1..10_000);
    let falling = Vec::from_iter((1..10_000).rev());
    for keys in [rising, falling] {
        let mut tree = Tree::from_sorted((0..2000).map(|number| weightless(number * 10_000)));
        for key in keys {
            tree.insert(weightless(310_000 + key));
        }
        let Shape { depth, leaves } = check_shape(&tree.root);
        assert!(depth <= 4 && leaves <= 12_000 / (MAX_SLOTS / 4), "{depth} levels above {leaves} leaves");
    }
}
