//! The `chastka` program.

// A module imports only from those above it.

mod platform;
mod text;

mod exit;
mod output;
mod progress;

mod arguments;
mod input;

mod load;

mod commands;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::commands::{
    backup, count, delete, dump, inspect, maintain, repair, row, scan, stats, watch, ycsb,
};

const EXAMPLES: &str = "\
Examples:
  chastka put data ada 1815
  chastka get data ada
  chastka scan data --prefix a
  chastka dump data | chastka load copy
  chastka help scan";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(chastka completions bash)
  chastka completions fish > ~/.config/fish/completions/chastka.fish";

/// Look inside a chastka database, move data in and out, and run YCSB
#[derive(Parser)]
#[command(name = "chastka", version, after_help = format!("{EXAMPLES}\n\n{}", exit::CODES))]
enum Command {
    /// Print the value of a key
    Get(row::Get),
    /// Set a key to a value, creating the database and keyspace if need be
    Put(row::Put),
    /// Remove a key, or all the keys with a prefix or in a range
    Delete(delete::Delete),
    /// Remove a keyspace and all its rows
    DeleteKeyspace(delete::DeleteKeyspace),
    /// Print rows in key order
    Scan(scan::Scan),
    /// Count the rows, or those with a prefix or in a range
    Count(count::Count),
    /// List the keyspaces
    Keyspaces(stats::Keyspaces),
    /// Show the size of each level
    Stats(stats::Stats),
    /// Show every table and its filter, or the path of one key's lookup
    Inspect(inspect::Inspect),
    /// Print the database, or a part of it, as JSON Lines
    Dump(dump::Dump),
    /// Print the changes that a writer makes, as JSON Lines
    Watch(watch::Watch),
    /// Add the rows of a dump, or any JSON Lines records: all of them or none
    Load(commands::load::Load),
    /// Merge all tables, and free the space of dead rows
    Compact(maintain::Compact),
    /// Read everything, and check it for damage
    Verify(maintain::Verify),
    /// Copy all that can be read of a damaged database into a new one
    Repair(repair::Repair),
    /// Make a copy of the present moment that is a database of its own
    Checkpoint(maintain::Checkpoint),
    /// Make a backup, or bring one up to date by copying only what is new
    Backup(backup::Backup),
    /// List the moments that a backup holds
    Moments(backup::Moments),
    /// Run YCSB workloads on a scratch database, and check every read
    Ycsb(ycsb::Options),
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Get(command) => command.run(),
            Self::Put(command) => command.run(),
            Self::Delete(command) => command.run(),
            Self::DeleteKeyspace(command) => command.run(),
            Self::Scan(command) => command.run(),
            Self::Count(command) => command.run(),
            Self::Keyspaces(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Inspect(command) => command.run(),
            Self::Dump(command) => command.run(),
            Self::Watch(command) => command.run(),
            Self::Load(command) => command.run(),
            Self::Compact(command) => command.run(),
            Self::Verify(command) => command.run(),
            Self::Repair(command) => command.run(),
            Self::Checkpoint(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Moments(command) => command.run(),
            Self::Ycsb(options) => ycsb::run(&options),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "chastka", &mut script);
                output::print(&script)
            }
        }
    }
}

fn main() -> ExitCode {
    match Command::try_parse().map(Command::run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => exit::with_error(&error),
        Err(usage) => exit::with_usage(&usage),
    }
}
