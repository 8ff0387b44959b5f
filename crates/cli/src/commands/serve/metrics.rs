//! The figures of `ferrule stats` for the last day, in Prometheus's text format.
//!
//! They come from the record and not from counters, so each replica gives those of all, and a restart loses nothing.

use std::fmt::Write;

use mcp_ferrule::Error;
use mcp_ferrule_store::{Figures, Store, now_ms};
use tokio::sync::Semaphore;

pub(super) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const WINDOW_MS: i64 = 24 * 3600 * 1000;

/// The values of one metric for one group, each with a label of its own if there are several.
type Values = fn(&Figures) -> Vec<(&'static str, Option<f64>)>;

const METRICS: [(&str, &str, Values); 7] = [
    ("calls", "Calls", |it| {
        let counts = [
            (r#",outcome="succeeded""#, it.succeeded),
            (r#",outcome="failed""#, it.failed),
            (r#",outcome="refused""#, it.refused),
            (r#",outcome="cancelled""#, it.cancelled),
        ];
        counts.map(|(label, count)| (label, Some(count as f64))).into()
    }),
    ("success_ratio", "The share of successes among successes and failures", |it| vec![("", it.success_rate)]),
    ("latency_p50_seconds", "The median time of calls", |it| vec![("", it.p50_ms.map(|ms| ms / 1000.0))]),
    ("latency_p95_seconds", "The 95th percentile of the time of calls", |it| {
        vec![("", it.p95_ms.map(|ms| ms / 1000.0))]
    }),
    ("tokens", "Estimated tokens of arguments and whole results", |it| vec![("", Some(it.tokens as f64))]),
    ("tokens_per_conversation", "Estimated tokens by conversation", |it| {
        vec![("", Some(it.tokens_per_conversation as f64))]
    }),
    ("tokens_saved", "Estimated tokens kept out of the model's context", |it| vec![("", Some(it.tokens_saved as f64))]),
];

pub(super) struct Metrics {
    store: Store,
    /// However many ask, they take one core at most.
    turn: Semaphore,
}

fn labels(figures: &Figures) -> String {
    let named = [("tool", &figures.tool), ("caller", &figures.caller)];
    let escaped = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let labels =
        named.into_iter().filter_map(|(name, value)| Some(format!(r#"{name}="{}""#, escaped(value.as_ref()?))));
    labels.collect::<Vec<_>>().join(",")
}

impl Metrics {
    pub fn new(store: Store) -> Self {
        Metrics { store, turn: Semaphore::new(1) }
    }

    /// Those of one caller, or of all.
    pub async fn render(&self, caller: Option<&str>) -> Result<String, Error> {
        let _turn = self.turn.acquire().await;
        let (stats, mut text) = (self.store.stats(now_ms() - WINDOW_MS, caller, None).await?, String::new());
        // Percentiles and ratios cannot be summed in a query, so each way to group has its own metrics.
        for (prefix, groups) in [("", &stats.pairs), ("tool_", &stats.tools), ("caller_", &stats.callers)] {
            for (name, about, values) in METRICS {
                let name = format!("ferrule_{prefix}{name}");
                let _ = writeln!(text, "# HELP {name} {about}, in the last 24 hours.\n# TYPE {name} gauge");
                for (labels, values) in groups.iter().map(|figures| (labels(figures), values(figures))) {
                    for (own, value) in values.into_iter().filter_map(|(own, value)| Some((own, value?))) {
                        let _ = writeln!(text, "{name}{{{labels}{own}}} {value}");
                    }
                }
            }
        }
        Ok(text)
    }
}
