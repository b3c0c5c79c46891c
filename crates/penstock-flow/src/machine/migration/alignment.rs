//! Pairs the wrappers around a task in one version with those around it in another, as a longest common subsequence.

/// For each new wrapper, the old one that it stands for, such that the pairs keep their order and weigh the most.
/// Two wrappers whose `weight` is 0 are no pair.
pub(super) fn aligned(olds: usize, news: usize, weight: impl Fn(usize, usize) -> usize) -> Vec<Option<usize>> {
    // The most that can be kept of the wrappers from each pair of depths inwards.
    let mut most = vec![vec![0; news + 1]; olds + 1];
    for (old, new) in (0..olds).rev().flat_map(|old| (0..news).rev().map(move |new| (old, new))) {
        most[old][new] = (most[old + 1][new + 1] + weight(old, new)).max(most[old + 1][new]).max(most[old][new + 1]);
    }
    let (mut kept, mut old) = (Vec::new(), 0);
    for new in 0..news {
        let is_best = |at: &usize| weight(*at, new) > 0 && most[at + 1][new + 1] + weight(*at, new) == most[old][new];
        let found = (old..olds).find(is_best);
        old = found.map_or(old, |at| at + 1);
        kept.push(found);
    }
    kept
}

/// How many wrappers two tasks have in common, and how many only one of them has.
pub(super) fn shared(olds: usize, news: usize, is_same: impl Fn(usize, usize) -> bool) -> (usize, usize) {
    let kept = aligned(olds, news, |old, new| is_same(old, new).into()).into_iter().flatten().count();
    (kept, olds + news - 2 * kept)
}
