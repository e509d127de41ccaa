//! The runner makes the operations that were asked for, and notices wrong answers.

use std::collections::BTreeMap;
use std::sync::RwLock;

use anyhow::Result;
use chastka_cli::ycsb::{self, Measurements, Operation, Store};

use crate::properties::read;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    GetsNothing,
    GetsTheFirstValue,
    GetsHalfAValue,
    ScansFromTheNextRow,
    ScansEachRowTwice,
    ScansTheFirstValue,
    ScansTooFar,
}

#[derive(Default)]
struct Memory {
    rows: RwLock<BTreeMap<Vec<u8>, Vec<u8>>>,
    fault: Fault,
}

impl Store for Memory {
    fn get<T>(&self, key: &[u8], look: impl FnOnce(Option<&[u8]>) -> T) -> Result<T> {
        let rows = self.rows.read().unwrap();
        let value = rows.get(key).map(Vec::as_slice);
        Ok(look(match self.fault {
            Fault::GetsNothing => None,
            Fault::GetsTheFirstValue => rows.values().next().map(Vec::as_slice),
            Fault::GetsHalfAValue => value.map(|value| &value[..value.len() / 2]),
            _ => value,
        }))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        // Lets inserts finish out of order.
        std::thread::yield_now();
        self.rows.write().unwrap().insert(key.to_vec(), value.to_vec());
        Ok(())
    }

    fn scan(&self, from: &[u8], limit: usize, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let rows = self.rows.read().unwrap();
        let extra = |fault| usize::from(self.fault == fault);
        let found = rows.range(from.to_vec()..).skip(extra(Fault::ScansFromTheNextRow));
        let found = found.flat_map(|row| vec![row; 1 + extra(Fault::ScansEachRowTwice)]);
        for (key, value) in found.take(limit + extra(Fault::ScansTooFar)) {
            let first = rows.values().next().filter(|_| self.fault == Fault::ScansTheFirstValue);
            visit(key, first.unwrap_or(value));
        }
        Ok(())
    }
}

const SMALL: &str =
    "recordcount=200\noperationcount=2000\nfieldcount=2\nfieldlength=20\nmaxscanlength=9";
const EVERY_KIND: &str = "readproportion=4\nupdateproportion=1\ninsertproportion=2\n\
                          scanproportion=2\nreadmodifywriteproportion=1";

fn load_and_run(store: &Memory, settings: &str) -> Result<Measurements> {
    let (workload, records) = read(&format!("{SMALL}\n{settings}"))?;
    ycsb::load(store, &records, &workload, &|_| {})?;
    ycsb::run(store, &records, &workload, &|_| {})
}

#[test]
fn operations_come_in_their_proportions() {
    let store = Memory::default();
    let run =
        load_and_run(&store, &format!("{EVERY_KIND}\noperationcount=5003\nthreadcount=3")).unwrap();
    let [read, update, insert, scan, both] = {
        use Operation::*;
        [Read, Update, Insert, Scan, ReadModifyWrite].map(|kind| run.count(kind))
    };
    assert_eq!((run.operations, read + update + insert + scan - both), (5003, 5003));
    for (count, expected) in
        [(read, 2500), (update, 1000), (insert, 1000), (scan, 1000), (both, 500)]
    {
        assert!(count.abs_diff(expected) < 130, "{count} is far from {expected}");
    }
    assert_eq!(store.rows.read().unwrap().len() as u64, 200 + insert);
    for summary in &run.by_operation {
        let latency = summary.latency_us;
        assert_eq!(summary.timed, summary.count);
        assert!([latency.min, latency.p50, latency.p95, latency.p99, latency.max].is_sorted());
    }
    let (mut start, mut operations) = (0.0, 0.0);
    for point in &run.timeline {
        operations += point.operations_per_second * (point.seconds - start);
        start = point.seconds;
    }
    assert_eq!(operations.round(), 5003.0);
}

#[test]
fn no_distribution_asks_for_a_record_that_is_not_there() {
    for requests in ["uniform", "zipfian", "latest", "sequential", "hotspot", "exponential"] {
        for variation in [
            "threadcount=4\nfieldlengthdistribution=zipfian\nscanlengthdistribution=zipfian",
            "recordcount=1\ninsertorder=ordered\nwriteallfields=true",
            "dataintegrity=true\nfieldlengthdistribution=uniform\nhotspotdatafraction=1",
        ] {
            let settings = format!(
                "{EVERY_KIND}\noperationcount=400\nrequestdistribution={requests}\n{variation}"
            );
            assert_eq!(load_and_run(&Memory::default(), &settings).unwrap().operations, 400);
        }
    }
}

#[test]
fn a_load_covers_exactly_its_range() {
    let store = Memory::default();
    let settings = "insertstart=5\ninsertcount=4\ninsertorder=ordered\nthreadcount=7";
    load_and_run(&store, settings).unwrap();
    let keys: Vec<_> = store.rows.into_inner().unwrap().into_keys().collect();
    assert_eq!(keys, [b"user5", b"user6", b"user7", b"user8"]);
}

#[test]
fn every_kind_of_wrong_answer_is_noticed() {
    use Fault::*;
    let gets = [GetsNothing, GetsTheFirstValue, GetsHalfAValue];
    let scans = [ScansFromTheNextRow, ScansEachRowTwice, ScansTheFirstValue, ScansTooFar];
    for (faults, kind) in [(&gets[..], "read"), (&gets, "update"), (&scans, "scan")] {
        for &fault in faults {
            let settings = format!("readproportion=0\nupdateproportion=0\n{kind}proportion=1");
            let error =
                load_and_run(&Memory { fault, ..Memory::default() }, &settings).unwrap_err();
            assert!(error.to_string().starts_with("wrong read"), "{fault:?}: {error}");
        }
    }
}

#[test]
fn a_target_holds_the_rate_down_and_a_time_limit_ends_the_run() {
    let settings =
        "recordcount=10\noperationcount=0\nmaxexecutiontime=1\ntarget=200\nthreadcount=2";
    let run = load_and_run(&Memory::default(), settings).unwrap();
    assert!(run.seconds >= 1.0 && (2..=200).contains(&run.operations), "{run:?}");
}
