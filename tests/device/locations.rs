//! Locations change only when asked, and what they describe can be bound and drawn.

use std::collections::HashSet;

use test_driver::BufferKind;
use wgpu_heap::DefragmentationStrategy::Full;
use wgpu_heap::{AllocationDescriptor, Error, Heap, Pool, PoolDescriptor, wgpu};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

#[apply(device_test)]
async fn growing_a_pool_moves_nothing(rig: &Rig) {
    let (mut heap, pool) = rig.heap_with_pages(MIB);
    let first = blocks(&mut heap, pool, 256, 4 * KIB);
    let before = regions(&heap, &first);
    fragment(&mut heap, pool, 256, 4 * KIB).await;
    (0..10).for_each(|_| _ = heap.end_frame());
    heap.trim();
    assert_eq!(regions(&heap, &first), before);
    rig.assert_intact(&mut heap, &first).await;
}

#[apply(device_test)]
async fn the_epoch_changes_with_locations_and_pages_and_nothing_else(rig: &Rig) {
    let (mut heap, pool, mut survivors) = rig.fragmented_heap().await;
    let mut epoch = heap.epoch(pool).unwrap();
    let mut has_changed = |heap: &Heap| {
        let now = heap.epoch(pool).unwrap();
        std::mem::replace(&mut epoch, now) != now
    };
    let small = block(&mut heap, pool, 100);
    survivors[0].rewrite(&mut heap);
    heap.free(small.handle).unwrap();
    heap.end_frame();
    assert!(!has_changed(&heap));

    heap.replace(survivors[0].handle, &survivors[0].bytes).unwrap();
    assert!(has_changed(&heap));
    defragment(&mut heap, &Default::default()).await;
    assert!(has_changed(&heap));
    block(&mut heap, pool, 64 * KIB);
    assert!(has_changed(&heap));
}

#[apply(device_test)]
async fn thousands_of_allocations_share_a_handful_of_buffers(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = PoolDescriptor { usage: Usages::VERTEX, ..Default::default() };
    let pool = heap.create_pool(&pool).unwrap();
    let all = blocks(&mut heap, pool, 4000, KIB);
    rig.check_counts(|counts| assert!(counts.buffers(BufferKind::Page) <= 5));
    rig.assert_intact(&mut heap, &all).await;
}

#[apply(device_test)]
async fn alignments_and_strides_hold_after_moves_and_bindings_validate(rig: &Rig) {
    let mut heap = rig.heap();
    let usage = rig.shader_usage();
    let pool = PoolDescriptor { alignment: 4, ..paged(usage | Usages::VERTEX, 8 * KIB) };
    let pool = heap.create_pool(&pool).unwrap();
    // Sizes, with their alignments and strides. WebGL2 binds only multiples of 16 bytes.
    let bound_size = if rig.is_webgl2() { 112 } else { 100 };
    let kinds = [(20, 4, 0), (bound_size, 256, 0), (84, 0, 12)];
    let allocate = |(size, alignment, stride)| {
        let bytes = unique_bytes(size);
        let contents = Some(&bytes[..]);
        let descriptor = AllocationDescriptor { alignment, stride, contents, ..Default::default() };
        Block { handle: heap.allocate_with(pool, &descriptor).unwrap(), bytes }
    };
    let all = kinds.into_iter().cycle().take(600).map(allocate).collect();
    let survivors = free_where(&mut heap, all, |position| position / 3 % 2 == 0);
    assert!(!defragment(&mut heap, &strategy(Full)).await.concat().is_empty());

    let layout = binding_layout(rig, usage);
    for trio in survivors.chunks(3) {
        let offsets = [0, 1, 2].map(|kind| heap.locate(trio[kind].handle).unwrap().offset);
        assert_eq!([offsets[0] % 4, offsets[1] % 256, offsets[2] % 12], [0; 3]);
        rig.bind_group(&layout, [heap.binding(trio[1].handle).unwrap()]);
    }
    rig.assert_intact(&mut heap, &survivors).await;
}

