#![no_main]

use penstock_fuzz::{sow, targets};

libfuzzer_sys::fuzz_target!(init: sow("flow"), |data: &[u8]| {
    targets::flow(data);
});
