//! An instance's place in a trace. It follows from what the store has, so every host works out the same one.

use std::sync::Arc;

use penstock_flow::machine::span_id;
use penstock_store::Micros;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::span::{Exporter, Span};
use crate::net::trace::headers;

pub(crate) struct Trace {
    exporter: Arc<dyn Exporter>,
    instance: Uuid,
    id: u128,
    state: Option<Arc<str>>,
    /// The instance's own span. It has a new one each time that it goes on after a fault.
    pub span: u64,
    pub parent: Option<u64>,
    pub is_sampled: bool,
}

/// That of one handing out of an attempt. The hash keeps the secret of the attempt's token from collectors.
pub(crate) fn attempt_span(secret: Uuid) -> u64 {
    span_id(Sha256::new_with_prefix(secret))
}

/// The trace, the span, and whether that is sampled.
fn parse(traceparent: &str) -> Option<(u128, (u64, bool))> {
    let mut fields = traceparent.split('-').skip(1).map(|field| u128::from_str_radix(field, 16).ok());
    Some((fields.next()??, (fields.next()??.try_into().ok()?, fields.next()?? & 1 == 1)))
}

impl Trace {
    pub(super) fn new(
        exporter: Arc<dyn Exporter>,
        instance: Uuid,
        context: Option<&str>,
        retried_at: Option<Micros>,
    ) -> Self {
        let (given, state) = context.map(headers).unzip();
        let (id, caller) = given.and_then(parse).unzip();
        let hash = || Sha256::new_with_prefix(instance);
        // An instance's id is not random enough for a sampler that goes by a trace's id.
        let id = id.unwrap_or_else(|| {
            let digest = hash().chain_update("trace").finalize();
            u128::from_be_bytes(std::array::from_fn(|at| digest[at])).max(1)
        });
        let (first, later) = (span_id(hash()), retried_at.map(|at| span_id(hash().chain_update(at.to_le_bytes()))));
        Self {
            instance,
            id,
            state: state.flatten().map(Into::into),
            span: later.unwrap_or(first),
            parent: later.map(|_| first).or(caller.map(|(span, _)| span)),
            is_sampled: exporter.samples(id, caller),
            exporter,
        }
    }

    /// As [`crate::net::trace::context`], for what a span calls or starts. With no span, it is the instance's.
    pub fn context(&self, span: Option<u64>) -> String {
        let parent = format!("00-{:032x}-{:016x}-0{}", self.id, span.unwrap_or(self.span), u8::from(self.is_sampled));
        self.state.iter().fold(parent, |parent, state| format!("{parent} {state}"))
    }

    pub fn export(&self, span: Span) {
        let span = span.with("penstock.instance.id", self.instance.to_string());
        self.exporter.export(Span { trace_id: self.id, trace_state: self.state.clone(), ..span });
    }
}
