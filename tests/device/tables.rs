//! Tables, as shaders read them.

use test_driver::BufferKind;
use wgpu_heap::{Cached, Error, Heap, HeapDescriptor, Lookup, PoolDescriptor, Table, wgpu};

use crate::fixture::*;
#[cfg(target_family = "wasm")]
use crate::rig::webgpu_test;
use crate::rig::{Rig, Usages, apply, device_test, entry_of, monitored_test, table_slice};

/// Makes a table whose slots are the positions of `blocks`.
fn table_of(heap: &mut Heap, blocks: &[Block]) -> Table {
    let table = heap.create_table(blocks[0].handle.pool()).unwrap();
    for (slot, block) in (0..).zip(blocks) {
        assert_eq!(heap.table_insert(table, block.handle), Ok(slot));
    }
    table
}

fn entries(heap: &Heap, blocks: &[Block]) -> Vec<u32> {
    blocks.iter().flat_map(|block| entry_of(heap, block.handle)).collect()
}

/// Records a read of the first `count` entries, as an instance buffer.
fn record_read(
    rig: &Rig,
    encoder: &mut wgpu::CommandEncoder,
    (heap, table): (&Heap, Table),
    count: usize,
) -> wgpu::Buffer {
    let slice = table_slice(heap, table);
    rig.record_draw(encoder, 4 * count, |pass| rig.draw_entries(pass, slice, count as u32))
}

async fn read(rig: &Rig, heap: &mut Heap, table: Table, count: usize) -> Vec<u32> {
    let mut encoder = rig.encoder();
    let probe = record_read(rig, &mut encoder, (heap, table), count);
    heap.flush();
    rig.submit(encoder);
    rig.map_words(&probe).await[..4 * count].to_vec()
}

async fn assert_lists(rig: &Rig, heap: &mut Heap, table: Table, blocks: &[Block]) {
    assert!(read(rig, heap, table, blocks.len()).await == entries(heap, blocks));
    heap.check();
}

#[apply(device_test)]
async fn a_shader_finds_its_data_through_a_table_while_that_moves(rig: &Rig) {
    // One draw for each page, in which the instances of other pages go to a spare pixel.
    const SHADER: &str = "
        @group(0) @binding(0) var<SPACE> table: array<HeapEntry, 1024>;
        @group(0) @binding(1) var<SPACE> words: array<vec4<u32>, 1024>;

        @vertex
        fn vertex(@builtin(instance_index) slot: u32, @builtin(vertex_index) page: u32) -> Point {
            let entry = table[slot];
            return point(select(1000u, slot, entry.page == page), words[entry.offset / 16].x);
        }";
    for usage in [Usages::UNIFORM, rig.shader_usage()] {
        let mut heap = rig.heap();
        let pool = heap.create_pool(&paged(usage, 16 * KIB)).unwrap();
        let live = fragment(&mut heap, pool, 256, 256).await;
        let (table, mut cached) = (table_of(&mut heap, &live), Cached::new());
        let space = if usage == Usages::STORAGE { "storage" } else { "uniform" };
        let pipeline =
            rig.point_pipeline(&[Table::WGSL, &SHADER.replace("SPACE", space)].concat(), &[]);
        let layout = pipeline.get_bind_group_layout(0);
        for pages in [4, 2] {
            heap.flush();
            let build = |at: &Lookup| {
                let group = |(page, buffer): (_, &wgpu::Buffer)| {
                    let resources = [at.table(table)?, buffer.as_entire_binding()];
                    Ok((heap.page_index(page)?, rig.bind_group(&layout, resources)))
                };
                at.pages(pool)?.map(group).collect::<Result<Vec<_>, _>>()
            };
            let groups = cached.get(&heap, build).unwrap();
            let draw = |pass: &mut wgpu::RenderPass| {
                pass.set_pipeline(&pipeline);
                for (page, group) in groups {
                    pass.set_bind_group(0, group, &[]);
                    pass.draw(*page..page + 1, 0..128);
                }
            };
            assert_eq!((groups.len(), rig.draw(128, draw).await), (pages, first_words(&live)));
            run_frames(&mut heap).await;
        }
    }
}

