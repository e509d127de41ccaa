//! Any bytes as a table of either format, under a manifest that agrees with them if there can be one.
#![no_main]

use chastka::Compression;
use chastka::internals::list_tables;
use chastka_fuzz::{DIR, compressed_table, exercise, repair};
use chastka_fuzz::{sample_bytes, sample_file, sample_with, seed_corpus};

fn seed() {
    seed_corpus("table", "sample", &sample_bytes(&sample_file("qtable")));
    // The same sample, as release 0.1.0's fuzz build wrote it.
    seed_corpus("table", "format-1", include_bytes!("../format-1.qtable"));
    seed_corpus("table", "lz4", &compressed_table(Compression::Lz4).unwrap());
    seed_corpus("table", "zstd", &compressed_table(Compression::Zstd).unwrap());
}

libfuzzer_sys::fuzz_target!(init: seed(), |bytes: &[u8]| {
    let disk = sample_with(&sample_file("qtable"), bytes);
    let is_listed = list_tables(&disk, DIR).is_ok();
    repair(&disk);
    if is_listed {
        exercise(&disk);
    }
});
