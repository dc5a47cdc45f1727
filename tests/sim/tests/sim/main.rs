//! Random runs, and scripted tests of mistakes that stores have made. All times here are simulated.

mod campaign;
mod leases;
mod members;
mod reads;
mod watches;
mod writes;

use keelson_check::{Outcome, Request, Response};
use keelson_sim::{SECOND, Settings, Time, World};

const FOREVER: Time = 1000 * SECOND;

/// A cluster without faults, its leader's machine, and the other machines.
fn cluster(members: usize) -> (World, usize, Vec<usize>) {
    let mut world = World::ready(1, Settings::reliable(members));
    let (leader, followers) = world.leader_and_followers();
    (world, leader, followers)
}

/// Makes a call, and waits for its outcome.
fn outcome(world: &mut World, machine: usize, request: Request) -> Outcome {
    let call = world.begin_call(machine, request);
    world.await_call(call).outcome.clone()
}

/// The key's version on this machine, or zero if the key is not there.
fn version(world: &World, machine: usize, key: &str) -> i64 {
    let view = &world.published(machine).unwrap().view;
    view.get(key.as_bytes(), view.revision()).map_or(0, |found| found.version)
}

fn is_kv_answer(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Answered(Response::Kv(_)))
}
