//! The parts of the `chastka` program that other programs reuse.

pub mod ycsb;
