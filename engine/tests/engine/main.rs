//! The engine through its public interface. `KEELSON_SEEDS=N` runs N seeds of the random tests, and `KEELSON_SEED=N`
//! runs one.

mod crashes;
mod damage;
mod full_disk;
mod history;
mod model;
mod random;
mod real_disk;
mod snapshots;
mod store;
