//! Seeded random timelines: the stores agree, a batch equals its parts, and waits are true.

use futures_util::future::join_all;
use proptest::{
    collection::vec,
    prelude::*,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};

use super::*;
use crate::algorithm::{MAX_AMOUNT, MAX_LOG_AMOUNT, MAX_WINDOW, Wait};

fn samples<T>(count: usize, strategy: impl Strategy<Value = T>) -> Vec<T> {
    let mut runner =
        TestRunner::new_with_rng(ProptestConfig::default(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    (0..count).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect()
}

/// Mostly small, so that limits are met, and sometimes past what a double can multiply.
fn rules() -> impl Strategy<Value = Rule> {
    let amounts = || prop_oneof![4 => 0..12_i64, 1 => 1..=MAX_AMOUNT];
    (0..4_usize, amounts(), amounts(), prop_oneof![3 => 1..3000_i64, 1 => 1..=MAX_WINDOW]).prop_map(
        |(kind, amount, burst, window)| match RATES[kind] {
            Algorithm::TokenBucket => Rule::bucket(amount, window, burst.max(1)),
            Algorithm::SlidingLog => Rule::new(Algorithm::SlidingLog, amount.min(MAX_LOG_AMOUNT), window),
            algorithm => Rule::new(algorithm, amount, window),
        },
    )
}

/// Shares are in thousandths, of the window and of the capacity.
#[derive(Clone, Debug)]
struct Move {
    pause: i64,
    cost: i64,
    verb: Verb,
    /// Which keys it is on, which earlier receipt it uses, and whether the limit is doubled.
    choice: usize,
}

fn moves(count: usize) -> impl Strategy<Value = Vec<Move>> {
    let verbs = prop_oneof![10 => Just(Verb::Take), 1 => Just(Verb::Shadow), 1 => Just(Verb::Peek), 1 => Just(Verb::Force), 3 => Just(Verb::Refund), 1 => Just(Verb::Reset)];
    let pauses = prop_oneof![3 => Just(0_i64), 6 => 0..200_i64, 1 => -300..2200_i64];
    vec(
        (pauses, 0..600_i64, verbs, 0..1000_usize).prop_map(|(pause, cost, verb, choice)| Move {
            pause,
            cost,
            verb,
            choice,
        }),
        count,
    )
}

fn operation(case: usize, rules: &[Rule], one: &Move, receipts: &[i64]) -> Operation {
    let chosen = rules.iter().enumerate().filter(|(index, _)| (one.choice % 3 + 1) >> index & 1 == 1);
    Operation::of_steps(chosen.map(|(index, rule)| {
        let factor = if one.choice.is_multiple_of(5) && rule.capacity < 100 { 2 } else { 1 };
        let rule = Rule { amount: rule.amount * factor, capacity: rule.capacity * factor, ..rule.clone() };
        let receipt = receipts.iter().rev().nth(one.choice % 4).copied().unwrap_or(0);
        Step { verb: one.verb, receipt, ..take(&format!("{case}-{index}"), &rule, 1 + rule.capacity * one.cost / 1000) }
    }))
}

#[tokio::test]
async fn the_stores_agree_step_for_step() {
    let [memory, redis] = Bench::both().await;
    for (case, (rules, moves)) in samples(120, (vec(rules(), 2), moves(50))).into_iter().enumerate() {
        // A store of its own, since one that is shown a later time may drop what has expired by then.
        let (memory, mut at, mut receipts) = (Bench::open(memory.name, None, "").await, 0, Vec::new());
        for (number, one) in moves.iter().enumerate() {
            at += rules[0].window * if number < 10 { one.pause.abs() } else { one.pause } / 1000;
            let operation = operation(case, &rules, one, &receipts);
            let expected = memory.at(at, operation.clone()).await;
            assert_eq!(redis.at(at, operation.clone()).await, expected, "case {case}, move {number}: {operation:?}");
            receipts.extend(
                operation
                    .steps
                    .iter()
                    .zip(&expected.readings)
                    .filter_map(|(step, reading)| expected.receipt(step, reading)),
            );
        }
    }
}

#[tokio::test]
async fn a_batch_equals_its_requests_one_by_one() {
    let redis = Bench::redis().await;
    for (case, (rules, moves)) in samples(60, (vec(rules(), 2), moves(60))).into_iter().enumerate() {
        let (memory, mut at, mut receipts) = (Bench::memory().await, 0, Vec::new());
        for batch in moves.chunks(15) {
            at += rules[0].window * batch[0].pause.abs() / 1000;
            let (mut operations, mut expected) = (Vec::new(), Vec::new());
            for one in batch {
                operations.push(operation(case, &rules, one, &receipts));
                expected.push(memory.at(at, operations[operations.len() - 1].clone()).await);
                receipts.extend(expected[expected.len() - 1].readings.iter().map(|reading| reading.usage.ends));
            }
            assert_eq!(
                join_all(operations.into_iter().map(|operation| redis.at(at, operation))).await,
                expected,
                "case {case}"
            );
        }
    }
    let stats = redis.cli(&["INFO", "commandstats"]);
    let calls: usize =
        stats.split("cmdstat_evalsha:calls=").nth(1).unwrap().split(',').next().unwrap().parse().unwrap();
    assert!(calls < 60 * 60 / 3, "{calls} calls are not batches");
}

#[tokio::test]
async fn a_wait_is_true_to_the_millisecond() {
    let mut waits = 0;
    for (rule, moves) in samples(400, (rules(), moves(25))) {
        let mut history = Vec::new();
        // Looking into the future would move a log's clock, so each look replays the past.
        let replay = |history: &[(Millis, Step)], at: Millis, step: Step| {
            let store = MemoryStore::new(10);
            let run =
                |(at, step): &(Millis, Step)| store.apply_at(&Operation::of_steps([step.clone()]), T0 + at).readings[0];
            history.iter().chain([&(at, step)]).map(run).collect::<Vec<_>>().pop().unwrap()
        };
        let mut at = 0;
        for one in moves {
            at += rule.window * one.pause.abs() / 1000;
            let verb = if one.verb == Verb::Force { Verb::Force } else { Verb::Take };
            let step = Step { verb, ..take("k", &rule, 1 + rule.capacity * one.cost / 1000) };
            let Reading { fits, usage } = replay(&history, at, step.clone());
            let fits_after = |wait: Millis, cost: i64| replay(&history, at + wait, take("k", &rule, cost)).fits;
            match rule.wait(&usage, step.cost) {
                _ if fits => {}
                Wait::Never => assert!(step.cost > rule.capacity),
                Wait::For(wait) => {
                    assert!(
                        fits_after(wait, step.cost) && !fits_after(wait - 1, step.cost),
                        "{rule:?} {usage:?} {}",
                        step.cost
                    );
                    let reset = rule.reset(&usage);
                    assert!(
                        fits_after(reset, rule.capacity) && !fits_after(reset - 1, rule.capacity),
                        "{rule:?} {usage:?}"
                    );
                    waits += 1;
                }
            }
            history.push((at, step));
        }
    }
    assert!(waits > 1000, "only {waits} refusals were checked");
}

#[tokio::test]
async fn a_long_log_agrees_across_its_chunks() {
    let [memory, redis] = Bench::both().await;
    let rule = Rule::new(Algorithm::SlidingLog, 500, 1000);
    let (mut at, mut receipts) = (0, Vec::new());
    for (number, (dice, choice)) in samples(3000, (0..100, 0..400_usize)).into_iter().enumerate() {
        at += if number % 700 == 699 { 600 } else { 1 };
        // Runs of refunds empty whole chunks, the open one among them.
        let refunds = number % 1000 > 820;
        let step = match dice {
            _ if refunds && !receipts.is_empty() => {
                let receipt = receipts.remove(receipts.len().saturating_sub(if number < 1000 { 1 } else { 70 }));
                take("k", &rule, 0).follow_up(Verb::Refund, 500, receipt)
            }
            0..10 => take("k", &rule, 0).follow_up(Verb::Refund, 1, at - choice as i64 + T0 + 1000),
            10..15 => take("k", &rule, 0).follow_up(Verb::Peek, choice as i64, 0),
            _ => take("k", &rule, 1 + choice as i64 / 380),
        };
        let expected = memory.step(at, step.clone()).await;
        assert_eq!(redis.step(at, step.clone()).await, expected, "move {number}");
        receipts.extend((step.verb == Verb::Take && expected.fits).then_some(expected.usage.ends));
    }
}

/// Small costs, so that most batches fit whole and are charged by their totals.
#[tokio::test]
async fn a_batch_of_takes_equals_its_requests_one_by_one() {
    let (redis, mut whole) = (Bench::redis().await, 0);
    for (case, (mut rules, moves)) in samples(100, (vec(rules(), 2), moves(60))).into_iter().enumerate() {
        for rule in rules.iter_mut().filter(|rule| rule.capacity < 100) {
            (rule.amount, rule.capacity) = (rule.amount * 10 + 100, rule.capacity * 10 + 100);
        }
        let (memory, mut at) = (Bench::memory().await, 0);
        for batch in moves.chunks(10) {
            at += rules[0].window * batch[0].pause.abs() / 1000;
            let (mut operations, mut expected) = (Vec::new(), Vec::new());
            for one in batch {
                let verb = if one.verb == Verb::Shadow { Verb::Shadow } else { Verb::Take };
                operations.push(operation(case, &rules, &Move { verb, cost: one.cost / 8, ..*one }, &[]));
                expected.push(memory.at(at, operations[operations.len() - 1].clone()).await);
            }
            whole += usize::from(expected.iter().all(|outcome| outcome.applied));
            let found = join_all(operations.into_iter().map(|operation| redis.at(at, operation))).await;
            assert_eq!(found, expected, "case {case}");
        }
    }
    assert!((200..580).contains(&whole), "{whole} of 600 batches fitted whole");
}
