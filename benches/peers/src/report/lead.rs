//! How far chastka is ahead of its peers, or behind them.

use crate::engines::EngineName::{self, *};
use crate::results::Results;
use crate::rows::{Row, Unit};

/// Engines that count as one, with the best of their figures in each row.
#[derive(Clone, Copy)]
pub struct Group {
    pub title: &'static str,
    engines: &'static [EngineName],
}

pub struct Best {
    pub engine: EngineName,
    pub median: f64,
}

impl Group {
    pub const CHASTKA: Self = Self::of(&Chastka);
    pub const FJALL: Self = Self::of(&Fjall);
    pub const LMDB: Self = Self::of(&Lmdb);
    pub const ROCKSDB: Self =
        Self { title: Rocksdb.title(), engines: &[Rocksdb, RocksdbMmap, RocksdbUniversal] };
    pub const LSM: Self =
        Self { title: "best LSM", engines: &[Rocksdb, RocksdbMmap, RocksdbUniversal, Fjall] };

    pub const fn of(engine: &'static EngineName) -> Self {
        Self { title: engine.title(), engines: std::slice::from_ref(engine) }
    }

    pub fn best(self, results: &Results, row: &Row) -> Option<Best> {
        let measured = |&engine| Some(Best { engine, median: results.median(engine, &row.id)? });
        let by_merit = |a: &Best, b: &Best| merit(row, a.median).total_cmp(&merit(row, b.median));
        self.engines.iter().filter_map(measured).max_by(by_merit)
    }

    /// How many times faster or smaller chastka is than the best of the group.
    pub fn lead_over(self, results: &Results, row: &Row) -> Option<f64> {
        let ratio = results.median(Chastka, &row.id)? / self.best(results, row)?.median;
        Some(merit(row, ratio)).filter(|lead| lead.is_normal())
    }
}

/// A figure or a ratio, turned so that more is better.
fn merit(row: &Row, value: f64) -> f64 {
    if row.unit == Unit::Rate { value } else { value.recip() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Figure;

    fn results(figures: &[(EngineName, f64)]) -> Results {
        let figure =
            |&(engine, value)| Figure { engine, row: "row".to_owned(), value, disturbed: false };
        let figures = figures.iter().map(figure).collect();
        Results { machine: String::new(), records: 1, figures, borrowed: Vec::new() }
    }

    #[test]
    fn the_median_is_compared_with_the_best_peer() {
        let results = results(&[
            (Chastka, 90.0),
            (Chastka, 6.0),
            (Chastka, 5.0),
            (Rocksdb, 2.0),
            (Fjall, 3.0),
        ]);
        let (rate, cost) = (Row::rate("row", ""), Row::new("row", "", Unit::Milliseconds));
        assert_eq!(Group::LSM.lead_over(&results, &rate), Some(2.0));
        assert_eq!(Group::LSM.lead_over(&results, &cost), Some(1.0 / 3.0));
        assert_eq!(Group::LMDB.lead_over(&results, &rate), None);
    }

    #[test]
    fn a_disturbed_round_counts_only_if_there_is_no_other() {
        let mut results = results(&[(Chastka, 1.0), (Chastka, 9.0), (Fjall, 3.0)]);
        results.figures[0].disturbed = true;
        results.figures[2].disturbed = true;
        assert_eq!(Group::LSM.lead_over(&results, &Row::rate("row", "")), Some(3.0));
        assert!(results.is_disturbed(Fjall, "row") && !results.is_disturbed(Chastka, "row"));
    }

    #[test]
    fn borrowing_fills_only_the_gaps() {
        let mut fresh = results(&[(Chastka, 8.0)]);
        fresh.borrow_from(results(&[(Chastka, 1.0), (Fjall, 2.0)]));
        assert_eq!(Group::LSM.lead_over(&fresh, &Row::rate("row", "")), Some(4.0));
        assert_eq!(fresh.borrowed, [Fjall]);
    }
}
