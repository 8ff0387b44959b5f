//! Works out whose call a handshake server's question belongs to. On stdio the question does not say.
//!
//! A question goes to a party only when no other party's call can have caused it. Calls that may ask therefore
//! take turns between parties, and a question that is ambiguous all the same waits for the other calls to end.
//! This is plain data: time is passed in.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

/// How long a cancelled call keeps others from their turn. It stays a suspect for longer: servers may ignore us.
const CANCELLED_GRACE: Duration = Duration::from_secs(2);
const MAX_CANCELLED: usize = 1024;
/// The call and the party of the seat that stands for cancelled calls past the limit.
const ANYONE: u64 = u64::MAX;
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
    cancelled: Option<Cancelled>,
}

#[derive(Clone, Copy)]
struct Cancelled {
    blocks_until: Instant,
    suspect_until: Instant,
    /// Otherwise it can only log.
    may_ask: bool,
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
            let now = now();
            let is_in_the_way =
                |seat: &Seat| seat.cancelled.map_or(seat.takes_turns, |it| it.may_ask && now < it.blocks_until);
            if self.seats.values().any(|seat| seat.entrant.party != entrant.party && is_in_the_way(seat)) {
                return false;
            }
        }
        self.visit(entrant.party);
        self.seats.insert(call, Seat { entrant, takes_turns, has_asked: false, cancelled: None });
        true
    }

    pub fn visit(&mut self, party: u64) {
        let (first, had_other) = self.visitors.unwrap_or((party, false));
        self.visitors = Some((first, had_other || first != party));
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

    /// We have given `call` up, but the server may go on with it until it replies, or for `time`.
    pub fn cancel(&mut self, call: u64, party: u64, now: Instant, time: Duration) {
        self.forget_cancelled(now);
        let (mut call, mut party, mut may_ask) = (call, party, self.seats.remove(&call).is_some());
        if self.seats.values().filter(|seat| seat.cancelled.is_some()).count() >= MAX_CANCELLED {
            (call, party, may_ask) = (ANYONE, if may_ask && self.is_private() { party } else { ANYONE }, true);
        }
        let suspect_until = now + time.clamp(CANCELLED_GRACE, Duration::from_secs(u32::MAX.into()));
        let cancelled = Some(Cancelled { blocks_until: now + CANCELLED_GRACE, suspect_until, may_ask });
        let entrant = Entrant { party, subject: 0, can_answer: false };
        self.seats.insert(call, Seat { entrant, takes_turns: false, has_asked: false, cancelled });
    }

    /// Whether the server may be working for anyone but `party`.
    pub fn has_other_than(&mut self, party: u64, now: Instant) -> bool {
        self.forget_cancelled(now);
        self.seats.values().any(|seat| seat.entrant.party != party)
    }

    pub fn is_seated(&self, call: u64) -> bool {
        self.seats.contains_key(&call)
    }

    /// Whether a question is held until `call` ends.
    pub fn is_suspect(&self, call: u64) -> bool {
        self.held.iter().any(|held| held.suspects.iter().any(|(suspect, _)| *suspect == call))
    }

    /// A question has come. `None` if it is held.
    pub fn question(&mut self, question: Q, now: Instant) -> Option<Verdict<Q>> {
        self.forget_cancelled(now);
        if self.held.len() >= MAX_HELD {
            return Some(Verdict::Refused(question));
        }
        // With one party there is nobody to keep a question from.
        let is_suspect =
            |seat: &Seat| seat.cancelled.is_none_or(|it| it.may_ask && (now < it.blocks_until || !self.is_private()));
        let suspects = self
            .seats
            .iter()
            .filter(|(_, seat)| is_suspect(seat))
            .map(|(call, seat)| (*call, seat.entrant.party))
            .collect();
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
            .filter(|(_, seat)| seat.cancelled.is_none())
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
        self.seats.retain(|_, seat| seat.cancelled.is_none_or(|it| now < it.suspect_until));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIME: Duration = Duration::from_secs(600);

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
        floor.cancel(1, 10, Instant::now(), TIME);
        assert_eq!(floor.question("secret?", Instant::now()), None);
        assert_eq!(floor.finish(2, true), [Verdict::Refused("secret?")]);
    }

    #[test]
    fn a_cancelled_call_soon_gives_up_its_turn_but_stays_a_suspect() {
        let (mut floor, start) = (Floor::default(), Instant::now());
        let (other, later) = (Entrant { party: 20, subject: 7, can_answer: true }, start + TIME / 2);
        assert!(seat(&mut floor, 1, 10, 7, false));
        floor.cancel(1, 10, start, TIME);
        assert!(!floor.enter(2, other, false, || start) && floor.enter(2, other, false, || later));
        assert_eq!(floor.question("whose?", later), None);
        assert!(floor.has_other_than(20, later), "logs are kept back too");
        assert_eq!(floor.finish(1, true), [Verdict::For(2, "whose?")]);

        floor.cancel(3, 10, start, TIME);
        assert!(floor.has_other_than(20, later), "a call that cannot ask can still log");
        assert_eq!(floor.question("mine?", later), Some(Verdict::For(2, "mine?")));
        assert!(!floor.has_other_than(20, start + TIME));
    }

    #[test]
    fn cancelled_calls_are_bounded_and_still_suspected() {
        let (mut floor, now) = (Floor::<&str>::default(), Instant::now());
        (1..2000).for_each(|call| floor.cancel(call, if call < 1999 { 10 } else { 20 }, now, TIME));
        assert_eq!(floor.seats.len(), MAX_CANCELLED + 1);
        assert!(floor.has_other_than(10, now));
    }
}
