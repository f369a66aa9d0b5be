//! Keys that hold something else than this release expects.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn an_unknown_format_is_left_alone_and_fails_no_neighbour() {
    let bench = Bench::redis().await;
    let later_version = format!("\u{2}{}", "x".repeat(24));
    let rules = RATES.map(|algorithm| Rule::new(algorithm, 5, 1000));
    for rule in rules.iter().chain([&Rule::concurrency(5, 1000), &Rule::stock()]) {
        let (bad, good) = (take("bad", rule, 1), take(rule.algorithm.name(), &rules[0], 1));
        let name = format!("{:?}", bad.key);
        bench.cli(&["SET", &name, &later_version]);
        let batch = [vec![good.clone()], vec![good.clone(), bad], vec![good.clone()]];
        let results = join_all(batch.map(|steps| bench.try_at(0, Operation::of_steps(steps)))).await;
        let faults: Vec<_> = results.iter().map(|result| result.as_ref().err().map(|error| error.fault)).collect();
        assert_eq!(faults, [None, Some(Fault::BadData), None], "{rule:?}");
        assert_eq!((bench.remaining(0, &good).await, bench.cli(&["GET", &name])), (3, later_version.clone()));
        assert!(bench.store.is_up());
    }
}

#[tokio::test]
async fn a_counter_of_another_type_is_not_taken_for_a_new_one() {
    let bench = Bench::redis().await;
    let step = take("bad", &Rule::new(Algorithm::FixedWindow, 5, 1000), 1);
    bench.cli(&["HSET", &format!("{:?}", step.key), "v", "2"]);
    assert_eq!(bench.try_at(0, Operation::of_steps([step])).await.unwrap_err().fault, Fault::BadData);
}
