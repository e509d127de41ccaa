//! Workload files, and the keys and values that they describe.

use chastka_cli::ycsb::{FieldRecords, Mix, Properties, Records, Requests, Workload};
use fastrand::Rng;

pub fn read(text: &str) -> anyhow::Result<(Workload, FieldRecords)> {
    let mut properties = Properties::default();
    properties.add_text(text)?;
    Ok((
        Workload::from_properties(&mut properties)?,
        FieldRecords::from_properties(&mut properties)?,
    ))
}

fn key(settings: &str, number: u64) -> String {
    let mut key = Vec::new();
    read(&format!("recordcount=1\n{settings}")).unwrap().1.key(number, &mut key);
    String::from_utf8(key).unwrap()
}

#[test]
fn keys_are_those_of_ycsb() {
    assert_eq!(key("", 0), "user6284781860667377211");
    assert_eq!(key("", 1), "user8517097267634966620");
    assert_eq!(key("", 2), "user1820151046732198393");
    assert_eq!(key("", 999_999), "user2744965632448235251");
    assert_eq!(key("insertorder=ordered", 42), "user42");
    assert_eq!(key("insertorder=other\nzeropadding=5", 42), "user00042");
}

#[test]
fn defaults_are_those_of_ycsb() {
    let (workload, records) = read("recordcount=100\ninsertstart=30").unwrap();
    assert_eq!(workload.mix, Mix { read: 0.95, update: 0.05, ..Mix::default() });
    assert_eq!(
        (workload.requests, workload.loaded, workload.threads),
        (Requests::Uniform, 30..100, 1)
    );
    assert_eq!((workload.target, workload.time_limit), (None, None));
    let mut value = Vec::new();
    records.value(b"key", &mut Rng::with_seed(1), &mut value);
    assert_eq!(value.len(), 10 * (4 + 100));
    assert!(value.chunks(104).all(|field| field[4..].iter().all(u8::is_ascii_graphic)));
}

#[test]
fn files_read_alike_however_they_were_saved() {
    for text in [
        "recordcount=7\nrequestdistribution=latest\n",
        "\u{feff}recordcount=7\r\n\r\nrequestdistribution=latest",
        "recordcount=7\rrequestdistribution=latest\r",
        "# a comment \\\n  RecordCount : 7  \n! another\n\trequestdistribution LATEST\n",
        "recordcount=1\nrecordcount = 7\nrequestdistribution=lat\\\r\n   est\n",
        "recordcount=7\npath=C:\\\\data\\\\\nrequestdistribution=latest",
        "# from C:\\users\\ada\rrecord\\u0063ount=7\nrequestdistribution=latest\\",
        "workload=core\nrecordcount=7\nrequestdistribution=latest",
    ] {
        let (workload, _) = read(text).unwrap();
        assert_eq!((workload.record_count, workload.requests), (7, Requests::Latest), "{text:?}");
    }
}

#[test]
fn escapes_are_those_of_java() {
    let mut properties = Properties::default();
    properties.add_text(r"table=C:\\data\\ \u00e9\=é\\").unwrap();
    assert_eq!(properties.text("table"), Some(r"C:\data\ é=é\"));
    let error = properties.add_text("a=1\r\npath=C:\\users").unwrap_err();
    assert!(error.to_string().starts_with("line 2 "), "{error}");
}

#[test]
fn a_bad_value_is_an_error_that_names_its_property() {
    for line in [
        "workload=site.ycsb.workloads.TimeSeriesWorkload",
        "recordcount=0",
        "recordcount=1,000",
        "recordcount=99999999999999999999",
        "operationcount=-1",
        "insertstart=10",
        "insertcount=11",
        "readproportion=NaN",
        "updateproportion=-0.5",
        "readproportion=0\nupdateproportion=0",
        "requestdistribution=normal",
        "hotspotdatafraction=2",
        "exponential.percentile=100",
        "minscanlength=1001",
        "scanlengthdistribution=latest",
        "fieldcount=0",
        "fieldlength=1000000000",
        "minfieldlength=101",
        "fieldlengthdistribution=histogram",
        "writeallfields=yes",
        "zeropadding=70000",
        "threadcount=0",
    ] {
        let error = read(&format!("recordcount=10\n{line}")).expect_err(line).to_string();
        assert!(error.contains(line.split('=').next().unwrap()), "{line}: {error}");
    }
}

#[test]
fn an_update_changes_one_field() {
    let (_, records) = read("recordcount=1").unwrap();
    let (mut rng, mut old, mut new) = (Rng::with_seed(1), Vec::new(), Vec::new());
    records.value(b"key", &mut rng, &mut old);
    for _ in 0..50 {
        records.update(b"key", &old, &mut rng, &mut new);
        assert_eq!(old.len(), new.len());
        assert_eq!(old.chunks(104).zip(new.chunks(104)).filter(|(old, new)| old != new).count(), 1);
    }
}

#[test]
fn data_integrity_checks_every_byte() {
    let (_, records) =
        read("recordcount=1\ndataintegrity=true\nfieldcount=3\nfieldlength=21").unwrap();
    let mut value = Vec::new();
    records.value(b"key", &mut Rng::with_seed(1), &mut value);
    assert!(records.accepts(b"key", Some(&value)));
    for offset in 0..value.len() {
        let mut damaged = value.clone();
        damaged[offset] ^= 1;
        assert!(!records.accepts(b"key", Some(&damaged)), "byte {offset}");
    }
}
