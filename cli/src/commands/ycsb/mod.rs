//! The `chastka ycsb` command.

mod directory;
mod html;
mod options;
mod plan;
mod report;
mod scratch;
mod text;

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{self, Path};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use chastka::{Database, Keyspace};
use chastka_cli::ycsb::{self, FieldRecords, Operation};

use self::options::Format;
pub use self::options::Options;
use self::plan::{Plan, Step};
use self::report::{FilterSavings, Level, PhaseReport, Report};
use self::scratch::Scratch;
use crate::exit::{self, Status};
use crate::output;
use crate::progress::{self, Unit};

/// Runs the command, and prints its results to standard output.
pub fn run(options: &Options) -> Result<()> {
    let plan =
        Plan::new(options).map_err(|error| Status::BadInput.because(format!("{error:#}")))?;
    for warning in &plan.warnings {
        exit::say(&format!("warning: {warning}"));
    }
    if let Some(path) = &options.report {
        check_report_path(path)?;
    }
    let scratch;
    let dir = match &options.dir {
        Some(dir) => dir.clone(),
        None => {
            scratch = Scratch::new()?;
            scratch.database()
        }
    };
    let db = directory::open(&dir, &plan.table, options.loads(), options.durability)?;
    let report = measure(&db, plan, options)?;
    db.close()?;

    if let Some(path) = &options.report {
        std::fs::write(path, html::Page(&report).to_string())
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    match options.format() {
        Format::Table => output::print(text::Table(&report).to_string().as_bytes()),
        Format::Ycsb => output::print(text::YcsbLines(&report).to_string().as_bytes()),
        Format::Json => output::print_json(&report),
    }
}

/// Fails now rather than after the run, and lets a report replace only an earlier report.
fn check_report_path(path: &Path) -> Result<()> {
    // Reading a pipe or a terminal would wait for ever.
    ensure!(
        path.is_file() || !path.exists(),
        Status::BadInput.because(format!("cannot write {path:?}: it is not a regular file"))
    );
    let mut start = Vec::new();
    let file = match File::options().read(true).append(true).open(path) {
        // A nameless file shows that the report can be made, and leaves nothing if the run fails.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            tempfile::tempfile_in(path::absolute(path)?.with_file_name(""))
        }
        file => file,
    };
    file.and_then(|file| file.take(html::SIGNATURE.len() as u64).read_to_end(&mut start))
        .map_err(|error| Status::BadInput.because(format!("cannot write {path:?}: {error}")))?;
    ensure!(
        start.is_empty() || start == html::SIGNATURE.as_bytes(),
        Status::BadInput.because(format!(
            "{path:?} exists and is not a report of this command: choose another name"
        ))
    );
    Ok(())
}

fn measure(db: &Database, plan: Plan, options: &Options) -> Result<Report> {
    let keyspace = db.keyspace(&plan.table)?;
    let (mut phases, mut inserted) = (Vec::new(), 0);
    let mut hint = if options.loads() { "" } else { " (were the same properties loaded?)" };
    for mut step in plan.steps {
        // Each workload carries on from the records that those before it added.
        step.workload.record_count += inserted;
        step.workload.loaded.end += inserted;
        let phase = run_step(db, &keyspace, &plan.records, &step)
            .with_context(|| format!("{} failed{hint}", step.name))?;
        let inserts = phase.measurements.count(Operation::Insert);
        if !step.is_load {
            inserted += inserts;
        } else if inserts < plan.record_count {
            hint = " (insertstart, insertcount or maxexecutiontime left records out of the load)";
        }
        phases.push(phase);
    }
    Ok(Report {
        workload: plan.title,
        table: plan.table,
        records: plan.record_count,
        threads: plan.threads,
        durability: options.durability.to_string(),
        phases,
        levels: db.stats().levels.iter().enumerate().map(Level::new).collect(),
    })
}

fn run_step(
    db: &Database,
    keyspace: &Keyspace,
    records: &FieldRecords,
    step: &Step,
) -> Result<PhaseReport> {
    let bar = progress::bar(&step.name, Unit::Items, operation_count(step));
    let before = db.stats();
    let phase = if step.is_load { ycsb::load } else { ycsb::run };
    let measurements = phase(keyspace, records, &step.workload, &|done| bar.inc(done))?;
    bar.set_message("settling");
    let settling = Instant::now();
    db.wait_idle()?;
    Ok(PhaseReport {
        name: step.name.clone(),
        measurements,
        settle_seconds: settling.elapsed().as_secs_f64(),
        filter: FilterSavings::between(&before, &db.stats()),
    })
}

fn operation_count(step: &Step) -> Option<u64> {
    let loaded = &step.workload.loaded;
    if step.is_load { Some(loaded.end - loaded.start) } else { step.workload.operation_count }
}
