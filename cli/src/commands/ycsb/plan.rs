//! From the command line to a checked list of phases, before anything is written.

use anyhow::{Result, anyhow, ensure};
use chastka_cli::ycsb::{CoreWorkload, FieldRecords, Properties, Workload};

use super::options::Options;
use crate::arguments::keyspace_name;

const BUILT_IN_RECORDS: u64 = 500_000;
const BUILT_IN_OPERATIONS: u64 = 1_000_000;
/// A limit on each workload keeps the whole job under a minute on a slow machine.
const BUILT_IN_SECONDS: u64 = 5;

pub(super) struct Plan {
    pub(super) title: String,
    pub(super) table: String,
    pub(super) records: FieldRecords,
    pub(super) record_count: u64,
    pub(super) threads: usize,
    pub(super) steps: Vec<Step>,
    pub(super) warnings: Vec<String>,
}

pub(super) struct Step {
    pub(super) name: String,
    pub(super) is_load: bool,
    pub(super) workload: Workload,
}

impl Plan {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let names_a_class = options.settings.iter().any(|setting| setting.name == "workload");
        let is_built_in = options.files.is_empty() && !names_a_class;
        let with_overrides = |mut properties: Properties| {
            if is_built_in {
                properties.set("recordcount", BUILT_IN_RECORDS);
                properties.set("operationcount", BUILT_IN_OPERATIONS);
            }
            options.files.iter().try_for_each(|file| properties.add_file(file))?;
            for setting in &options.settings {
                properties.set(&setting.name, &setting.value);
            }
            if let Some(threads) = options.threads {
                properties.set("threadcount", threads);
            }
            anyhow::Ok(properties)
        };

        let mut properties = with_overrides(Properties::default())?;
        let workload = Workload::from_properties(&mut properties)?;
        let records = FieldRecords::from_properties(&mut properties)?;
        let table = keyspace_name(properties.text("table").unwrap_or("usertable"))
            .map_err(|reason| anyhow!("property table: {reason}"))?;

        let mut steps = Vec::new();
        if options.loads() {
            steps.push(Step { name: "load".to_owned(), is_load: true, workload: workload.clone() });
        }
        if options.runs() && is_built_in {
            for core in CoreWorkload::ALL {
                let mut defaults = core.properties();
                defaults.set("maxexecutiontime", BUILT_IN_SECONDS);
                let workload = Workload::from_properties(&mut with_overrides(defaults)?)?;
                steps.push(run_step(format!("{core:?}"), workload, core as u64)?);
            }
        } else if options.runs() {
            steps.push(run_step("run".to_owned(), workload.clone(), 0)?);
        }

        let files: Vec<_> = options.files.iter().map(|file| file.to_string_lossy()).collect();
        Ok(Self {
            title: match &files[..] {
                [] if is_built_in => "workloads A to F".to_owned(),
                [] => "core workload".to_owned(),
                _ => files.join(" + "),
            },
            table,
            records,
            record_count: workload.record_count,
            threads: workload.threads,
            steps,
            warnings: warnings(&mut properties),
        })
    }
}

fn run_step(name: String, mut workload: Workload, position: u64) -> Result<Step> {
    ensure!(
        workload.operation_count.is_some() || workload.time_limit.is_some(),
        "property operationcount, or maxexecutiontime, must be above 0 for the run to end"
    );
    // Or each would ask for the same records in the same order, and write the same bytes.
    workload.seed = workload.seed.wrapping_add(1 + position);
    Ok(Step { name, is_load: false, workload })
}

fn warnings(properties: &mut Properties) -> Vec<String> {
    let unused = |name| format!("property {name:?} is unknown, or does nothing here");
    let mut warnings: Vec<_> = properties.unused().map(unused).collect();
    if properties.choice("insertorder", &[("hashed", ()), ("ordered", ())]).is_err() {
        warnings.push("property insertorder is not \"hashed\", so it means \"ordered\"".to_owned());
    }
    warnings
}
