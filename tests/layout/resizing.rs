//! `replace`, `resize` and `resize_pool`.

use std::assert_matches;

use wgpu_heap::*;

use crate::fixture::*;

/// Resizes `a` to a number of KiB. Returns the picture, in which the frame has not ended.
fn resized(page: &str, size: u64) -> Vec<String> {
    let mut heap = Fixture::drawn(&[page]);
    let allocation = heap.named('a');
    let [moved] = heap.resize(allocation, size * KIB).unwrap().moves[..] else { panic!() };
    assert_eq!((moved.new_size, moved.new_offset), (size * KIB, heap.offset(allocation)));
    heap.picture()
}

#[test]
fn replace_takes_a_new_place_and_holds_the_old_one_until_the_frame_ends() {
    let mut heap = Fixture::drawn(&["aab....."]);
    let allocation = heap.named('a');
    heap.replace(allocation, 3 * KIB).unwrap();
    assert_eq!(heap.picture(), ["--baaa.."]);
    heap.end_frame();
    assert_eq!(heap.picture(), ["..baaa.."]);
}

#[test]
fn replace_and_resize_keep_every_setting() {
    let mut heap = Fixture::new(pages_of(4 * KIB));
    let settings =
        AllocationDescriptor { alignment: 64, stride: 12, tag: 9, volatile: true, ..sized(8) };
    let allocation = heap.add_with(settings);
    heap.replace(allocation, 100).unwrap();
    assert_eq!(heap.offset(allocation), 192);
    heap.add(2 * KIB);
    let moved = heap.resize(allocation, 1000).unwrap().moves[0];
    assert_eq!((moved.new_offset, moved.size, moved.tag, moved.volatile), (2496, 100, 9, true));
}

#[test]
fn a_pinned_allocation_is_not_replaced() {
    let mut heap = Fixture::drawn(&["Ab.."]);
    let pinned = heap.named('A');
    assert_eq!(heap.refusal(|heap| heap.replace(pinned, KIB)), Error::Pinned);
}

#[test]
fn a_replace_that_finds_no_room_leaves_the_allocation_as_it_was() {
    let mut heap = Fixture::new(one_page_of(4 * KIB)).draw(&["aab."]);
    let allocation = heap.named('a');
    let error = heap.refusal(|heap| heap.replace(allocation, 2 * KIB));
    assert_eq!(
        error,
        Error::PoolFull {
            requested: 2 * KIB,
            max_pages: 1,
            capacity: 4 * KIB,
            free: KIB,
            remedy: Remedy::Free { bytes: 2 * KIB }
        }
    );
}

#[test]
fn resize_stays_in_place_where_it_can() {
    assert_eq!(resized("aaab", 1), ["a--b"]);
    assert_eq!(resized("aaab", 3), ["aaab"]);
    assert_eq!(resized("a..b....", 2), ["aa.b...."]);
    assert_eq!(resized("a..b....", 3), ["aaab...."]);
}

#[test]
fn resize_moves_where_it_must() {
    assert_eq!(resized("a..b....", 4), ["-..baaaa"]);
    assert_eq!(resized("bbba", 2), ["bbb-", "aa.."]);
}

#[test]
fn resize_grows_over_any_run_of_ranges_freed_in_an_earlier_frame() {
    for sizes in [[100, 100], [100, 8000], [8000, 100], [8000, 8000]] {
        let mut heap = Fixture::new(pages_of(MIB));
        let [grown, first, second, _] = [4, sizes[0], sizes[1], 4].map(|size| heap.add(size));
        heap.release(&[first, second]);
        heap.resize(grown, 4 + sizes[0] + sizes[1]).unwrap();
        assert_eq!(heap.offset(grown), 0, "{sizes:?}");
    }
}

