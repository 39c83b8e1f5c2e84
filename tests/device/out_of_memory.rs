//! Running out of real memory, on Vulkan, in a child process with a limited address space.

use std::process::Command;

use wgpu_heap::Error;

use crate::fixture::*;
use crate::rig::{Platform, Rig};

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
