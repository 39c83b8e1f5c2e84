//! Sizes, alignments, strides, page sizes and budgets at their extremes.

#[cfg(target_family = "wasm")]
use wasm_bindgen_test::wasm_bindgen_test as test;
use wgpu_heap::*;

use crate::fixture::*;

const MAX_PAGE: u64 = (16 << 30) - 256;
const MAX_STEP: u64 = 1 << 31;
const EDGES: [u64; 12] = [
    0,
    1,
    3,
    4,
    MAX_STEP,
    u32::MAX as u64,
    1 << 32,
    MAX_PAGE,
    MAX_PAGE + 1,
    1 << 63,
    u64::MAX - 3,
    u64::MAX,
];

fn pairs() -> impl Iterator<Item = (u64, u64)> {
    EDGES.into_iter().flat_map(|first| EDGES.map(|second| (first, second)))
}

/// The field that an alignment and a stride should be refused for, worked out in wider numbers.
fn faulty_field(alignment: u64, stride: u64) -> Option<&'static str> {
    if alignment.count_ones() > 1 || alignment > MAX_STEP {
        return Some("alignment");
    }
    let mut step = u128::from(stride.max(1));
    while step % u128::from(alignment.max(4)) != 0 {
        step *= 2;
    }
    (step > MAX_STEP.into()).then_some("stride")
}

fn refused_field<T>(result: &Result<T, Error>) -> Option<&'static str> {
    match result {
        Ok(_) => None,
        Err(Error::InvalidValue { name, .. }) => Some(name),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn every_size_up_to_the_largest_page_is_served_and_the_rest_refused() {
    for size in EDGES {
        let mut heap = Fixture::growing();
        let [replaced, resized] = [4; 2].map(|size| heap.add(size));
        if size <= MAX_PAGE {
            let added = heap.add(size);
            heap.replace(replaced, size).unwrap();
            heap.resize(resized, size).unwrap();
            heap.check();
            assert!(heap.locations(&[added, replaced, resized]).iter().all(|at| at.size == size));
            assert_eq!(heap.statistics().live_bytes, 3 * size);
        } else {
            let error = Error::TooLarge { requested: size, limit: MAX_PAGE };
            assert_eq!(heap.refusal(|heap| heap.try_add(size)), error);
            assert_eq!(heap.refusal(|heap| heap.replace(replaced, size)), error);
            assert_eq!(heap.refusal(|heap| heap.resize(resized, size)), error);
        }
    }
}

#[test]
fn alignments_and_strides_are_kept_or_refused_by_name() {
    let near_the_limit = [(4, MAX_STEP / 4 - 1), (4, MAX_STEP / 4 + 1), (MAX_STEP / 4, 3)];
    for (alignment, stride) in pairs().chain(near_the_limit) {
        let mut heap = Fixture::new(pages_of(MAX_PAGE));
        let faulty = faulty_field(alignment, stride);
        let pool = heap.create_pool(&PoolDescriptor { alignment, stride, ..Default::default() });
        assert_eq!(refused_field(&pool), faulty, "alignment {alignment}, stride {stride}");

        heap.add(4);
        let result = heap.try_add_with(AllocationDescriptor { alignment, stride, ..sized(4) });
        assert_eq!(refused_field(&result), faulty, "alignment {alignment}, stride {stride}");
        if let Ok(offset) = result.map(|allocation| heap.offset(allocation)) {
            assert!(offset > 0 && offset % alignment.max(4) == 0 && offset % stride.max(1) == 0);
        }
        heap.check();
    }
}

#[test]
fn page_sizes_are_exact_or_refused_under_any_budget() {
    for (budget, size) in pairs() {
        let mut heap = Fixture::with_budget(budget, PoolDescriptor::default());
        let limit = budget.min(MAX_PAGE) / 4 * 4;
        let result = heap.create_pool(&one_page_of(size));
        if size == 0 || size % 4 != 0 {
            assert_eq!(refused_field(&result), Some("page_size"));
        } else if size > limit {
            assert_eq!(result, Err(Error::TooLarge { requested: size, limit }));
        } else {
            heap.pool = result.unwrap();
            heap.add(size);
            assert_eq!(heap.page_sizes(), [size]);
        }
    }
}

#[test]
fn a_pool_is_resized_exactly_or_not_at_all() {
    for size in EDGES {
        let mut heap = Fixture::new(one_page_of(KIB));
        let pool = heap.add(4).pool();
        if size > 0 && size % 4 == 0 && size <= MAX_PAGE {
            heap.resize_pool(pool, size).unwrap();
            assert_eq!(heap.page_sizes(), [size]);
        } else {
            heap.refusal(|heap| heap.resize_pool(pool, size));
        }
    }
}

#[test]
fn any_budget_admits_exactly_the_requests_within_it() {
    for (budget, size) in pairs() {
        let mut heap = Fixture::with_budget(budget, PoolDescriptor::default());
        let limit = budget.min(MAX_PAGE) / 4 * 4;
        let refusal = (size.max(1) > limit).then_some(Error::TooLarge { requested: size, limit });
        assert_eq!(heap.try_add(size).err(), refusal);
        heap.check();
    }
}

#[test]
fn a_page_limit_of_zero_is_refused_and_the_largest_is_harmless() {
    let limited = |max| PoolDescriptor { max_pages: Some(max), ..pages_of(4) };
    let mut heap = Fixture::new(limited(u32::MAX));
    assert_eq!(refused_field(&heap.create_pool(&limited(0))), Some("max_pages"));
    heap.fill(3, 4);
    assert_eq!(heap.page_sizes(), [4; 3]);
}

#[test]
fn the_last_word_of_the_largest_page_can_be_allocated_and_moved() {
    let mut heap = Fixture::new(pages_of(MAX_PAGE));
    let [hole, last] = [MAX_PAGE - 4, 4].map(|size| heap.add(size));
    heap.release(&[hole]);
    let moves = heap.run(with(DefragmentationStrategy::Full)).passes.concat();
    assert_eq!((moves[0].old_offset, heap.offset(last)), (MAX_PAGE - 4, 0));
}

#[test]
fn the_largest_pages_defragment_with_the_largest_alignments_and_limits() {
    for strategy in STRATEGIES {
        let mut heap = Fixture::new(pages_of(MAX_PAGE));
        let request = AllocationDescriptor { alignment: MAX_STEP, tag: u64::MAX, ..sized(1 << 30) };
        let all: Vec<_> = (0..32).map(|_| heap.add_with(request)).collect();
        heap.thin(&all, 2);
        let run = heap.run(DefragmentationDescriptor {
            max_bytes_to_move: u64::MAX,
            max_allocations_to_move: u32::MAX,
            ..with(strategy)
        });
        assert_eq!(run.report.bytes_released, 2 * MAX_PAGE, "{strategy:?}");
        assert!(run.passes.concat().iter().all(|moved| moved.tag == u64::MAX));
    }
}
