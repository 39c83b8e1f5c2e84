//! How pages are added, kept and released, and what the epoch shows of it.

use std::assert_matches;

use wgpu_heap::*;

use crate::fixture::*;

#[test]
fn the_pages_of_a_loading_pool_double_from_256_kib_to_64_mib() {
    let mut heap = Fixture::growing();
    assert_eq!(heap.reserved(), 0);
    heap.fill(280 * 8, 128 * KIB);
    let kibibytes: Vec<_> = heap.page_sizes().iter().map(|size| size / KIB).collect();
    assert_eq!(kibibytes[..2], [256, 512]);
    let mebibytes: Vec<_> = kibibytes[2..].iter().map(|size| size / 1024).collect();
    assert_eq!(mebibytes, [1, 2, 4, 8, 16, 32, 32, 64, 64, 64]);
}

#[test]
fn a_pool_that_mostly_replaces_its_contents_grows_by_about_a_sixth() {
    for (churn, page) in [(0, 16 * MIB), (180, 16 * MIB), (200, 2 * MIB)] {
        let mut heap = Fixture::growing();
        // The last page takes 64 of these, so freeing 192 more would make three in four.
        heap.fill(125, 128 * KIB);
        for _ in 0..churn {
            let temporary = heap.add(128 * KIB);
            heap.release(&[temporary]);
        }
        heap.fill(2, 128 * KIB);
        assert_eq!(heap.page_sizes()[5..], [8 * MIB, page]);
    }
}

#[test]
fn a_page_has_room_for_a_second_request_like_the_one_that_it_is_made_for() {
    for (size, page) in [(128 * KIB, 256 * KIB), (3 * MIB, 8 * MIB), (32 * MIB, 64 * MIB)] {
        let mut heap = Fixture::growing();
        heap.fill(2, size);
        assert_eq!(heap.page_sizes(), [page]);
    }
}

#[test]
fn a_request_over_half_the_largest_page_gets_one_of_32_sizes_to_each_power_of_two() {
    for (size, page) in [(32 * MIB + 1, 33 * MIB), (64 * MIB, 64 * MIB), (65 * MIB, 66 * MIB)] {
        let mut heap = Fixture::growing();
        heap.add(size);
        assert_eq!(heap.page_sizes(), [page]);
    }
}

#[test]
fn an_explicit_page_size_is_exact_for_all_that_fits_it() {
    let mut heap = Fixture::new(pages_of(100 * MIB + 4));
    for size in [4, 90 * MIB, 60 * MIB, 100 * MIB + 4, 100 * MIB + 5] {
        heap.add(size);
    }
    assert_eq!(heap.page_sizes(), [4, 4, 4, 8].map(|odd| 100 * MIB + odd));
}

#[test]
fn a_page_size_need_not_be_a_multiple_of_the_alignment() {
    let mut heap = Fixture::new(PoolDescriptor { alignment: 256, ..pages_of(1000) });
    let allocations = heap.fill(4, 232);
    assert_eq!((heap.offset(allocations[3]), heap.page_sizes()), (768, vec![1000]));
}

#[test]
fn a_dedicated_buffer_is_never_shared_and_goes_with_the_frame_that_frees_it() {
    let mut heap = Fixture::drawn(&["a......."]);
    let alone = heap.add_with(AllocationDescriptor { dedicated: true, ..sized(4 * KIB) });
    heap.resize(alone, KIB).unwrap();
    heap.add(3 * KIB);
    heap.run(with(DefragmentationStrategy::Full));
    assert_eq!(heap.picture(), ["a+++....", "+..."]);
    let page = heap.page(alone);
    assert_eq!(heap.release(&[alone]).destroyed_pages, [page]);
}

#[test]
fn an_empty_page_is_kept_for_four_frames_and_then_reported_once() {
    let mut heap = Fixture::drawn(&["aa", "bb"]);
    let page = heap.page(heap.named('b'));
    assert_eq!(heap.release(&[heap.named('b')]).destroyed_pages, []);
    let reports: Vec<_> = (0..5).map(|_| heap.end_frame().destroyed_pages).collect();
    assert_eq!(reports, [vec![], vec![], vec![], vec![page], vec![]]);
    assert_eq!(heap.picture(), ["aa"]);
}

#[test]
fn hovering_at_a_page_boundary_creates_one_page() {
    let mut heap = Fixture::drawn(&["aa"]);
    let mut pages = Vec::new();
    for _ in 0..50 {
        let extra = heap.add(KIB);
        pages.push(heap.page(extra));
        heap.release(&[extra]);
        (0..3).for_each(|_| drop(heap.end_frame()));
    }
    pages.dedup();
    assert_eq!(pages.len(), 1);
}

#[test]
fn trim_releases_kept_pages_and_the_next_report_lists_them() {
    let mut heap = Fixture::drawn(&["aa", "bb", "cc"]);
    let page = heap.page(heap.named('b'));
    heap.release(&[heap.named('b')]);
    assert_eq!([heap.trim(), heap.trim()], [2 * KIB, 0]);
    assert_eq!(heap.picture(), ["aa", "cc"]);
    assert_eq!(heap.end_frame().destroyed_pages, [page]);
}

