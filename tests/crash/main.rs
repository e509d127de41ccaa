//! Power cuts, kills, I/O errors and damage, on the simulated disk and on real ones.

#[path = "../common/mod.rs"]
mod common;

mod backups;
mod cuts;
mod damage;
mod damage_while_open;
mod errors;
mod full_disk;
mod large_values;
mod mapped_appends;
mod power_loss;
mod real;
#[cfg(unix)]
mod real_disks;
mod side_by_side;
mod syncs;
mod writers;
