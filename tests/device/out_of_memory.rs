//! Running out of memory on Vulkan: really, in a child process with a limited address space, and
//! for one page, on the test driver.

use std::process::Command;

use test_driver::BufferKind;
use wgpu_heap::{Error, PoolDescriptor};

use crate::fixture::*;
use crate::rig::{Platform, Rig, Usages, apply, driver_test};

const TEST: &str = "out_of_memory::gives_an_error_and_harms_no_allocation";
/// Set in the child.
const IS_LIMITED: &str = "WGPU_HEAP_TEST_MEMORY_IS_LIMITED";
const LIMIT: u64 = 2048 * MIB;

#[test]
fn gives_an_error_and_harms_no_allocation() {
    if std::env::var_os(IS_LIMITED).is_some() {
        return pollster::block_on(exhaust_memory());
    }
    let script = format!(r#"ulimit -v {} && exec "$0" --exact {TEST}"#, LIMIT / KIB);
    let output = Command::new("sh")
        .args(["-c", &script])
        .arg(std::env::current_exe().unwrap())
        .envs([(IS_LIMITED, "1"), ("WGPU_BACKEND", "vulkan")])
        // Each thread and each malloc arena takes address space, and their number follows the CPU.
        .envs([("LP_NUM_THREADS", "2"), ("MALLOC_ARENA_MAX", "1")])
        .output()
        .unwrap();
    let passed = String::from_utf8_lossy(&output.stdout).contains("1 passed");
    assert!(output.status.success() && passed, "{output:#?}");
}

async fn exhaust_memory() {
    const PAGE: u64 = 256 * MIB;
    let rig = Rig::open(Platform::native(), |limits| limits).await;
    let (mut heap, pool, mut live) = rig.fragmented_heap().await;
    rig.assert_intact(&mut heap, &live).await;

    let mut ballast = Vec::new();
    let refusal = loop {
        match heap.allocate(pool, PAGE) {
            Ok(allocation) => ballast.push(allocation),
            Err(error) => break error,
        }
    };
    assert_eq!(refusal, Error::OutOfMemory { requested: PAGE });
    assert!(!ballast.is_empty());
    live.iter_mut().for_each(|block| block.rewrite(&mut heap));
    defragment(&mut heap, &Default::default()).await;
    assert_refused!(heap.read(ballast[0], 4..), Error::OutOfMemory { .. });
    rig.assert_intact(&mut heap, &live).await;

    ballast.into_iter().for_each(|allocation| heap.free(allocation).unwrap());
    heap.end_frame();
    heap.trim();
    heap.flush().await;
    let retry = heap.allocate(pool, PAGE).unwrap();
    assert_eq!(heap.read(retry, PAGE - 4..).unwrap().await, Ok(vec![0; 4]));
    rig.finish().await;
}

#[apply(driver_test)]
async fn a_page_that_fails_at_once_is_tried_again_without_room_to_grow(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = PoolDescriptor { usage: Usages::VERTEX, ..Default::default() };
    let pool = heap.create_pool(&pool).unwrap();
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    let live = [block(&mut heap, pool, MIB)];
    assert_eq!(heap.statistics().reserved_bytes, MIB);
    rig.assert_intact(&mut heap, &live).await;
}

#[apply(driver_test)]
async fn a_page_that_fails_at_once_is_tried_again_if_idle_pages_can_go(rig: &Rig) {
    let (mut heap, idle) = rig.heap_with_pages(KIB);
    let freed = blocks(&mut heap, idle, 1, KIB);
    free_all(&mut heap, freed);
    heap.end_frame();
    let pool = heap.create_pool(&paged(Usages::VERTEX, 4 * KIB)).unwrap();
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    block(&mut heap, pool, 4 * KIB);
    assert_eq!(heap.statistics().reserved_bytes, 4 * KIB);
    rig.monitor().fail_buffer(BufferKind::Page, 0);
    assert_refused!(heap.allocate(pool, KIB), Error::OutOfMemory { .. });
}
