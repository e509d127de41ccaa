//! Runs a test once for each seed, and says how to replay the one that fails or hangs.

use std::io::Write;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, io, panic, process, thread};

const HANG: Duration = Duration::from_secs(240);

/// `CHASTKA_SEEDS`, as `7` or `100..200`, takes the place of a test's usual seeds.
pub fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("CHASTKA_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("CHASTKA_SEEDS is N or FIRST..END");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

pub fn for_each_seed(usual: Range<u64>, mut test: impl FnMut(u64)) {
    let name = thread::current().name().unwrap_or_default().to_owned();
    let binary = env!("CARGO_CRATE_NAME");
    for seed in chosen_seeds().unwrap_or(usual) {
        let replay = format!("CHASTKA_SEEDS={seed} cargo test --test {binary} {name}");
        let (finished, watched) = mpsc::channel::<()>();
        let hang_report = format!("seed {seed} hangs; replay it with: {replay}\n");
        thread::spawn(move || {
            if watched.recv_timeout(HANG) == Err(RecvTimeoutError::Timeout) {
                // Not `eprintln!`, whose output the test harness would hold back.
                io::stderr().write_all(hang_report.as_bytes()).unwrap();
                process::abort();
            }
        });
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| test(seed)));
        drop(finished);
        assert!(outcome.is_ok(), "seed {seed} fails; replay it with: {replay}");
    }
}

/// Names what was going on, if it is dropped by a panic.
pub struct OnFailure<F: Fn() -> String>(pub F);

impl<F: Fn() -> String> Drop for OnFailure<F> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("  {}", (self.0)());
        }
    }
}
