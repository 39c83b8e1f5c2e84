//! Resizing an allocation between two commands of an open encoder.

use wgpu_heap::{Error, Heap, Pool, PoolDescriptor, Reuse, wgpu};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test, peek};

/// A block that grows, with the encoder that it grows in.
struct Cache<'a> {
    rig: &'a Rig,
    heap: Heap,
    pool: Pool,
    usage: Usages,
    block: Block,
    encoder: wgpu::CommandEncoder,
}

impl<'a> Cache<'a> {
    /// One of 256 zeros, alone in a new pool.
    async fn new(rig: &'a Rig, pool: PoolDescriptor<'_>) -> Self {
        let mut heap = rig.heap();
        let (usage, pool) = (pool.usage, heap.create_pool(&pool).unwrap());
        let block = zeros(&mut heap, pool, 256);
        settle(&mut heap).await;
        Self { rig, heap, pool, usage, block, encoder: rig.encoder() }
    }

    /// Has the GPU write the last 256 bytes.
    fn record_token(&mut self) {
        let (offset, token) = (self.block.bytes.len() - 256, unique_bytes(256));
        let heap = (&self.heap, self.usage);
        self.rig.record_write(&mut self.encoder, heap, self.block.handle, offset as u64, &token);
        self.block.bytes[offset..].copy_from_slice(&token);
    }

    /// Returns whether it changed its page.
    async fn resize(&mut self, size: u64) -> bool {
        let Self { heap, encoder, block, .. } = self;
        let report = once_confirmed(heap, |heap| heap.resize_in(encoder, block.handle, size)).await;
        let [change] = report.unwrap().moves[..] else { panic!("one change") };
        block.bytes.resize(size as usize, 0);
        change.old_page != change.new_page
    }

    /// Grows it by `more` bytes, with a neighbour in the way. Returns whether it changed its page.
    async fn grow_by_moving(&mut self, more: u64) -> bool {
        let place =
            |cache: &Self| peek(&cache.heap, cache.block.handle).map(|at| (at.page, at.offset));
        let (before, size) = (place(self), self.block.bytes.len() as u64);
        // No range that the block has left is this large.
        self.heap.allocate(self.pool, size).unwrap();
        let has_changed_page = self.resize(size + more).await;
        assert_ne!(place(self), before);
        has_changed_page
    }

    async fn submit_and_check(mut self) {
        let _own = self.rig.unmonitored();
        self.heap.submit([self.encoder.finish()]);
        self.rig.assert_intact(&mut self.heap, std::slice::from_ref(&self.block)).await;
        self.heap.end_frame();
        // What the copies and the writes left in the old ranges must not show.
        let mut live = Vec::from_iter((0..32).map(|_| zeros(&mut self.heap, self.pool, 256)));
        live.push(self.block);
        self.rig.assert_intact(&mut self.heap, &live).await;
    }
}

#[apply(device_test)]
async fn every_token_survives_a_chain_of_moves_within_and_between_pages(rig: &Rig) {
    for usage in [rig.shader_usage(), Usages::INDEX] {
        let mut cache = Cache::new(rig, paged(usage, 4 * KIB)).await;
        let mut page_changes = Vec::new();
        for _ in 0..5 {
            cache.record_token();
            page_changes.push(cache.grow_by_moving(256).await);
        }
        assert!(page_changes.contains(&true) && page_changes.contains(&false));
        cache.record_token();
        cache.submit_and_check().await;
    }
}

#[apply(device_test)]
async fn a_move_within_a_page_can_be_longer_than_the_scratch_buffer(rig: &Rig) {
    let mut cache = Cache::new(rig, paged(rig.shader_usage() | Usages::VERTEX, 8 * MIB)).await;
    cache.usage = Usages::VERTEX;
    cache.resize(2 * MIB + 512).await;
    cache.block.rewrite(&mut cache.heap);
    cache.record_token();
    assert!(!cache.grow_by_moving(256).await);
    // This releases the scratch buffer, which the encoder still uses.
    cache.heap.trim();
    cache.submit_and_check().await;
}