fn binding_layout(rig: &Rig, usage: Usages) -> wgpu::BindGroupLayout {
    let ty = match usage {
        Usages::STORAGE => wgpu::BufferBindingType::Storage { read_only: true },
        _ => wgpu::BufferBindingType::Uniform,
    };
    let entry = wgpu::BindGroupLayoutEntry {
        binding: 0,
        visibility: wgpu::ShaderStages::FRAGMENT,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    rig.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &[entry],
    })
}

#[apply(device_test)]
async fn any_size_can_be_bound_at_the_default_alignment(rig: &Rig) {
    let mut heap = rig.heap();
    for usage in [Usages::UNIFORM, rig.shader_usage()] {
        let pool = heap.create_pool(&PoolDescriptor { usage, ..Default::default() }).unwrap();
        let layout = binding_layout(rig, usage);
        for size in [1, 3, 4, 6, 15, 16, 17, 31, 33, 255, 257, 1001] {
            let allocation = heap.allocate(pool, size).unwrap();
            let resource = heap.binding(allocation).unwrap();
            let wgpu::BindingResource::Buffer(binding) = &resource else { panic!("no buffer") };
            assert!((size..size + 16).contains(&binding.size.unwrap().get()));
            rig.bind_group(&layout, [resource]);
        }
    }
}

#[apply(device_test)]
async fn a_binding_that_wgpu_would_reject_is_an_error(rig: &Rig) {
    let (mut heap, vertices) = rig.heap_with_pages(KIB);
    let vertex = heap.allocate(vertices, 16).unwrap();
    assert_refused!(heap.binding(vertex), Error::UnsupportedUsage { .. });

    let packed = PoolDescriptor { alignment: 4, ..paged(Usages::UNIFORM, KIB) };
    let packed = heap.create_pool(&packed).unwrap();
    let [_, misaligned] = [4, 16].map(|size| heap.allocate(packed, size).unwrap());
    assert_refused!(heap.binding(misaligned), Error::UnsupportedUsage { .. });

    let uniforms = heap.create_pool(&paged(Usages::UNIFORM, KIB)).unwrap();
    let largest = rig.device.limits().max_uniform_buffer_binding_size;
    let [fitting, beyond] = [0, 1].map(|more| heap.allocate(uniforms, largest + more).unwrap());
    rig.bind_group(&binding_layout(rig, Usages::UNIFORM), [heap.binding(fitting).unwrap()]);
    assert_refused!(heap.binding(beyond), Error::TooLarge { limit, .. } if limit == largest);
}

#[apply(device_test)]
async fn an_input_and_an_output_in_separate_pools_never_share_a_page(rig: &Rig) {
    const INVERT: &str = "
        @group(0) @binding(0) var<storage, read> input: array<u32>;
        @group(0) @binding(1) var<storage, read_write> output: array<u32>;

        @compute @workgroup_size(64)
        fn main(@builtin(global_invocation_id) id: vec3<u32>) {
            output[id.x] = ~input[id.x];
        }";
    let mut heap = rig.heap();
    let pools = [(); 2].map(|()| heap.create_pool(&paged(Usages::STORAGE, 16 * KIB)));
    if rig.is_webgl2() {
        return assert_refused!(pools[0].clone(), Error::UnsupportedUsage { .. });
    }
    let pools = pools.map(Result::unwrap);
    let mut inputs = fragment(&mut heap, pools[0], 8, 4 * KIB).await;
    let mut outputs = fragment(&mut heap, pools[1], 8, 4 * KIB).await;
    let pipeline = rig.compute_pipeline(INVERT);
    for _ in 0..2 {
        let mut encoder = rig.encoder();
        for (input, output) in inputs.iter_mut().zip(&mut outputs) {
            input.rewrite(&mut heap);
            output.bytes = input.bytes.iter().map(|byte| !byte).collect();
            let resources = [input, output].map(|block| heap.binding(block.handle).unwrap());
            rig.record_dispatch(&mut encoder, &pipeline, resources, 1024);
        }
        heap.flush();
        rig.submit(encoder);
        defragment(&mut heap, &strategy(Full)).await;
        rig.assert_intact(&mut heap, &outputs).await;
    }
    assert_eq!(heap.statistics().page_count, 2);
}

