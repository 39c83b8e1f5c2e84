//! Random calls of the whole API, checked against a host copy of every allocation.
//!
//! Natively proptest shrinks a failure, and `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give a longer
//! or another run.

mod contents;
mod moving;
mod script;
mod state;
mod steps;

use script::{Conditions, Setup, Step};
use state::Model;
use wgpu_heap::testing::Route;

use crate::rig::{Rig, apply, device_test};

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
    let setup = random().prop_map(|mut random| Setup::random(&mut random));
    let step = random().prop_map(|mut random| Step::random(&mut random));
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
    for _ in 0..4 {
        let setup = Setup::random(random);
        let steps: Vec<_> = (0..MAX_STEPS).map(|_| Step::random(random)).collect();
        wasm_bindgen_test::console_log!("{setup:?}");
        play(rig, conditions, &setup, &steps).await;
    }
}

fn forcing(route: Route) -> Conditions {
    Conditions { route: Some(route), ..Default::default() }
}

#[apply(device_test)]
async fn holds_on_the_routes_that_the_heap_picks(rig: &Rig) {
    explore(rig, Conditions::default(), 1).await;
}

#[apply(device_test)]
async fn holds_with_a_command_for_each_range(rig: &Rig) {
    explore(rig, forcing(Route::Commands), 2).await;
}

#[apply(device_test)]
async fn holds_with_uploads_through_the_queue(rig: &Rig) {
    explore(rig, forcing(Route::Queue), 3).await;
}

#[apply(device_test)]
async fn holds_with_one_invocation_for_each_range(rig: &Rig) {
    explore(rig, forcing(Route::Compute { lanes: 1 }), 4).await;
}

#[apply(device_test)]
async fn holds_with_many_invocations_for_each_range(rig: &Rig) {
    explore(rig, forcing(Route::Compute { lanes: 32 }), 5).await;
}

#[apply(device_test)]
async fn holds_when_buffers_are_confirmed_late(rig: &Rig) {
    explore(rig, Conditions { late: true, ..Default::default() }, 6).await;
}

#[apply(device_test)]
async fn holds_when_buffers_fail(rig: &Rig) {
    explore(rig, Conditions { failing: true, ..Default::default() }, 7).await;
}

#[apply(device_test)]
async fn holds_when_buffers_fail_late(rig: &Rig) {
    let route = Some(Route::Compute { lanes: 1 });
    explore(rig, Conditions { route, late: true, failing: true }, 8).await;
}
