//! One build writes zstd, and another that lacks the feature reads it. `.ci/run` runs the two in turn,
//! on the directory that `CHASTKA_DIR` names.

use std::path::PathBuf;

use chastka::{Database, Result};

pub fn given_path(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CHASTKA_DIR").expect("CHASTKA_DIR is set")).join(name)
}

#[test]
#[cfg(feature = "zstd")]
#[ignore = "a program for .ci/run"]
fn write_with_the_feature() -> Result<()> {
    let builder = Database::builder(given_path("db")).compression(chastka::Compression::Zstd);
    let db = builder.durability(chastka::Durability::Buffered).open()?;
    let rows = db.keyspace("rows")?;
    for half in 0..2 {
        for number in (half..4000).step_by(2) {
            rows.insert(crate::key(number), format!(r#"{{"id":{number},"status":"active"}}"#))?;
        }
        db.flush()?;
    }
    db.compact()?;
    assert_eq!(rows.iter().collect::<Result<Vec<_>>>()?.len(), 4000);
    db.close()
}

#[test]
#[cfg(not(feature = "zstd"))]
#[ignore = "a program for .ci/run"]
fn read_without_the_feature() {
    let builder = Database::builder(given_path("db")).background_threads(false);
    let tables = || {
        let paths = given_path("db").read_dir().unwrap().map(|file| file.unwrap().path());
        let tables = paths.filter(|path| path.extension().unwrap() == "qtable");
        std::collections::BTreeSet::from_iter(tables.map(|path| std::fs::read(path).unwrap()))
    };
    let before = tables();
    let calls: [fn(&Database) -> Result<()>; 4] = [
        |db| db.keyspace("rows")?.get(crate::key(2000)).map(drop),
        |db| db.keyspace("rows")?.iter().try_for_each(|row| row.map(drop)),
        Database::verify,
        |db| db.keyspace("rows")?.insert(crate::key(2000), "").and_then(|()| db.compact()),
    ];
    let outcomes = calls.map(|call| call(&builder.clone().open()?));
    for outcome in outcomes.into_iter().chain([builder.repair(given_path("saved")).map(drop)]) {
        let error = outcome.unwrap_err();
        assert!(matches!(error, chastka::Error::MissingFeature { .. }), "{error}");
        assert!(error.to_string().contains("zstd"), "{error}");
    }
    assert!(tables().is_superset(&before));
}
