//! What the heap's bookkeeping takes from the host.

use support::counting::Counter;
use wgpu_heap::*;

use crate::fixture::*;

#[test]
fn a_frame_in_the_steady_state_makes_no_host_allocation() {
    for reuse in [Reuse::AfterFrame, Reuse::Immediate] {
        let mut random = fastrand::Rng::with_seed(7);
        let mut heap = Fixture::new(PoolDescriptor { reuse, ..one_page_of(10 * MIB) });
        // The tables grow to the most blocks that the pool has ever had, and keep that size.
        let tagged = |size| AllocationDescriptor { tag: size, ..sized(size) };
        let crowd: Vec<_> = (0..8000).map(|_| heap.add_with(tagged(4))).collect();
        heap.release(&crowd);
        let mut live = heap.fill(2000, 4000);
        heap.steps(Default::default());

        let counter = Counter::start();
        for _ in 0..300 {
            for _ in 0..20 {
                let slot = &mut live[random.usize(..2000)];
                heap.free(*slot).unwrap();
                *slot = heap.add_with(tagged(random.u64(3000..5400)));
                heap.replace(*slot, random.u64(3000..5400)).unwrap();
                heap.locate(*slot).unwrap();
            }
            heap.end_frame();
            heap.defragment(&Default::default()).unwrap();
            heap.statistics();
        }
        assert_eq!(counter.counts().allocations, 0, "{reuse:?}");
    }
}

#[test]
fn an_allocation_takes_at_most_64_bytes_of_host_memory_with_its_tag() {
    let counter = Counter::start();
    let mut heap = Fixture::growing();
    for count in 1..=200_000 {
        heap.add_with(AllocationDescriptor { tag: 1, ..sized(100) });
        let bytes = counter.counts().net_bytes;
        assert!(count < 10_000 || bytes <= 64 * count, "{bytes} bytes for {count}");
    }
}

#[test]
fn pages_that_come_and_go_leave_nothing_behind() {
    let counter = Counter::start();
    let mut heap = Fixture::new(pages_of(4 * KIB));
    let mut bytes_after = |rounds| {
        for _ in 0..rounds {
            let survivors = heap.scatter(32, KIB, 4);
            heap.run(Default::default());
            heap.release(&survivors);
            heap.trim();
        }
        counter.counts().net_bytes
    };
    assert_eq!(bytes_after(10), bytes_after(300));
}

#[test]
fn trim_gives_back_the_host_memory_of_freed_allocations_and_revives_no_handle() {
    let mut heap = Fixture::new(one_page_of(MIB));
    let kept = heap.add(4);
    let mut freed = Vec::with_capacity(100_000);
    let counter = Counter::start();
    for _ in 0..2 {
        let tagged = AllocationDescriptor { tag: 1, ..sized(4) };
        let earlier = freed.len();
        freed.extend((0..50_000).map(|_| heap.add_with(tagged)));
        assert!(freed[..earlier].iter().all(|&old| heap.locate(old) == Err(Error::StaleHandle)));
        heap.release(&freed[earlier..]);
        let before = counter.counts().net_bytes;
        heap.trim();
        let after = counter.counts().net_bytes;
        assert!(after < before / 20, "{after} of {before} bytes are left");
        assert!(freed.iter().all(|&old| heap.free(old) == Err(Error::StaleHandle)));
    }
    assert_eq!(heap.offset(kept), 0);
}
