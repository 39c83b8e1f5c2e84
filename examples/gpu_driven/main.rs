//! GPU-driven terrain: a `DrawList` draws the chunks with one indirect call for each page. The picture
//! has to stay the same while the heap moves them.
//!
//! `world.rs` has the calls to the heap that are worth copying.

mod mesher;
mod renderer;
mod world;

use std::error::Error;

use mesher::{CHUNKS, Mesher};
use renderer::Renderer;
use support::headless::Gpu;
use world::World;

const FRAMES_AFTER_UNLOAD: usize = 12;

fn main() -> Result<(), Box<dyn Error>> {
    let gpu = pollster::block_on(Gpu::open())?;
    let mut world = World::new(gpu.heap(&Default::default()))?;
    let renderer = Renderer::new(&gpu);
    let mut mesher = Mesher::new()?;
    let report = |stage: &str, world: &World| {
        let statistics = world.heap.statistics();
        let (live, reserved) = (statistics.live_bytes >> 10, statistics.reserved_bytes >> 10);
        println!("{stage:<9} {live:>5} KiB live in {reserved:>5} KiB");
        reserved
    };

    let chunks = Vec::from_iter(0..CHUNKS);
    for arrivals in chunks.chunks(mesher::BATCH) {
        for mesh in mesher.mesh(arrivals)? {
            world.load(&mesh)?;
        }
        renderer.draw(&mut world)?;
    }
    let loaded = report("loaded", &world);

    let (kept, dropped): (Vec<u32>, Vec<u32>) = chunks.iter().partition(|&chunk| chunk % 3 == 0);
    for chunk in dropped {
        world.unload(chunk)?;
    }
    let before = renderer.draw(&mut world)?;
    let covered = before.pixels.chunks(4).filter(|pixel| pixel[3] != 0).count();
    assert_eq!(covered, kept.len() * renderer::PIXELS_PER_CHUNK, "the wrong chunks were drawn");

    let mut moves = before.moves;
    for _ in 0..FRAMES_AFTER_UNLOAD {
        let frame = renderer.draw(&mut world)?;
        assert!(frame.pixels == before.pixels, "defragmentation changed the picture");
        moves += frame.moves;
    }
    assert!(moves > 0, "defragmentation moved nothing");
    assert!(report("compacted", &world) < loaded, "no memory came back");

    println!("the picture of {} chunks stayed the same through {moves} moves", kept.len());
    Ok(())
}