#[apply(device_test)]
async fn an_empty_allocation_can_be_written_moved_past_and_freed_but_not_bound(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = heap.create_pool(&paged(rig.shader_usage() | Usages::VERTEX, 4 * KIB)).unwrap();
    let all = [KIB, 0, KIB, 0].map(|size| block(&mut heap, pool, size)).to_vec();
    let mut survivors = free_where(&mut heap, all, |position| position == 0);
    survivors.push(zeros(&mut heap, pool, 0));
    let empty = survivors[0].handle;
    heap.write::<u32>(empty, 0, &[]).unwrap();
    assert!(heap.write_in_place::<f32>(empty, 0, 0).unwrap().is_empty());
    assert_refused!(heap.slice(empty), Error::EmptyBinding);
    assert_refused!(heap.binding(empty), Error::EmptyBinding);

    assert!(!defragment(&mut heap, &strategy(Full)).await.concat().is_empty());
    assert_eq!(heap.read(empty, ..).unwrap().await, Ok(Vec::new()));
    rig.assert_intact(&mut heap, &survivors).await;
    free_all(&mut heap, survivors);
}

#[apply(device_test)]
async fn three_short_indices_keep_their_length_and_spare_their_neighbour(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = heap.create_pool(&paged(Usages::INDEX, KIB)).unwrap();
    let all = [64, 6, 8].map(|size| block(&mut heap, pool, size)).to_vec();
    let mut survivors = free_where(&mut heap, all, |position| position == 0);
    survivors[0].rewrite(&mut heap);
    assert_eq!(defragment(&mut heap, &strategy(Full)).await.concat().len(), 2);
    assert_eq!(heap.locate(survivors[0].handle).unwrap().size, 6);
    assert_eq!(heap.slice(survivors[0].handle).unwrap().size(), 6);
    rig.assert_intact(&mut heap, &survivors).await;
}

#[apply(device_test)]
async fn index_pools_are_uploaded_cleared_evacuated_and_compacted(rig: &mut Rig) {
    for route in rig.routes() {
        rig.take_route(route).await;
        let mut heap = rig.heap();
        let pool = heap.create_pool(&paged(Usages::INDEX, 16 * KIB)).unwrap();
        let mut live = fragment(&mut heap, pool, 896, 64).await;
        prepare_shader(&mut heap, &mut live).await;
        live.extend((0..8).map(|_| zeros(&mut heap, pool, 64)));
        live.push(block(&mut heap, pool, 20 * KIB));
        assert_eq!(rig.draw_indices(&regions(&heap, &live[..1])).await, live[0].bytes);
        rig.assert_intact(&mut heap, &live).await;

        rig.reset_counts();
        let mut moves = defragment(&mut heap, &strategy(Full)).await.concat();
        live = free_where(&mut heap, live, |position| position % 9 == 0);
        moves.extend(defragment(&mut heap, &strategy(Full)).await.concat());
        let kinds: HashSet<_> = moves.iter().map(|one| one.old_page == one.new_page).collect();
        assert_eq!(kinds.len(), 2, "moves both between pages and within one");
        rig.assert_took(route);
        live.push(zeros(&mut heap, pool, 256));
        heap.flush();
        let expected: Vec<_> = live.iter().flat_map(|block| block.bytes.clone()).collect();
        assert!(rig.draw_indices(&regions(&heap, &live)).await == expected);
    }
}

/// A mesh of three points, each of which gives its pixel its value plus the uniform.
struct Mesh {
    vertices: wgpu_heap::Allocation,
    indices: wgpu_heap::Allocation,
    uniform: wgpu_heap::Allocation,
}