#[test]
fn resize_does_not_end_the_frame() {
    let mut heap = Fixture::drawn(&["abc....."]);
    let [grown, freed] = ['a', 'b'].map(|name| heap.named(name));
    heap.free(freed).unwrap();
    heap.resize(grown, 2 * KIB).unwrap();
    assert_eq!(heap.picture(), ["--caa..."]);
}

#[test]
fn a_pinned_allocation_resizes_only_in_place() {
    let mut heap = Fixture::drawn(&["A.b....."]);
    let pinned = heap.named('A');
    heap.resize(pinned, 2 * KIB).unwrap();
    assert_eq!(heap.refusal(|heap| heap.resize(pinned, 3 * KIB)), Error::Pinned);
}

#[test]
fn a_one_page_pool_grows_and_shrinks_with_its_contents_packed_in_order() {
    let mut heap = Fixture::new(one_page_of(8 * KIB)).draw(&[".aa.b.c."]);
    for page in ["aabc........", "aabc"] {
        let (pool, old_pages) = (heap.pool, heap.page_ids());
        let report = heap.resize_pool(pool, page.len() as u64 * KIB).unwrap();
        assert_eq!((report.moves.len(), report.frame.destroyed_pages), (3, vec![]));
        assert_eq!(heap.page_sizes(), [page.len() as u64 * KIB]);
        assert_eq!(heap.end_frame().destroyed_pages, old_pages);
        assert_eq!(heap.picture(), [page]);
    }
}

#[test]
fn resizing_a_pool_to_its_own_size_moves_nothing() {
    let mut heap = Fixture::new(one_page_of(4 * KIB)).draw(&[".A.b"]);
    let pool = heap.pool;
    assert_eq!(heap.resize_pool(pool, 4 * KIB), Ok(MoveReport::default()));
    assert_eq!(heap.refusal(|heap| heap.resize_pool(pool, 8 * KIB)), Error::Pinned);
}

#[test]
fn resizing_an_empty_pool_sets_the_size_of_its_next_page() {
    let mut heap = Fixture::new(one_page_of(4 * KIB)).draw(&["...."]);
    let pool = heap.pool;
    heap.resize_pool(pool, 2 * KIB).unwrap();
    assert_eq!(heap.reserved(), 0);
    heap.add(KIB);
    assert_eq!(heap.picture(), ["+."]);
}

#[test]
fn a_pool_cannot_shrink_below_its_contents_and_their_alignment() {
    let mut heap = Fixture::new(one_page_of(4 * KIB));
    let pool = heap.pool;
    heap.add(4);
    heap.add_with(AllocationDescriptor { alignment: 256, ..sized(8) });
    let error = heap.refusal(|heap| heap.resize_pool(pool, 260));
    assert_eq!(error, Error::TooLarge { requested: 264, limit: 260 });
    heap.resize_pool(pool, 264).unwrap();
}

#[test]
fn resizing_a_pool_needs_budget_for_both_pages() {
    let mut heap = Fixture::with_budget(10 * KIB, one_page_of(4 * KIB)).draw(&["a..."]);
    let pool = heap.pool;
    let error = heap.refusal(|heap| heap.resize_pool(pool, 6 * KIB + 4));
    assert_matches!(error, Error::OutOfBudget { .. });
    heap.resize_pool(pool, 6 * KIB).unwrap();
}

#[test]
fn only_a_one_page_pool_is_resizable_and_it_has_no_dedicated_buffers() {
    let mut heap = Fixture::new(PoolDescriptor { max_pages: Some(2), ..pages_of(KIB) });
    let two_pages = heap.switch_to(one_page_of(KIB));
    let error = heap.refusal(|heap| heap.resize_pool(two_pages, KIB));
    assert_matches!(error, Error::InvalidValue { name: "max_pages", value: 2, .. });
    let dedicated = AllocationDescriptor { dedicated: true, ..sized(4) };
    let error = heap.refusal(|heap| heap.try_add_with(dedicated));
    assert_matches!(error, Error::InvalidValue { name: "dedicated", .. });
}
