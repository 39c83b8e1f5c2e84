//! What fits is placed: requests that are refused at first, and repeated after each `defragment`.

use fastrand::Rng;
use wgpu_heap::*;

use crate::fixture::*;

const GIB: u64 = 1 << 30;
/// The frames that placing may take beyond those that its moves need at 4 MiB each.
const FEW_FRAMES: u64 = 16;

fn log_uniform(random: &mut Rng, low: u64, high: u64) -> u64 {
    (low as f64 * (high as f64 / low as f64).powf(random.f64())) as u64
}

/// Allocates sizes from `low` to `high` until the heap has `bytes` live, or refuses.
fn load(heap: &mut Fixture, random: &mut Rng, low: u64, high: u64, bytes: u64) -> Vec<Allocation> {
    let add = || {
        let size = log_uniform(random, low, high);
        (heap.statistics().live_bytes + size <= bytes).then(|| heap.try_add(size).ok())?
    };
    std::iter::from_fn(add).collect()
}

/// Frees random allocations until `bytes` are gone.
fn unload(heap: &mut Fixture, random: &mut Rng, live: &mut Vec<Allocation>, bytes: u64) {
    let target = heap.statistics().live_bytes.saturating_sub(bytes);
    while heap.statistics().live_bytes > target {
        heap.free(live.swap_remove(random.usize(..live.len()))).unwrap();
    }
}

/// Repeats a request until it is placed, with `meanwhile` in each frame. Every refusal must say
/// `Later`, and placing must move less than is live. Returns the bytes moved.
#[track_caller]
fn place_while(heap: &mut Fixture, size: u64, mut meanwhile: impl FnMut(&mut Fixture)) -> u64 {
    let (live, mut moved) = (heap.statistics().live_bytes, 0);
    for frame in 0.. {
        let Err(error) = heap.try_add(size) else { break };
        assert_eq!(error.remedy(), Remedy::Later, "in frame {frame}: {error}");
        assert!(frame <= FEW_FRAMES + moved / (3 * MIB), "{frame} frames for {moved} bytes");
        meanwhile(heap);
        let moves = heap.defragment(&Default::default()).unwrap().moves;
        moved += moves.iter().map(|moved| moved.size).sum::<u64>();
        assert!(moved <= live, "{moved} bytes moved of {live}");
    }
    heap.check();
    moved
}

#[track_caller]
fn place(heap: &mut Fixture, size: u64) -> u64 {
    place_while(heap, size, |_| {})
}

#[test]
fn one_pool_gives_way_to_another() {
    for seed in 0..5 {
        let random = &mut Rng::with_seed(seed);
        let mut heap = Fixture::with_budget(256 * MIB, PoolDescriptor::default());
        let mut live = load(&mut heap, random, 4 * KIB, 256 * KIB, u64::MAX);
        assert!(heap.statistics().live_bytes > 254 * MIB, "the whole budget can be used");
        unload(&mut heap, random, &mut live, 256 * MIB / 5);
        heap.switch_to(PoolDescriptor::default());
        assert!(place(&mut heap, MIB) <= 16 * MIB);
    }
}

#[test]
fn the_remedy_is_true_when_three_pools_fill_a_budget_in_turn() {
    let mut heap = Fixture::with_budget(16 * MIB, PoolDescriptor::default());
    let pools = [(); 3].map(|()| heap.create_pool(&PoolDescriptor::default()).unwrap());
    let (random, mut live, mut frees) = (&mut Rng::with_seed(1), Vec::new(), 0);
    for (pool, size) in pools.into_iter().zip([60 * KIB, 9 * KIB, KIB]).cycle() {
        heap.pool = pool;
        match heap.try_add(size).map_err(|error| error.remedy()) {
            Ok(allocation) => live.push(allocation),
            Err(Remedy::Later) => _ = place(&mut heap, size),
            Err(Remedy::Free { bytes }) => {
                assert!(heap.statistics().live_bytes + size > 16 * MIB / 100 * 85);
                unload(&mut heap, random, &mut live, bytes);
                place(&mut heap, size);
                frees += 1;
            }
            Err(Remedy::Never) => panic!("{size} bytes can fit"),
        }
        if frees == 20 {
            break;
        }
    }
}

