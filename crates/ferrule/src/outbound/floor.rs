//! Works out whose call a handshake server's question belongs to. On stdio the question does not say.
//!
//! A question goes to a party only when no other party's call can have caused it. Calls that may ask therefore
//! take turns between parties, and a question that is ambiguous all the same waits for the other calls to end.
//! This is plain data: time is passed in.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

/// How long a cancelled call can still be the cause of a question.
pub const CANCELLED_GRACE: Duration = Duration::from_secs(2);
const MAX_HABITS: usize = 16_384;
const MAX_HELD: usize = 256;

pub struct Floor<Q> {
    seats: HashMap<u64, Seat>,
    /// Whether each tool, prompt or resource has been seen to ask.
    asks: HashMap<u64, bool>,
    held: Vec<Held<Q>>,
    /// The first party, and whether there has been another.
    visitors: Option<(u64, bool)>,
}

#[derive(Clone, Copy)]
pub struct Entrant {
    /// The conversation, or the call itself if it has none.
    pub party: u64,
    /// A hash of what is called.
    pub subject: u64,
    pub can_answer: bool,
}

struct Seat {
    entrant: Entrant,
    takes_turns: bool,
    has_asked: bool,
    cancelled_at: Option<Instant>,
}

struct Held<Q> {
    question: Q,
    /// The calls that were open when it came and have not finished since, with their parties.
    suspects: Vec<(u64, u64)>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict<Q> {
    /// It is for this call, or at least for this call's party.
    For(u64, Q),
    /// No call caused it.
    Unprompted(Q),
    /// Its owner cannot be known.
    Refused(Q),
}

impl<Q> Default for Floor<Q> {
    fn default() -> Self {
        Floor { seats: HashMap::default(), asks: HashMap::default(), held: Vec::new(), visitors: None }
    }
}

impl<Q> Floor<Q> {
    /// Seats a call, unless it must wait for its turn. `is_impatient` lets one that has never been seen to ask
    /// go ahead, so that a slow tool does not stall the rest.
    pub fn enter(&mut self, call: u64, entrant: Entrant, is_impatient: bool, now: impl Fn() -> Instant) -> bool {
        let habit = self.asks.get(&entrant.subject).copied();
        let takes_turns = habit.unwrap_or(entrant.can_answer);
        if takes_turns && !(is_impatient && habit.is_none()) {
            self.forget_cancelled(now());
            let is_in_the_way = |seat: &Seat| seat.takes_turns || seat.cancelled_at.is_some();
            if self.seats.values().any(|seat| seat.entrant.party != entrant.party && is_in_the_way(seat)) {
                return false;
            }
        }
        let (first, had_other) = self.visitors.unwrap_or((entrant.party, false));
        self.visitors = Some((first, had_other || first != entrant.party));
        self.seats.insert(call, Seat { entrant, takes_turns, has_asked: false, cancelled_at: None });
        true
    }

    /// The server has answered `call`. Returns the questions whose owner is now clear.
    pub fn finish(&mut self, call: u64, succeeded: bool) -> Vec<Verdict<Q>> {
        let Some(seat) = self.seats.remove(&call) else { return Vec::new() };
        // A failure shows nothing: the call may have ended before it got to its question.
        if succeeded && seat.entrant.can_answer {
            self.learn(seat.entrant.subject, seat.has_asked);
        }
        self.held.iter_mut().for_each(|held| held.suspects.retain(|(suspect, _)| *suspect != call));
        std::mem::take(&mut self.held).into_iter().filter_map(|held| self.judge(held)).collect()
    }

    /// We have given `call` up, but the server may not know yet.
    pub fn cancel(&mut self, call: u64, now: Instant) {
        self.forget_cancelled(now);
        self.seats.get_mut(&call).into_iter().for_each(|seat| seat.cancelled_at = Some(now));
    }

    /// A question has come. `None` if it is held.
    pub fn question(&mut self, question: Q, now: Instant) -> Option<Verdict<Q>> {
        self.forget_cancelled(now);
        if self.held.len() >= MAX_HELD {
            return Some(Verdict::Refused(question));
        }
        let suspects = self.seats.iter().map(|(call, seat)| (*call, seat.entrant.party)).collect();
        self.judge(Held { question, suspects })
    }

