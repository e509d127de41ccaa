//! Choosing which record to ask for, and how long a scan or a field is.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;

use super::zipf::{Zipf, fnv};

/// YCSB ranks over this many items, however many records there are, and hashes the rank.
const SCRAMBLED_ITEMS: u64 = 10_000_000_001;

/// Which records are asked for: YCSB's `requestdistribution`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requests {
    /// Every loaded record alike.
    Uniform,
    /// A few popular records, scattered among the rest.
    Zipfian,
    /// The newest records most, by Zipf's law.
    Latest,
    /// The loaded records in turn.
    Sequential,
    /// The first records more than the rest.
    Hotspot {
        /// The share of the records that is hot.
        data_fraction: f64,
        /// The share of the operations that goes to them.
        operation_fraction: f64,
    },
    /// The newest records most, falling off exponentially.
    Exponential {
        /// The mean distance from the newest record.
        mean_age: f64,
    },
}

/// A distribution of scan or field lengths.
#[derive(Clone, Debug)]
pub struct Lengths {
    range: RangeInclusive<usize>,
    skew: Option<Zipf>,
}

impl Lengths {
    /// Every length in `range` alike. The range must not be empty.
    pub fn uniform(range: RangeInclusive<usize>) -> Self {
        Self { range, skew: None }
    }

    /// The shortest lengths most, by Zipf's law. The range must not be empty.
    pub fn zipfian(range: RangeInclusive<usize>) -> Self {
        Self { skew: Some(Zipf::new((range.end() - range.start() + 1) as u64)), range }
    }

    #[inline]
    pub(super) fn draw(&self, rng: &mut Rng) -> usize {
        match &self.skew {
            Some(zipf) => self.range.start() + zipf.rank(rng.f64()) as usize,
            None => rng.usize(self.range.clone()),
        }
    }
}

/// The record numbers that the threads of a run share.
pub(super) struct Numbers {
    next_insert: AtomicU64,
    /// Every insert below this number has been acknowledged.
    readable: AtomicU64,
    acknowledged_early: Mutex<BTreeSet<u64>>,
    next_in_turn: AtomicU64,
}

impl Numbers {
    pub(super) fn new(record_count: u64) -> Self {
        Self {
            next_insert: record_count.into(),
            readable: record_count.into(),
            acknowledged_early: Mutex::default(),
            next_in_turn: 0.into(),
        }
    }

    pub(super) fn begin_insert(&self) -> u64 {
        self.next_insert.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn acknowledge(&self, number: u64) {
        let mut early = self.acknowledged_early.lock().expect("nothing panics under this lock");
        let mut readable = self.readable.load(Ordering::Relaxed);
        if number != readable {
            early.insert(number);
            return;
        }
        readable += 1;
        while early.remove(&readable) {
            readable += 1;
        }
        self.readable.store(readable, Ordering::Release);
    }

    #[inline]
    fn last(&self) -> u64 {
        self.readable.load(Ordering::Acquire) - 1
    }
}

/// One thread's source of record numbers to read, update or scan from.
pub(super) struct Chooser<'a> {
    requests: Requests,
    loaded: Range<u64>,
    /// The loaded records and room for those that the run will insert.
    scrambled_span: u64,
    zipf: Zipf,
    numbers: &'a Numbers,
}

impl<'a> Chooser<'a> {
    pub(super) fn new(
        requests: Requests,
        loaded: Range<u64>,
        room_for_inserts: u64,
        numbers: &'a Numbers,
    ) -> Self {
        let items = if requests == Requests::Latest { numbers.last() } else { SCRAMBLED_ITEMS };
        let scrambled_span = loaded.end - loaded.start + room_for_inserts + 1;
        Self { requests, loaded, scrambled_span, zipf: Zipf::new(items), numbers }
    }