#[apply(device_test)]
async fn entries_follow_every_change_of_place_or_size(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = PoolDescriptor { max_pages: Some(1), stride: 12, ..paged(Usages::VERTEX, 16 * KIB) };
    let pool = heap.create_pool(&pool).unwrap();
    let mut live = fragment(&mut heap, pool, 32, 240).await;
    // One allocation has two slots, and all are in two tables.
    live.push(live[0].clone());
    let (tables, handle) = ([(); 2].map(|()| table_of(&mut heap, &live)), live[0].handle);
    for change in 0..6 {
        let before = entries(&heap, &live);
        match change {
            0 => heap.replace(handle, &[0u32; 30]).unwrap(),
            1 => _ = heap.resize(handle, 60).unwrap(),
            2 => _ = once_confirmed(&mut heap, |heap| heap.resize(handle, 600)).await.unwrap(),
            3 => {
                _ = defragment(&mut heap, &strategy(wgpu_heap::DefragmentationStrategy::Full)).await
            }
            4 => {
                _ = once_confirmed(&mut heap, |heap| heap.resize_pool(pool, 8 * KIB)).await.unwrap()
            }
            // The encoder is dropped, so the end of the frame has to write the entries.
            _ => {
                heap.resize_in(&mut rig.encoder(), handle, 12).unwrap();
                heap.end_frame();
            }
        }
        assert_ne!(entries(&heap, &live), before);
        for table in tables {
            assert_lists(rig, &mut heap, table, &live).await;
        }
    }
}

#[apply(device_test)]
async fn resize_in_changes_an_entry_between_two_commands(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let live = blocks(&mut heap, pool, 2, 64);
    let (table, mut encoder) = (table_of(&mut heap, &live), rig.encoder());
    let mut reads = Vec::new();
    for size in [128, 256, 8, 0] {
        reads.push((record_read(rig, &mut encoder, (&heap, table), 2), entries(&heap, &live)));
        let resize = |heap: &mut Heap| heap.resize_in(&mut encoder, live[0].handle, size);
        once_confirmed(&mut heap, resize).await.unwrap();
    }
    heap.submit([encoder.finish()]);
    for (probe, expected) in reads {
        assert_eq!(rig.map_words(&probe).await, expected);
    }
    assert_lists(rig, &mut heap, table, &live).await;
}

#[apply(device_test)]
async fn an_open_resize_in_does_not_put_back_an_entry_that_has_changed_since(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(4 * KIB);
    let live = blocks(&mut heap, pool, 1, 64);
    let (table, handle) = (table_of(&mut heap, &live), live[0].handle);
    for replaces in [true, false] {
        let mut encoder = rig.encoder();
        heap.resize_in(&mut encoder, handle, 32).unwrap();
        match replaces {
            true => heap.replace(handle, &[1u32; 16]).unwrap(),
            false => _ = heap.resize(handle, 16).unwrap(),
        }
        let probe = record_read(rig, &mut encoder, (&heap, table), 1);
        heap.submit([encoder.finish()]);
        assert_eq!(rig.map_words(&probe).await, entries(&heap, &live));
    }
}

#[apply(device_test)]
async fn a_slot_that_is_given_up_lasts_until_the_frame_ends_and_is_then_reused(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let live = blocks(&mut heap, pool, 3, 64);
    let (table, mut expected) = (table_of(&mut heap, &live), entries(&heap, &live));
    heap.free(live[0].handle).unwrap();
    assert_eq!(heap.table_remove(table, 1), Ok(live[1].handle));
    heap.resize(live[1].handle, 4).unwrap();
    assert_eq!(heap.table_insert(table, live[2].handle), Ok(3));
    assert_eq!(read(rig, &mut heap, table, 3).await, expected);
    heap.end_frame();
    expected[..8].fill(0);
    assert_eq!(read(rig, &mut heap, table, 3).await, expected);

    let mut slots = [(); 2].map(|()| heap.table_insert(table, live[2].handle).unwrap());
    slots.sort();
    assert_eq!(slots, [0, 1]);
    assert_lists(rig, &mut heap, table, &vec![live[2].clone(); 4]).await;
}

