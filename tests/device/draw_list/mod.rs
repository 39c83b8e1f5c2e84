//! What a `DrawList` draws, by its pixels.

mod refusals;
mod scene;

use scene::{CELLS, KINDS, Kind, Mesh, Scene};
use wgpu_heap::{DefragmentationDescriptor, DefragmentationStrategy, Error};

use crate::fixture::*;
use crate::rig::{Rig, apply, device_test};

#[apply(device_test)]
async fn the_picture_stays_while_an_unload_gives_memory_back(rig: &mut Rig) {
    for kind in KINDS {
        let mut scene = Scene::new(rig, kind, Some(8 * KIB)).await;
        scene.put(0..CELLS);
        scene.assert_drawn(rig).await;
        scene.defragment();
        let loaded = scene.heap.statistics().reserved_bytes;

        scene.remove((0..CELLS).filter(|cell| cell % 16 != 0));
        let mut moves = 0;
        for _ in 0..12 {
            scene.assert_drawn(rig).await;
            moves += scene.defragment();
        }
        let left = scene.heap.statistics().reserved_bytes;
        assert!(
            moves > 100 && left < loaded / 6,
            "{kind:?}: {moves} moves left {left} of {loaded}"
        );

        scene.list.destroy(&mut scene.heap).unwrap();
        scene.heap.end_frame();
        assert_eq!(scene.heap.statistics().reserved_bytes, 0);
        assert!(scene.heap.snapshot().pools.is_empty());
    }
}

#[apply(device_test)]
async fn each_pass_of_a_submit_shows_the_meshes_as_they_were_when_it_was_recorded(rig: &mut Rig) {
    for kind in KINDS {
        let mut scene = Scene::new(rig, kind, Some(4 * KIB)).await;
        scene.put(0..100);
        let mut encoder = rig.encoder();
        let mut shots = vec![scene.record(rig, &mut encoder), scene.record(rig, &mut encoder)];
        shots.push(scene.record_subset(rig, &mut encoder, &[70, 3, 99, 4]));
        scene.remove(0..10);
        shots.push(scene.record(rig, &mut encoder));
        scene.put((5..30).chain(100..110));
        shots.push(scene.record_subset(rig, &mut encoder, &[5, 105, 50]));
        shots.push(scene.record(rig, &mut encoder));
        // So many more need a larger buffer for their arguments.
        scene.put(110..700);
        shots.push(scene.record(rig, &mut encoder));
        scene.remove(0..700);
        shots.push(scene.record(rig, &mut encoder));
        scene.put(0..50);
        scene.heap.submit([encoder.finish()]);
        scene.assert_shots(rig, shots).await;
        scene.defragment();
        scene.assert_drawn(rig).await;
    }
}

#[apply(device_test)]
async fn a_recorded_draw_outlives_its_list(rig: &mut Rig) {
    for (kind, is_destroyed) in KINDS.into_iter().zip([true, false, true]) {
        let mut scene = Scene::new(rig, kind, None).await;
        scene.put(0..50);
        let mut encoder = rig.encoder();
        let shot = scene.record(rig, &mut encoder);
        let Scene { mut heap, list, .. } = scene;
        if is_destroyed {
            list.destroy(&mut heap).unwrap();
        } else {
            drop(list);
        }
        heap.submit([encoder.finish()]);
        assert_eq!(shot.wrong_cells(rig).await, Vec::<usize>::new());
        heap.end_frame();
        assert_eq!(heap.statistics().allocation_count, 0);
    }
}

