//! The `chastka` program, as a user runs it.

mod backups;
mod deletes;
mod dump_and_load;
mod looking;
mod maintenance;
mod manners;
mod rows;
mod sandbox;
mod watching;
mod whole_dumps;
