//! Programs that live close to their budget and follow each remedy, with real contents.

use fastrand::Rng;
use wgpu_heap::{HeapDescriptor, PoolDescriptor, Remedy};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

const BUDGET: u64 = 2 * MIB;

/// Returns how many requests were placed after they had been told to wait.
async fn stream(rig: &Rig, mut random: Rng) -> usize {
    let mut heap = rig.heap_with(&HeapDescriptor { budget: Some(BUDGET), ..Default::default() });
    let unlimited = PoolDescriptor { usage: Usages::VERTEX, ..Default::default() };
    let limited = PoolDescriptor { max_pages: Some(6), ..paged(Usages::VERTEX, 128 * KIB) };
    let pools = [&unlimited, &unlimited, &limited].map(|pool| heap.create_pool(pool).unwrap());
    let (mut live, mut requests, mut placed_later) = (Vec::<Block>::new(), Vec::new(), 0);
    for _ in 0..120 {
        while requests.len() < 24 {
            let most = if random.u8(..12) == 0 { 30 * KIB } else { 2 * KIB };
            requests.push((pools[random.usize(..3)], 4 * random.u64(1..most), false));
        }
        let mut to_free = 0;
        requests.retain_mut(|(pool, size, has_waited)| match try_block(&mut heap, *pool, *size) {
            Ok(block) => {
                live.push(block);
                placed_later += usize::from(*has_waited);
                false
            }
            Err(error) => {
                match error.remedy() {
                    Remedy::Later => *has_waited = true,
                    Remedy::Free { bytes } => to_free = to_free.max(bytes),
                    _ => panic!("{error}"),
                }
                true
            }
        });
        while to_free > 0 && !live.is_empty() {
            let block = live.swap_remove(random.usize(..live.len()));
            to_free = to_free.saturating_sub(block.bytes.len() as u64);
            heap.free(block.handle).unwrap();
        }
        settle(&mut heap).await;
        heap.defragment(&Default::default()).unwrap();
        assert!(heap.statistics().reserved_bytes <= BUDGET);
    }
    rig.assert_intact(&mut heap, &live).await;
    placed_later
}

#[apply(device_test)]
async fn making_room_for_refused_requests_loses_no_byte(rig: &Rig) {
    for seed in 0..12 {
        assert!(stream(rig, Rng::with_seed(seed)).await > 0, "nothing waited with seed {seed}");
    }
}