#[apply(device_test)]
async fn a_table_grows_and_recorded_commands_keep_reading_it(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let live = blocks(&mut heap, pool, 4200, 8);
    let (table, mut encoder) = (table_of(&mut heap, &live[..1024]), rig.encoder());
    let mut cached = Cached::new();
    let mut size = |heap: &Heap| *cached.get(heap, |at| Ok(at.table_slice(table)?.size())).unwrap();
    assert_eq!(size(&heap), 16 * KIB);
    let probe = record_read(rig, &mut encoder, (&heap, table), 1024);
    heap.flush();
    live[1024..].iter().for_each(|block| _ = heap.table_insert(table, block.handle).unwrap());
    assert_eq!(size(&heap), 128 * KIB);
    heap.trim();
    heap.submit([encoder.finish()]);
    assert!(rig.map_words(&probe).await == entries(&heap, &live[..1024]));
    assert_lists(rig, &mut heap, table, &live).await;
}

#[apply(device_test)]
async fn a_program_that_never_flushes_needs_no_look_up_for_a_new_entry(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let (table, live) = (heap.create_table(pool).unwrap(), blocks(&mut heap, pool, 1, 64));
    let buffer = table_slice(&heap, table).buffer().clone();
    let draw = async || rig.draw(4, |pass| rig.draw_entries(pass, buffer.slice(..), 1)).await;
    heap.table_insert(table, live[0].handle).unwrap();
    assert_eq!(draw().await, entries(&heap, &live));
    heap.replace(live[0].handle, &[1u32]).unwrap();
    assert_eq!(draw().await, entries(&heap, &live));
}

#[apply(monitored_test)]
async fn only_the_entries_that_changed_are_uploaded(rig: &Rig) {
    let (mut heap, _, live) = rig.fragmented_heap().await;
    let table = table_of(&mut heap, &live);
    assert_lists(rig, &mut heap, table, &live).await;
    heap.replace::<u8>(live[5].handle, &[0; 4]).unwrap();
    assert_eq!(heap.statistics().staged_bytes, 4 + 16);
    settle(&mut heap).await;

    rig.reset_counts();
    heap.end_frame();
    heap.resize(live[9].handle, 4).unwrap();
    let counts = rig.monitor().take_counts();
    assert_eq!((counts.copies + counts.queue_writes, counts.dispatches), (1, 0));
    assert_eq!(counts.buffers(BufferKind::Page), 0);
    assert_lists(rig, &mut heap, table, &live).await;
}

#[apply(device_test)]
async fn bad_input_is_an_error_and_changes_nothing(rig: &Rig) {
    let ((mut heap, pool), (mut other, foreign_pool)) =
        (rig.heap_with_pages(KIB), rig.heap_with_pages(KIB));
    let (live, foreign) = (blocks(&mut heap, pool, 2, 64), blocks(&mut other, foreign_pool, 1, 64));
    let (table, foreign_table) = (table_of(&mut heap, &live), table_of(&mut other, &foreign));
    let second_pool = heap.create_pool(&Default::default()).unwrap();
    let [freed, outsider] = [pool, second_pool].map(|pool| heap.allocate(pool, 4).unwrap());
    let destroyed = table_of(&mut heap, &live);
    heap.free(freed).unwrap();
    heap.destroy_table(destroyed).unwrap();
    heap.table_remove(table, 1).unwrap();

    let before = (heap.snapshot(), heap.statistics());
    assert_refused!(heap.create_table(foreign_pool), Error::ForeignHandle);
    assert_refused!(heap.table_insert(table, freed), Error::StaleHandle);
    assert_refused!(heap.table_insert(table, foreign[0].handle), Error::ForeignHandle);
    assert_refused!(heap.table_insert(table, outsider), Error::UnsupportedUsage { .. });
    for slot in [1, 2, u32::MAX] {
        assert_refused!(heap.table_remove(table, slot), Error::StaleHandle);
    }
    for (table, error) in [(destroyed, Error::StaleHandle), (foreign_table, Error::ForeignHandle)] {
        let errors = [
            heap.table_insert(table, live[0].handle).err(),
            heap.table_remove(table, 0).err(),
            heap.destroy_table(table).err(),
            Cached::new().get(&heap, |at| at.table(table)).err(),
        ];
        assert_eq!(errors.to_vec(), vec![Some(error); 4]);
    }
    assert_eq!((heap.snapshot(), heap.statistics()), before);
    assert_lists(rig, &mut heap, table, &live).await;
}

