//! The YCSB runner, on a store in memory, and the `chastka ycsb` command.

mod command;
mod properties;
mod runner;
