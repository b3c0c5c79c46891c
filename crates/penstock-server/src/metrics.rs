//! `/metrics`, in Prometheus's text format. It is answered from memory.
//!
//! Labels are levels, and the names of limits, pools, flows and tasks. The engine bounds the last two, so the number of
//! series is bounded. A confined caller gets only what concerns its namespaces.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use penstock::insight::{Done, Histogram, Reading, Sample, Usage};
use penstock::telemetry::{FlowCounts, FlowMetrics};
use penstock::{Pool, Priority};
use prometheus::TextEncoder;
use prometheus::proto::MetricType::{self, COUNTER, GAUGE, HISTOGRAM};
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily};

use crate::App;
use crate::problem::Result;
use crate::wire::Problem;

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn family(&mut self, kind: MetricType, name: &str, help: &str, series: impl IntoIterator<Item = Metric>) {
        let mut family = MetricFamily::default();
        family.set_field_type(kind);
        family.set_name(format!("penstock_{name}"));
        family.set_help(help.to_owned());
        family.set_metric(series.into_iter().collect());
        // The encoder refuses a family with no series.
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

fn counter(value: u64) -> Metric {
    let (mut metric, mut counter) = (Metric::default(), proto::Counter::default());
    counter.set_value(value as f64);
    metric.set_counter(counter);
    metric
}

fn gauge(value: f64) -> Metric {
    let mut gauge = proto::Gauge::default();
    gauge.set_value(value);
    Metric::from_gauge(gauge)
}

fn histogram(measured: Histogram) -> Metric {
    let (mut metric, mut histogram) = (Metric::default(), proto::Histogram::default());
    let buckets = Histogram::BOUNDS.into_iter().enumerate().map(|(index, bound)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(bound);
        bucket.set_cumulative_count(measured.counts[..=index].iter().sum());
        bucket
    });
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(measured.counts.iter().sum());
    histogram.set_sample_sum(measured.seconds);
    metric.set_histogram(histogram);
    metric
}

fn labelled(name: &str, value: &str, mut metric: Metric) -> Metric {
    let mut label = LabelPair::default();
    label.set_name(name.to_owned());
    label.set_value(value.to_owned());
    let labels = metric.take_label().into_iter().chain([label]).collect();
    metric.set_label(labels);
    metric
}

fn by_level(series: [Metric; 3]) -> impl Iterator<Item = Metric> {
    Priority::ALL.into_iter().zip(series).map(|(level, metric)| labelled("priority", level.as_str(), metric))
}

fn of_host(page: &mut Page, usage: &Usage) {
    let Usage { metrics, counts, .. } = usage;
    let mut done = |name, help, count: fn(Done) -> u64| {
        page.family(COUNTER, name, help, by_level(metrics.done.map(count).map(counter)))
    };
    done("instances_started_total", "Instances that got their first worker on this host.", |it| it.started);
    done("instances_completed_total", "Instances that completed on this host.", |it| it.completed);
    done("instances_faulted_total", "Instances that faulted on this host.", |it| it.faulted);
    done("preemptions_total", "Instances that this host paused for more urgent work.", |it| it.preemptions);
    if penstock::actor::namespaces().is_some() {
        return;
    }
    let delays = by_level(metrics.start_delays.map(histogram));
    page.family(HISTOGRAM, "start_delay_seconds", "From a start to its first worker on this host.", delays);
    page.family(HISTOGRAM, "commit_seconds", "How long this host's commits took.", [histogram(metrics.commits)]);
    page.family(COUNTER, "checkpoints_total", "Snapshots that this host wrote.", [counter(counts.saves)]);
    page.family(COUNTER, "loads_total", "Instances that this host read from the store.", [counter(counts.loads)]);
    for (name, help, value) in [
        ("workers", "This host's workers.", usage.workers),
        ("workers_busy", "Those that are in use.", usage.busy),
        ("background_workers", "This host's workers that take from the queue.", usage.background_workers),
        ("background_workers_busy", "Those that are in use.", usage.background_busy),
        ("instances_loaded", "Instances in this host's memory.", usage.loaded),
    ] {
        page.family(GAUGE, name, help, [gauge(value as f64)]);
    }
}

