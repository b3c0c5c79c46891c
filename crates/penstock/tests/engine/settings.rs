//! Settings that are unknown or senseless.

use penstock::Error;

use crate::rig::*;

#[tokio::test]
async fn a_bad_setting_is_refused_by_name_before_the_store_is_made() {
    let world = World::new();
    for (setting, cause) in [
        ("queue.wrokers=4", "did you mean `queue.workers`"),
        ("workers=4", "did you mean `queue.workers`"),
        ("queue.workers=-1", "whole number"),
        ("queue.background_share=1.5", "from 0 to 1"),
        ("queue.background_share=NaN", "from 0 to 1"),
        ("queue.weights.low=0", "from 1 to"),
        ("queue.high_reserve=128", "from 0 to 127"),
        ("queue.preempt.for=low", "high, medium"),
        ("queue.preempt.after=soon", "soon"),
        ("queue.profile=fast", "responsive, classic"),
        ("persistence.lock_renewal_period=0s", "from 10ms"),
        ("persistence.max_loaded=lots", "256MiB"),
        ("persistence.retain=never", "`forever`"),
        ("persistence.scenario=fast", "long-idle"),
        ("queue.delegated_order=newest", "priority, oldest"),
        ("postgres.schema=a\"b", "letters, digits"),
        ("postgres.schema=Public", "a schema to itself"),
        ("limits.api.rate=5", "`50/s`"),
        ("limits.api.concurrency=0", "from 1 to"),
        ("limits.api.burst=5", "concurrency, rate"),
        ("hooks.pay.type=${ .a + }", ""),
    ] {
        let error = world.bare(&[setting]).open().await.unwrap_err();
        let is_named = matches!(&error, Error::Setting { name, .. } if setting.starts_with(name));
        assert!(is_named && error.to_string().contains(cause), "{setting}: {error}");
    }
    assert!(!world.path().exists());
}
