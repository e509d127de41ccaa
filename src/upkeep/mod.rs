//! Upkeep: flushes, merges and reclaiming space, and the threads that run them.
//!
//! [`Upkeep`] is made of a `Flusher` and a `Compactor`, which each choose their jobs under their own
//! lock, and an `Admitter` for commits. [`Jobs`] does one piece of work, and the [`Installer`] puts its
//! result into the manifest and the reader's view. Every job can be run by any thread, so a database
//! works without background threads and a test can replay a seed.
//!
//! Locks are taken in this order: reclaiming, ingesting or admitting, a claim on the pipeline, flushing,
//! choosing a compaction, the manifest, the reserve, the pipeline's state.

mod admission;
mod catch_up;
mod collect;
mod compactor;
mod courtesy;
mod damage;
mod flusher;
mod full_disk;
mod install;
mod interleaving;
mod jobs;
mod presort;
mod rate_limit;
mod reclaim;
mod reserve;
mod retries;
mod running;
mod scheduler;
mod signals;
mod threads;

pub use courtesy::CORES;
pub use install::Installer;
pub use jobs::{Jobs, WorkCounts};
pub use rate_limit::{Rate, RateLimiter, Timing};
pub use scheduler::Upkeep;
pub use threads::Threads;
