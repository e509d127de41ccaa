//! Seeded histories of every feature, run against a database and a plain model side by side.

#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod action;
pub mod driver;
mod follower;
pub mod inputs;
pub mod ledger;
pub mod model;
mod pipeline;
pub mod query;
pub mod replica;
pub mod seeds;
pub mod settings;
pub mod views;
pub mod writes;
