//! `/metrics`, in Prometheus's text format. It is answered from memory.
//!
//! The only labels are a level and the name of a limit, so the number of series is bounded and no value needs escaping.

use std::fmt::Display;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use penstock::Priority;
use penstock::internal::{self, Done, Histogram, Reading, Sample, Usage};

use crate::App;
use crate::wire::Problem;

#[derive(Default)]
struct Page(String);

impl Page {
    /// Each series is a suffix with its labels, and a value.
    fn family<T: Display>(
        &mut self,
        kind: &str,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (String, T)>,
    ) {
        self.0 += &format!("# HELP penstock_{name} {help}\n# TYPE penstock_{name} {kind}\n");
        self.0.extend(series.into_iter().map(|(labels, value)| format!("penstock_{name}{labels} {value}\n")));
    }
}

fn alone<T>(value: T) -> [(String, T); 1] {
    [(String::new(), value)]
}

fn by_level<T>(values: [T; 3]) -> impl Iterator<Item = (String, T)> {
    Priority::ALL.into_iter().map(|level| format!("{{priority=\"{level}\"}}")).zip(values)
}

fn buckets(level: Option<Priority>, histogram: &Histogram) -> Vec<(String, f64)> {
    let label = level.map(|level| format!("priority=\"{level}\""));
    let [first, only] = label.map(|label| [format!("{label},"), format!("{{{label}}}")]).unwrap_or_default();
    let (bounds, mut count) = (Histogram::BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]), 0.0);
    let mut series = Vec::from_iter(bounds.zip(histogram.counts).map(|(bound, within)| {
        count += within as f64;
        (format!("_bucket{{{first}le=\"{bound}\"}}"), count)
    }));
    series.extend([(format!("_sum{only}"), histogram.seconds), (format!("_count{only}"), count)]);
    series
}

fn of_host(page: &mut Page, usage: &Usage) {
    let Usage { metrics, counts, .. } = usage;
    let mut done =
        |name, help, count: fn(Done) -> u64| page.family("counter", name, help, by_level(metrics.done.map(count)));
    done("instances_started_total", "Instances that got their first worker on this host.", |it| it.started);
    done("instances_completed_total", "Instances that completed on this host.", |it| it.completed);
    done("instances_faulted_total", "Instances that faulted on this host.", |it| it.faulted);
    done("preemptions_total", "Instances that this host paused for more urgent work.", |it| it.preemptions);
    let delays = Priority::ALL.into_iter().flat_map(|it| buckets(Some(it), &metrics.start_delays[it as usize]));
    page.family("histogram", "start_delay_seconds", "From a start to its first worker on this host.", delays);
    page.family("histogram", "commit_seconds", "How long this host's commits took.", buckets(None, &metrics.commits));
    page.family("counter", "checkpoints_total", "Snapshots that this host wrote.", alone(counts.saves));
    page.family("counter", "loads_total", "Instances that this host read from the store.", alone(counts.loads));
    for (name, help, value) in [
        ("workers", "This host's workers.", usage.workers),
        ("workers_busy", "Those that are in use.", usage.busy),
        ("background_workers", "This host's workers that take from the queue.", usage.background_workers),
        ("background_workers_busy", "Those that are in use.", usage.background_busy),
        ("instances_loaded", "Instances in this host's memory.", usage.loaded),
    ] {
        page.family("gauge", name, help, alone(value));
    }
}

fn of_store(page: &mut Page, Sample { point, limits }: &Sample) {
    let mut gauge =
        |name, help, it: fn(Reading) -> f64| page.family("gauge", name, help, by_level(point.levels.map(it)));
    gauge("instances_queued", "Instances that wait for a worker, on all hosts.", |it| it.queued as f64);
    gauge("instances_running", "Instances that hold a worker, on all hosts.", |it| it.running as f64);
    gauge("oldest_wait_seconds", "The longest wait at the head of the queue.", |it| it.oldest_wait.as_secs_f64());
    let label = |name: &str| format!("{{limit=\"{name}\"}}");
    let held = limits.iter().map(|it| (label(&it.name), it.held));
    page.family("gauge", "limit_held", "Permits in use, on all hosts.", held);
    let waiting = limits.iter().map(|it| (label(&it.name), it.waiting.iter().sum::<u64>()));
    page.family("gauge", "limit_waiting", "Permits that are waited for, on all hosts.", waiting);
    let at = alone(point.at.as_micros() as f64 / 1e6);
    page.family("gauge", "sample_timestamp_seconds", "When this host last sampled the store.", at);
}

/// Gives metrics for Prometheus.
#[utoipa::path(get, path = "/metrics", operation_id = "get_metrics", tag = "status",
    responses((status = 200, description = "In the text format.", body = String), Problem))]
pub(crate) async fn metrics(State(app): State<App>) -> impl IntoResponse {
    let (monitor, mut page) = (app.monitor(), Page::default());
    let is_ready = u8::from(internal::readiness(&app.engine).is_ok());
    page.family("gauge", "ready", "1 while this host holds its lease and is not draining.", alone(is_ready));
    of_host(&mut page, &monitor.usage());
    monitor.latest().inspect(|sample| of_store(&mut page, sample));
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.0)
}
