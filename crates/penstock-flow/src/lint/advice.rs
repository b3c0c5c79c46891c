//! The kinds of advice. Their codes are stable, because files and settings name them.

use std::fmt;

use crate::suggest::did_you_mean;

macro_rules! codes {
    ($($name:ident $text:literal)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Code {
            $($name,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

codes! {
    NoEffect "no-effect"
    LikelyTypo "likely-typo"
    PlainText "plain-text"
    NotPortable "not-portable"
    UndeclaredSecret "undeclared-secret"
    Injection "injection"
    NoRunner "no-runner"
    MissingFunction "missing-function"
    UpgradeUnderWay "upgrade-under-way"
    MostlyHigh "mostly-high"
    HighLongRunning "high-long-running"
    HighVolumeHigh "high-volume-high"
    HighVolumeNotLow "high-volume-not-low"
    LowTightDeadline "low-tight-deadline"
    LowStarved "low-starved"
    LowOftenPaused "low-often-paused"
    PriorityLost "priority-lost"
    RepeatedSql "repeated-sql"
    WaitInZone "wait-in-zone"
    SlowActionInZone "slow-action-in-zone"
    LongUnsavedStretch "long-unsaved-stretch"
    FrequentPersist "frequent-persist"
    ShortDelayUnloaded "short-delay-unloaded"
    QuickReloads "quick-reloads"
    NeverUnloaded "never-unloaded"
    LockedNotRetried "locked-not-retried"
    FrequentPolls "frequent-polls"
    KeptForever "kept-forever"
    LargeUncompressed "large-uncompressed"
}

impl Code {
    pub fn parse(text: &str) -> Result<Self, String> {
        let spelt = text.trim().to_ascii_lowercase().replace('_', "-");
        Self::ALL.iter().copied().find(|code| code.as_str() == spelt).ok_or_else(|| {
            let help = did_you_mean(&spelt, Self::ALL.iter().map(|code| code.as_str()));
            format!("`{text}` is not the code of any advice{}", help.map(|it| format!("; {it}")).unwrap_or_default())
        })
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// With fewer than three flows, two levels cannot be told from one by their share.
pub fn is_mostly_high(high: usize, all: usize) -> bool {
    all >= 3 && high * 2 > all
}

pub const MOSTLY_HIGH_REMEDY: &str =
    "high work overtakes only what is lower, so keep `high` for what someone waits for";
pub const UNSAVED_REMEDY: &str =
    "a crash repeats all of it; add `call: persist` now and then, or use `checkpoint: actions`";
pub const SLOW_ZONE_REMEDY: &str =
    "meanwhile the instance cannot be paused, and a crash repeats the zone; move the action out of it";
pub const PERSIST_REMEDY: &str = "each `persist` is a commit; give it an `if`, so that only some passes make one";
