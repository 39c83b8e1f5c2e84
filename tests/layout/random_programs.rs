//! Random programs against the model. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give a longer or a
//! different search.

use std::cell::Cell;
use std::fmt::Debug;

use arbitrary::{Arbitrary, Unstructured};
use proptest::prelude::{Strategy, any};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use support::model::{Model, Operation, Setup, Tally};

/// A failing program shrinks by losing operations. Their fields are choices, which have no order.
fn decoded<T: for<'a> Arbitrary<'a> + Debug>() -> impl Strategy<Value = T> {
    any::<[u8; 24]>().no_shrink().prop_map(|bytes| Unstructured::new(&bytes).arbitrary().unwrap())
}

fn for_programs(cases: u32, test: impl Fn(Setup, &[Operation])) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(cases.into()),
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..Config::default()
    };
    let programs = (decoded(), proptest::collection::vec(decoded(), 0..120));
    let mut runner = TestRunner::new(proptest::test_runner::contextualize_config(config));
    let result = runner.run(&programs, |(setup, operations)| {
        test(setup, &operations);
        Ok(())
    });
    // The compact form keeps a long program on one screen.
    result.unwrap_or_else(|failure| panic!("{failure:?}"));
}

#[test]
fn every_guarantee_holds_after_every_call() {
    let exercised = Cell::new([0; 4]);
    for_programs(200, |setup, operations| {
        let mut model = Model::new(setup);
        for &operation in operations {
            model.apply(operation);
            model.audit();
        }
        let Tally { moves, refusals, processes, promises, .. } = model.tally;
        let counts = [moves, refusals, processes, promises];
        exercised.update(|totals| std::array::from_fn(|index| totals[index] + counts[index]));
    });
    assert!(exercised.get().iter().all(|&count| count > 30), "too tame: {exercised:?}");
}

#[test]
fn the_same_calls_give_the_same_layout_and_dry_runs_do_not_count() {
    for_programs(30, |setup, operations| {
        let [mut first, mut second] = [setup; 2].map(Model::new);
        for &operation in operations {
            first.apply(operation);
            second.heap.estimate_defragmentation(&Default::default()).unwrap();
            second.apply(operation);
            assert_eq!(first.heap.snapshot(), second.heap.snapshot());
        }
    });
}
