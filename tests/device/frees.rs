//! A free is safe for recorded commands, a new allocation reads as zeros, and memory really goes.

use wgpu_heap::{AllocationDescriptor, Error, PoolDescriptor, Reuse};

use crate::fixture::*;
use crate::rig::{Region, Rig, Usages, apply, device_test};

#[apply(device_test)]
async fn recorded_commands_see_a_freed_allocation_with_its_staged_writes(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let old = block(&mut heap, pool, 4 * KIB);
    let mut encoder = rig.encoder();
    let probe = rig.record_probe(&mut encoder, &[Region::of(&heap, old.handle)]);
    heap.free(old.handle).unwrap();
    assert_eq!(heap.trim(), 0);
    let new = [block(&mut heap, pool, 4 * KIB), zeros(&mut heap, pool, 4 * KIB)];

    heap.flush();
    rig.submit(encoder);
    heap.end_frame();
    assert_eq!(rig.map(&probe).await, old.bytes);
    rig.assert_intact(&mut heap, &new).await;
}

#[apply(device_test)]
async fn recorded_commands_see_the_contents_from_before_a_replace(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(16 * KIB);
    let old = block(&mut heap, pool, KIB);
    let mut encoder = rig.encoder();
    let probe = rig.record_probe(&mut encoder, &[Region::of(&heap, old.handle)]);
    let new = Block { bytes: unique_bytes(3001), ..old };
    heap.replace(new.handle, &new.bytes).unwrap();

    heap.flush();
    rig.submit(encoder);
    heap.end_frame();
    assert_eq!(rig.map(&probe).await, old.bytes);
    assert_eq!((heap.statistics().live_bytes, heap.statistics().pending_bytes), (3001, 0));
    rig.assert_intact(&mut heap, &[new]).await;
}

#[apply(device_test)]
async fn emptied_pages_are_destroyed_explicitly_and_only_after_their_work_is_submitted(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * MIB);
    for round in 0..100 {
        let filled = blocks(&mut heap, pool, 4, KIB);
        let (region, page) =
            (Region::of(&heap, filled[0].handle), heap.locate(filled[0].handle).unwrap().page);
        let mut encoder = rig.encoder();
        rig.record_probe(&mut encoder, std::slice::from_ref(&region));
        free_all(&mut heap, filled);
        assert_eq!(heap.trim(), 0);
        heap.flush();
        rig.submit(encoder);

        heap.end_frame();
        assert_eq!(heap.trim(), 64 * MIB);
        assert_eq!(heap.end_frame().destroyed_pages, [page]);
        assert!(rig.is_destroyed(&region.buffer).await, "round {round}");
        rig.idle().await;
    }
}

#[apply(device_test)]
async fn a_page_can_go_while_a_direct_write_to_it_awaits_a_submit(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let [mut doomed, mut other] = [KIB; 2].map(|size| block(&mut heap, pool, size));
    settle(&mut heap).await;
    doomed.rewrite_directly(rig, &heap);
    other.rewrite_directly(rig, &heap);
    heap.free(doomed.handle).unwrap();
    heap.end_frame();
    assert_eq!(heap.trim(), KIB);
    rig.assert_intact(&mut heap, &[other]).await;
}

#[apply(device_test)]
async fn a_handle_from_released_pages_never_reaches_a_newer_allocation(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(256);
    let first = blocks(&mut heap, pool, 3, 256);
    let mut current = first.clone();
    for _ in 0..1000 {
        free_all(&mut heap, current);
        heap.end_frame();
        assert_eq!(heap.trim(), 3 * 256);
        current = blocks(&mut heap, pool, 3, 256);
        for old in &first {
            assert_refused!(heap.write(old.handle, 0, &old.bytes), Error::StaleHandle);
        }
    }
    rig.assert_intact(&mut heap, &current).await;
}

