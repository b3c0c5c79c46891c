#![no_main]

use penstock_fuzz::{sow, targets};

libfuzzer_sys::fuzz_target!(init: sow("duration"), |data: &[u8]| {
    targets::duration(data);
});
