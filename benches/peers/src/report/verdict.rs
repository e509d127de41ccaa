//! Ratios, and whether they meet their targets.

use crate::engines::EngineName;
use crate::results::Results;
use crate::rows::{Baseline, Row, Target, Unit};

/// chastka's median over the best that `baseline` did. None if either was not measured.
pub fn ratio(results: &Results, row: &Row, baseline: &Baseline) -> Option<f64> {
    let theirs = match baseline {
        Baseline::Absolute => 1.0,
        Baseline::OwnRow { id, .. } => results.median(EngineName::Chastka, id)?,
        peers => {
            let medians = peers.engines().iter().filter_map(|&peer| results.median(peer, &row.id));
            medians.reduce(if row.unit == Unit::Rate { f64::max } else { f64::min })?
        }
    };
    Some(results.median(EngineName::Chastka, &row.id)? / theirs).filter(|ratio| ratio.is_finite())
}

/// A ratio turned so that more is better.
pub fn advantage(row: &Row, ratio: f64) -> f64 {
    if row.unit == Unit::Rate { ratio } else { ratio.recip() }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Met,
    Short,
    /// Nothing fell short, but a figure that a target needs is missing.
    Unjudged,
    NoTarget,
}

pub fn verdict(results: &Results, row: &Row) -> Verdict {
    let is_met = |target: &Target| {
        let ratio = ratio(results, row, &target.baseline)?;
        Some(if row.unit == Unit::Rate { ratio >= target.bound } else { ratio <= target.bound })
    };
    let outcomes: Vec<_> = row.targets.iter().map(is_met).collect();
    match &outcomes[..] {
        [] => Verdict::NoTarget,
        _ if outcomes.contains(&Some(false)) => Verdict::Short,
        _ if outcomes.contains(&None) => Verdict::Unjudged,
        _ => Verdict::Met,
    }
}

#[cfg(test)]
mod tests {
    use EngineName::*;

    use super::*;
    use crate::results::Figure;

    fn results(figures: &[(EngineName, f64)]) -> Results {
        let figure =
            |&(engine, value)| Figure { engine, row: "row".to_owned(), value, disturbed: false };
        let figures = figures.iter().map(figure).collect();
        Results { machine: String::new(), records: 1, figures, borrowed: Vec::new() }
    }

    #[test]
    fn the_median_is_judged_against_the_best_peer() {
        let results = results(&[
            (Chastka, 90.0),
            (Chastka, 6.0),
            (Chastka, 5.0),
            (Rocksdb, 2.0),
            (Fjall, 3.0),
        ]);
        let (rate, cost) = (Row::rate("row", ""), Row::new("row", "", Unit::Milliseconds));
        assert_eq!(verdict(&results, &rate.clone().lsm(2.0)), Verdict::Met);
        assert_eq!(verdict(&results, &rate.clone().lsm(2.1)), Verdict::Short);
        assert_eq!(verdict(&results, &cost.clone().lsm(3.0)), Verdict::Met);
        assert_eq!(verdict(&results, &cost.lsm(2.9)), Verdict::Short);
        assert_eq!(verdict(&results, &rate.lsm(2.0).lmdb(1.0)), Verdict::Unjudged);
    }

    #[test]
    fn a_disturbed_round_counts_only_if_there_is_no_other() {
        let mut results = results(&[(Chastka, 1.0), (Chastka, 9.0), (Fjall, 3.0)]);
        results.figures[0].disturbed = true;
        results.figures[2].disturbed = true;
        assert_eq!(ratio(&results, &Row::rate("row", ""), &Baseline::BestLsm), Some(3.0));
        assert!(results.is_disturbed(Fjall, "row") && !results.is_disturbed(Chastka, "row"));
    }

    #[test]
    fn borrowing_fills_only_the_gaps() {
        let mut fresh = results(&[(Chastka, 8.0)]);
        fresh.borrow_from(results(&[(Chastka, 1.0), (Fjall, 2.0)]));
        assert_eq!(ratio(&fresh, &Row::rate("row", ""), &Baseline::BestLsm), Some(4.0));
        assert_eq!(fresh.borrowed, [Fjall]);
    }
}