#[apply(device_test)]
async fn a_reused_range_reads_as_zeros_although_its_last_write_was_still_staged(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
        let mut live = blocks(&mut heap, pool, 256, 256);
        settle(&mut heap).await;
        prepare_shader(&mut heap, live.iter_mut().step_by(2)).await;
        rig.reset_counts();
        // The first round finds the page dirty, and the later ones find its free space kept zero.
        for round in 0..3 {
            live.iter_mut().for_each(|block| block.rewrite(&mut heap));
            live = free_where(&mut heap, live, |position| position % 2 == round % 2);
            heap.end_frame();
            live.extend((0..128).map(|_| zeros(&mut heap, pool, 256)));
            assert_eq!(heap.statistics().page_count, 1);
            rig.assert_intact(&mut heap, &live).await;
        }
        rig.assert_took(route);
    }
}

#[apply(device_test)]
async fn no_late_clear_undoes_a_direct_write(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let mut current = block(&mut heap, pool, KIB);
    for _ in 0..3 {
        heap.free(current.handle).unwrap();
        heap.end_frame();
        current = zeros(&mut heap, pool, KIB);
        current.rewrite_directly(rig, &heap);
        heap.end_frame();
        rig.assert_intact(&mut heap, std::slice::from_ref(&current)).await;
    }
}

#[apply(device_test)]
async fn what_the_first_contents_leave_out_reads_as_zeros(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let old = block(&mut heap, pool, KIB);
    heap.free(old.handle).unwrap();
    heap.end_frame();
    let contents = Some(&[1, 2, 3, 4, 5][..]);
    let descriptor = AllocationDescriptor { size: KIB, contents, ..Default::default() };
    let handle = heap.allocate_with(pool, &descriptor).unwrap();
    let bytes = [&[1, 2, 3, 4, 5][..], &[0; 1019]].concat();
    rig.assert_intact(&mut heap, &[Block { handle, bytes }]).await;
}

#[apply(device_test)]
async fn a_pool_that_opts_out_of_zeros_records_no_clears(rig: &Rig) {
    let mut heap = rig.heap();
    let unzeroed = PoolDescriptor { zeroed: false, ..paged(Usages::VERTEX, KIB) };
    let pool = heap.create_pool(&unzeroed).unwrap();
    let old = block(&mut heap, pool, KIB);
    settle(&mut heap).await;
    rig.reset_counts();
    heap.free(old.handle).unwrap();
    heap.end_frame();
    let handle = heap.allocate(pool, KIB).unwrap();
    rig.assert_intact(&mut heap, &[Block { handle, ..old }]).await;
    rig.check_counts(|counts| assert_eq!(counts.commands(), 0));
}

#[apply(device_test)]
async fn dropping_the_heap_in_a_pass_flushes_and_spares_recorded_commands(rig: &Rig) {
    let (mut heap, _, mut survivors) = rig.fragmented_heap().await;
    heap.begin_defragmentation(&Default::default()).unwrap();
    assert!(!heap.begin_defragmentation_pass().unwrap().moves().is_empty());
    survivors.iter_mut().for_each(|block| block.rewrite(&mut heap));
    let mut encoder = rig.encoder();
    let probe = rig.record_probe(&mut encoder, &regions(&heap, &survivors));
    drop(heap);

    rig.submit(encoder);
    let expected: Vec<_> = survivors.into_iter().flat_map(|block| block.bytes).collect();
    assert!(rig.map(&probe).await == expected);
}

#[apply(device_test)]
async fn destroying_the_heap_frees_its_pages_and_lets_a_readback_finish(rig: &Rig) {
    let (mut heap, pool, mut survivors) = rig.fragmented_heap().await;
    let pages: Vec<_> = heap.pages(pool).unwrap().map(|(_, buffer)| buffer.clone()).collect();
    let readback = heap.read(survivors[0].handle, ..).unwrap();
    survivors[1].rewrite(&mut heap);
    heap.destroy();
    for page in pages {
        assert!(rig.is_destroyed(&page).await);
    }
    assert_eq!(readback.await.unwrap(), survivors[0].bytes);
}

