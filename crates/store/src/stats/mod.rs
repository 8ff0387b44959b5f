//! Success, latency and tokens, worked out exactly from the record.

mod samples;

use std::collections::BTreeMap;

use foldhash::HashMap;
use mcp_ferrule::Error;
use serde::Serialize;

use self::samples::{Block, Sample, Verdict};
use crate::Store;

/// Below this rate of success, figures are flagged.
const LOW_SUCCESS: f64 = 0.9;
const COMMONEST_ERRORS: usize = 3;
const BATCH: usize = 512;

/// The figures of some records, in all and split in several ways. The lists have the busiest first.
#[derive(Debug, Serialize)]
pub struct Stats {
    /// Of all.
    pub total: Figures,
    /// For each tool.
    pub tools: Vec<Figures>,
    /// For each caller.
    pub callers: Vec<Figures>,
    /// For each tool and caller.
    pub pairs: Vec<Figures>,
    /// For each span of time that had calls, oldest first; empty unless a step is given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Figures>,
}

/// The figures of one group of calls.
#[derive(Debug, Default, Serialize)]
pub struct Figures {
    /// The tool, if they are those of one. Resources and prompts go by their method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The caller, if they are those of one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The start of their span of time, in the timeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_ms: Option<i64>,
    /// The sum of the next four.
    pub calls: u64,
    /// Calls that gave a result.
    pub succeeded: u64,
    /// Calls that gave an error, or named no tool, or found its server down.
    pub failed: u64,
    /// Calls that the guard or a person stopped.
    pub refused: u64,
    /// Calls that were given up.
    pub cancelled: u64,
    /// Of those that succeeded or failed.
    pub success_rate: Option<f64>,
    /// Whether that is under 90%.
    pub flagged: bool,
    /// The commonest errors.
    pub errors: Vec<ErrorCount>,
    /// The median time of the calls that ran.
    pub p50_ms: Option<f64>,
    /// Their 95th percentile, by nearest rank.
    pub p95_ms: Option<f64>,
    /// A caller's calls that are in no conversation count as one.
    pub conversations: u64,
    /// Of the arguments, and of the results after trimming.
    pub tokens: u64,
    /// Those by conversation.
    pub tokens_per_conversation: u64,
    /// What trimming and tool search kept out of the model's context.
    pub tokens_saved: u64,
}

/// How often a call failed in one way.
#[derive(Debug, Serialize)]
pub struct ErrorCount {
    /// The start of its text.
    pub message: String,
    /// How many calls failed with it.
    pub count: u64,
}

/// A group as it is being counted. Texts are their places among all.
#[derive(Default)]
struct Tally {
    sums: Figures,
    errors: HashMap<u32, u64>,
    durations_us: Vec<u64>,
    /// With repeats.
    conversations: Vec<u32>,
}

impl Tally {
    fn count(&mut self, sample: &Sample) {
        match sample.verdict {
            Verdict::Success => self.sums.succeeded += 1,
            Verdict::Failure(error) => *self.errors.entry(error).or_default() += 1,
            Verdict::Refused => self.sums.refused += 1,
            Verdict::Cancelled => self.sums.cancelled += 1,
            Verdict::Interim => {}
        }
        self.sums.tokens += sample.tokens;
        self.sums.tokens_saved += sample.saved;
        self.durations_us.extend(sample.duration_us);
        self.conversations.extend(Some(sample.conversation).filter(|it| self.conversations.last() != Some(it)));
    }

    fn absorb(&mut self, other: &Tally) {
        self.sums.succeeded += other.sums.succeeded;
        self.sums.refused += other.sums.refused;
        self.sums.cancelled += other.sums.cancelled;
        self.sums.tokens += other.sums.tokens;
        self.sums.tokens_saved += other.sums.tokens_saved;
        other.errors.iter().for_each(|(error, count)| *self.errors.entry(*error).or_default() += count);
        self.durations_us.extend(&other.durations_us);
        self.conversations.extend(&other.conversations);
    }

