//! openraft's own suites, and what they leave to a store: power loss, and snapshots with rows.

mod fixture;
mod power_loss;
mod refusals;
mod snapshots;
mod suites;