impl Mesh {
    const SHADER: &str = "
        @group(0) @binding(0) var<uniform> addend: vec4<u32>;

        @vertex
        fn vertex(@location(0) slot_and_value: vec3<u32>) -> Point {
            return point(slot_and_value.x, slot_and_value.y + addend.x);
        }";

    /// Its first vertex is a decoy, which only a wrong index would draw.
    fn new(heap: &mut Heap, pools: [Pool; 3], number: u32) -> Self {
        let point = |corner| [3 * number + corner, corner, 0];
        let vertices = [[3 * number, 99, 0], point(0), point(1), point(2)];
        Self {
            vertices: heap.allocate_init(pools[0], &vertices).unwrap(),
            indices: heap.allocate_init(pools[1], &[3u16, 1, 2]).unwrap(),
            uniform: heap.allocate_init(pools[2], &[1000 * number, 0, 0, 0]).unwrap(),
        }
    }

    fn draw(
        &self,
        rig: &Rig,
        heap: &Heap,
        pipeline: &wgpu::RenderPipeline,
        pass: &mut wgpu::RenderPass,
    ) {
        let uniform = heap.binding(self.uniform).unwrap();
        pass.set_bind_group(0, &rig.bind_group(&pipeline.get_bind_group_layout(0), [uniform]), &[]);
        let [vertices, indices] = [self.vertices, self.indices].map(|it| heap.locate(it).unwrap());
        pass.set_index_buffer(indices.buffer.slice(..), wgpu::IndexFormat::Uint16);
        // WebGL2 has no base vertex, so there the vertices are bound by themselves.
        let (slice, base) = match rig.is_webgl2() {
            true => (heap.slice(self.vertices).unwrap(), 0),
            false => {
                (vertices.buffer.slice(..), vertices.first_element::<[u32; 3]>().unwrap() as i32)
            }
        };
        pass.set_vertex_buffer(0, slice);
        let first = indices.first_element::<u16>().unwrap();
        pass.draw_indexed(first..first + 3, base, 0..1);
    }
}

#[apply(device_test)]
async fn meshes_draw_the_same_before_during_and_after_defragmentation(rig: &Rig) {
    let mut heap = rig.heap();
    let pools = [(Usages::VERTEX, 512), (Usages::INDEX, 128), (Usages::UNIFORM, 2 * KIB)]
        .map(|(usage, page_size)| heap.create_pool(&paged(usage, page_size)).unwrap());
    let mut meshes = Vec::new();
    for number in 0..30 {
        // These put the meshes off their strides, and leave holes.
        let spacers = pools.map(|pool| heap.allocate(pool, 44).unwrap());
        spacers.into_iter().for_each(|spacer| heap.free(spacer).unwrap());
        meshes.push(Mesh::new(&mut heap, pools, number));
    }
    let layout = wgpu::VertexBufferLayout {
        array_stride: 12,
        step_mode: wgpu::VertexStepMode::Vertex,
        attributes: &wgpu::vertex_attr_array![0 => Uint32x3],
    };
    let pipeline = rig.point_pipeline(Mesh::SHADER, &[Some(layout)]);
    let expected: Vec<u32> = (0..90).map(|slot| slot / 3 * 1000 + slot % 3).collect();
    let assert_picture = async |heap: &Heap| {
        let draw = |pass: &mut wgpu::RenderPass| {
            pass.set_pipeline(&pipeline);
            meshes.iter().for_each(|mesh| mesh.draw(rig, heap, &pipeline, pass));
        };
        assert_eq!(rig.draw(90, draw).await, expected);
    };

    heap.flush();
    let before = heap.statistics().page_count;
    heap.begin_defragmentation(&strategy(Full)).unwrap();
    loop {
        assert_picture(&heap).await;
        let fence = heap.begin_defragmentation_pass().unwrap().fence();
        assert_picture(&heap).await;
        fence.await;
        if heap.end_defragmentation_pass().unwrap() {
            break;
        }
    }
    assert!(heap.statistics().page_count < before * 2 / 3);
}
