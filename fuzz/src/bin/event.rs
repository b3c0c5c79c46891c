#![no_main]

use penstock_fuzz::{sow, targets};

libfuzzer_sys::fuzz_target!(init: sow("event"), |data: &[u8]| {
    targets::event(data);
});
