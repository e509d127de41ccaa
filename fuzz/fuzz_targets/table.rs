//! Any bytes as a table, under the old manifest and then under one that agrees with them.
#![no_main]

use chastka::internals::list_tables;
use chastka_fuzz::{DIR, exercise, repair, sample_bytes, sample_file, sample_with, seed_corpus};

libfuzzer_sys::fuzz_target!(
    init: seed_corpus("table", "sample", &sample_bytes(&sample_file("qtable"))),
    |bytes: &[u8]| {
        let disk = sample_with(&sample_file("qtable"), bytes);
        repair(&disk);
        if list_tables(&disk, DIR).is_ok() {
            exercise(&disk);
        }
    }
);
