//! Random histories of what users and faults do to a cluster, each judged by an independent model.
//!
//! A history is a list of [`Step`](steps::Step)s. Every step is valid in every state, so a failing history shrinks by
//! leaving steps out.

mod actions;
mod generator;
mod model;
mod oracle;
mod policies;
mod previews;
mod runner;
mod steps;
mod switching;
mod waves;

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    time::Instant,
};

pub use oracle::Oracle;
use parking_lot::Mutex;
use runner::{run, shrink};
use steps::History;

const DEFAULT_SEEDS: Range<u64> = 0..500;
const SEEDS_PER_REGRESSION: u64 = 4;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("OFFSHOOT_SEEDS") else { return DEFAULT_SEEDS };
    let range = text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("OFFSHOOT_SEEDS is a range such as 0..1000")
}

/// The lowest seed whose history fails. Every core takes its share.
fn first_failure(seeds: Range<u64>, fails: impl Fn(u64) -> bool + Sync) -> Option<u64> {
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
            && failed.lock().is_empty()
        {
            if fails(seed) {
                failed.lock().push(seed);
            }
        }
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    failed.into_inner().into_iter().min()
}

#[test]
fn random_histories_hold() {
    let (seeds, began) = (seeds(), Instant::now());
    if let Some(seed) = first_failure(seeds.clone(), |seed| run(&generator::history(seed), false).violation.is_some()) {
        let small = shrink(generator::history(seed));
        let violation = run(&small, false).violation.unwrap_or_default();
        panic!("seed {seed} fails, and so does this part of its history:\n\n{small}\n{violation}\n");
    }
    println!("{} histories hold, in {:.1?}", seeds.end - seeds.start, began.elapsed());
}

#[test]
fn random_switches_from_and_to_kyverno_hold() {
    if let Some(seed) = first_failure(seeds(), |seed| switching::run(seed).is_err()) {
        panic!("seed {seed} fails:\n{}", switching::run(seed).unwrap_err());
    }
}

#[test]
fn a_plan_of_a_random_change_is_what_the_controller_then_does() {
    let compared = AtomicU64::new(0);
    let fails = |seed| previews::run(seed).map(|count| compared.fetch_add(count as u64, Ordering::Relaxed)).is_err();
    if let Some(seed) = first_failure(seeds(), fails) {
        panic!("seed {seed} fails:\n{}", previews::run(seed).unwrap_err());
    }
    let compared = compared.into_inner();
    println!("{compared} writes were as planned");
    assert!(compared > 0);
}

#[test]
fn random_roll_outs_in_waves_hold() {
    let (rests, began) = (Mutex::new(BTreeMap::<String, u64>::new()), Instant::now());
    let count = |state| *rests.lock().entry(state).or_default() += 1;
    let fails =
        |seed| std::panic::catch_unwind(|| waves::run(seed)).map(|states| states.into_iter().for_each(count)).is_err();
    assert_eq!(first_failure(seeds(), fails), None, "this seed fails, with the trace above");
    let rests = rests.into_inner();
    println!("histories that came to rest in each state: {rests:?}, in {:.1?}", began.elapsed());
    assert!(seeds().count() < 100 || rests.len() == 5, "some state is never reached");
}

/// Each file in `regressions/` is a history that once failed, shrunk, under a comment that says what must hold.
#[test]
fn histories_that_once_failed_hold() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/simulation/histories/regressions");
    let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let history: History = std::fs::read_to_string(&file).unwrap().parse().unwrap();
        // Any change to the controller shifts what one seed draws, so the race is given several to show under.
        for seed in history.seed..history.seed + SEEDS_PER_REGRESSION {
            let violation = run(&History { seed, ..history.clone() }, false).violation;
            assert_eq!(violation, None, "{} under seed {seed}", file.display());
        }
    }
}

/// Prints everything that happens in the history that `OFFSHOOT_HISTORY` names.
#[test]
#[ignore = "it needs a file with a history"]
fn replay() {
    let path = std::env::var("OFFSHOOT_HISTORY").expect("OFFSHOOT_HISTORY names a file with a printed history");
    let outcome = run(&std::fs::read_to_string(path).unwrap().parse().unwrap(), true);
    println!("{}", outcome.trace.join("\n"));
    assert_eq!(outcome.violation, None);
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    let trace = |history: &History| run(history, true).trace.join("\n");
    for seed in 0..5 {
        let history = generator::history(seed);
        let printed: History = history.to_string().parse().unwrap();
        let elsewhere = std::thread::spawn(move || trace(&printed));
        let first = trace(&history);
        assert!(first == elsewhere.join().unwrap(), "seed {seed} gave two traces");
        assert!(first != trace(&History { seed: seed + 1, ..history }), "the seed does not reach the controller");
    }
}
