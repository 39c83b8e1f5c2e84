//! `defragment`: when it starts, how fast it goes, and when it rests.

use wgpu_heap::*;

use crate::fixture::*;

fn step(heap: &mut Fixture) -> usize {
    heap.idle(1)
}

/// How many steps pass before one moves something.
fn idle_steps(heap: &mut Fixture) -> usize {
    (0..20_000).take_while(|_| step(heap) == 0).count()
}

/// A pool on which a job has just ended in vain, and the pins that were in its way.
fn after_a_vain_job() -> (Fixture, Vec<Allocation>) {
    let mut heap = Fixture::new(pages_of(4 * KIB));
    let pins = heap.scatter(64, KIB, 4);
    pins.iter().for_each(|&pin| heap.set_pinned(pin, true).unwrap());
    assert_eq!(heap.steps(Default::default()).len(), 0);
    (heap, pins)
}

fn unpin(heap: &mut Fixture, pins: &[Allocation]) {
    pins.iter().for_each(|&pin| heap.set_pinned(pin, false).unwrap());
}

#[test]
fn it_ends_the_frame_and_destroys_what_it_empties_in_the_same_call() {
    let mut heap = Fixture::drawn(&["AAAx", "byyy"]);
    let page = heap.page_ids()[1];
    ['x', 'y'].map(|name| heap.named(name)).into_iter().for_each(|freed| heap.free(freed).unwrap());
    let report = heap.defragment(&Default::default()).unwrap();
    assert_eq!((report.moves.len(), report.frame.destroyed_pages), (1, vec![page]));
    assert_eq!(heap.picture(), ["AAAb"]);
}

#[test]
fn a_slowly_growing_pool_is_never_touched() {
    let mut heap = Fixture::growing();
    for _ in 0..4000 {
        let [_, temporary] = [20_000, 1000].map(|size| heap.add(size));
        heap.free(temporary).unwrap();
        assert_eq!(step(&mut heap), 0);
    }
}

#[test]
fn steady_churn_settles_with_no_moves_and_no_new_pages() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut heap = Fixture::growing();
    let live: Vec<_> = (0..1500).map(|_| heap.add(random.u64(256..16_000))).collect();
    let mut churn = |heap: &mut Fixture, frames| -> usize {
        let frame = |_| {
            for _ in 0..20 {
                heap.replace(live[random.usize(..1500)], random.u64(256..16_000)).unwrap();
            }
            step(heap)
        };
        (0..frames).map(frame).sum()
    };
    churn(&mut heap, 2000);
    let pages = heap.page_ids();
    assert_eq!(churn(&mut heap, 2000), 0);
    assert_eq!(heap.page_ids(), pages);
}

#[test]
fn after_a_job_it_stays_idle_for_as_long_as_nothing_changes() {
    let (mut heap, _) = after_a_vain_job();
    for _ in 0..200 {
        assert_eq!((step(&mut heap), heap.is_defragmenting()), (0, false));
    }
}

#[test]
fn after_a_job_a_small_change_waits_for_32_frames() {
    let (mut heap, pins) = after_a_vain_job();
    unpin(&mut heap, &pins);
    assert_eq!(idle_steps(&mut heap), 31);
}

#[test]
fn after_a_job_it_starts_at_once_if_a_32nd_of_the_pool_is_freed() {
    for (freed, idle) in [(2, 30), (3, 0)] {
        let (mut heap, pins) = after_a_vain_job();
        unpin(&mut heap, &pins);
        heap.release(&pins[..freed]);
        assert_eq!(idle_steps(&mut heap), idle);
    }
}

#[test]
fn a_refusal_for_want_of_one_large_hole_starts_it_whatever_the_waste() {
    let page = format!("{:b<40}", ".a.");
    let mut heap = Fixture::new(one_page_of(40 * KIB)).draw(&[&page]);
    heap.try_add(3 * KIB).unwrap_err();
    assert_eq!(heap.steps(Default::default()).len(), 0);
    heap.try_add(2 * KIB).unwrap_err();
    assert_eq!(heap.steps(Default::default()).len(), 1);
    heap.add(2 * KIB);
}

#[test]
fn without_limits_it_keeps_to_a_pace() {
    for (count, size, pace) in [(8192, 256, 1024), (64, MIB, 4)] {
        let mut heap = Fixture::new(pages_of(count as u64 / 2 * size));
        heap.scatter(count, size, 2);
        let steps = heap.steps(Default::default());
        assert!(steps.iter().all(|moves| moves.len() == pace), "{} steps", steps.len());
        assert_eq!(heap.statistics().free_bytes, 0);
    }
}

