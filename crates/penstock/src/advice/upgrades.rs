//! Advice on hosts of different releases.

use std::collections::BTreeMap;

use penstock_flow::lint::advice::Code;
use penstock_store::HostRecord;

use super::Advice;

pub(super) fn advise(hosts: &[HostRecord]) -> Vec<Advice> {
    let mut releases = BTreeMap::<_, usize>::new();
    for host in hosts {
        *releases.entry((host.format, &host.version)).or_default() += 1;
    }
    let counts = releases.iter().map(|((format, version), count)| format!("{count} of {version} with format {format}"));
    let evidence = format!("the hosts are {}", Vec::from_iter(counts).join(", and "));
    let remedy = "replace the older hosts, which `penstock hosts` lists; the store is upgraded when the last has left";
    Vec::from_iter(
        (releases.len() > 1).then(|| Advice::new(Code::UpgradeUnderWay, "an upgrade is under way", evidence, remedy)),
    )
}
