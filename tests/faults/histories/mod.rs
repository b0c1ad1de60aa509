//! Seeded random histories, run through faults and compared with a model. `docs/faults.md` describes them.

mod checks;
mod dice;
mod generator;
mod history;
mod model;
mod runner;
mod stage;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use crate::fixtures::*;

/// As many as there are faults of calls, so that each comes first in one history.
const DEFAULT_SEEDS: Range<u64> = 0..5;
const SEEDS_PER_PLANE: usize = 3;
const MOST_PLANES: usize = 4;
const PROXY_FAULTS: [&str; 9] = [
    "Throttle",
    "ServerError",
    "Conflict",
    "LostReply",
    "SlowList",
    "WatchLag",
    "WatchStall",
    "WatchClose",
    "WatchExpiry",
];

#[derive(Default)]
struct Tally {
    failed_seeds: Vec<u64>,
    fired: BTreeMap<String, usize>,
}

#[test]
fn random_histories_end_as_the_model_says() {
    let seeds = env::var("OFFSHOOT_SEEDS").map_or(DEFAULT_SEEDS.collect(), |text| parse_seeds(&text));
    assert!(!seeds.is_empty(), "OFFSHOOT_SEEDS names no seed");
    let planes = match env::var("OFFSHOOT_PLANES") {
        Ok(text) => text.parse().expect("OFFSHOOT_PLANES is a number"),
        Err(_) => seeds.len().div_ceil(SEEDS_PER_PLANE).min(MOST_PLANES),
    };
    let (waiting, tally) = (Mutex::new(seeds.iter().copied()), Mutex::default());

    thread::scope(|scope| {
        for _ in 0..planes.max(1) {
            scope.spawn(|| run_on_one_plane(|| waiting.lock().next(), &tally));
        }
    });

    let Tally { failed_seeds, fired } = tally.into_inner();
    println!("{} of {} histories passed; fired: {fired:?}", seeds.len() - failed_seeds.len(), seeds.len());
    assert!(failed_seeds.is_empty(), "these seeds failed; name them in OFFSHOOT_SEEDS to repeat: {failed_seeds:?}");
    if DEFAULT_SEEDS.into_iter().all(|seed| seeds.contains(&seed)) {
        for fault in PROXY_FAULTS {
            assert!(fired.contains_key(fault), "{fault} never fired");
        }
    }
}

fn run_on_one_plane(next_seed: impl Fn() -> Option<u64>, tally: &Mutex<Tally>) {
    let mut reusable = None;
    while let Some(seed) = next_seed() {
        let mut cluster = reusable.take().unwrap_or_else(installed);
        let started = Instant::now();
        match runner::run(&mut cluster, seed) {
            Ok(fired) => {
                println!("seed {seed} passed in {:.1?}; {} faults fired", started.elapsed(), fired.len());
                fired.into_iter().for_each(|fault| *tally.lock().fired.entry(fault).or_default() += 1);
                reusable = Some(cluster);
            }
            Err(report) => {
                println!("{report}");
                tally.lock().failed_seeds.push(seed);
            }
        }
    }
}

/// Reads `7`, `0..200`, or several of those with commas between them.
fn parse_seeds(text: &str) -> Vec<u64> {
    let number = |text: &str| text.trim().parse::<u64>().expect("OFFSHOOT_SEEDS looks like 7,12,100..200");
    let ranges = text.split(',').map(|part| match part.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(part)..number(part) + 1,
    });
    // A seed's names can be used only once on a plane.
    let mut seeds: Vec<_> = ranges.flatten().collect();
    seeds.sort_unstable();
    seeds.dedup();
    seeds
}