#[apply(device_test)]
async fn a_table_that_cannot_grow_stays_as_it_is(rig: &Rig) {
    let mut heap = rig.heap_with(&HeapDescriptor { budget: Some(40 * KIB), ..Default::default() });
    let pool = heap.create_pool(&paged(Usages::VERTEX, 16 * KIB)).unwrap();
    let live = blocks(&mut heap, pool, 1024, 4);
    let table = table_of(&mut heap, &live);
    let before = heap.snapshot();
    assert_refused!(heap.table_insert(table, live[0].handle), Error::OutOfBudget { .. });
    assert_refused!(heap.create_table(pool), Error::OutOfBudget { .. });
    assert_eq!(heap.snapshot(), before);
    assert_lists(rig, &mut heap, table, &live).await;
}

#[apply(device_test)]
async fn a_table_outlives_its_pool_and_recorded_commands_outlive_the_table(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let live = blocks(&mut heap, pool, 2, 64);
    let ([kept, destroyed], expected) =
        ([(); 2].map(|()| table_of(&mut heap, &live)), entries(&heap, &live));
    let mut encoder = rig.encoder();
    let probe = record_read(rig, &mut encoder, (&heap, destroyed), 2);
    free_all(&mut heap, live);
    heap.destroy_table(destroyed).unwrap();
    heap.destroy_pool(pool).unwrap();
    heap.submit([encoder.finish()]);
    assert_eq!(rig.map_words(&probe).await, expected);
    heap.end_frame();
    assert_eq!(read(rig, &mut heap, kept, 2).await, [0; 8]);
    heap.destroy_table(kept).unwrap();
    heap.end_frame();
    assert_eq!(heap.statistics().reserved_bytes, 0);
}

#[apply(monitored_test)]
async fn no_entry_is_lost_when_the_larger_buffer_fails(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(64 * KIB);
    let live = blocks(&mut heap, pool, 1025, 4);
    let table = table_of(&mut heap, &live[..1024]);
    settle(&mut heap).await;
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    let last = live[1024].handle;
    if !rig.is_webgpu() {
        assert_refused!(heap.table_insert(table, last), Error::OutOfMemory { .. });
    }
    assert_eq!(heap.table_insert(table, last), Ok(1024));
    settle(&mut heap).await;
    assert_eq!(
        (heap.end_frame().failed_allocations, rig.monitor().counts().failed_buffers),
        (vec![], 1)
    );
    assert_lists(rig, &mut heap, table, &live).await;
    heap.destroy_table(table).unwrap();
}

#[cfg(target_family = "wasm")]
#[apply(webgpu_test)]
async fn the_entry_of_an_allocation_whose_page_fails_becomes_zeros(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let table = heap.create_table(pool).unwrap();
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    let doomed = heap.allocate(pool, 64).unwrap();
    heap.table_insert(table, doomed).unwrap();
    settle(&mut heap).await;
    heap.free(doomed).unwrap();
    heap.destroy_pool(pool).unwrap();
    heap.end_frame();
    assert_eq!(read(rig, &mut heap, table, 1).await, [0; 4]);
}

#[cfg(target_family = "wasm")]
#[apply(webgpu_test)]
async fn a_failed_page_for_the_entry_of_resize_in_harms_no_other_buffer(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(KIB);
    let mut live = blocks(&mut heap, pool, 1, KIB);
    let table = table_of(&mut heap, &live);
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    heap.resize_in(&mut rig.encoder(), live[0].handle, 64).unwrap();
    settle(&mut heap).await;
    // The new page takes the number of the failed one.
    live.push(block(&mut heap, pool, KIB));
    heap.resize(live[0].handle, 32).unwrap();
    live[0].bytes.truncate(32);
    rig.assert_intact(&mut heap, &live).await;
    assert_lists(rig, &mut heap, table, &live[..1]).await;
}
