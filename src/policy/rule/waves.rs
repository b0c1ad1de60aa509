//! The waves in which a policy's changes are rolled out, and which namespaces each takes.

use std::{fmt, time::Duration};

use serde::Serialize;
use serde_json::Value;

use crate::{api::resource::Text, expr::cel::Program, policy::matching::selector::Selector};

#[derive(Debug)]
pub struct Waves {
    /// After them comes a last wave, of all that is left.
    pub listed: Vec<Wave>,
    pub check: Option<WaveCheck>,
    pub undoes_on_halt: bool,
    /// The parts of the policy that decide what it writes, as a policy that compiles.
    pub document: Value,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Wave {
    pub selector: Selector,
    pub size: WaveSize,
    pub pause: WavePause,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum WaveSize {
    All,
    Count(usize),
    /// Of all the namespaces that the roll-out concerns, rounded up.
    Percent(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WavePause {
    Wait(Duration),
    Approval,
}

/// What must come to hold of each downstream in a wave.
#[derive(Debug)]
pub struct WaveCheck {
    pub program: Program,
    pub deadline: Duration,
}

/// A namespace that a wave could take, with its labels.
pub type Waiting<'a> = (&'a Text, &'a [(Text, Text)]);

impl Waves {
    /// The last one counts too.
    pub fn count(&self) -> usize {
        self.listed.len() + 1
    }
}

impl Wave {
    /// Takes the first that fit. `total` counts the namespaces of all waves, and `taken` those that this one has already.
    pub fn choose<'a>(&self, waiting: impl Iterator<Item = Waiting<'a>>, total: usize, taken: usize) -> Vec<&'a Text> {
        let room = match self.size {
            WaveSize::All => usize::MAX,
            WaveSize::Count(count) => count,
            WaveSize::Percent(percent) => total.saturating_mul(percent).div_ceil(100),
        };
        let fits =
            |(_, labels): &Waiting<'_>| self.selector.matches(labels.iter().map(|(key, value)| (&**key, &**value)));
        waiting.filter(fits).take(room.saturating_sub(taken)).map(|(name, _)| name).collect()
    }
}

impl fmt::Display for WavePause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wait(time) => write!(f, "a wait of {} seconds", time.as_secs()),
            Self::Approval => f.write_str("approval"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wave_takes_the_first_namespaces_that_fit() {
        let names = ["a", "b", "c", "d"].map(Text::from);
        let dev = [(Text::from("env"), Text::from("dev"))];
        let waiting = || names.iter().map(|name| (name, if ["b", "d"].contains(&&**name) { &dev[..] } else { &[] }));
        let cases = [
            ("", WaveSize::Count(3), 0, "abc"),
            ("", WaveSize::Count(3), 2, "a"),
            ("", WaveSize::Percent(1), 0, "a"),
            ("", WaveSize::Percent(25), 0, "abc"),
            ("env=dev", WaveSize::All, 0, "bd"),
            ("env=dev", WaveSize::Count(1), 0, "b"),
            ("env=prod", WaveSize::All, 0, ""),
        ];
        for (selector, size, taken, expected) in cases {
            let wave = Wave { selector: Selector::parse(selector).unwrap(), size, pause: WavePause::Approval };
            let chosen: String = wave.choose(waiting(), 10, taken).into_iter().map(|name| &**name).collect();
            assert_eq!(chosen, expected, "{wave:?}");
        }
    }
}
