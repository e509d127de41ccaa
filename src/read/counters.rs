//! Counts how the filters answered.

use super::ProbeCounts;
use crate::counters::Counters;

/// The sum of all [`ProbeCounts`].
#[derive(Default)]
pub struct FilterCounters(Counters<3>);

impl FilterCounters {
    #[inline]
    pub fn add(&self, ProbeCounts { rejected, false_positives, found }: ProbeCounts) {
        self.0.add([rejected, false_positives, found]);
    }

    pub fn total(&self) -> ProbeCounts {
        let [rejected, false_positives, found] = self.0.total();
        ProbeCounts { rejected, false_positives, found }
    }
}