#[test]
fn trim_spares_a_page_that_this_frames_commands_may_use() {
    for reuse in [Reuse::AfterFrame, Reuse::Immediate] {
        let mut heap = Fixture::new(PoolDescriptor { reuse, ..pages_of(KIB) });
        // In the second round the page has been idle once already.
        for _ in 0..2 {
            let allocation = heap.add(KIB);
            heap.free(allocation).unwrap();
            assert_eq!(heap.trim(), 0);
            heap.end_frame();
        }
        assert_eq!(heap.trim(), KIB);
    }
}

#[test]
fn growing_releases_the_kept_pages_that_were_too_small() {
    let mut heap = Fixture::new(PoolDescriptor::default());
    let small = heap.add(KIB);
    heap.release(&[small]);
    heap.add(MIB);
    assert_eq!(heap.page_sizes(), [2 * MIB]);
}

#[test]
fn a_buffer_larger_than_the_page_size_is_never_shared() {
    let mut heap = Fixture::new(pages_of(2 * KIB));
    let large = heap.add(MIB);
    heap.release(&[large]);
    heap.add(KIB);
    assert_eq!(heap.page_sizes(), [2 * KIB]);
}

#[test]
fn a_dedicated_buffer_displaces_a_kept_page_only_under_a_page_limit() {
    for (max_pages, pages) in [(None, &["aa", "..", "+"][..]), (Some(2), &["aa", "+"])] {
        let pool = PoolDescriptor { max_pages, ..pages_of(2 * KIB) };
        let mut heap = Fixture::new(pool).draw(&["aa", ".."]);
        heap.add_with(AllocationDescriptor { dedicated: true, ..sized(KIB) });
        assert_eq!(heap.picture(), pages);
    }
}

#[test]
fn a_pool_at_its_page_limit_says_how_much_is_unused() {
    let pool = PoolDescriptor { max_pages: Some(2), ..pages_of(4 * KIB) };
    let mut heap = Fixture::new(pool).draw(&["a.bc", "d.e."]);
    let pending = heap.named('c');
    heap.free(pending).unwrap();
    let error = heap.refusal(|heap| heap.try_add(2 * KIB));
    assert_matches!(
        error,
        Error::PoolFull { requested: 2048, max_pages: 2, capacity: 8192, free: 4096, .. }
    );
}

#[test]
fn a_page_limit_without_a_page_size_means_pages_of_64_mib() {
    let mut heap = Fixture::new(PoolDescriptor { max_pages: Some(1), ..Default::default() });
    heap.add(4);
    assert_eq!(heap.page_sizes(), [64 * MIB]);
}

#[test]
fn a_request_above_the_page_of_a_one_page_pool_only_finds_the_pool_full() {
    let mut heap = Fixture::new(one_page_of(KIB));
    let error = heap.refusal(|heap| heap.try_add(KIB + 1));
    assert_eq!(
        error,
        Error::PoolFull {
            requested: KIB + 1,
            max_pages: 1,
            capacity: KIB,
            free: KIB,
            remedy: Remedy::Never
        }
    );
}

#[test]
fn the_epoch_rises_with_pages_and_places_and_with_nothing_else() {
    let mut heap = Fixture::drawn(&["a.b....."]);
    let [a, b] = ['a', 'b'].map(|name| heap.named(name));
    let mut rises = |call: &dyn Fn(&mut Fixture)| {
        let before = heap.epoch(heap.pool).unwrap();
        call(&mut heap);
        heap.epoch(heap.pool).unwrap() > before
    };
    assert!(!rises(&|heap| _ = heap.add(4 * KIB)));
    assert!(!rises(&|heap| heap.set_volatile(a, true).unwrap()));
    assert!(rises(&|heap| _ = heap.run(with(DefragmentationStrategy::Full))));
    assert!(rises(&|heap| heap.replace(a, 4).unwrap()));
    assert!(rises(&|heap| _ = heap.resize(b, 4).unwrap()));
    assert!(rises(&|heap| heap.replace(b, 8 * KIB).unwrap()));
    assert!(!rises(&|heap| _ = heap.release(&[b])));
    assert!(rises(&|heap| _ = heap.trim()));
}

#[test]
fn destroying_a_pool_needs_it_empty_and_reports_its_pages() {
    let mut heap = Fixture::drawn(&["ab", ".."]);
    let (pool, pages) = (heap.pool, heap.page_ids());
    for (name, allocations) in [('a', 2), ('b', 1)] {
        assert_eq!(heap.refusal(|heap| heap.destroy_pool(pool)), Error::PoolInUse { allocations });
        let allocation = heap.named(name);
        heap.free(allocation).unwrap();
    }
    // This frame's commands may still use the first page.
    assert_eq!(heap.destroy_pool(pool).unwrap().destroyed_pages, pages[1..]);
    assert_eq!(heap.end_frame().destroyed_pages, pages[..1]);
    assert_eq!(heap.statistics(), Statistics::default());
}
