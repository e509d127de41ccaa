//! The `chastka` program.

use std::process::ExitCode;

use chastka_cli::ycsb;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "chastka", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs YCSB workloads on a scratch database, and checks every read
    Ycsb(ycsb::command::Options),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Ycsb(options) => ycsb::command::run(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