#[apply(device_test)]
async fn a_list_catches_up_with_more_moves_than_the_heap_remembers(rig: &mut Rig) {
    let mut scene = Scene::new(rig, Kind::Bare, Some(8 * KIB)).await;
    scene.put(0..CELLS);
    scene.assert_drawn(rig).await;
    let pool = scene.list.pools()[0];
    let epoch = scene.heap.epoch(pool).unwrap();
    // The last round's moves alone would not tell the list of the earlier ones.
    for round in 0..40 {
        if scene.heap.changed_since(pool, epoch).unwrap().is_none() {
            return scene.assert_drawn(rig).await;
        }
        scene.put((CELLS / 2..CELLS).filter(|cell| cell % 3 == round % 3));
        scene.remove((round == 0).then_some(0..CELLS / 2).into_iter().flatten().step_by(2));
        settle(&mut scene.heap).await;
        defragment(&mut scene.heap, &strategy(DefragmentationStrategy::Full)).await;
    }
    panic!("the heap still remembers every move");
}

#[apply(device_test)]
async fn a_draw_after_the_flush_of_an_engine_is_right(rig: &mut Rig) {
    for kind in KINDS {
        let mut scene = Scene::new(rig, kind, Some(4 * KIB)).await;
        for frame in 0..4 {
            scene.put((0..300).filter(|cell| cell % (frame + 1) == 0));
            scene.heap.flush();
            let mut encoder = rig.encoder();
            let shot = scene.record(rig, &mut encoder);
            rig.submit(encoder);
            scene.assert_shots(rig, [shot]).await;
            assert_eq!(scene.heap.defragment(&Default::default()).unwrap().frame.late_bytes, 0);
        }
    }
}

#[apply(device_test)]
async fn a_subset_is_drawn_in_its_order(rig: &mut Rig) {
    let mut scene = Scene::new(rig, Kind::Featured, Some(KIB)).await;
    for cell in 0..40 {
        let mesh = scene.mesh(0);
        scene.try_put(cell, mesh).unwrap();
    }
    let (mut encoder, mut cells) = (rig.encoder(), Vec::from_iter(0..40));
    let shots = [(); 4].map(|()| {
        scene.random.shuffle(&mut cells);
        scene.record_subset(rig, &mut encoder, &cells)
    });
    scene.heap.submit([encoder.finish()]);
    scene.assert_shots(rig, shots).await;
}

#[apply(device_test)]
async fn a_mesh_may_be_empty_or_larger_than_a_page(rig: &mut Rig) {
    for kind in KINDS {
        let mut scene = Scene::new(rig, kind, Some(KIB)).await;
        scene.put(0..3);
        let mut large = scene.mesh(3);
        large.vertices.splice(..0, [[0; 3]; 5000]);
        large.indices.iter_mut().for_each(|index| *index += 5000);
        scene.try_put(3, large).unwrap();
        let empty = Mesh { vertices: Vec::new(), indices: Vec::new(), data: [0; 2] };
        scene.try_put(4, empty.clone()).unwrap();
        scene.assert_drawn(rig).await;
        scene.defragment();
        scene.try_put(1, empty).unwrap();
        scene.put([4]);
        let mut encoder = rig.encoder();
        let shots =
            [scene.record(rig, &mut encoder), scene.record_subset(rig, &mut encoder, &[1, 3])];
        scene.heap.submit([encoder.finish()]);
        scene.assert_shots(rig, shots).await;
    }
}

/// With the indirect buffer wiped, a mesh shows only if its arguments are uploaded again.
#[apply(device_test)]
async fn indirect_draws_upload_only_the_arguments_that_changed(rig: &mut Rig) {
    for kind in KINDS {
        let mut scene = Scene::new(rig, kind, None).await;
        scene.put(0..500);
        scene.assert_drawn(rig).await;
        scene.defragment();
        if !scene.is_indirect(rig) {
            assert_eq!(scene.list.pools().len(), 1 + usize::from(rig.is_webgl2()));
            continue;
        }
        let mut encoder = rig.encoder();
        for (_, buffer) in scene.heap.pages(scene.list.pools()[1]).unwrap() {
            encoder.clear_buffer(buffer, 0, None);
        }
        rig.submit(encoder);

        scene.put([7, 300]);
        let mut encoder = rig.encoder();
        let shot = scene.record_with(rig, &mut encoder, &[7, 300], |pass| {
            scene.list.draw(&scene.heap, pass).unwrap()
        });
        scene.heap.submit([encoder.finish()]);
        scene.assert_shots(rig, [shot]).await;
    }
}

