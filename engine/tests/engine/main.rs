//! Tests the engine through its public interface. `KEELSON_SEEDS=N` runs N seeds of the random tests, and
//! `KEELSON_SEED=N` runs one.

mod assertions;
mod crashes;
mod damage;
mod full_disk;
mod history;
mod layout;
mod model;
mod random;
mod real_disk;
mod snapshots;
mod store;