#[test]
fn a_third_of_the_budget_is_placed_in_a_heap_that_was_full() {
    let random = &mut Rng::with_seed(2);
    let mut heap = Fixture::with_budget(256 * MIB, PoolDescriptor::default());
    let mut live = load(&mut heap, random, 4 * KIB, 256 * KIB, u64::MAX);
    unload(&mut heap, random, &mut live, 256 * MIB / 5 * 2);
    place(&mut heap, 80 * MIB);
}

#[test]
fn the_room_for_a_large_request_is_kept_from_the_churn() {
    let random = &mut Rng::with_seed(3);
    let mut heap = Fixture::with_budget(GIB, PoolDescriptor::default());
    let mut live = load(&mut heap, random, 16 * KIB, MIB, u64::MAX);
    let excess = heap.statistics().live_bytes - GIB / 100 * 85;
    unload(&mut heap, random, &mut live, excess);
    place_while(&mut heap, 48 * MIB, |heap| {
        for _ in 0..2 {
            let size = log_uniform(random, 16 * KIB, MIB);
            if let Err(error) = heap.replace(live[random.usize(..live.len())], size) {
                assert_eq!(error.remedy(), Remedy::Later);
            }
        }
    });
}

#[test]
fn a_pool_at_its_page_limit_makes_a_hole() {
    for (max_pages, request) in [(4, 16 * MIB), (2, 16 * MIB), (1, 4 * MIB)] {
        for churn in [0, 2] {
            let random = &mut Rng::with_seed(4);
            let mut heap =
                Fixture::new(PoolDescriptor { max_pages: Some(max_pages), ..Default::default() });
            let mut live = load(&mut heap, random, 4 * KIB, 256 * KIB, u64::MAX);
            unload(&mut heap, random, &mut live, u64::from(max_pages) * 64 * MIB / 5);
            place_while(&mut heap, request, |heap| {
                for _ in 0..churn {
                    _ = heap.replace(
                        live[random.usize(..live.len())],
                        log_uniform(random, 4 * KIB, 256 * KIB),
                    );
                }
            });
        }
    }
}

#[test]
fn many_pools_of_one_allocation_each_fit_at_once() {
    for (pools, size) in [(6, 17 * MIB), (14, 17 * MIB), (1000, 200 * KIB), (4000, 50 * KIB)] {
        let mut heap = Fixture::with_budget(256 * MIB, PoolDescriptor::default());
        for _ in 0..pools {
            heap.switch_to(PoolDescriptor::default());
            while let Err(error) = heap.try_add(size) {
                assert!(size < MIB && error.remedy() == Remedy::Later, "{error}");
                heap.defragment(&Default::default()).unwrap();
                assert!(heap.statistics().reserved_bytes <= 256 * MIB);
            }
        }
    }
}

#[test]
fn a_small_lasting_allocation_does_not_keep_a_huge_page() {
    for budget in [384 * MIB, u64::MAX] {
        let pool = PoolDescriptor { reuse: Reuse::Immediate, ..Default::default() };
        let mut heap = Fixture::with_budget(budget, pool);
        let huge = heap.add(256 * MIB);
        heap.free(huge).unwrap();
        heap.defragment(&Default::default()).unwrap();
        heap.add_with(AllocationDescriptor { pinned: true, ..sized(MIB) });
        (0..8).for_each(|_| _ = heap.defragment(&Default::default()).unwrap());
        assert!(heap.reserved() <= 2 * MIB);
        heap.add(256 * MIB);
    }
}

