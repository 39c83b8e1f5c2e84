//! Bad input, a full budget and failed pages, none of which may harm the other meshes.

use wgpu_heap::{DrawList, DrawListDescriptor, Error};

use super::scene::{KINDS, Kind, Scene};
use crate::fixture::*;
use crate::rig::{Rig, apply, device_test};

#[apply(device_test)]
async fn a_descriptor_with_an_impossible_size_leaves_no_pool(rig: &Rig) {
    let (mut heap, good) = (rig.heap(), Kind::Default.descriptor(None));
    let mut bad = vec![DrawListDescriptor { vertex_size: 0, ..good }];
    for size in [6, 1 << 20, u64::MAX - 3] {
        bad.push(DrawListDescriptor { vertex_size: size, ..good });
        bad.push(DrawListDescriptor { data_size: size, ..good });
    }
    bad.extend([0, 1001, 1 << 40].map(|size| Kind::Default.descriptor(Some(size))));
    for descriptor in bad {
        assert_refused!(DrawList::new(&mut heap, &descriptor), Error::InvalidValue { .. });
    }
    assert!(heap.snapshot().pools.is_empty());
}

#[apply(device_test)]
async fn a_part_of_the_wrong_size_or_a_stray_index_changes_nothing(rig: &mut Rig) {
    let mut scene = Scene::new(rig, Kind::Featured, None).await;
    scene.put(0..5);
    let id = scene.meshes[&2].0;
    let Scene { heap, list, .. } = &mut scene;
    let before = heap.snapshot();
    macro_rules! assert_invalid {
        ($name:literal, $value:literal, $($part:expr),*) => {
            assert_refused!(list.insert(heap, $($part),*), Error::InvalidValue { name: $name, value: $value, .. });
            assert_refused!(list.replace(heap, id, $($part),*), Error::InvalidValue { name: $name, value: $value, .. });
        };
    }
    let (vertices, indices, data) = (&[[0_u32; 3]; 4], &[0_u16, 3], &[0_u32; 2]);
    assert_invalid!("the size of a vertex", 16, &[[0_u32; 4]; 3], &[0_u16], data);
    assert_invalid!("the size of a vertex", 1, &[0_u8; 49], indices, data);
    assert_invalid!("the size of an index", 4, vertices, &[0_u32], data);
    assert_invalid!("the size of an index", 1, vertices, &[0_u8; 3], data);
    assert_invalid!("the size of the mesh's data", 0, vertices, indices, &());
    assert_invalid!("the size of the mesh's data", 12, vertices, indices, &[0_u32; 3]);
    assert_invalid!("an index", 4, vertices, &[0_u16, 4, 1], data);
    assert_invalid!("an index", 0, &vertices[..0], &[0_u16], data);
    assert_eq!(heap.snapshot(), before);

    // Bytes are as good as whole elements.
    let mesh = scene.mesh(2);
    let [vertices, indices]: [&[u8]; 2] =
        [bytemuck::cast_slice(&mesh.vertices), bytemuck::cast_slice(&mesh.indices)];
    scene.list.replace(&mut scene.heap, id, vertices, indices, &mesh.data).unwrap();
    scene.meshes.insert(2, (id, mesh));
    scene.assert_drawn(rig).await;
}

#[apply(device_test)]
async fn a_removed_or_foreign_mesh_and_a_foreign_heap_are_refused(rig: &mut Rig) {
    let mut scene = Scene::new(rig, Kind::Default, None).await;
    scene.put(0..5);
    let (live, removed, mesh) = (scene.meshes[&0].0, scene.meshes[&1].0, scene.mesh(9));
    let (vertices, indices, data) = (&mesh.vertices, &mesh.indices, &mesh.data);
    scene.remove([1]);
    // This one takes the slot of the removed mesh.
    scene.put([5]);
    let mut other = DrawList::new(&mut scene.heap, &Kind::Default.descriptor(None)).unwrap();
    let foreign = other.insert(&mut scene.heap, vertices, indices, data).unwrap();

    let (mut encoder, mut stranger) = (rig.encoder(), rig.heap());
    let blank = scene.record_with(rig, &mut encoder, &[], |pass| {
        let Scene { heap, list, .. } = &scene;
        assert_eq!(list.draw_subset(heap, pass, [live, removed]), Err(Error::StaleHandle));
        assert_eq!(list.draw_subset(heap, pass, [live, foreign]), Err(Error::ForeignHandle));
        assert_eq!(list.draw_subset(&stranger, pass, [live]), Err(Error::ForeignHandle));
        assert_eq!(list.draw(&stranger, pass), Err(Error::ForeignHandle));
    });
    let Scene { heap, list, .. } = &mut scene;
    heap.submit([encoder.finish()]);
    for (id, error) in [(removed, Error::StaleHandle), (foreign, Error::ForeignHandle)] {
        assert_eq!(list.replace(heap, id, vertices, indices, data), Err(error.clone()));
        assert_eq!(list.remove(heap, id), Err(error));
    }
    assert_refused!(list.insert(&mut stranger, vertices, indices, data), Error::ForeignHandle);
    assert_refused!(
        list.replace(&mut stranger, live, vertices, indices, data),
        Error::ForeignHandle
    );
    assert_refused!(list.remove(&mut stranger, live), Error::ForeignHandle);
    assert_refused!(other.destroy(&mut stranger), Error::ForeignHandle);
    scene.assert_shots(rig, [blank]).await;
    scene.assert_drawn(rig).await;
}

