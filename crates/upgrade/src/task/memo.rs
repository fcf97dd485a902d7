//! What a Check Pod carries about itself and the checks before it.

use std::fmt;

/// The first word. A check without it has rehearsed nothing.
const VERSION: &str = "2";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Memo {
    pub boot_id: String,
    /// The node's attempt, whose transaction it checks.
    pub attempt: u32,
    /// How many checks were lost for a cause that may last.
    pub losses: u32,
    /// How many in a row have met a passing error, or a veto.
    pub waits: u32,
    /// How many bytes of the payload had arrived when it was made.
    pub received: u64,
    /// Whether it takes the files from a backup on the host, and has no payload.
    pub from_backup: bool,
    /// Whether it leaves the version alone, and has no payload either.
    pub keeps_version: bool,
    /// What its payload was pulled by. A runtime may report another digest for the image.
    pub digest: String,
}

impl Memo {
    /// `None` for one of release 0.1.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        words.next().filter(|version| *version == VERSION)?;
        let mut memo = Self { boot_id: words.next()?.to_owned(), attempt: 1, ..Self::default() };
        for word in words {
            match word.split_once('=') {
                Some(("attempt", number)) => memo.attempt = number.parse().ok()?,
                Some(("losses", number)) => memo.losses = number.parse().ok()?,
                Some(("waits", number)) => memo.waits = number.parse().ok()?,
                Some(("received", number)) => memo.received = number.parse().ok()?,
                Some(("backup", value)) => memo.from_backup = value.parse().ok()?,
                Some(("keeps", value)) => memo.keeps_version = value.parse().ok()?,
                _ => word.clone_into(&mut memo.digest),
            }
        }
        Some(memo)
    }
}

impl fmt::Display for Memo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { boot_id, attempt, losses, waits, received, from_backup, keeps_version, digest } =
            self;
        write!(f, "{VERSION} {boot_id} attempt={attempt} losses={losses} waits={waits} ")?;
        write!(f, "received={received} backup={from_backup} keeps={keeps_version} {digest}")
    }
}
