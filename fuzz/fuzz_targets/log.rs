//! Any bytes as the log of a killed database.
#![no_main]

use chastka_fuzz::{exercise, repair, sample_bytes, sample_file, sample_with, seed_corpus};

libfuzzer_sys::fuzz_target!(
    init: seed_corpus("log", "sample", &sample_bytes(&sample_file("qlog"))),
    |bytes: &[u8]| {
        let disk = sample_with(&sample_file("qlog"), bytes);
        repair(&disk);
        exercise(&disk);
    }
);