#[apply(device_test)]
async fn a_mesh_that_exceeds_the_budget_leaves_no_part_behind(rig: &mut Rig) {
    for kind in KINDS {
        // The budgets run out at different parts: the vertices, the indices or the arguments.
        for budget in [4, 12, 40, 44].map(|size| Some(size * KIB)) {
            let mut scene = Scene::with_budget(rig, kind, Some(4 * KIB), budget).await;
            let mut refusals = 0;
            for cell in (0..400).chain(0..50) {
                let (mesh, before) = (scene.mesh(cell), scene.heap.statistics());
                if let Err(error) = scene.try_put(cell, mesh) {
                    assert_refused!(
                        Err::<(), _>(error),
                        Error::OutOfBudget { .. } | Error::TooLarge { .. }
                    );
                    assert_eq!(scene.heap.statistics().live_bytes, before.live_bytes);
                    refusals += 1;
                }
            }
            assert!(refusals > 0);
            scene.assert_drawn(rig).await;
        }
    }
}

#[cfg(target_family = "wasm")]
#[apply(crate::rig::webgpu_test)]
async fn the_meshes_of_a_failed_page_are_skipped_until_they_are_replaced(rig: &mut Rig) {
    for kind in KINDS {
        let mut scene = Scene::new(rig, kind, Some(4 * KIB)).await;
        scene.put(0..10);
        scene.assert_drawn(rig).await;
        rig.monitor().fail_buffer(test_driver::BufferKind::Page, 0);
        scene.put(10..100);
        // This draw is never submitted, but it has the list take the doomed page in.
        scene.record(rig, &mut rig.encoder());
        settle(&mut scene.heap).await;
        rig.idle().await;
        rig.take_errors();
        let count = scene.heap.end_frame().failed_allocations.len();
        let failed = scene.list.failed_meshes(&scene.heap);
        assert!(count > 5 && failed.len() == count);

        let ids = Vec::from_iter(scene.meshes.values().map(|&(id, _)| id));
        let (lost, sound): (Vec<_>, Vec<_>) =
            (0..100).partition(|&cell| failed.contains(&ids[cell]));
        let (Scene { heap, list, .. }, mut encoder) = (&scene, rig.encoder());
        let shots = [
            scene.record_with(rig, &mut encoder, &sound, |pass| list.draw(heap, pass).unwrap()),
            scene.record_with(rig, &mut encoder, &sound, |pass| {
                list.draw_subset(heap, pass, ids).unwrap()
            }),
        ];
        scene.heap.submit([encoder.finish()]);
        scene.assert_shots(rig, shots).await;
        scene.defragment();

        scene.remove(lost[..3].iter().copied());
        scene.put(lost[3..].iter().copied());
        assert_eq!(scene.list.failed_meshes(&scene.heap), []);
        scene.assert_drawn(rig).await;
    }
}

#[cfg(target_family = "wasm")]
#[apply(crate::rig::webgpu_test)]
async fn a_list_whose_indirect_buffer_failed_draws_without_it_and_gets_another(rig: &mut Rig) {
    let mut scene = Scene::new(rig, Kind::Bare, None).await;
    rig.monitor().fail_buffer(test_driver::BufferKind::Page, 1);
    scene.put(0..10);
    settle(&mut scene.heap).await;
    let arguments = scene.list.pools()[1];
    assert_eq!(scene.heap.pool_statistics(arguments).unwrap().page_count, 0);
    scene.assert_drawn(rig).await;
    scene.defragment();
    scene.put([3]);
    assert_eq!(scene.heap.pool_statistics(arguments).unwrap().page_count, 1);
    scene.assert_drawn(rig).await;
}
