//! An offset suits the elements and the copies that it is used for, or the call is an error.

use wgpu_heap::{Allocation, Error, Heap, PoolDescriptor, wgpu};

use crate::fixture::*;
use crate::rig::{Rig, Usages, apply, device_test};

type Vertex = [f32; 9];
const MESH: [Vertex; 10] = [[1.0; 9]; 10];

/// The second of two allocations of `data` in a new pool.
fn second<T: bytemuck::Pod>(heap: &mut Heap, usage: Usages, data: &[T]) -> Allocation {
    let pool = heap.create_pool(&PoolDescriptor { usage, ..Default::default() }).unwrap();
    [(); 2].map(|()| heap.allocate_init(pool, data).unwrap())[1]
}

fn first_element<T>(heap: &Heap, allocation: Allocation) -> Result<u32, Error> {
    heap.locate(allocation)?.first_element::<T>()
}

#[apply(device_test)]
async fn an_element_index_is_right_or_an_error_that_names_the_stride(rig: &Rig) {
    let heap = &mut rig.heap();
    let typed = second(heap, Usages::VERTEX, &MESH);
    assert_eq!(first_element::<Vertex>(heap, typed), Ok(10));
    heap.replace::<u8>(typed, bytemuck::cast_slice(&MESH)).unwrap();
    assert_eq!(first_element::<Vertex>(heap, typed), Ok(20));
    assert_refused!(first_element::<()>(heap, typed), Error::InvalidValue { .. });

    let triangles = second(heap, Usages::INDEX, &[[0u32; 3]; 10]);
    assert_eq!(first_element::<u32>(heap, triangles), Ok(30));

    let bytes = second::<u8>(heap, Usages::VERTEX, bytemuck::cast_slice(&MESH));
    let floats = second::<f32>(heap, Usages::VERTEX, MESH.as_flattened());
    let bound = second(heap, rig.shader_usage(), &MESH);
    for (allocation, stride) in [(bytes, 1), (floats, 4), (bound, 0)] {
        let error = Error::WrongStride { stride, element_size: 36 };
        assert_eq!(first_element::<Vertex>(heap, allocation), Err(error));
    }
    let offset = heap.locate(bound).unwrap().offset as u32;
    assert_eq!(first_element::<[f32; 4]>(heap, bound), Ok(offset / 16));
}

#[apply(device_test)]
async fn any_allocation_of_a_default_pool_can_be_copied_to_the_widest_texels(rig: &Rig) {
    let mut heap = rig.heap();
    let pool = heap.create_pool(&Default::default()).unwrap();
    let [_, source, mut target] = [4, 16, 16].map(|size| block(&mut heap, pool, size));
    let size = wgpu::Extent3d::default();
    let texture = rig.texture(size, wgpu::TextureFormat::Rgba32Uint);
    let texels = |block: &Block| {
        let at = heap.locate(block.handle).unwrap();
        let layout = wgpu::TexelCopyBufferLayout { offset: at.offset, ..Default::default() };
        wgpu::TexelCopyBufferInfo { buffer: at.buffer, layout }
    };
    let mut encoder = rig.encoder();
    encoder.copy_buffer_to_texture(texels(&source), texture.as_image_copy(), size);
    encoder.copy_texture_to_buffer(texture.as_image_copy(), texels(&target), size);
    heap.submit([encoder.finish()]);
    target.bytes = source.bytes;
    rig.assert_intact(&mut heap, &[target]).await;
}
