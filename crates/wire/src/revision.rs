//! Protocol revisions.

use std::fmt;

/// A revision of the protocol. Later ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Revision {
    /// The first, with HTTP+SSE as its remote transport.
    V2024_11_05,
    /// Brought Streamable HTTP, audio and batches.
    V2025_03_26,
    /// Brought elicitation, structured results and resource links, and dropped batches.
    V2025_06_18,
    /// The last with a handshake.
    V2025_11_25,
    /// Each request stands alone.
    V2026_07_28,
}

impl Revision {
    /// The revision without handshake or session.
    pub const MODERN: Self = Self::V2026_07_28;
    /// The last revision that opens with `initialize`.
    pub const LATEST_HANDSHAKE: Self = Self::V2025_11_25;
    /// Every revision, newest first.
    pub const ALL: [Self; 5] =
        [Self::V2026_07_28, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];

    /// The revision with this date.
    pub fn parse(date: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|revision| revision.as_str() == date)
    }

    /// The date that names the revision on the wire.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// Whether a connection opens with `initialize`.
    pub fn has_handshake(self) -> bool {
        self <= Self::LATEST_HANDSHAKE
    }

    /// Whether several messages may come in one array.
    pub fn has_batches(self) -> bool {
        self == Self::V2025_03_26
    }

    /// Whether an event stream opens with an empty event, whose id lets the client resume it.
    pub fn primes_streams(self) -> bool {
        self == Self::V2025_11_25
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