#[test]
fn a_request_larger_than_what_was_just_freed_has_only_to_wait() {
    let mut heap = Fixture::with_budget(8 * GIB, PoolDescriptor::default());
    let old = heap.add(6 * GIB);
    heap.free(old).unwrap();
    assert_eq!(heap.try_add(7 * GIB).unwrap_err().remedy(), Remedy::Later);
    assert_eq!(place(&mut heap, 7 * GIB), 0);
}

#[test]
fn two_one_page_pools_share_a_small_budget() {
    let one_page = PoolDescriptor { max_pages: Some(1), ..Default::default() };
    let mut heap = Fixture::with_budget(48 * MIB, one_page);
    heap.add(1000);
    heap.switch_to(one_page);
    heap.add(1000);
    assert_eq!(heap.reserved(), 24 * MIB + 12 * MIB);
}

#[test]
fn no_other_pool_takes_a_pools_minimum() {
    let mut heap =
        Fixture::with_budget(8 * MIB, PoolDescriptor { min_bytes: 64 * KIB, ..Default::default() });
    let uniforms = heap.switch_to(PoolDescriptor::default());
    for _ in 0..40 {
        while heap.try_add(3 * KIB).is_ok() {}
        let all: Vec<_> = (0..100).map(|_| heap.allocate(uniforms, 16).unwrap()).collect();
        heap.release(&all);
        (0..10).for_each(|_| _ = heap.defragment(&Default::default()).unwrap());
    }
    assert!(heap.statistics().live_bytes > 7 * MIB + 800 * KIB);
}

#[test]
fn an_empty_one_page_pool_keeps_its_page() {
    let mut heap = Fixture::with_budget(8 * MIB, one_page_of(MIB));
    let only = heap.add(KIB);
    let (pages, pool) = (heap.page_ids(), heap.switch_to(PoolDescriptor::default()));
    heap.free(only).unwrap();
    for _ in 0..200 {
        _ = heap.try_add(256 * KIB);
        heap.defragment(&Default::default()).unwrap();
    }
    heap.run(with(DefragmentationStrategy::Full));
    heap.pool = pool;
    assert_eq!(heap.page_ids(), pages);
}

#[test]
fn a_streamer_at_its_budget_moves_little() {
    for evicts in [false, true] {
        let random = &mut Rng::with_seed(5);
        let mut heap = Fixture::with_budget(12 * MIB, PoolDescriptor::default());
        let (mut chunks, mut next) = (std::collections::VecDeque::new(), 20 * KIB);
        let (mut uploaded, mut moved) = (0, 0);
        for frame in 0..3000 {
            // Far chunks go as the camera moves, and near ones are loaded for as long as they fit.
            let mut doomed = if frame > 100 && !evicts { 3 } else { 0 };
            for _ in 0..6 {
                match heap.try_add(next) {
                    Ok(chunk) => chunks.push_back(chunk),
                    Err(error) => {
                        doomed += usize::from(evicts && error.remedy() != Remedy::Later) * 3;
                        break;
                    }
                }
                uploaded += std::mem::replace(&mut next, log_uniform(random, 2 * KIB, 100 * KIB));
            }
            for _ in 0..doomed {
                heap.free(chunks.remove(random.usize(..40)).unwrap()).unwrap();
            }
            let moves = heap.defragment(&Default::default()).unwrap().moves;
            moved += moves.iter().map(|moved| moved.size).sum::<u64>();
        }
        assert!(moved < uploaded / 4, "{moved} bytes moved for {uploaded}");
        assert!(heap.statistics().live_bytes > 12 * MIB / 100 * 82);
    }
}

#[test]
fn lowering_the_budget_makes_defragment_work_towards_it() {
    let random = &mut Rng::with_seed(6);
    let mut heap = Fixture::growing();
    let mut live = load(&mut heap, random, 4 * KIB, 256 * KIB, 100 * MIB);
    unload(&mut heap, random, &mut live, 10 * MIB);
    heap.set_budget(Some(96 * MIB)).unwrap();
    heap.steps(Default::default());
    assert!(heap.reserved() <= 96 * MIB, "{:?}", heap.page_sizes());
}
