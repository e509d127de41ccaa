//! The report as a table for people, and as YCSB's lines.

use std::fmt::{self, Display, Formatter};

use chastka_cli::ycsb::{Latency, OperationSummary};
use indicatif::HumanCount;

use super::report::Report;

pub(super) struct Table<'a>(pub(super) &'a Report);

impl Display for Table<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let report = self.0;
        writeln!(out, "YCSB {}: {}\n", report.workload.escape_debug(), report.conditions())?;
        writeln!(
            out,
            "{:5} {:>10} {:>12}  {:17} {:>10} {:>8} {:>8} {:>8} {:>9}",
            "phase",
            "ops/s",
            "reads saved",
            "operation",
            "count",
            "p50 µs",
            "p95 µs",
            "p99 µs",
            "p99.9 µs"
        )?;
        for phase in &report.phases {
            let rate = HumanCount(phase.measurements.operations_per_second as u64).to_string();
            let saved = HumanCount(phase.filter.rejected).to_string();
            let mut lead = format!("{:5} {rate:>10} {saved:>12}", phase.name);
            for summary in &phase.measurements.by_operation {
                let (name, count) =
                    (summary.operation.name(), HumanCount(summary.count).to_string());
                let Latency { p50, p95, p99, p999, .. } = summary.latency_us;
                writeln!(
                    out,
                    "{lead:29}  {name:17} {count:>10} {p50:8.2} {p95:8.2} {p99:8.2} {p999:9.2}"
                )?;
                lead.clear();
            }
        }
        writeln!(out, "\n{}", report.findings().join("\n"))
    }
}

/// One block for each phase, each starting with its `[OVERALL]` lines.
pub(super) struct YcsbLines<'a>(pub(super) &'a Report);

impl Display for YcsbLines<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        for phase in &self.0.phases {
            let measurements = &phase.measurements;
            if self.0.phases.len() > 1 {
                writeln!(out, "# {}", phase.name)?;
            }
            writeln!(out, "[OVERALL], RunTime(ms), {:.0}", measurements.seconds * 1e3)?;
            writeln!(
                out,
                "[OVERALL], Throughput(ops/sec), {:.1}",
                measurements.operations_per_second
            )?;
            for OperationSummary { operation, count, latency_us, .. } in &measurements.by_operation
            {
                let section = operation.name().to_uppercase();
                writeln!(out, "[{section}], Operations, {count}")?;
                for (name, latency) in [
                    ("Average", latency_us.mean),
                    ("Min", latency_us.min),
                    ("Max", latency_us.max),
                    ("50thPercentile", latency_us.p50),
                    ("95thPercentile", latency_us.p95),
                    ("99thPercentile", latency_us.p99),
                ] {
                    writeln!(out, "[{section}], {name}Latency(us), {latency:.3}")?;
                }
                writeln!(out, "[{section}], Return=OK, {count}")?;
            }
        }
        Ok(())
    }
}