#[test]
fn a_limit_replaces_the_pace() {
    for (count, size, limit) in [(8192, 256, moves_a_pass(2048)), (64, MIB, bytes_a_pass(16 * MIB))]
    {
        let mut heap = Fixture::new(pages_of(count as u64 / 2 * size));
        heap.scatter(count, size, 2);
        assert_eq!(heap.steps(limit).len(), 1);
    }
}

#[test]
fn without_limits_it_moves_anything_that_shares_a_page() {
    let mut heap = Fixture::growing();
    heap.scatter(8, 32 * MIB, 2);
    let steps = heap.steps(Default::default());
    assert_eq!(steps.iter().map(Vec::len).collect::<Vec<_>>(), [1, 1]);
    assert_eq!(heap.page_sizes(), [64 * MIB; 2]);
}

#[test]
fn it_can_be_kept_to_one_pool() {
    let mut heap = Fixture::drawn(&["a.", "b."]);
    heap.switch_to(pages_of(2 * KIB));
    heap.scatter(4, KIB, 2);
    let pool = Some(heap.pool);
    heap.steps(DefragmentationDescriptor { pool, ..Default::default() });
    assert_eq!(heap.picture(), ["a.", "b.", "++"]);
}

#[test]
fn a_job_that_gets_no_step_for_sixteen_frames_is_given_up() {
    let mut heap = Fixture::drawn(&["AAAA....", "wxyz...."]);
    heap.defragment(&moves_a_pass(1)).unwrap();
    (0..16).for_each(|_| drop(heap.end_frame()));
    assert!(heap.is_defragmenting());
    heap.end_frame();
    assert!(!heap.is_defragmenting());
    heap.add(3 * KIB);
    assert_eq!(heap.picture(), ["AAAAw+++", ".xyz...."]);
}

#[test]
fn a_manual_process_takes_over_and_excludes_it_until_it_ends() {
    let mut heap = Fixture::drawn(&["AAAA....", "wxyz...."]);
    heap.defragment(&moves_a_pass(1)).unwrap();
    assert_eq!(heap.open_pass(moves_a_pass(1)).len(), 1);
    let error = heap.refusal(|heap| heap.defragment(&Default::default()));
    assert_eq!(error, Error::DefragmentationInProgress);
    heap.cancel_defragmentation().unwrap();
    heap.steps(Default::default());
    assert_eq!(heap.picture(), ["AAAAwxyz"]);
}

#[test]
fn it_leaves_room_for_two_frames_of_habitual_churn() {
    for (churn, pages) in [(0, 4), (8, 5), (16, 6)] {
        let mut heap = Fixture::new(pages_of(16 * KIB));
        heap.scatter(256, KIB, 4);
        for frame in 0..10 {
            heap.fill(churn, KIB).into_iter().for_each(|temporary| heap.free(temporary).unwrap());
            if frame < 2 {
                heap.end_frame();
            } else {
                step(&mut heap);
            }
        }
        assert_eq!(heap.page_sizes().len(), pages, "{churn} KiB a frame");
    }
}

#[test]
fn it_compacts_at_most_four_bytes_to_release_one() {
    for (blocks, released) in [(4, true), (5, false)] {
        // Each block of the last page needs another page compacted, which copies 14 KiB.
        let victim = format!("{:.<16}", &"aabbaabbaa"[..2 * blocks]);
        let others = [vec![".hhhhhhhhhhhhhh."; blocks], vec!["P.P.P.P.P.P.P.P."; 2]].concat();
        let mut heap = Fixture::drawn(&[others.as_slice(), &[victim.as_str()]].concat());
        heap.steps(Default::default());
        assert_eq!(heap.page_sizes().len() == others.len(), released, "{blocks} blocks");
    }
}

#[test]
fn after_a_refusal_it_compacts_only_one_page_that_then_fits_the_request() {
    let pages = [".a.bbbbbbbbbbbbbbbbb", ".c.d.eeeeeeeeeeeeeee", ".f.g.hhhhhhhhhhhhhhh"];
    let pool = PoolDescriptor { max_pages: Some(3), ..pages_of(20 * KIB) };
    let mut heap = Fixture::new(pool).draw(&pages);
    heap.try_add(3 * KIB).unwrap_err();
    heap.steps(Default::default());
    let changed = heap.picture().into_iter().zip(pages).filter(|(now, before)| now != before);
    assert_eq!(changed.count(), 1);
    heap.add(3 * KIB);
}
