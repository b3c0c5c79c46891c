//! Which versions of a flow stay deployed when the directory that they came from has changed, and which its instances follow.

use std::collections::BTreeSet;

use penstock_flow::Follow;
use penstock_store::Version;

#[derive(Debug, PartialEq)]
pub(crate) struct Withdrawal {
    pub unlisted: Vec<String>,
    /// The version that is promoted afterwards.
    pub promoted: Option<String>,
}

pub(crate) fn is_release(version: &str) -> bool {
    semver::Version::parse(version).is_ok_and(|version| version.pre.is_empty())
}

/// `versions` are from the lowest, and `files` are those of them that the directory now has. `None` if all stay.
///
/// A version below the directory's highest release was upgraded from, and stays, since parents may name it. One above was
/// rolled back from. For a release that holds whichever directory it came from, because each release of a program may have
/// its own. Another directory's prerelease is a trial, and stays.
pub(crate) fn withdrawal(versions: &[Version], directory: &str, files: &BTreeSet<&str>) -> Option<Withdrawal> {
    let has_file = |it: &Version| files.contains(it.version.as_str());
    let is_own = |it: &Version| it.directory.as_deref() == Some(directory);
    let highest_release = versions.iter().rposition(|it| has_file(it) && is_release(&it.version));
    let highest_file = versions.iter().rposition(has_file);
    let is_withdrawn = |(at, it): &(usize, &Version)| match (highest_release, highest_file) {
        _ if has_file(it) => false,
        (Some(highest), _) => *at > highest && (is_own(it) || (it.directory.is_some() && is_release(&it.version))),
        (None, Some(prerelease)) => *at > prerelease && is_own(it),
        (None, None) => is_own(it),
    };
    let unlisted = Vec::from_iter(versions.iter().enumerate().filter(is_withdrawn).map(|(_, it)| it.version.clone()));
    let promoted = match (versions.iter().find(|it| it.is_promoted), highest_release) {
        (Some(promoted), _) if !unlisted.contains(&promoted.version) => Some(promoted),
        (Some(_), Some(at)) => Some(&versions[at]),
        (Some(_), None) if !files.is_empty() => {
            versions.iter().rfind(|it| is_release(&it.version) && !unlisted.contains(&it.version))
        }
        _ => None,
    };
    (!unlisted.is_empty()).then(|| Withdrawal { unlisted, promoted: promoted.map(|it| it.version.clone()) })
}

/// The releases that an instance of `current` may follow, the better first, each with the `follow` that it takes to get there.
/// None is above the promoted version, so a roll-back stops the following too. `versions` are from the lowest.
pub(crate) fn followable<'a>(versions: &'a [Version], current: &str) -> Vec<(&'a Version, Follow)> {
    let (Some(promoted), Ok(current)) =
        (versions.iter().position(|it| it.is_promoted), semver::Version::parse(current))
    else {
        return Vec::new();
    };
    let releases = versions[..=promoted].iter().filter_map(|it| Some((it, semver::Version::parse(&it.version).ok()?)));
    let later =
        Vec::from_iter(releases.filter(|(_, it)| it.pre.is_empty() && it.major == current.major && *it > current));
    let highest = |is_patch: bool| later.iter().rfind(|(_, it)| (it.minor == current.minor) == is_patch).map(|it| it.0);
    [(highest(false), Follow::Minor), (highest(true), Follow::Patch)]
        .into_iter()
        .filter_map(|it| Some((it.0?, it.1)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is `VERSION:DIRECTORY`, with a star if it is promoted.
    fn withdrawn(versions: &str, files: &str) -> Option<String> {
        let version = |text: &str| {
            let (version, directory) = text.trim_end_matches('*').split_once(':').unwrap();
            Version {
                flow: "a/b".into(),
                version: version.into(),
                digest: [0; 32],
                deployed_at: 0,
                directory: Some(directory.to_owned()).filter(|it| !it.is_empty()),
                is_promoted: text.ends_with('*'),
                is_disabled: false,
                is_withdrawn: false,
            }
        };
        let versions = Vec::from_iter(versions.split(' ').map(version));
        let Withdrawal { unlisted, promoted } = withdrawal(&versions, "here", &files.split_whitespace().collect())?;
        Some(format!("{} -> {}", unlisted.join(" "), promoted.unwrap_or_default()))
    }

    #[test]
    fn versions_that_were_rolled_back_from_or_whose_flow_has_gone_are_withdrawn_and_no_others() {
        for (versions, files, expected) in [
            ("1.0.0:here 1.1.0:here*", "1.1.0", None),
            ("1.0.0:here* 1.1.0:here", "1.1.0", None),
            ("1.0.0:here 1.1.0:here 1.2.0:there*", "1.0.0", Some("1.1.0 1.2.0 -> 1.0.0")),
            ("1.0.0:here 1.1.0:*", "1.0.0", None),
            ("1.0.0:here 1.1.0:here* 2.0.0-rc:here", "1.0.0 2.0.0-rc", Some("1.1.0 -> 1.0.0")),
            ("1.0.0:here* 2.0.0-rc:here", "2.0.0-rc", None),
            ("1.0.0:here* 2.0.0-rc:here", "1.0.0", Some("2.0.0-rc -> 1.0.0")),
            ("1.0.0:here 1.1.0:here*", "", Some("1.0.0 1.1.0 -> ")),
            ("1.0.0:here 1.1.0:*", "", Some("1.0.0 -> 1.1.0")),
            ("1.0.0:there*", "", None),
            ("1.0.0:here 2.0.0-rc:there*", "1.0.0", None),
            ("1.1.0-rc:here 1.1.0:there*", "1.1.0-rc", None),
            ("1.0.0:here 1.1.0-rc:here 1.1.0:here*", "1.1.0-rc", Some("1.1.0 -> 1.0.0")),
        ] {
            assert_eq!(withdrawn(versions, files).as_deref(), expected, "{versions} with the files {files}");
        }
    }
}
