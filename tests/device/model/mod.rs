//! Random calls of the whole API, checked against a host copy of every allocation.
//!
//! The caller keeps bind groups, bundles and indirect arguments for as long as the rules allow,
//! resizes with its encoder open, and in some runs never flushes.
//!
//! Natively proptest shrinks a failure, and `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give a longer
//! or another run.

mod contents;
mod keeping;
mod moving;
mod resizing;
mod script;
mod state;
mod steps;

use script::{Conditions, Setup, Step};
use state::Model;
use test_driver::BufferKind;

use crate::rig::{Rig, Route, apply, device_test, monitored_test};

const MAX_STEPS: usize = 250;

async fn play(rig: &Rig, conditions: Conditions, setup: &Setup, steps: &[Step]) {
    let mut model = Model::new(rig, conditions, setup);
    for &step in steps {
        model.take(step).await;
        model.check();
    }
    model.drop_heap_and_verify().await;
    rig.assert_no_errors();
}

#[cfg(not(target_family = "wasm"))]
async fn explore(rig: &Rig, conditions: Conditions, seed: u64) {
    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

    let config = contextualize_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 1000,
        failure_persistence: None,
        ..Default::default()
    });
    let random = || any::<u64>().no_shrink().prop_map(fastrand::Rng::with_seed);
    let setup = random().prop_map(move |mut random| Setup::random(&mut random, conditions));
    let step = random().prop_map(move |mut random| Step::random(&mut random, conditions));
    let scripts = (setup, prop::collection::vec(step, 0..MAX_STEPS));
    let outcome = TestRunner::new(config).run(&scripts, |(setup, steps)| {
        // A failed case may have left some behind.
        rig.take_errors();
        pollster::block_on(play(rig, conditions, &setup, &steps));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure:?}"));
}

#[cfg(target_family = "wasm")]
async fn explore(rig: &Rig, conditions: Conditions, seed: u64) {
    let random = &mut fastrand::Rng::with_seed(seed);
    for _ in 0..8 {
        let setup = Setup::random(random, conditions);
        let steps: Vec<_> = (0..MAX_STEPS).map(|_| Step::random(random, conditions)).collect();
        wasm_bindgen_test::console_log!("{setup:?}");
        play(rig, conditions, &setup, &steps).await;
    }
}

/// Explores on a device that takes `route`, and checks that the scripts do reach it.
async fn explore_route(rig: &mut Rig, route: Route, failing: bool, seed: u64) {
    let conditions = Conditions { failing, crowded: route != Route::Commands };
    rig.take_route(route).await;
    explore(rig, conditions, seed).await;
    rig.check_counts(|counts| {
        let dispatches = if route == Route::Commands { 0..=0 } else { 10..=u64::MAX };
        assert!(dispatches.contains(&counts.dispatches), "{counts:?}");
        assert_eq!(counts.failed_buffers > 0, failing);
        assert_eq!(counts.buffers(BufferKind::Staging) == 0, rig.is_webgpu());
    });
}

#[apply(device_test)]
async fn holds_on_the_routes_that_the_heap_picks(rig: &Rig) {
    explore(rig, Conditions::default(), 1).await;
}

#[apply(device_test)]
async fn holds_with_a_command_for_each_range(rig: &mut Rig) {
    explore_route(rig, Route::Commands, false, 2).await;
}

#[apply(monitored_test)]
async fn holds_with_one_invocation_for_each_range(rig: &mut Rig) {
    explore_route(rig, Route::Software, false, 4).await;
}

#[apply(monitored_test)]
async fn holds_with_many_invocations_for_each_range(rig: &mut Rig) {
    explore_route(rig, Route::Gpu, false, 5).await;
}

#[apply(monitored_test)]
async fn holds_when_buffers_fail_on_a_software_adapter(rig: &mut Rig) {
    explore_route(rig, Route::Software, true, 7).await;
}

#[apply(monitored_test)]
async fn holds_when_buffers_fail_on_a_gpu(rig: &mut Rig) {
    explore_route(rig, Route::Gpu, true, 8).await;
}

#[apply(monitored_test)]
async fn holds_when_buffers_fail_among_small_pages(rig: &mut Rig) {
    explore_route(rig, Route::Commands, true, 6).await;
}
