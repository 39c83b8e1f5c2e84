//! Statistics and snapshots.

use wgpu_heap::*;

use crate::fixture::*;

/// What version 1 of the format says of [`sample`]. Every later release must still open it.
const VERSION_1: &str = include_str!("snapshot_version_1.json");

/// A heap with something of everything.
fn sample() -> Fixture {
    let label = Some("meshes <\"near\">");
    let mut heap = Fixture::new(PoolDescriptor { label, alignment: 16, ..pages_of(KIB) });
    heap.add_with(AllocationDescriptor { tag: u64::MAX, pinned: true, ..sized(10) });
    let [hole, pending] = [96, 60].map(|size| heap.add(size));
    heap.add_with(AllocationDescriptor { volatile: true, ..sized(560) });
    heap.add_with(AllocationDescriptor { tag: 7, dedicated: true, ..sized(2000) });
    heap.release(&[hole]);
    heap.free(pending).unwrap();
    heap.create_pool(&PoolDescriptor::default()).unwrap();
    heap
}

#[test]
fn the_totals_account_for_every_reserved_byte() {
    let total = sample().statistics();
    assert_eq!((total.allocation_count, total.page_count, total.reserved_bytes), (3, 2, 3024));
    assert_eq!((total.live_bytes, total.padding_bytes), (2570, 6));
    assert_eq!((total.pending_bytes, total.free_bytes), (64, 384));
}

#[test]
fn detailed_statistics_describe_each_pool_and_page() {
    let heap = sample();
    let statistics = heap.detailed_statistics();
    let [pool, unused] = &statistics.pools[..] else { panic!("not two pools") };
    assert_eq!((pool.pool, pool.label.as_deref()), (heap.pool, Some("meshes <\"near\">")));
    let (id, page) = pool.pages[0];
    assert_eq!((id, page.allocation_sizes), (heap.page_ids()[0], Some((10, 560))));
    assert_eq!((page.hole_count, page.hole_sizes), (2, Some((96, 288))));
    assert_eq!((page.splintered_bytes, page.fragmentation()), (96, 0.25));
    assert_eq!(pool.total.allocation_sizes, Some((10, 2000)));
    assert_eq!((unused.total, unused.total.fragmentation()), (Occupancy::default(), 0.0));
}

#[test]
fn one_hole_in_each_page_is_no_fragmentation() {
    let total = Fixture::drawn(&["a..b", "..cc"]).detailed_statistics().pools[0].total;
    assert_eq!((total.hole_count, total.fragmentation()), (2, 0.0));
}

#[test]
fn debug_output_shows_the_totals() {
    assert!(format!("{:?}", *sample()).contains("live_bytes: 2570"));
}

#[test]
fn a_snapshot_survives_serialisation() {
    let snapshot = sample().snapshot();
    assert_eq!(snapshot.version, Snapshot::VERSION);
    let text = serde_json::to_string(&snapshot).unwrap();
    assert_eq!(serde_json::from_str::<Snapshot>(&text).unwrap(), snapshot);
}

#[test]
fn a_snapshot_of_version_1_still_opens() {
    let snapshot: Snapshot = serde_json::from_str(VERSION_1).unwrap();
    // A page's number is only a name, and the file keeps those that it was written with.
    let mut expected = sample().snapshot().pools;
    for (page, number) in expected[0].pages.iter_mut().zip([4294967297, 4294967298]) {
        page.number = number;
    }
    assert_eq!((snapshot.version, snapshot.pools), (1, expected));
}
