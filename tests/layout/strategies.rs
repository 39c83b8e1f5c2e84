//! What each strategy does to a layout, and what it says of the pages that it leaves.

use wgpu_heap::DefragmentationStrategy::{Balanced, Fast, Full};
use wgpu_heap::*;

use crate::fixture::*;

fn after(descriptor: DefragmentationDescriptor, pages: &[&str]) -> Vec<String> {
    let mut heap = Fixture::drawn(pages);
    heap.run(descriptor);
    heap.picture()
}

/// A growing pool whose only page, of `page` bytes, holds `live` bytes in four allocations.
fn oversized(page: u64, live: u64) -> Fixture {
    let mut heap = Fixture::growing();
    let large = heap.add(page / 2);
    heap.release(&[large]);
    heap.fill(4, live / 4);
    assert_eq!(heap.page_sizes(), [page]);
    heap
}

/// Whether a page of 64 KiB goes, if each of its `blocks` needs another page compacted, which
/// copies 62 KiB.
fn releases_by_compacting(
    blocks: usize,
    others: &[&str],
    strategy: DefragmentationStrategy,
) -> bool {
    let host = format!(".{}.", "h".repeat(62));
    let victim = format!("{:.<64}", &"aabb".repeat(9)[..2 * blocks]);
    let pages = [&vec![host.as_str(); blocks], others, &[victim.as_str()]].concat();
    Fixture::drawn(&pages).run(with(strategy)).report.bytes_released > 0
}

#[test]
fn every_strategy_empties_the_emptiest_page_into_holes() {
    for strategy in STRATEGIES {
        assert_eq!(after(with(strategy), &["aa..bbbb", "...cc..."]), ["aaccbbbb"]);
        assert_eq!(after(with(strategy), &["...cc...", "aa..bbbb"]), ["aaccbbbb"]);
    }
}

#[test]
fn nothing_is_copied_out_of_a_page_that_cannot_be_emptied() {
    let pages = ["aaaaa...", "bbbb....", "cccdd..."];
    for strategy in STRATEGIES {
        assert_eq!(after(with(strategy), &pages[..2]), pages[..2]);
    }
    assert_eq!(after(with(Fast), &pages).len(), 2);
}

#[test]
fn the_largest_allocations_are_placed_first() {
    // In address order, `x` and `y` would leave no hole for `z`.
    let pages = ["a..bbbbb...c", "xxyzzz......", "dddddddd.eee"];
    assert_eq!(after(with(Fast), &pages), ["axxbbbbbzzzc", "ddddddddyeee"]);
}

#[test]
fn neighbours_stay_neighbours_where_there_is_room() {
    let pages = ["a.bb..cccccc.........ddd", "xyyzzz.................."];
    assert_eq!(after(with(Fast), &pages), ["a.bb..ccccccxyyzzz...ddd"]);
    // With less than twice the room that is needed, a tight fit matters more.
    let pages = ["a.bb..ccccccc........ddd", "xyyzzz.................."];
    assert_eq!(after(with(Fast), &pages), ["axbbyyccccccczzz.....ddd"]);
}

#[test]
fn only_fast_keeps_a_page_that_compacting_another_would_free() {
    let pages = [".aaa.b.c.e..", "..dddd..ff.."];
    assert_eq!(after(with(Fast), &pages), pages);
    for strategy in [Balanced, Full] {
        assert_eq!(after(with(strategy), &pages), ["ddddffaaabce"]);
    }
}

#[test]
fn balanced_copies_at_most_sixteen_bytes_to_release_one() {
    let roomy = "P.".repeat(32);
    assert!(releases_by_compacting(16, &[&roomy], Balanced));
    assert!(!releases_by_compacting(17, &[&roomy], Balanced));
    assert!(releases_by_compacting(17, &[&roomy], Full));
}

#[test]
fn balanced_does_not_compact_for_the_last_spare_page_of_a_nearly_packed_pool() {
    let (roomy, full) = ("P.".repeat(32), "f".repeat(64));
    assert!(releases_by_compacting(15, &[], Balanced));
    assert!(!releases_by_compacting(16, &[], Balanced));
    assert!(releases_by_compacting(16, &[], Full));
    let two_spare = [[roomy.as_str(); 2].as_slice(), &[full.as_str(); 20]].concat();
    assert!(releases_by_compacting(16, &two_spare, Balanced));
}

