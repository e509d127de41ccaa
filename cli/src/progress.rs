//! Progress on standard error, drawn only if that is a terminal, and erased when it is dropped.

use std::time::Duration;

use chastka::Builder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const BYTES_OF_TOTAL: &str = "{prefix} {wide_bar} {bytes}/{total_bytes} {elapsed} {msg}";
const TICK: Duration = Duration::from_millis(100);
/// An update reads the clock, which costs as much as a short row.
const ROWS_PER_UPDATE: u64 = 64;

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
        (Unit::Bytes, Some(_)) => BYTES_OF_TOTAL,
        (Unit::Items, None) => "{prefix} {spinner} {human_pos} {elapsed} {msg}",
        (Unit::Bytes, None) => "{prefix} {spinner} {bytes} {elapsed} {msg}",
    };
    let bar = start(label, template);
    total.inspect(|&total| bar.set_length(total));
    bar
}

/// Counts rows, and shows the count so far. A timer draws it, so it moves for slow rows too.
pub struct RowCount {
    rows: u64,
    /// `None` if nothing is shown.
    bar: Option<ProgressBar>,
}

impl RowCount {
    /// A command that prints meanwhile `may_draw` only if it prints to a file. Whatever reads a pipe
    /// may be drawing on the same terminal.
    pub fn new(label: &str, may_draw: bool) -> Self {
        Self::shown_by(may_draw.then(|| bar(label, Unit::Items, None)))
    }

    pub fn up_to(label: &str, total: u64) -> Self {
        Self::shown_by(Some(bar(label, Unit::Items, Some(total))))
    }

    fn shown_by(bar: Option<ProgressBar>) -> Self {
        let bar = bar.filter(|bar| !bar.is_hidden());
        Self { rows: 0, bar: bar.inspect(|bar| bar.enable_steady_tick(TICK)) }
    }

    #[inline]
    pub fn add_one(&mut self) {
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS_PER_UPDATE)
            && let Some(bar) = &self.bar
        {
            bar.set_position(self.rows);
        }
    }

    /// Erases the progress, and returns the count.
    pub fn finish(self) -> u64 {
        self.rows
    }
}

/// Shows how far a long call into the library has got, until it is dropped.
pub struct Job(ProgressBar);

impl Job {
    /// A timer draws it, so the time moves while the call has nothing to report.
    pub fn start(label: &str) -> Self {
        let bar = start(label, "{prefix} {spinner} {elapsed}");
        if !bar.is_hidden() {
            bar.enable_steady_tick(TICK);
        }
        Self(bar)
    }

    /// Makes the long calls of the builder's database report here.
    pub fn watch(&self, builder: Builder) -> Builder {
        if self.0.is_hidden() {
            return builder;
        }
        let bar = self.0.downgrade();
        builder.on_progress(move |progress| {
            let Some(bar) = bar.upgrade() else { return };
            let is_first = bar.length().is_none();
            bar.set_length(progress.total_bytes);
            bar.set_position(progress.done_bytes);
            if is_first {
                bar.set_style(style(BYTES_OF_TOTAL));
            }
        })
    }
}

/// Shows the time passing while `work`, which has nothing to count, runs.
pub fn during<T>(label: &str, work: impl FnOnce() -> T) -> T {
    let _job = Job::start(label);
    work()
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are ours")
}

fn start(label: &str, template: &str) -> ProgressBar {
    ProgressBar::no_length()
        .with_style(style(template))
        .with_prefix(label.to_owned())
        .with_finish(ProgressFinish::AndClear)
}