#[apply(device_test)]
async fn the_copy_does_not_undo_later_writes_of_the_heap(rig: &Rig) {
    let mut cache = Cache::new(rig, paged(rig.shader_usage(), 64 * KIB)).await;
    for more in [256, 8 * KIB, 256] {
        cache.grow_by_moving(more).await;
        let Cache { heap, block, .. } = &mut cache;
        block.rewrite(heap);
        write(heap, block, 240, 32);
        let lent = heap.write_in_place(block.handle, 248, 64).unwrap();
        lent.copy_from_slice(&unique_bytes(64));
        block.bytes[248..][..64].copy_from_slice(lent);
    }
    cache.submit_and_check().await;
}

#[apply(device_test)]
async fn shrinking_and_growing_back_gives_zeros_after_any_recorded_write(rig: &Rig) {
    let mut cache = Cache::new(rig, paged(rig.shader_usage(), 4 * KIB)).await;
    cache.record_token();
    cache.resize(240).await;
    cache.resize(256).await;
    write(&mut cache.heap, &mut cache.block, 252, 4);
    cache.submit_and_check().await;
}

#[apply(device_test)]
async fn a_dropped_encoder_loses_only_its_own_writes(rig: &Rig) {
    let mut cache = Cache::new(rig, paged(rig.shader_usage(), 4 * KIB)).await;
    cache.block.rewrite(&mut cache.heap);
    let written = cache.block.bytes.clone();
    cache.record_token();
    cache.grow_by_moving(256).await;
    cache.block.bytes[..256].copy_from_slice(&written);
    cache.encoder = rig.encoder();
    cache.submit_and_check().await;
}

#[apply(device_test)]
async fn in_an_immediate_pool_the_copy_waits_for_the_last_user_of_its_destination(rig: &Rig) {
    let pool = PoolDescriptor { reuse: Reuse::Immediate, ..paged(rig.shader_usage(), 4 * KIB) };
    let mut cache = Cache::new(rig, pool).await;
    cache.record_token();
    let Cache { heap, pool, usage, encoder, .. } = &mut cache;
    let [_, earlier] = [256, 512].map(|size| zeros(heap, *pool, size));
    let (data, region) = (unique_bytes(512), regions(heap, std::slice::from_ref(&earlier)));
    rig.record_write(encoder, (heap, *usage), earlier.handle, 0, &data);
    rig.submit(std::mem::replace(encoder, rig.encoder()));
    let probe = rig.record_probe(encoder, &region);
    heap.free(earlier.handle).unwrap();

    cache.resize(512).await;
    cache.record_token();
    let Cache { mut heap, block, encoder, .. } = cache;
    let live = [block];
    assert_eq!(regions(&heap, &live), region);
    rig.submit(encoder);
    assert_eq!(rig.map(&probe).await, data);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(device_test)]
async fn a_refused_resize_records_nothing(rig: &Rig) {
    let pool = PoolDescriptor { max_pages: Some(1), ..paged(rig.shader_usage(), 16 * KIB) };
    let mut cache = Cache::new(rig, pool).await;
    cache.record_token();
    let Cache { heap, pool, encoder, block, .. } = &mut cache;
    heap.allocate(*pool, 256).unwrap();
    assert_refused!(heap.resize_in(encoder, block.handle, 16 * KIB), Error::PoolFull { .. });
    heap.set_pinned(block.handle, true).unwrap();
    assert_refused!(heap.resize_in(encoder, block.handle, 512), Error::Pinned);
    cache.submit_and_check().await;
}

#[apply(device_test)]
async fn in_an_immediate_pool_the_heap_does_not_copy_ahead_of_the_encoder(rig: &Rig) {
    for max_pages in [None, Some(1)] {
        let pool = PoolDescriptor { max_pages, ..paged(rig.shader_usage(), 4 * KIB) };
        let mut cache = Cache::new(rig, PoolDescriptor { reuse: Reuse::Immediate, ..pool }).await;
        cache.record_token();
        cache.grow_by_moving(256).await;
        cache.record_token();
        let Cache { mut heap, pool, block, encoder, .. } = cache;
        let enlarge = |heap: &mut Heap| match max_pages {
            None => heap.resize(block.handle, 8 * KIB),
            Some(_) => heap.resize_pool(pool, 8 * KIB),
        };
        assert_refused!(enlarge(&mut heap), Error::OutOfOrder { .. });
        rig.submit(encoder);
        heap.end_frame();
        once_confirmed(&mut heap, enlarge).await.unwrap();
        rig.assert_intact(&mut heap, &[block]).await;
    }
}
