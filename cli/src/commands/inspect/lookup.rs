//! The path of one key's lookup.

use std::fmt::{self, Display, Formatter};

use chastka::{LookupOutcome, LookupStep};
use serde::Serialize;

use super::file_name;
use crate::text::Columns;

#[derive(Serialize)]
pub struct Lookup {
    found: bool,
    steps: Vec<Step>,
}

#[derive(Serialize)]
struct Step {
    /// `None` for a memtable.
    table: Option<String>,
    outcome: &'static str,
    #[serde(skip)]
    meaning: &'static str,
}

impl Lookup {
    pub fn new(steps: &[LookupStep]) -> Self {
        Self {
            found: steps.last().is_some_and(|step| step.outcome == LookupOutcome::Found),
            steps: steps.iter().map(Step::new).collect(),
        }
    }
}

impl Step {
    fn new(step: &LookupStep) -> Self {
        let (outcome, meaning) = match step.outcome {
            LookupOutcome::Absent => ("absent", "not here"),
            LookupOutcome::Rejected => ("rejected", "rejected by the filter; nothing read"),
            LookupOutcome::FalsePositive => {
                ("false_positive", "false positive: read another key's record")
            }
            LookupOutcome::Found => ("found", "read the row"),
            LookupOutcome::Deleted => ("deleted", "read a delete"),
            LookupOutcome::Expired => ("expired", "read the row, which has expired"),
            LookupOutcome::RangeDeleted => ("range_deleted", "covered by a range delete"),
            _ => ("other", "asked"),
        };
        Self { table: step.table.as_deref().map(file_name), outcome, meaning }
    }
}

impl Display for Lookup {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.steps.is_empty() {
            return writeln!(out, "no row: the key is outside every table's range");
        }
        let mut columns = Columns::new(["source", "outcome"]).ending_in_text();
        for step in &self.steps {
            columns.add([&step.table.as_deref().unwrap_or("memtable"), &step.meaning]);
        }
        writeln!(out, "{columns}\n{}", if self.found { "found" } else { "no row" })
    }
}
