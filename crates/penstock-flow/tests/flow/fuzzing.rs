//! The fuzz targets on mutations of their seeds, the same at every run.

use std::panic::catch_unwind;

use crate::targets;

const TOKENS: [&[u8]; 14] = [
    b"\0",
    b"\xff",
    b"\xc0",
    b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xdd\xff\xff\xff\xff",
    "é\u{1f600}".as_bytes(),
    b"99999999999999999999",
    b"-1",
    b".",
    b"\r\n",
    b"${",
    b"[",
    b"&a ",
    b"\\",
];

fn mutated(seeds: &[Vec<u8>], below: &mut impl FnMut(usize) -> usize) -> Vec<u8> {
    let mut data = seeds[below(seeds.len())].clone();
    for _ in 0..=below(2) {
        let (from, other) = (below(data.len() + 1), &seeds[below(seeds.len())]);
        let (span, new) = match below(5) {
            0 => (1, vec![below(256) as u8]),
            1 => (1, vec![data.get(from).map_or(0, |byte| byte ^ 1 << below(3))]),
            2 => (below(12), Vec::new()),
            3 => (below(2), TOKENS[below(TOKENS.len())].to_vec()),
            _ => (below(12), other.iter().skip(below(other.len())).take(below(40)).copied().collect()),
        };
        data.splice(from..data.len().min(from + span), new);
    }
    data
}

#[test]
fn every_target_takes_its_seeds_and_survives_their_mutations() {
    let mut state = 1u64;
    let mut below = |end: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % end
    };
    for (name, target, seeds) in targets::all() {
        assert!(seeds.len() >= 3 && seeds.iter().all(|seed| target(seed)), "{name}");
        let (runs, mut valid) = (if name == "flow" { 300 } else { 2000 }, 0);
        for _ in 0..runs {
            let data = mutated(&seeds, &mut below);
            let outcome = catch_unwind(|| target(&data));
            valid += usize::from(outcome.unwrap_or_else(|_| panic!("{name} fails on {}", data.escape_ascii())));
        }
        assert!(valid > runs / 20 && valid < runs, "{name} took {valid} of {runs}");
    }
}
