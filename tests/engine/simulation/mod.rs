//! Runs the real engine under seeded fault injection. When the faults stop, every run must end. The promises of
//! docs/guarantees.md are then checked against what the services and the people saw.
//!
//! `TOWPATH_SEED=N` replays one seed. `scripts/simulate` tries new ones for a given time.

mod coverage;
mod operators;
mod outages;
mod people;
mod pipelines;
mod promises;
mod refs;
mod scenario;
mod scheduler;
mod trace;

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use towpath_core::time::Span;

use self::coverage::Coverage;
use self::scenario::{Outcome, Simulation};
use self::scheduler::PlannedFault;

const USUAL_SEEDS: u64 = 60;
/// Any change to the engine changes what every seed does, so further seeds run until each expected case has occurred.
const MOST_SEEDS: u64 = 300;

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn chosen_seeds() -> Option<Range<u64>> {
    let number = |text: &str| text.parse::<u64>().expect("a seed is a number");
    if let Some(seed) = setting("TOWPATH_SEED") {
        return Some(number(&seed)..number(&seed) + 1);
    }
    let seeds = setting("TOWPATH_SEEDS")?;
    let (from, to) = seeds.split_once("..").expect("TOWPATH_SEEDS is FROM..TO, or FROM.. with TOWPATH_SIMULATE");
    Some(number(from)..if to.is_empty() { u64::MAX } else { number(to) })
}

fn simulate(seed: u64) -> Outcome {
    let mut simulation = Simulation::random(seed);
    simulation.run_with_faults();
    simulation.run_to_completion();
    simulation.judge()
}

#[test]
fn the_promises_hold_under_fault_injection() {
    let time = setting("TOWPATH_SIMULATE").map(|time| time.parse::<Span>().expect("TOWPATH_SIMULATE is a time"));
    let (began, limit) = (Instant::now(), time.map_or(Duration::MAX, Duration::from));
    let (mut coverage, mut tried, mut failed) = (Coverage::default(), 0, Vec::new());
    for seed in chosen_seeds().unwrap_or(0..MOST_SEEDS).take_while(|_| began.elapsed() < limit) {
        if chosen_seeds().is_none() && tried >= USUAL_SEEDS && coverage.missing().is_empty() {
            break;
        }
        tried += 1;
        let (broken, timeline) = match std::panic::catch_unwind(|| simulate(seed)) {
            Ok(outcome) => {
                coverage.merge(outcome.coverage);
                (outcome.broken, outcome.timeline)
            }
            Err(_) => (vec!["the engine panicked".to_owned()], String::new()),
        };
        broken.iter().for_each(|broken| println!("seed {seed}: {broken}"));
        if !broken.is_empty() {
            failed.push(seed);
            if setting("TOWPATH_SEED").is_some() {
                println!("{timeline}");
            }
        }
    }
    println!("{coverage}{tried} seeds, {} failed", failed.len());
    assert!(failed.is_empty(), "TOWPATH_SEED=N replays each of {failed:?}, and tells what happened");
    if chosen_seeds().is_none() {
        assert_eq!(coverage.missing(), [""; 0], "these never happened, so nothing was checked against them");
    }
}

#[test]
fn a_seed_replays_to_the_millisecond_and_no_two_seeds_are_alike() {
    let mut traces = BTreeSet::new();
    for seed in 0..4 {
        let trace = simulate(seed).digest;
        assert_eq!(trace, simulate(seed).digest, "seed {seed} went two ways");
        assert!(traces.insert(trace), "seed {seed} went as an earlier one did");
    }
}

#[test]
fn a_release_survives_a_fault_at_each_of_its_commits_and_effects() {
    let release = |planned_fault| {
        let mut simulation = Simulation::plain(planned_fault);
        simulation.push();
        simulation.pause_faults();
        simulation.approve_all(&mut BTreeSet::new());
        simulation.run_to_completion();
        simulation.judge()
    };
    let effects = release(None).effects;
    assert!(effects.len() > 40, "the release has only {} commits and effects", effects.len());
    for turn in effects {
        for planned_fault in [PlannedFault::CrashBefore, PlannedFault::CrashAfter, PlannedFault::LostReply] {
            let outcome = release(Some((turn, planned_fault)));
            assert!(
                outcome.broken.is_empty(),
                "{planned_fault:?} at {turn}: {:?}\n{}",
                outcome.broken,
                outcome.timeline
            );
            assert!(outcome.coverage.has("a run: succeeded"), "{planned_fault:?} at {turn}:\n{}", outcome.timeline);
        }
    }
}
