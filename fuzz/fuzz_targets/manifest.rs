//! Any bytes as the manifest of a killed database.
#![no_main]

use chastka_fuzz::{MANIFEST, exercise, repair, sample_bytes, sample_with, seed_corpus};

libfuzzer_sys::fuzz_target!(
    init: seed_corpus("manifest", "sample", &sample_bytes(MANIFEST.as_ref())),
    |bytes: &[u8]| {
        let disk = sample_with(MANIFEST.as_ref(), bytes);
        // Without a manifest, repair does the same for every input.
        if bytes.windows(8).any(|window| window == b"chastkaM") {
            repair(&disk);
        }
        exercise(&disk);
    }
);
