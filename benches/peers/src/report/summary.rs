//! The rows that docs/performance.md shows.

use crate::rows::{Row, Table};
use crate::suites::real;

const SECTIONS: [(&str, &[&str]); 4] = [
    (
        "In memory",
        &[
            "load",
            "overwrite",
            "get-present",
            "get-absent",
            "ycsb-a",
            "ycsb-b",
            "ycsb-e",
            "scan-forward",
            "prefix-three",
            "kilobyte-load",
            "blobs-16k-write",
            "load-disk",
            "overwrite-disk-busy",
            "memory",
        ],
    ),
    (
        "Beyond memory",
        &[
            "beyond-400-get",
            "beyond-400-many",
            "beyond-400-short-scan",
            "beyond-400-ycsb-a",
            "beyond-128-threads",
            "cold-gets",
        ],
    ),
    ("Durable writes", &["sync-one", "sync-sixteen", "sync-update-16x1", "blobs-16k-sync"]),
    ("Latency", &["latency-write-p99.9", "load-wait", "latency-first-scan"]),
];

pub struct Summary {
    /// A table for each set, all with the same kinds of row, and last their mean.
    pub real_data: Vec<Table>,
    pub tables: Vec<Table>,
}

impl Summary {
    pub fn of(full_report: &[Table]) -> Self {
        let rows = || full_report.iter().flat_map(|table| &table.rows);
        let section = |(title, ids): (&str, &[&str])| Table {
            title: title.to_owned(),
            rows: ids.iter().filter_map(|id| rows().find(|row| row.id == *id)).cloned().collect(),
        };
        Self { real_data: real::summary(), tables: SECTIONS.map(section).into() }
    }

    pub fn charted(&self) -> Vec<Row> {
        let means = self.real_data.last().into_iter().flat_map(|means| &means.rows).map(|row| {
            Row { title: format!("Real data, mean: {}", row.title.to_lowercase()), ..row.clone() }
        });
        means.chain(self.tables.iter().flat_map(|table| table.rows.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_summary_belongs_to_a_suite() {
        let summary = Summary::of(&crate::suites::tables(5_000_000));
        for (table, (_, ids)) in summary.tables.iter().zip(SECTIONS) {
            assert_eq!(Vec::from_iter(table.rows.iter().map(|row| row.id.as_str())), ids);
        }
    }
}
