//! The limits on flows, values and expressions, and which of them hold for the work on this thread.
//!
//! Values are built in many places that have no context, such as serde's visitors, so the limits are not an argument.

use std::cell::Cell;

/// Each is the setting of its name under `[max]`. Sizes are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    /// Of a flow's file.
    pub flow: usize,
    /// Of their JSON.
    pub input: usize,
    pub event: usize,
    /// As [`Value::size`](crate::Value::size) counts.
    pub value: usize,
    pub nesting: usize,
    pub expression_steps: usize,
    pub expression_stack: usize,
    pub expression_memory: usize,
    /// Under way at once in one instance.
    pub tasks: usize,
    pub actions: usize,
}

thread_local! {
    static CURRENT: Cell<Bounds> = const { Cell::new(Bounds::DEFAULT) };
}

impl Bounds {
    pub const DEFAULT: Self = Self {
        flow: 4 << 20,
        input: 32 << 20,
        event: 4 << 20,
        value: 128 << 20,
        nesting: 100,
        expression_steps: 50_000_000,
        expression_stack: 64 << 20,
        expression_memory: 512 << 20,
        tasks: 100_000,
        actions: 10_000,
    };

    /// The most that a setting may say, so whatever any host has stored is within these.
    pub const HIGHEST: Self = Self {
        flow: 64 << 20,
        input: 256 << 20,
        event: 64 << 20,
        value: 512 << 20,
        // It leaves room for an envelope under the 128 levels that JSON parsers commonly accept.
        nesting: 120,
        expression_steps: usize::MAX >> 16,
        expression_stack: 1 << 30,
        expression_memory: usize::MAX >> 16,
        tasks: 10_000_000,
        actions: 1_000_000,
    };

    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Has these hold on this thread from now on.
    pub fn adopt(self) {
        CURRENT.set(self);
    }

    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        struct Outer(Bounds);
        impl Drop for Outer {
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }
        let _outer = Outer(CURRENT.replace(self));
        work()
    }
}

/// As in `4 MiB`, and exact.
pub fn format_size(bytes: usize) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let (unit, size) = units.into_iter().find(|unit| bytes > 0 && bytes.is_multiple_of(unit.1)).unwrap_or(("B", 1));
    format!("{} {unit}", bytes / size)
}

/// How a message ends for what is past the setting `max.NAME`.
pub fn too_large(name: &str, limit: usize) -> String {
    format!("larger than the limit of {} (`max.{name}`)", format_size(limit))
}
