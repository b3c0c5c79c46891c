//! The settings under `[max]`: how much one flow, request or instance may ask of a host.

use std::time::Duration;

use penstock_flow::expr::bounds::{Bounds, format_size};

use super::persistence::size;
use super::{MAX_COUNT, Reader};
use crate::error::Error;

/// Sizes are in bytes.
#[derive(Debug, Clone)]
pub struct Max {
    pub bounds: Bounds,
    pub(crate) instance: usize,
    pub(crate) history: usize,
    pub(crate) inbox: usize,
    pub(crate) http_reply: usize,
    pub(crate) process_output: usize,
    pub(crate) long_expressions: usize,
    pub buffers: usize,
    pub request: usize,
    pub request_time: Duration,
    pub connections: usize,
    pub connection_idle: Duration,
}

/// Both stores refuse a value or a message of a gigabyte.
const LARGEST: usize = 768 << 20;
const SMALLEST: usize = 1 << 10;

impl Reader<'_> {
    pub(super) fn max(&mut self) -> Result<Max, Error> {
        let (usual, highest) = (Bounds::DEFAULT, Bounds::HIGHEST);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Max {
            bounds: Bounds {
                flow: self.bytes("max.flow", usual.flow, highest.flow)?,
                input: self.bytes("max.input", usual.input, highest.input)?,
                event: self.bytes("max.event", usual.event, highest.event)?,
                value: self.bytes("max.value", usual.value, highest.value)?,
                nesting: self.count("max.nesting", usual.nesting, 10..=highest.nesting)?,
                expression_steps: self.count(
                    "max.expression_steps",
                    usual.expression_steps,
                    1000..=highest.expression_steps,
                )?,
                expression_stack: self.bytes(
                    "max.expression_stack",
                    usual.expression_stack,
                    highest.expression_stack,
                )?,
                expression_memory: self.bytes(
                    "max.expression_memory",
                    usual.expression_memory,
                    highest.expression_memory,
                )?,
                tasks: self.count("max.tasks", usual.tasks, 1..=highest.tasks)?,
                actions: self.count("max.actions", usual.actions, 1..=highest.actions)?,
            },
            long_expressions: self.count("max.long_expressions", cores.min(4), 1..=1000)?,
            instance: self.bytes("max.instance", 256 << 20, LARGEST)?,
            history: self.bytes("max.history", 64 << 20, highest.expression_memory)?,
            inbox: self.count("max.inbox", penstock_store::MAX_INBOX, 1..=MAX_COUNT)?,
            http_reply: self.bytes("max.http_reply", 64 << 20, LARGEST)?,
            process_output: self.bytes("max.process_output", 64 << 20, LARGEST)?,
            buffers: self.bytes("max.buffers", 256 << 20, highest.expression_memory)?,
            request: self.bytes("max.request", 64 << 20, LARGEST)?,
            request_time: self.duration("max.request_time", "1m", 10)?,
            connections: self.count("max.connections", 10_000, 1..=MAX_COUNT)?,
            connection_idle: self.duration("max.connection_idle", "2m", 10)?,
        })
    }

    fn bytes(&mut self, name: &str, default: usize, most: usize) -> Result<usize, Error> {
        self.read(name, &format_size(default).replace(' ', ""), |text| match size(text)? {
            bytes if bytes < SMALLEST => Err(format!("it must be at least {}", format_size(SMALLEST))),
            bytes if bytes > most => Err(format!("it must be at most {}", format_size(most))),
            bytes => Ok(bytes),
        })
    }
}
