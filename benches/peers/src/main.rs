//! Times chastka beside RocksDB, fjall and LMDB. README.md has the method.

mod cgroup;
mod engines;
mod inputs;
mod report;
mod resident;
mod results;
mod rows;
mod sets;
mod suites;
mod system;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::engines::EngineName;
use crate::report::chart::Chart;
use crate::report::markdown::Markdown;
use crate::report::summary::Summary;
use crate::results::Results;
use crate::sets::Set;
use crate::suites::{Job, Plan, Suite, real};

/// Times chastka beside RocksDB, fjall and LMDB, and prints Markdown tables
#[derive(Parser)]
struct Options {
    /// The suites to run
    #[arg(long, value_delimiter = ',', value_enum, default_values_t = Suite::DEFAULT)]
    suites: Vec<Suite>,
    /// The engines to run [default: each suite's usual ones]
    #[arg(long, value_delimiter = ',')]
    engines: Vec<EngineName>,
    /// Only the rows whose ids start with one of these, as in `--rows load,get,ycsb-a`
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,
    /// The data sets of the real suite
    #[arg(long, value_delimiter = ',', value_enum, default_values_t = Set::DEFAULT)]
    sets: Vec<Set>,
    /// Keeps the real sets and the beyond suite's databases in DIR, and uses those already there
    #[arg(long, value_name = "DIR")]
    sets_dir: Option<PathBuf>,
    /// Rounds to take medians over. The huge suite runs once
    #[arg(long, default_value_t = 3)]
    rounds: u32,
    /// Records in the main database. The other databases scale with it
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u64).range(1000..=1 << 40))]
    records: u64,
    /// The unit, in milliseconds, in which every timed row counts its length
    #[arg(long, default_value_t = 1000)]
    window_ms: u32,
    /// A USGS GeoJSON feed, such as earthquakes.json of vega-datasets, for the JSON rows
    #[arg(long, value_name = "FILE")]
    earthquakes: Option<PathBuf>,
    /// Where to make the databases. It must be on a real disk
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/databases"))]
    dir: PathBuf,
    /// Saves the raw figures as JSON, after every job
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Takes the figures that this run lacks from saved results
    #[arg(long, value_name = "FILE")]
    against: Vec<PathBuf>,
    /// Runs nothing, and reports on saved results
    #[arg(long, value_name = "FILE", conflicts_with_all = ["suites", "engines", "records"])]
    render: Option<PathBuf>,
    /// Draws the summary as an SVG chart
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Runs every job in this process, for a profiler
    #[arg(long)]
    in_process: bool,
    /// Does one job, given as JSON, and prints its figures
    #[arg(long, hide = true)]
    job: Option<String>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(job) = &options.job {
        let figures = serde_json::from_str::<Job>(job)?.measure()?;
        return Ok(serde_json::to_writer(io::stdout(), &figures)?);
    }
    let saved =
        options.against.iter().map(|path| Results::read(path)).collect::<Result<Vec<_>>>()?;
    let mut results = match &options.render {
        Some(path) => Results::read(path)?,
        None => Results::new(system::describe_machine()?, options.records),
    };
    for other in &saved {
        ensure!(other.records == results.records, "--against needs --records {}", other.records);
    }
    if options.render.is_none() {
        measure(&options, &mut results)?;
    }
    for other in saved {
        results.borrow_from(other);
    }

    real::add_means(&mut results);

    let mut tables = suites::tables(results.records);
    for table in &mut tables {
        table.rows.retain(|row| rows::is_chosen(&options.rows, &row.id));
    }
    let summary = Summary::of(&tables);
    print!("{}", Markdown { results: &results, summary: &summary, tables: &tables });
    if let Some(path) = &options.chart {
        let chart = Chart { results: &results, rows: &summary.charted() };
        fs::write(path, chart.to_string()).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

fn measure(options: &Options, results: &mut Results) -> Result<()> {
    fs::create_dir_all(&options.dir).with_context(|| format!("cannot create {:?}", options.dir))?;
    let passing_sets = tempfile::Builder::new().prefix("sets-").tempdir_in(&options.dir)?;
    let sets_dir = options.sets_dir.as_deref().unwrap_or(passing_sets.path());
    let jobs = jobs(options, sets_dir)?;
    if options.suites.contains(&Suite::Real) {
        let limit = real::row_limit(options.records);
        sets::write_missing(&options.sets, sets_dir, limit, options.earthquakes.as_deref())?;
    }
    for (done, job) in jobs.iter().enumerate() {
        let name = format!("{:?} on {}", job.suite, job.engine.title());
        eprint!("[{}/{}] {name}", done + 1, jobs.len());
        let began = Instant::now();
        let figures = if options.in_process { job.measure() } else { job.measure_in_child() };
        eprintln!(": {:.1} s", began.elapsed().as_secs_f64());
        results.figures.extend(figures.with_context(|| format!("{name} failed"))?);
        if let Some(path) = &options.save {
            results.write(path)?;
        }
    }
    Ok(())
}

/// Each round takes every engine through a suite before the next suite, and starts one engine later.
fn jobs(options: &Options, sets_dir: &Path) -> Result<Vec<Job>> {
    let plan = Plan {
        records: options.records,
        window: Duration::from_millis(options.window_ms.into()),
        rows: options.rows.clone(),
        earthquakes: options.earthquakes.clone(),
        sets: options.sets.clone(),
        sets_dir: sets_dir.to_owned(),
        scratch: options.dir.clone(),
        trial: None,
    };
    let mut suites = options.suites.clone();
    suites.retain(|suite| suite.rows(plan.records).iter().any(|row| plan.wants(&row.id)));
    ensure!(!suites.is_empty(), "--rows matches no row of the chosen suites");
    if suites.contains(&Suite::Json) && !plan.earthquakes.as_ref().is_some_and(|path| path.exists())
    {
        eprintln!("Skipping the JSON rows: --earthquakes names no file.");
        suites.retain(|&suite| suite != Suite::Json);
    }

    let mut jobs = Vec::new();
    for round in 0..options.rounds as usize {
        for &suite in suites.iter().filter(|&&suite| suite != Suite::Huge || round == 0) {
            let mut engines = options.engines.clone();
            if engines.is_empty() {
                engines.extend(
                    EngineName::value_variants()
                        .iter()
                        .filter(|&&engine| suite.usually_runs(engine)),
                );
            }
            let shift = round % engines.len();
            engines.rotate_left(shift);
            jobs.extend(engines.into_iter().map(|engine| Job {
                suite,
                engine,
                plan: plan.clone(),
            }));
        }
    }
    Ok(jobs)
}