#[test]
fn balanced_compacts_a_lone_page_if_that_doubles_its_largest_hole() {
    assert_eq!(after(with(Fast), &["a.b.c.d."]), ["a.b.c.d."]);
    assert_eq!(after(with(Balanced), &["a.b.c.d."]), ["abcd...."]);
    assert_eq!(after(with(Balanced), &["a...b...c"]), ["abc......"]);
    assert_eq!(after(with(Balanced), &["a..b...c"]), ["a..b...c"]);
    assert_eq!(after(with(Full), &["a..b...c"]), ["abc....."]);
}

#[test]
fn balanced_ignores_holes_under_a_fifth_of_a_page_or_of_the_pool() {
    let moves = |pages: &[&str]| Fixture::drawn(pages).run(with(Balanced)).report.allocations_moved;
    assert_eq!(moves(&[".a.bbbbbbb"]), 2);
    assert_eq!(moves(&[".a.bbbbbbbb"]), 0);
    assert_eq!(moves(&[".a.bbbbbbb", "cccccccccc"]), 0);
    assert_eq!(moves(&[".a.bbbbbbbb", "CCCCCC....."]), 0);
    assert_eq!(moves(&[".a.bbbbbbb", "CCCCCC...."]), 2);
}

#[test]
fn full_leaves_the_free_space_of_each_page_in_one_piece() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut heap = Fixture::new(pages_of(64 * KIB));
    let blocks: Vec<_> = (0..2000).map(|_| heap.add(random.u64(1..4000))).collect();
    heap.thin(&blocks, 3);
    heap.run(with(Full));
    let total = heap.detailed_statistics().pools[0].total;
    assert_eq!(total.splintered_bytes, 0);
    assert!(total.free_bytes < 64 * KIB, "a page too many: {total:?}");
}

#[test]
fn compaction_keeps_alignment_and_stride() {
    let mut heap = Fixture::new(pages_of(4 * KIB));
    let [_, hole] = [4, 2000].map(|size| heap.add(size));
    let strided = heap.add_with(AllocationDescriptor { stride: 36, ..sized(72) });
    let aligned = heap.add_with(AllocationDescriptor { alignment: 256, ..sized(100) });
    heap.release(&[hole]);
    heap.run(with(Full));
    assert_eq!([heap.offset(strided), heap.offset(aligned)], [36, 256]);
}

#[test]
fn a_mostly_empty_page_is_swapped_for_one_that_suits_the_strategy() {
    let cases = [
        (100, [4096, 256, 128]),
        (1000, [4096, 1152, 1024]),
        (2048, [4096, 2304, 2048]),
        (2052, [4096, 4096, 2112]),
        (4032, [4096, 4096, 4032]),
        (4036, [4096, 4096, 4096]),
    ];
    for (live, pages) in cases {
        for (strategy, page) in STRATEGIES.into_iter().zip(pages) {
            let mut heap = oversized(4 * MIB, live * KIB);
            let report = heap.run(with(strategy)).report;
            assert_eq!(heap.page_sizes(), [page * KIB], "{strategy:?} with {live} KiB");
            assert_eq!(report.bytes_released, 4 * MIB - page * KIB);
            assert_eq!(report.left, []);
        }
    }
}

#[test]
fn a_cavernous_page_is_swapped_before_others_are_emptied_into_it() {
    let mut heap = Fixture::growing();
    let [_, filler, large, _] =
        [100 * KIB, 78 * KIB, 2 * MIB, 200 * KIB].map(|size| heap.add(size));
    heap.release(&[filler, large]);
    let report = heap.run(with(Balanced)).report;
    assert!(report.bytes_moved <= 300 * KIB, "something moved twice: {report:?}");
    assert!(heap.reserved() <= 512 * KIB);
}

#[test]
fn no_page_is_swapped_for_a_trifle_or_against_an_explicit_size() {
    let mut explicit = Fixture::new(pages_of(4 * MIB));
    explicit.add(4);
    let cases = [
        (explicit, Full),
        (oversized(256 * KIB, 16), Balanced),
        (oversized(64 * MIB, 63 * MIB + 64 * KIB), Full),
    ];
    for (mut heap, strategy) in cases {
        let report = heap.run(with(strategy)).report;
        assert_eq!((report.allocations_moved, report.left), (0, vec![]));
    }
}

