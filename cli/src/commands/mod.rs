//! The commands. Each is a struct of its arguments with a `run` method.

pub mod backup;
pub mod count;
pub mod delete;
pub mod dump;
pub mod inspect;
pub mod load;
pub mod maintain;
pub mod repair;
pub mod row;
pub mod scan;
pub mod stats;
pub mod watch;
pub mod ycsb;