    /// Takes back a held question. Its suspects take turns from now on.
    pub fn withdraw(&mut self, is_it: impl Fn(&Q) -> bool) -> Option<Q> {
        let held = self.held.remove(self.held.iter().position(|held| is_it(&held.question))?);
        let subjects: Vec<_> =
            held.suspects.iter().filter_map(|(call, _)| Some(self.seats.get(call)?.entrant.subject)).collect();
        subjects.into_iter().for_each(|subject| self.learn(subject, true));
        Some(held.question)
    }

    /// Whether there has never been more than one party.
    pub fn is_private(&self) -> bool {
        self.visitors.is_none_or(|(_, had_other)| !had_other)
    }

    fn judge(&mut self, held: Held<Q>) -> Option<Verdict<Q>> {
        let Some(&(_, party)) = held.suspects.first() else {
            // A server may send what it learns in one call to whoever calls next.
            return Some(if self.is_private() {
                Verdict::Unprompted(held.question)
            } else {
                Verdict::Refused(held.question)
            });
        };
        if held.suspects.iter().any(|(_, other)| *other != party) {
            self.held.push(held);
            return None;
        }
        let seats = held.suspects.iter().filter_map(|(call, _)| Some((*call, self.seats.get(call)?)));
        let likeliest = seats
            .filter(|(_, seat)| seat.cancelled_at.is_none())
            .max_by_key(|(call, seat)| (seat.takes_turns, !seat.has_asked, std::cmp::Reverse(*call)));
        let Some((call, subject)) = likeliest.map(|(call, seat)| (call, seat.entrant.subject)) else {
            return Some(Verdict::Refused(held.question));
        };
        self.seats.entry(call).and_modify(|seat| (seat.has_asked, seat.takes_turns) = (true, true));
        self.learn(subject, true);
        Some(Verdict::For(call, held.question))
    }

    fn learn(&mut self, subject: u64, asks: bool) {
        if self.asks.len() >= MAX_HABITS {
            self.asks.clear();
        }
        *self.asks.entry(subject).or_default() |= asks;
    }

    fn forget_cancelled(&mut self, now: Instant) {
        self.seats.retain(|_, seat| seat.cancelled_at.is_none_or(|at| now < at + CANCELLED_GRACE));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(floor: &mut Floor<&str>, call: u64, party: u64, subject: u64, is_impatient: bool) -> bool {
        floor.enter(call, Entrant { party, subject, can_answer: true }, is_impatient, Instant::now)
    }

    #[test]
    fn calls_that_ask_take_turns_between_parties() {
        let mut floor = Floor::default();
        assert!(seat(&mut floor, 1, 10, 7, false));
        assert!(!seat(&mut floor, 2, 20, 7, false));
        assert_eq!(floor.question("name?", Instant::now()), Some(Verdict::For(1, "name?")));
        assert!(!seat(&mut floor, 2, 20, 7, true), "a tool that is known to ask waits however long it takes");
        assert!(seat(&mut floor, 3, 10, 7, false), "the same party needs no turn");
        assert!(floor.finish(1, true).is_empty() && floor.finish(3, true).is_empty());
        assert!(seat(&mut floor, 2, 20, 7, false));
    }

    #[test]
    fn silent_tools_run_side_by_side_and_an_ambiguous_question_waits() {
        let mut floor = Floor::default();
        assert!(seat(&mut floor, 1, 10, 7, false));
        floor.finish(1, true);
        assert!(seat(&mut floor, 2, 10, 7, false) && seat(&mut floor, 3, 20, 7, false));
        assert_eq!(floor.question("sure?", Instant::now()), None);
        assert!(seat(&mut floor, 4, 30, 7, false));
        assert_eq!(floor.finish(2, true), [Verdict::For(3, "sure?")], "a later call is no suspect");
    }

    #[test]
    fn the_question_of_a_cancelled_call_reaches_nobody_else() {
        let mut floor = Floor::default();
        assert!(seat(&mut floor, 1, 10, 7, false) && seat(&mut floor, 2, 20, 8, true));
        floor.cancel(1, Instant::now());
        assert_eq!(floor.question("secret?", Instant::now()), None);
        assert_eq!(floor.finish(2, true), [Verdict::Refused("secret?")]);
    }
}
