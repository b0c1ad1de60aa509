//! Measures the real binary, with default flags, on a real control plane. `docs/performance.md` gives the method.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a panic is how a scenario gives up")]

#[allow(dead_code, unused_imports, reason = "the benchmark uses only a part of the tests' vocabulary")]
#[path = "../../tests/cluster/fixtures/mod.rs"]
mod fixtures;
#[path = "../../tests/support/mod.rs"]
mod support;

mod clients;
mod machine;
mod meter;
mod report;
mod scenarios;
mod subject;
mod tenants;
mod writes;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use report::Report;
use scenarios::{SCENARIOS, Scenario};

/// Below this, the rounds and thirds of some scenarios would be empty.
const SMALLEST_SIZE: usize = 12;
const LARGEST_SIZE: usize = 200_000;

fn main() -> ExitCode {
    let (flags, choices): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument == "--bench");
    if flags.is_empty() {
        // `cargo test --all-targets` runs benchmarks too, without that flag.
        return ExitCode::SUCCESS;
    }
    let Some(runs) = choose(&choices) else {
        eprintln!("usage: cargo bench --bench scale -- [all | SCENARIO[=SIZE,...]]...");
        eprintln!("A size is from {SMALLEST_SIZE} to {LARGEST_SIZE}. The scenarios, with their default sizes:");
        for Scenario { name, sizes, unit, .. } in SCENARIOS {
            eprintln!("  {name:<20} {sizes:?} {unit}");
        }
        return ExitCode::from(2);
    };
    println!("{}", machine::description());
    let failures = runs.into_iter().filter(|(scenario, size)| !passes(scenario, *size)).count();
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn choose(choices: &[String]) -> Option<Vec<(&'static Scenario, usize)>> {
    let at_default_sizes = |scenario: &'static Scenario| scenario.sizes.iter().map(move |size| (scenario, *size));
    let named = |name: &str| SCENARIOS.iter().find(|scenario| scenario.name == name);
    let mut runs = Vec::new();
    for choice in choices {
        match choice.split_once('=') {
            None if choice == "all" => runs.extend(SCENARIOS.iter().flat_map(at_default_sizes)),
            None => runs.extend(at_default_sizes(named(choice)?)),
            Some((name, sizes)) => {
                for size in sizes.split(',') {
                    let size = size.parse().ok().filter(|size| (SMALLEST_SIZE..=LARGEST_SIZE).contains(size))?;
                    runs.push((named(name)?, size));
                }
            }
        }
    }
    Some(if choices.is_empty() { at_default_sizes(&SCENARIOS[0]).collect() } else { runs })
}

/// A scenario that gives up still prints what it measured, and does not stop the others.
fn passes(scenario: &Scenario, size: usize) -> bool {
    println!("\n### {}: {size} {}", scenario.name, scenario.unit);
    let (mut report, start) = (Report::default(), Instant::now());
    if catch_unwind(AssertUnwindSafe(|| (scenario.run)(size, &mut report))).is_err() {
        report.check(false, "The scenario runs to its end");
    }
    print!("{report}");
    eprintln!("\n({} took {:.0?}, set-up included)", scenario.name, start.elapsed());
    report.passed()
}
