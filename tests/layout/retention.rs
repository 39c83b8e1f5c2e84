//! How much a pool keeps beyond what it uses, and how that follows its load.

use wgpu_heap::*;

use crate::fixture::*;

#[test]
fn a_pool_may_keep_a_quarter_more_than_it_uses_and_is_then_brought_to_an_eighth() {
    for (freed, pages) in [(51, 16), (52, 14)] {
        let mut heap = Fixture::new(pages_of(16 * KIB));
        let spread: Vec<_> = heap.fill(256, KIB).into_iter().step_by(4).collect();
        heap.release(&spread[..freed]);
        heap.idle(20);
        assert_eq!(heap.page_sizes().len(), pages);
    }
}

#[test]
fn the_newest_page_is_room_to_grow_until_usage_falls_by_an_eighth_or_later_by_a_32nd() {
    for (frames, freed, starts) in [(0, 8, false), (0, 9, true), (100, 2, false), (100, 3, true)] {
        let mut heap = Fixture::growing();
        let blocks: Vec<_> = heap.fill(64, 64 * KIB).into_iter().step_by(7).collect();
        assert_eq!(heap.idle(frames), 0);
        heap.release(&blocks[..freed]);
        assert_eq!(heap.idle(4) > 0, starts, "{freed} after {frames} frames");
    }
}

/// Raises a pool from 10 to 48 MiB for 20 frames, and lowers it again for 20. Returns the number of
/// moves.
fn swing(heap: &mut Fixture, live: &mut Vec<Allocation>) -> usize {
    live.extend(heap.fill(768 - live.len(), 64 * KIB));
    let moves = heap.idle(20);
    fastrand::Rng::with_seed(2).shuffle(live);
    live.drain(160..).for_each(|allocation| heap.free(allocation).unwrap());
    moves + heap.idle(20)
}

#[test]
fn a_pool_that_had_to_grow_again_keeps_its_peak_for_as_long_as_the_load_swings() {
    let (mut heap, mut live) = (Fixture::growing(), Vec::new());
    assert!(swing(&mut heap, &mut live) > 0 && heap.reserved() < 14 * MIB);
    (0..4).for_each(|_| _ = swing(&mut heap, &mut live));
    let pages = heap.page_ids();
    assert_eq!((0..20).map(|_| swing(&mut heap, &mut live)).sum::<usize>(), 0);
    assert_eq!(heap.page_ids(), pages);
}

#[test]
fn memory_comes_back_within_120_frames_however_often_the_load_has_swung() {
    for swings in [1, 2, 4, 30] {
        let (mut heap, mut live) = (Fixture::growing(), Vec::new());
        (0..swings).for_each(|_| _ = swing(&mut heap, &mut live));
        heap.idle(100);
        assert!(heap.reserved() <= 10 * MIB * 5 / 4 + MIB, "{swings}: {:?}", heap.page_sizes());
    }
}

#[test]
fn an_empty_page_is_kept_longer_once_releasing_one_has_proved_a_mistake() {
    let mut heap = Fixture::drawn(&["aa"]);
    let mut pages = Vec::new();
    for _ in 0..20 {
        let extra = heap.add(2 * KIB);
        pages.push(heap.page(extra));
        heap.release(&[extra]);
        heap.idle(30);
    }
    pages.dedup();
    assert_eq!(pages.len(), 2);
    heap.idle(60);
    assert_eq!(heap.picture(), ["aa"]);
}

#[test]
fn a_one_page_pool_keeps_its_empty_page_in_use_until_it_is_trimmed() {
    let mut heap = Fixture::new(one_page_of(4 * KIB)).draw(&["...."]);
    let page = heap.page_ids()[0];
    for strategy in STRATEGIES {
        heap.run(with(strategy));
        heap.idle(200);
        let allocation = heap.add(KIB);
        assert_eq!(heap.page(allocation), page);
        heap.release(&[allocation]);
    }
    assert_eq!(heap.trim(), 4 * KIB);
}

#[test]
fn a_roomy_one_page_pool_is_compacted_after_an_unload_and_not_for_steady_churn() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut heap = Fixture::new(one_page_of(16 * MIB));
    let live = heap.scatter(800, 4 * KIB, 2);
    assert!(heap.idle(10) > 0);
    for _ in 0..400 {
        heap.replace(live[random.usize(..live.len())], random.u64(3 * KIB..5 * KIB)).unwrap();
        assert_eq!(heap.idle(1), 0);
    }
}

#[test]
fn one_call_releases_4096_freed_ranges_and_all_are_released_within_100() {
    for (count, calls) in [(4096, 1), (4097, 2), (600_000, 96)] {
        let mut heap = Fixture::new(one_page_of(4 * MIB));
        heap.fill(count, 4).into_iter().for_each(|allocation| heap.free(allocation).unwrap());
        let is_done = |_: &usize| {
            heap.idle(1);
            heap.statistics().pending_bytes == 0
        };
        assert_eq!((1..=100).find(is_done), Some(calls));
    }
}

#[test]
fn a_program_that_replaces_many_ranges_in_each_frame_gets_as_many_back() {
    let mut heap = Fixture::growing();
    let live = heap.fill(10_000, 64);
    for _ in 0..4 {
        live.iter().for_each(|&allocation| heap.replace(allocation, 64).unwrap());
        heap.idle(1);
    }
    assert_eq!(heap.statistics().pending_bytes, 0);
}

#[test]
fn memory_comes_back_while_every_few_frames_replace_many_ranges() {
    for (count, period) in [(5000, 2), (12_000, 2), (20_000, 3)] {
        let mut heap = Fixture::growing();
        let mut live = Vec::new();
        for _ in 0..count / 100 {
            live.extend(heap.fill(100, 64));
            heap.fill(1, 256 * KIB).into_iter().for_each(|large| live.insert(0, large));
        }
        live.drain(..count / 100).for_each(|large| heap.free(large).unwrap());
        for _ in 0..150 / period {
            live.iter().for_each(|&allocation| heap.replace(allocation, 64).unwrap());
            heap.idle(period);
        }
        let reserved = heap.statistics().reserved_bytes;
        assert!(reserved <= 3 * 64 * count as u64 + MIB, "{reserved} for {count}");
    }
}
