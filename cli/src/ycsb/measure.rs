//! Counting operations, sampling their latency, and summing up the threads of a phase.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::Serialize;

/// Reading the clock twice is a real share of a fast get, so a long phase times one operation in
/// this many. It is prime so as not to fall in step with a store's own rhythms.
const MAX_SAMPLE_PERIOD: u64 = 17;
const SAMPLES_WANTED: u64 = 100_000;
const TIMELINE_STEP: Duration = Duration::from_millis(10);
const MAX_TIMELINE_POINTS: usize = 100;

/// A kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    /// A read of one record.
    Read,
    /// A change to one record.
    Update,
    /// A new record.
    Insert,
    /// A short scan.
    Scan,
    /// A read and an update. It counts once in a phase's total, and also under each of its parts.
    ReadModifyWrite,
}

impl Operation {
    const ALL: [Self; 5] =
        [Self::Read, Self::Update, Self::Insert, Self::Scan, Self::ReadModifyWrite];

    /// Its name, which YCSB prints in capitals.
    pub fn name(self) -> &'static str {
        ["read", "update", "insert", "scan", "read-modify-write"][self as usize]
    }
}

/// What a load or a run achieved.
#[derive(Clone, Debug, Serialize)]
pub struct Measurements {
    /// Operations done, by all threads.
    pub operations: u64,
    /// From the start until the last thread finished.
    pub seconds: f64,
    /// `operations` over `seconds`.
    pub operations_per_second: f64,
    /// Values read, each of which was checked.
    pub values_checked: u64,
    /// The longest that a thread took over one of its groups of 100 consecutive operations.
    pub longest_hundred_ms: f64,
    /// Each kind of operation that was made.
    pub by_operation: Vec<OperationSummary>,
    /// Throughput over time, in at most 100 steps.
    pub timeline: Vec<TimelinePoint>,
}

/// The operations of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct OperationSummary {
    /// The kind.
    pub operation: Operation,
    /// How many were made.
    pub count: u64,
    /// How many of them were timed.
    pub timed: u64,
    /// How long the timed ones took.
    pub latency_us: Latency,
}

/// A distribution of latencies, in microseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    /// The mean.
    pub mean: f64,
    /// The least.
    pub min: f64,
    /// The median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The greatest.
    pub max: f64,
}

/// The throughput during one step of a phase.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimelinePoint {
    /// When the step ended, from the start of the phase.
    pub seconds: f64,
    /// The rate during the step.
    pub operations_per_second: f64,
}

impl Measurements {
    /// How many operations of one kind were made.
    pub fn count(&self, operation: Operation) -> u64 {
        let summary = self.by_operation.iter().find(|summary| summary.operation == operation);
        summary.map_or(0, |summary| summary.count)
    }
}

struct Tally {
    count: u64,
    next_timed: u64,
    nanoseconds: Histogram<u64>,
}

/// One thread's measurements.
pub(super) struct Meter {
    sample_period: u64,
    tallies: [Tally; Operation::ALL.len()],
    operations_by_step: Vec<u64>,
    longest_group: Duration,
    elapsed: Duration,
    pub(super) values_checked: u64,
}

impl Meter {
    /// A meter for a phase of `operations` in all.
    pub(super) fn new(operations: u64) -> Self {
        let histogram = || Histogram::new(3).expect("three digits is a supported precision");
        Self {
            sample_period: (operations / SAMPLES_WANTED).clamp(1, MAX_SAMPLE_PERIOD),
            tallies: Operation::ALL.map(|_| Tally {
                count: 0,
                next_timed: 0,
                nanoseconds: histogram(),
            }),
            operations_by_step: Vec::new(),
            longest_group: Duration::ZERO,
            elapsed: Duration::ZERO,
            values_checked: 0,
        }
    }

    /// Counts an operation, and gives the time if this one is to be timed.
    #[inline]
    pub(super) fn begin(&mut self, operation: Operation) -> Option<Instant> {
        let tally = &mut self.tallies[operation as usize];
        tally.count += 1;
        (tally.count > tally.next_timed).then(|| {
            tally.next_timed += self.sample_period;
            Instant::now()
        })
    }

    #[inline]
    pub(super) fn end(&mut self, operation: Operation, began: Option<Instant>) {
        if let Some(began) = began {
            self.tallies[operation as usize].nanoseconds += began.elapsed().as_nanos() as u64;
        }
    }

    /// Notes that a group of `operations` ended at `elapsed` from the start of the phase.
    pub(super) fn end_group(&mut self, operations: u64, elapsed: Duration) {
        let step = (elapsed.as_nanos() / TIMELINE_STEP.as_nanos()) as usize;
        self.operations_by_step.resize(step + 1, 0);
        self.operations_by_step[step] += operations;
        self.longest_group = self.longest_group.max(elapsed - self.elapsed);
        self.elapsed = elapsed;
    }
}

/// Sums up the threads of a phase.
pub(super) fn summarize(meters: &[Meter]) -> Measurements {
    let longest = |of: fn(&Meter) -> Duration| meters.iter().map(of).max().unwrap_or_default();
    let seconds = longest(|meter| meter.elapsed).as_secs_f64();
    let operations = meters.iter().flat_map(|meter| &meter.operations_by_step).sum();
    Measurements {
        operations,
        seconds,
        operations_per_second: operations as f64 / seconds,
        values_checked: meters.iter().map(|meter| meter.values_checked).sum(),
        longest_hundred_ms: longest(|meter| meter.longest_group).as_secs_f64() * 1e3,
        by_operation: Operation::ALL.into_iter().filter_map(|kind| summary(meters, kind)).collect(),
        timeline: timeline(meters, seconds),
    }
}

fn summary(meters: &[Meter], operation: Operation) -> Option<OperationSummary> {
    let tallies = || meters.iter().map(|meter| &meter.tallies[operation as usize]);
    let count = tallies().map(|tally| tally.count).sum();
    let nanoseconds: Histogram<u64> = tallies().map(|tally| tally.nanoseconds.clone()).sum();
    let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3;
    (count > 0).then(|| OperationSummary {
        operation,
        count,
        timed: nanoseconds.len(),
        latency_us: Latency {
            mean: nanoseconds.mean() / 1e3,
            min: at(0.0),
            p50: at(0.5),
            p95: at(0.95),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        },
    })
}

fn timeline(meters: &[Meter], seconds: f64) -> Vec<TimelinePoint> {
    let steps = meters.iter().map(|meter| meter.operations_by_step.len()).max().unwrap_or(0);
    let steps_a_point = steps.div_ceil(MAX_TIMELINE_POINTS).max(1);
    // The last point takes in the leftover steps, which alone might be too short to show a rate.
    let mut counts = vec![0; (steps.saturating_sub(1) / steps_a_point).max(1)];
    let last = counts.len() - 1;
    for meter in meters {
        for (step, operations) in meter.operations_by_step.iter().enumerate() {
            counts[(step / steps_a_point).min(last)] += operations;
        }
    }
    let width = TIMELINE_STEP.as_secs_f64() * steps_a_point as f64;
    let point = |(index, operations): (usize, u64)| {
        let start = index as f64 * width;
        let end = if index == last { seconds } else { start + width };
        TimelinePoint { seconds: end, operations_per_second: operations as f64 / (end - start) }
    };
    counts.into_iter().enumerate().map(point).collect()
}