#[test]
fn a_swap_that_would_outgrow_the_pool_happens_in_one_pass_or_not_at_all() {
    let mut heap = oversized(4 * MIB, 400 * KIB);
    assert_eq!(heap.run(moves_a_pass(3)).reasons(), [LeftoverReason::PassLimit]);
    assert_eq!(heap.reserved(), 4 * MIB);
    assert_eq!(heap.run(moves_a_pass(4)).passes.len(), 1);
    assert_eq!(heap.reserved(), 480 * KIB);
}

#[test]
fn a_swap_may_take_several_passes_on_the_credit_of_pages_already_released() {
    let mut heap = oversized(4 * MIB, 400 * KIB);
    let spare = heap.add(4 * MIB);
    heap.free(spare).unwrap();
    assert_eq!(heap.run(moves_a_pass(1)).passes.len(), 4);
    assert_eq!(heap.reserved(), 480 * KIB);
}

#[test]
fn a_page_with_a_pin_is_a_destination() {
    for strategy in STRATEGIES {
        assert_eq!(after(with(strategy), &["A...", "bbb."]), ["Abbb"]);
    }
}

#[test]
fn compaction_works_around_a_pin_and_says_so() {
    let mut heap = Fixture::drawn(&[".a.B.c.d"]);
    let run = heap.run(with(Full));
    assert_eq!(heap.picture(), ["a..Bcd.."]);
    assert_eq!(run.reasons(), [LeftoverReason::Pinned]);
    assert_eq!(run.report.left[0].page, heap.page_ids()[0]);
}

#[test]
fn pinned_pages_are_left_until_they_are_unpinned() {
    let mut heap = Fixture::drawn(&["A...", "B..."]);
    assert_eq!(heap.run(with(Fast)).reasons(), [LeftoverReason::Pinned; 2]);
    let pinned = heap.named('B');
    heap.set_pinned(pinned, false).unwrap();
    heap.run(with(Fast));
    assert_eq!(heap.picture(), ["AB.."]);
}

#[test]
fn an_allocation_above_the_byte_limit_stays_and_its_page_is_a_destination() {
    assert_eq!(after(bytes_a_pass(KIB), &["aa....", "bcde.."]), ["aabcde"]);
    let mut heap = Fixture::drawn(&["aa....", "bb...."]);
    assert_eq!(heap.run(bytes_a_pass(2 * KIB - 1)).reasons(), [LeftoverReason::PassLimit; 2]);
    assert_eq!(heap.run(bytes_a_pass(2 * KIB)).report.bytes_released, 6 * KIB);
}

#[test]
fn compaction_works_around_an_allocation_above_the_byte_limit_and_says_so() {
    let mut heap = Fixture::drawn(&[".a.bb.c."]);
    let run = heap.run(DefragmentationDescriptor { strategy: Full, ..bytes_a_pass(KIB) });
    assert_eq!(heap.picture(), ["a..bbc.."]);
    assert_eq!(run.reasons(), [LeftoverReason::PassLimit]);
}

#[test]
fn pages_whose_contents_fit_no_hole_are_left_for_want_of_room() {
    let run = Fixture::drawn(&[".aaa.b.c.e..", "..dddd..ff.."]).run(with(Fast));
    assert_eq!(run.reasons(), [LeftoverReason::NoRoom; 2]);
}

#[test]
fn fast_moves_each_allocation_once_at_most() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut heap = Fixture::growing();
    let blocks: Vec<_> = (0..3000).map(|_| heap.add(random.u64(1..8000))).collect();
    heap.thin(&blocks, 10);
    let run = heap.run(DefragmentationDescriptor { strategy: Fast, ..moves_a_pass(7) });
    let moved: std::collections::HashSet<_> =
        run.passes.iter().flatten().map(|moved| moved.allocation).collect();
    assert!(moved.len() > 100);
    assert_eq!(moved.len() as u64, run.report.allocations_moved);
}

#[test]
fn many_blocks_of_one_size_keep_their_order_in_a_tight_fit() {
    let pages = [&"P.".repeat(16), "abcdefghijklmnop................"];
    assert_eq!(after(with(Fast), &pages), ["PaPbPcPdPePfPgPhPiPjPkPlPmPnPoPp"]);
}
