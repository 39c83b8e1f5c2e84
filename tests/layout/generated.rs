//! The memory policy on programs that nobody wrote by hand. The soak runs many more.

use support::load::{Load, Program};

#[test]
fn what_fits_is_placed_and_memory_comes_back() {
    let totals: Vec<_> = (0..60).map(|seed| Program::new(seed).run().unwrap()).collect();
    let refusals: u64 = totals.iter().map(|totals| totals.refusals).sum();
    assert!(refusals > 100, "only {refusals} requests had to wait, which proves little");
}

#[test]
fn a_steady_program_goes_quiet() {
    for load in [Load::Steady, Load::FirstInFirstOut, Load::Swinging, Load::Bursts] {
        let (mut moved, mut allocated, mut pages) = (0, 0, 0);
        for seed in 0..6 {
            let totals = Program::with_load(seed, load, 1200).run().unwrap();
            moved += totals.late_moved_bytes;
            allocated += totals.allocated_bytes / 4;
            pages += totals.late_pages_created;
        }
        // Random sizes set a new record now and then, which takes a page.
        assert!(moved <= allocated / 1000 && pages <= 6, "{load:?}: {moved} bytes, {pages} pages");
    }
}

#[test]
fn a_crowded_heap_promises_nothing_that_would_use_up_its_reserve() {
    // This program fills 94% of its budget while three requests wait.
    assert!(Program::new(14906).run().unwrap().refusals > 0);
}

#[test]
fn a_request_whose_room_was_made_is_placed_though_the_load_dips_within_each_frame() {
    for seed in [67984, 69413, 88575] {
        assert!(Program::new(seed).run().unwrap().refusals > 0);
    }
}

#[test]
fn a_block_that_is_held_for_one_request_breaks_no_promise_to_another() {
    assert!(Program::new(94889).run().unwrap().refusals > 0);
}

#[test]
fn waiting_requests_leave_the_reserve_while_moving_can_make_their_room() {
    for seed in [8172, 12103] {
        assert!(Program::new(seed).run().unwrap().refusals > 0);
    }
}