#[apply(device_test)]
async fn destroying_a_pool_reports_its_pages_and_spares_the_others(rig: &Rig) {
    let (mut heap, pool, survivors) = rig.fragmented_heap().await;
    let other = heap.create_pool(&Default::default()).unwrap();
    let bystander = block(&mut heap, other, KIB);
    let page = Region::of(&heap, survivors[0].handle).buffer;
    assert_refused!(heap.destroy_pool(pool), Error::PoolInUse { allocations: 128 });
    free_all(&mut heap, survivors);
    assert_eq!(heap.destroy_pool(pool).unwrap().destroyed_pages, []);
    assert!(!rig.is_destroyed(&page).await);
    assert_eq!(heap.end_frame().destroyed_pages.len(), 4);
    assert!(rig.is_destroyed(&page).await);
    rig.assert_intact(&mut heap, &[bystander]).await;
}

#[apply(device_test)]
async fn chained_intermediates_of_one_submit_take_about_three_blocks(rig: &Rig) {
    const SIZE: u64 = 4 * MIB;
    let mut heap = rig.heap();
    let immediate = PoolDescriptor { reuse: Reuse::Immediate, ..Default::default() };
    // A copy needs two buffers, as a kernel's read-only input and its output do.
    let pools = [(); 2].map(|()| heap.create_pool(&immediate).unwrap());
    let (bytes, mut encoder) = (unique_bytes(256), rig.encoder());
    let mut input = heap.allocate(pools[1], SIZE).unwrap();
    rig.record_write(&mut encoder, (&heap, Usages::COPY_DST), input, 0, &bytes);
    for pool in pools.into_iter().cycle().take(2000) {
        let output = heap.allocate(pool, SIZE).unwrap();
        let [from, to] = [input, output].map(|allocation| Region::of(&heap, allocation));
        encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, 256);
        encoder.clear_buffer(&from.buffer, from.offset, Some(256));
        heap.free(std::mem::replace(&mut input, output)).unwrap();
    }
    assert!(heap.statistics().reserved_bytes <= 4 * SIZE, "{heap:?}");
    rig.submit(encoder);
    assert_eq!(heap.read(input, ..256).unwrap().await.unwrap(), bytes);
}

#[apply(device_test)]
async fn an_immediate_pool_refuses_the_heaps_writes(rig: &Rig) {
    let mut heap = rig.heap();
    let immediate = PoolDescriptor { reuse: Reuse::Immediate, ..Default::default() };
    let pool = heap.create_pool(&immediate).unwrap();
    let allocation = heap.allocate(pool, 4).unwrap();
    let filled = AllocationDescriptor { contents: Some(&[0; 4]), ..Default::default() };
    let results = [
        heap.allocate_init(pool, &[1u32]).map(drop),
        heap.allocate_with(pool, &filled).map(drop),
        heap.write(allocation, 0, &[1u32]),
        heap.write_in_place::<u32>(allocation, 0, 1).map(drop),
        heap.replace(allocation, &[1u32]),
    ];
    for result in results {
        assert_refused!(result, Error::UnsupportedUsage { .. });
    }
    assert_eq!(heap.statistics().allocation_count, 1);
}

#[apply(device_test)]
async fn owning_handles_free_on_any_thread(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let mut live = blocks(&mut heap, pool, 1000, 64);
    let own = |block: Block| heap.own(block.handle).unwrap();
    let mut owners: Vec<_> = live.drain(100..).map(own).collect();
    let stale = *owners[0];
    std::thread::scope(|scope| {
        while !owners.is_empty() {
            let share = owners.split_off(owners.len() - 100);
            match crate::rig::IN_BROWSER {
                true => drop(share),
                false => _ = scope.spawn(|| drop(share)),
            }
            live.push(zeros(&mut heap, pool, 64));
            heap.end_frame();
        }
    });
    heap.end_frame();
    assert_eq!(heap.statistics().allocation_count, live.len() as u64);
    assert_refused!(heap.locate(stale), Error::StaleHandle);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn an_owning_handle_may_outlive_its_allocation_and_its_heap(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let old = block(&mut heap, pool, KIB);
    let owner = heap.own(old.handle).unwrap();
    heap.free(*owner).unwrap();
    heap.end_frame();
    let heir = block(&mut heap, pool, KIB);
    drop(owner);
    heap.end_frame();

    let _outliving = heap.own(heir.handle).unwrap();
    rig.assert_intact(&mut heap, &[heir]).await;
    drop(heap);
}
