//! The fixed words that the store holds. A released one is never renamed or removed, as records have it.

use std::{fmt, str::FromStr};

use mcp_ferrule::{Error, excerpt};
use rusqlite::types::Value;

use crate::rows::damaged;

macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$meaning:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$meaning])* $variant,)*
        }

        impl $name {
            /// Every word.
            pub const WORDS: &[&str] = &[$($word),*];

            /// As it is stored and shown.
            pub fn as_str(self) -> &'static str {
                Self::WORDS[self as usize]
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(word: &str) -> Result<Self, Error> {
                match word {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(damaged(format!("{:?}", excerpt(word)), concat!("a known ", stringify!($name)))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl From<$name> for Value {
            fn from(word: $name) -> Value {
                Value::Text(word.as_str().to_owned())
            }
        }
    };
}

words! {
    /// Why a call ran, or why not.
    Decision {
        /// It ended before the guard had decided.
        #[default]
        Undecided = "undecided",
        /// It only reads.
        ReadOnly = "read-only",
        /// The settings let it run.
        Allowed = "allowed",
        /// A person has let such calls run.
        StandingRule = "standing rule",
        /// A person has let this call run.
        Approved = "approved",
        /// It is a later round of a call that was let through.
        Continued = "continued",
        /// It is what a task came to.
        TaskResult = "task result",
        /// The guard is off.
        Unguarded = "unguarded",
        /// A person made it.
        ByHand = "by hand",
        /// A person was asked about it.
        Asked = "asked",
        /// It waits for a person.
        Held = "held",
        /// A person has said no.
        Declined = "declined",
        /// The settings forbid it.
        Denied = "denied",
        /// No access rule gives it to its caller.
        NoAccess = "no access",
        /// Its caller has made too many.
        RateLimit = "rate limit",
        /// Its tool's definition waits for review.
        DefinitionChanged = "definition changed",
        /// It could carry private data out, and is of a kind that nobody can be asked about.
        CouldLeak = "could leak",
        /// Its caller has too many calls that wait for consent, or too many tasks.
        TooManyWaiting = "too many waiting",
        /// Its approval was used before.
        ApprovalSpent = "approval spent",
        /// It is a later round, and what let the first one run holds no longer.
        NeedsConsentNow = "needs consent now",
        /// Its `requestState` was forged or moved.
        InvalidState = "invalid state",
        /// It names nothing that exists.
        UnknownTool = "unknown tool",
        /// It is no valid request.
        Malformed = "malformed",
        /// Its server is down.
        ServerUnavailable = "server unavailable",
    }
}

words! {
    /// How a call ended.
    Outcome {
        /// It is running, or died with the process.
        #[default]
        Started = "started",
        /// It gave a result.
        Ok = "ok",
        /// The tool said that it failed.
        Failed = "failed",
        /// It gave a protocol error.
        Error = "error",
        /// It did not run.
        Refused = "refused",
        /// The client gave it up.
        Cancelled = "cancelled",
        /// It came back with questions.
        Asked = "asked",
        /// It goes on as a task.
        Task = "task",
    }
}

words! {
    /// Where an [`Approval`](crate::Approval) stands. Using one deletes it.
    ApprovalState {
        /// The client was asked.
        #[default]
        Asked = "asked",
        /// The call waits for `ferrule approve`.
        Held = "held",
        /// The same call may run once.
        Approved = "approved",
        /// A person has said no, and the same call is to be told so.
        TurnedDown = "turned down",
        /// The call has been told no. It can be asked about again, but no rule lets it run.
        Declined = "declined",
        /// The call has begun and come back with questions. Its next round may run once.
        Begun = "begun",
    }
}
