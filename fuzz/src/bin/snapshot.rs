#![no_main]

use penstock_fuzz::{sow, targets};

libfuzzer_sys::fuzz_target!(init: sow("snapshot"), |data: &[u8]| {
    targets::snapshot(data);
});
