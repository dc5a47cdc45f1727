//! Random runs, and stories of mistakes that stores have made. All times here are simulated.

mod campaign;
mod leases;
mod members;
mod reads;
mod watches;
mod writes;

use keelson_check::{Outcome, Request, Response};
use keelson_sim::{SECOND, Settings, Time, World};

const FOREVER: Time = 1000 * SECOND;

/// A calm cluster, its leader, and the others.
fn cluster(members: usize) -> (World, usize, Vec<usize>) {
    let mut world = World::ready(1, Settings::calm(members));
    let (leader, followers) = world.roles();
    (world, leader, followers)
}

fn outcome(world: &mut World, machine: usize, request: Request) -> Outcome {
    let call = world.begin(machine, request);
    world.end(call).outcome.clone()
}

/// Of the key on this machine, or zero if it is not there.
fn version(world: &World, machine: usize, key: &str) -> i64 {
    let view = &world.published(machine).unwrap().view;
    view.get(key.as_bytes(), view.revision()).map_or(0, |found| found.version)
}

fn is_kv_answer(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Answered(Response::Kv(_)))
}