    /// The number of a record whose insert has been acknowledged.
    #[inline]
    pub(super) fn choose(&mut self, rng: &mut Rng) -> u64 {
        let Range { start, end } = self.loaded;
        match self.requests {
            Requests::Uniform => rng.u64(start..end),
            Requests::Sequential => {
                start + self.numbers.next_in_turn.fetch_add(1, Ordering::Relaxed) % (end - start)
            }
            Requests::Zipfian => loop {
                let number = start + fnv(self.zipf.rank(rng.f64())) % self.scrambled_span;
                if number <= self.numbers.last() {
                    break number;
                }
            },
            Requests::Latest => {
                let last = self.numbers.last();
                if last > self.zipf.items() {
                    self.zipf.grow_to(last);
                }
                last - self.zipf.rank(rng.f64())
            }
            Requests::Hotspot { data_fraction, operation_fraction } => {
                let cold = (start + ((end - start) as f64 * data_fraction) as u64).min(end);
                let hot = cold == end || (cold > start && rng.f64() < operation_fraction);
                rng.u64(if hot { start..cold } else { cold..end })
            }
            Requests::Exponential { mean_age } => {
                // Drawing within the records that exist gives the odds of drawing again until one
                // fits, and cannot take for ever.
                let last = self.numbers.last();
                let within = -(-((last + 1) as f64) / mean_age).exp_m1();
                last.saturating_sub((-(-rng.f64() * within).ln_1p() * mean_age) as u64)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAWS: usize = 100_000;

    /// The share of the draws that each of 1,000 records gets.
    fn shares(requests: Requests) -> Vec<f64> {
        let numbers = Numbers::new(1000);
        let mut chooser = Chooser::new(requests, 0..1000, 0, &numbers);
        let (mut rng, mut shares) = (Rng::with_seed(1), vec![0.0; 1000]);
        for _ in 0..DRAWS {
            shares[chooser.choose(&mut rng) as usize] += 1.0 / DRAWS as f64;
        }
        shares
    }

    fn most_popular(shares: &[f64]) -> Vec<usize> {
        let mut numbers: Vec<usize> = (0..shares.len()).collect();
        numbers.sort_by(|&a, &b| shares[b].total_cmp(&shares[a]));
        numbers[..3].to_vec()
    }

    #[test]
    fn zipfian_favours_the_records_that_ycsb_does() {
        let shares = shares(Requests::Zipfian);
        assert_eq!(most_popular(&shares), [144, 610, 213]);
        assert!((shares[144] - 1.0 / 26.469).abs() < 0.004, "{}", shares[144]);
    }

    #[test]
    fn latest_favours_the_newest() {
        assert_eq!(most_popular(&shares(Requests::Latest)), [999, 998, 997]);
    }

    #[test]
    fn sequential_visits_each_record_equally_often() {
        assert!(shares(Requests::Sequential).iter().all(|share| (share - 0.001).abs() < 1e-9));
    }

    #[test]
    fn the_hot_fifth_gets_four_fifths() {
        let shares = shares(Requests::Hotspot { data_fraction: 0.2, operation_fraction: 0.8 });
        assert!((shares[..200].iter().sum::<f64>() - 0.8).abs() < 0.01);
    }

    #[test]
    fn exponential_is_cut_off_at_the_oldest_record() {
        let shares = shares(Requests::Exponential { mean_age: 500.0 });
        let expected = (1.0 - (-1.0_f64).exp()) / (1.0 - (-2.0_f64).exp());
        assert!((shares[500..].iter().sum::<f64>() - expected).abs() < 0.01);
    }

    #[test]
    fn an_insert_is_readable_only_after_all_before_it() {
        let numbers = Numbers::new(10);
        let [first, second, third] = [(); 3].map(|()| numbers.begin_insert());
        numbers.acknowledge(third);
        assert_eq!(numbers.last(), 9);
        numbers.acknowledge(first);
        assert_eq!(numbers.last(), 10);
        numbers.acknowledge(second);
        assert_eq!(numbers.last(), 12);
    }
}