fn of_flows(page: &mut Page, FlowMetrics { flows, failures }: &FlowMetrics) {
    let mut by_flow = |kind, name, help, metric: fn(&FlowCounts) -> Metric| {
        page.family(kind, name, help, flows.iter().map(|(flow, counts)| labelled("flow", flow, metric(counts))))
    };
    by_flow(COUNTER, "flow_started_total", "Instances that got their first worker.", |it| counter(it.total().started));
    by_flow(COUNTER, "flow_completed_total", "Instances that completed.", |it| counter(it.total().completed));
    by_flow(COUNTER, "flow_faulted_total", "Instances that faulted.", |it| counter(it.total().faulted));
    by_flow(COUNTER, "flow_cancelled_total", "Instances that were cancelled.", |it| counter(it.cancelled));
    by_flow(HISTOGRAM, "flow_duration_seconds", "From a start to its completion.", |it| histogram(it.durations));
    let by_task =
        failures.iter().map(|((flow, task), count)| labelled("task", task, labelled("flow", flow, counter(*count))));
    page.family(COUNTER, "task_failures_total", "Errors that arose at a task, caught or not.", by_task);
}

fn of_store(page: &mut Page, Sample { point, limits, pools }: &Sample) {
    let mut levels =
        |name, help, it: fn(Reading) -> f64| page.family(GAUGE, name, help, by_level(point.levels.map(it).map(gauge)));
    levels("instances_queued", "Instances that wait for a worker, on all hosts.", |it| it.queued as f64);
    levels("instances_running", "Instances that hold a worker, on all hosts.", |it| it.running as f64);
    levels("oldest_wait_seconds", "The longest wait at the head of the queue.", |it| it.oldest_wait.as_secs_f64());
    let held = limits.iter().map(|it| labelled("limit", &it.name, gauge(it.line.held as f64)));
    page.family(GAUGE, "limit_held", "Permits in use, on all hosts.", held);
    let waiting =
        limits.iter().map(|it| labelled("limit", &it.name, gauge(it.line.waiting.iter().sum::<u64>() as f64)));
    page.family(GAUGE, "limit_waiting", "Permits that are waited for, on all hosts.", waiting);
    let mut by_pool = |name, help, count: fn(&Pool) -> u64| {
        page.family(GAUGE, name, help, pools.iter().map(|it| labelled("pool", &it.name, gauge(count(it) as f64))))
    };
    by_pool("pool_runners", "Runners whose leases stand.", |it| it.runners as u64);
    by_pool("pool_slots", "The slots of those runners.", |it| it.slots as u64);
    by_pool("pool_running", "Attempts that runners have.", |it| it.running as u64);
    by_pool("pool_waiting", "Calls that wait for a runner.", |it| it.waiting.iter().sum());
    by_pool("pool_unserved", "Calls that wait for a function that no runner offers.", |it| it.unserved.values().sum());
    let at = [gauge(point.at.as_micros() as f64 / 1e6)];
    page.family(GAUGE, "sample_timestamp_seconds", "When this host last sampled the store.", at);
}

/// Gives metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", operation_id = "get_metrics", tag = "status",
    responses((status = 200, description = "In the text format.", body = String), Problem))]
pub(crate) async fn metrics(State(app): State<App>) -> Result<impl IntoResponse> {
    let view = app.views.current();
    let (monitor, mut page) = (view.monitor().await, Page::default());
    let is_ready = u8::from(app.engine.readiness().is_ok());
    page.family(GAUGE, "ready", "1 while this host holds its lease and is not draining.", [gauge(is_ready.into())]);
    of_host(&mut page, &monitor.usage());
    of_flows(&mut page, &app.engine.insight().flow_metrics());
    if let Some(sample) = monitor.latest() {
        of_store(&mut page, &sample);
    }
    let text = TextEncoder.encode_to_string(&page.0);
    let text = text.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