    fn finish(mut self, texts: &[String]) -> Figures {
        let mut percentile = |percent: usize| {
            let rank = (self.durations_us.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(*self.durations_us.select_nth_unstable(rank).1 as f64 / 1000.0)
        };
        let (p50_ms, p95_ms) = (percentile(50), percentile(95));
        let mut errors: Vec<_> = self.errors.iter().map(|(error, count)| (*count, &texts[*error as usize])).collect();
        errors.sort_unstable_by_key(|(count, message)| (std::cmp::Reverse(*count), *message));
        let (sums, failed) = (self.sums, self.errors.values().sum::<u64>());
        let success_rate =
            (sums.succeeded + failed > 0).then(|| sums.succeeded as f64 / (sums.succeeded + failed) as f64);
        let commonest = errors.into_iter().take(COMMONEST_ERRORS);
        let conversations = count_distinct(&mut self.conversations);
        Figures {
            calls: sums.succeeded + failed + sums.refused + sums.cancelled,
            failed,
            success_rate,
            flagged: success_rate.is_some_and(|rate| rate < LOW_SUCCESS),
            errors: commonest.map(|(count, message)| ErrorCount { message: message.clone(), count }).collect(),
            p50_ms,
            p95_ms,
            conversations,
            tokens_per_conversation: sums.tokens / conversations.max(1),
            ..sums
        }
    }
}

fn count_distinct(places: &mut [u32]) -> u64 {
    let words = places.iter().max().map_or(0, |last| *last as usize / 64 + 1);
    if words > 8 * places.len() {
        places.sort_unstable();
        return places.chunk_by(u32::eq).count() as u64;
    }
    let mut seen = vec![0_u64; words];
    places.iter().for_each(|place| seen[*place as usize / 64] |= 1 << (place % 64));
    seen.iter().map(|word| u64::from(word.count_ones())).sum()
}

/// All groups as they are being counted.
#[derive(Default)]
struct Tallies {
    places: HashMap<String, u32>,
    tools: HashMap<u32, ToolTallies>,
    spans: BTreeMap<i64, Tally>,
}

/// Samples are counted a batch of one tool at a time. One by one, nearly each would find its tally gone from the cache.
#[derive(Default)]
struct ToolTallies {
    batch: Vec<Sample>,
    by_caller: HashMap<u32, Tally>,
}

impl ToolTallies {
    fn count_batch(&mut self) {
        self.batch.drain(..).for_each(|sample| self.by_caller.entry(sample.caller).or_default().count(&sample));
    }
}

impl Tallies {
    fn add(&mut self, sample: Sample, step_ms: Option<i64>) {
        if let Some(step) = step_ms {
            self.spans.entry(sample.time_ms / step * step).or_default().count(&sample);
        }
        let tool = self.tools.entry(sample.tool).or_default();
        tool.batch.push(sample);
        if tool.batch.len() == BATCH {
            tool.count_batch();
        }
    }

    fn finish(self) -> Stats {
        let mut pairs = Vec::new();
        for (tool, mut tallies) in self.tools {
            tallies.count_batch();
            pairs.extend(tallies.by_caller.into_iter().map(|(caller, tally)| ((tool, caller), tally)));
        }
        let mut texts = vec![String::new(); self.places.len()];
        self.places.into_iter().for_each(|(text, place)| texts[place as usize] = text);
        let (mut total, mut tools, mut callers) = <(Tally, HashMap<_, Tally>, HashMap<_, Tally>)>::default();
        for ((tool, caller), tally) in &pairs {
            total.absorb(tally);
            tools.entry((Some(*tool), None)).or_default().absorb(tally);
            callers.entry((None, Some(*caller))).or_default().absorb(tally);
        }
        let name = |place: Option<u32>| place.map(|place| texts[place as usize].clone());
        let list = |groups: HashMap<(Option<u32>, Option<u32>), Tally>| {
            let named = |((tool, caller), tally): (_, Tally)| Figures {
                tool: name(tool),
                caller: name(caller),
                ..tally.finish(&texts)
            };
            let mut list: Vec<_> = groups.into_iter().map(named).collect();
            list.sort_by(|a, b| (b.calls, &a.tool, &a.caller).cmp(&(a.calls, &b.tool, &b.caller)));
            list
        };
        let pairs = pairs.into_iter().map(|((tool, caller), tally)| ((Some(tool), Some(caller)), tally));
        let spans = self.spans.into_iter().map(|(time, tally)| Figures { time_ms: Some(time), ..tally.finish(&texts) });
        Stats {
            total: total.finish(&texts),
            tools: list(tools),
            callers: list(callers),
            pairs: list(pairs.collect()),
            timeline: spans.collect(),
        }
    }
}

impl Store {
    /// The figures of the calls since `since_ms`, of one caller or of all. With `step_ms` they have a timeline.
    pub async fn stats(&self, since_ms: i64, caller: Option<&str>, step_ms: Option<i64>) -> Result<Stats, Error> {
        let mut all = Tallies::default();
        let take = |Block { texts, samples }| {
            let wanted = caller.map(|name| texts.iter().position(|text: &String| text == name));
            let mut place = |text| {
                let next = all.places.len() as u32;
                *all.places.entry(text).or_insert(next)
            };
            let places: Vec<_> = texts.into_iter().map(&mut place).collect();
            let is_wanted =
                |it: &Sample| it.time_ms >= since_ms && wanted.is_none_or(|own| own == Some(it.caller as usize));
            samples.into_iter().filter(is_wanted).for_each(|sample| all.add(sample.placed(&places), step_ms));
        };
        self.each_block(since_ms, take).await?;
        tokio::task::spawn_blocking(|| all.finish()).await.map_err(|why| Error::internal(why.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dense_and_sparse_places_are_counted_alike() {
        assert_eq!([&mut [][..], &mut [0, 63, 64, 0, 64], &mut [9, 1 << 30, 9]].map(count_distinct), [0, 3, 2]);
    }
}