#[cfg(not(target_family = "wasm"))]
#[apply(device_test)]
async fn threads_draw_one_list_side_by_side(rig: &mut Rig) {
    let mut scene = Scene::new(rig, Kind::Featured, Some(4 * KIB)).await;
    for frame in 0..4 {
        scene.put((frame..400).step_by(frame + 1));
        let cells = Vec::from_iter(scene.meshes.keys().copied());
        let (heap, list, mut encoders) =
            (&scene.heap, &scene.list, [(); 3].map(|()| rig.encoder()));
        let [first, second, third] = &mut encoders;
        let mut shots = Vec::new();
        let shot = scene.record_with(rig, first, &cells, |first| {
            let shot = scene.record_with(rig, second, &cells, |second| {
                std::thread::scope(|scope| {
                    scope.spawn(|| list.draw(heap, first).unwrap());
                    scope.spawn(|| list.draw(heap, second).unwrap());
                });
            });
            shots.push(shot);
        });
        shots.extend([shot, scene.record(rig, third)]);
        scene.heap.submit(encoders.map(|encoder| encoder.finish()));
        scene.assert_shots(rig, shots).await;
        scene.defragment();
    }
}

#[apply(device_test)]
async fn random_programs_draw_what_a_plain_record_says(rig: &mut Rig) {
    for (kind, flushes) in KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let mut scene = Scene::new(rig, kind, Some(4 * KIB)).await;
        scene.random.seed(2 * kind as u64 + u64::from(flushes));
        let mut moves = 0;
        for frame in 0..40 {
            // The list grows and shrinks in waves, so that pages empty and its buffer is resized.
            let density = if frame % 20 < 10 { 0.9 } else { 0.05 };
            let (mut encoder, mut shots) = (rig.encoder(), Vec::new());
            for _ in 0..scene.random.usize(1..4) {
                for _ in 0..scene.random.usize(..3).pow(8) {
                    let cell = [scene.random.usize(..800)];
                    if scene.random.f32() < density { scene.put(cell) } else { scene.remove(cell) }
                }
                let cells = scene.meshes.keys().copied();
                let subset = Vec::from_iter(cells.filter(|_| scene.random.bool()));
                shots.extend(match scene.random.u8(..5) {
                    0 => None,
                    1 => Some(scene.record_subset(rig, &mut encoder, &subset)),
                    _ => Some(scene.record(rig, &mut encoder)),
                });
            }
            if flushes {
                scene.heap.submit([encoder.finish()]);
            } else {
                rig.submit(encoder);
            }
            scene.assert_shots(rig, shots).await;
            moves += end_frame_somehow(&mut scene).await;
        }
        assert!(moves > 200, "{kind:?}: only {moves} moves");
    }
}

/// Ends the frame with a step or with the next pass of a process, or else lets it go on. Returns the
/// number of moves.
async fn end_frame_somehow(Scene { heap, random, .. }: &mut Scene) -> usize {
    let full = strategy(DefragmentationStrategy::Full);
    match random.u8(..6) {
        0 => return 0,
        1 => {
            _ = heap.begin_defragmentation(&DefragmentationDescriptor {
                max_allocations_to_move: 100,
                ..full
            })
        }
        _ => {}
    }
    match heap.defragment(&Default::default()) {
        Err(Error::DefragmentationInProgress) => {
            let pass = heap.begin_defragmentation_pass().unwrap();
            pass.fence().await;
            heap.end_defragmentation_pass().unwrap();
            pass.moves().len()
        }
        step => step.unwrap().moves.len(),
    }
}
