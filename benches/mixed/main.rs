//! Mixes of work, each at one size and at ten times it. A cost that grows with the size is a cliff.
//!
//! `cargo bench --bench mixed -- NAME...` runs the scenarios whose names contain a `NAME`. Each size
//! runs in a process of its own, which is killed if it takes too long.

mod rows;
mod run;

mod contention;
mod everything;
mod removals;
mod snapshots;
mod upkeep;

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use crate::run::{Figure, Result, Run, Scenario};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const CHILD: &str = "--child";

fn scenarios() -> impl Iterator<Item = &'static Scenario> {
    let groups = [
        everything::SCENARIOS,
        removals::SCENARIOS,
        snapshots::SCENARIOS,
        contention::SCENARIOS,
        upkeep::SCENARIOS,
    ];
    groups.into_iter().flatten()
}

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [CHILD, name, size, dir] => {
            let scenario = scenarios().find(|scenario| scenario.name == *name);
            (scenario.ok_or("no such scenario")?.run)(&Run { size: size.parse()?, dir: dir.into() })
        }
        [upkeep::WRITE_AND_EXIT, number, dir] => upkeep::write_and_exit(number.parse()?, dir),
        arguments => compare_sizes(arguments),
    }
}

fn compare_sizes(arguments: &[&str]) -> Result {
    // Cargo adds flags of its own.
    let names: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |scenario: &&Scenario| {
        names.is_empty() || names.iter().any(|&name| scenario.name.contains(name))
    };
    if !scenarios().any(|scenario| is_chosen(&scenario)) {
        let all: Vec<_> = scenarios().map(|scenario| scenario.name).collect();
        return Err(format!("no scenario has such a name; they are {}", all.join(", ")).into());
    }
    for scenario in scenarios().filter(is_chosen) {
        let Scenario { name, size, unit, .. } = scenario;
        println!("{name}: {size} and {} {unit}", 10 * size);
        let (small, large) = (measure(name, *size)?, measure(name, 10 * size)?);
        for (index, Figure { what, unit, value }) in small.iter().enumerate() {
            match large.get(index).map(|figure| figure.value) {
                Some(large) if *value > 0.0 => {
                    let ratio = large / value;
                    println!("  {what:<48} {value:>12.2} {large:>12.2} {unit:<6} {ratio:>7.1}x");
                }
                Some(large) => println!("  {what:<48} {value:>12.2} {large:>12.2} {unit}"),
                None => println!("  {what:<48} {value:>12.2} {:>12} {unit}", "too slow"),
            }
        }
    }
    Ok(())
}

/// The figures that a scenario reported within the time limit.
fn measure(name: &str, size: u64) -> Result<Vec<Figure>> {
    // The system's temporary directory may be in memory, where a sync costs nothing.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut command = Command::new(env::current_exe()?);
    command.args([CHILD, name, &size.to_string()]).arg(dir.path()).stdout(Stdio::piped());
    let mut child = command.spawn()?;
    let mut output = child.stdout.take().expect("it is piped");
    let (finished, wait) = mpsc::channel::<()>();
    let reading = thread::spawn(move || {
        let (_finished, mut text) = (finished, String::new());
        output.read_to_string(&mut text)?;
        io::Result::Ok(text)
    });
    let too_slow = wait.recv_timeout(TIME_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout);
    if too_slow {
        child.kill()?;
        println!("  size {size} was stopped after {TIME_LIMIT:?}");
    }
    let status = child.wait()?;
    if !status.success() && !too_slow {
        return Err(format!("{name} failed at size {size}: {status}").into());
    }
    reading.join().expect("reading does not panic")?.lines().map(str::parse).collect()
}
