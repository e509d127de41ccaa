//! Progress on standard error, drawn only if that is a terminal, and erased when it is dropped.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// What a bar counts.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// Rows or operations.
    Items,
    /// Bytes.
    Bytes,
}

/// A bar, or a running count if the total is not known.
pub fn bar(label: &str, unit: Unit, total: Option<u64>) -> ProgressBar {
    let template = match (unit, total) {
        (Unit::Items, Some(_)) => "{prefix} {wide_bar} {human_pos}/{human_len} {elapsed} {msg}",
        (Unit::Bytes, Some(_)) => "{prefix} {wide_bar} {bytes}/{total_bytes} {elapsed} {msg}",
        (Unit::Items, None) => "{prefix} {spinner} {human_pos} {elapsed} {msg}",
        (Unit::Bytes, None) => "{prefix} {spinner} {bytes} {elapsed} {msg}",
    };
    let bar = start(label, template);
    total.inspect(|&total| bar.set_length(total));
    bar
}

/// Shows the time passing while `work`, which has nothing to count, runs.
pub fn during<T>(label: &str, work: impl FnOnce() -> T) -> T {
    let spinner = start(label, "{prefix} {spinner} {elapsed}");
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    work()
}

fn start(label: &str, template: &str) -> ProgressBar {
    ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template).expect("the templates are ours"))
        .with_prefix(label.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
