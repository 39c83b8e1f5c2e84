//! Finding out what a draw sees, which in WebGL2 is the only way to read an index buffer.

use wgpu_heap::wgpu;

use super::{Region, Rig};

const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::R32Uint;
/// The side of the square target, in pixels. The shader has it too.
const SIDE: u32 = 256;

/// What the vertex shaders share: `point` gives the pixel numbered `slot` a value.
const POINTS: &str = "
    struct Point {
        @builtin(position) position: vec4<f32>,
        @location(0) @interpolate(flat) value: u32,
    }

    fn point(slot: u32, value: u32) -> Point {
        let centre = (vec2(f32(slot % 256), f32(slot / 256)) + 0.5) / 128 - 1;
        return Point(vec4(centre.x, -centre.y, 0, 1), value);
    }

    @fragment
    fn fragment(in: Point) -> @location(0) u32 {
        return in.value;
    }";

const SHOW_INDEX: &str = "
    @vertex
    fn vertex(@builtin(instance_index) slot: u32, @builtin(vertex_index) index: u32) -> Point {
        return point(slot, index);
    }";

impl Rig {
    /// A pipeline that draws points, with a vertex shader that returns `point(slot, value)`.
    pub fn point_pipeline(
        &self,
        vertex_shader: &str,
        buffers: &[Option<wgpu::VertexBufferLayout>],
    ) -> wgpu::RenderPipeline {
        let module = &self.shader(&[POINTS, vertex_shader].concat());
        self.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers,
            },
            primitive: wgpu::PrimitiveState {
                topology: wgpu::PrimitiveTopology::PointList,
                ..Default::default()
            },
            depth_stencil: None,
            multisample: Default::default(),
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(FORMAT.into())],
            }),
            multiview_mask: None,
            cache: None,
        })
    }

    /// The values of the first `count` pixels after `draw`. One that was not drawn has `u16::MAX`.
    pub async fn draw(&self, count: usize, draw: impl FnOnce(&mut wgpu::RenderPass)) -> Vec<u32> {
        let size = wgpu::Extent3d { width: SIDE, height: SIDE, depth_or_array_layers: 1 };
        let texture = self.device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size,
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
            view_formats: &[],
            #[cfg(not(feature = "wgpu-30"))]
            texture_binding_view_dimension: None,
        });
        let load = wgpu::LoadOp::Clear(wgpu::Color { r: u16::MAX.into(), ..wgpu::Color::BLACK });
        let mut encoder = self.encoder();
        draw(&mut encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &texture.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: wgpu::Operations { load, store: wgpu::StoreOp::Store },
            })],
            ..Default::default()
        }));
        let buffer = &self.mappable((4 * SIDE * SIDE).into());
        let layout =
            wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * SIDE), ..Default::default() };
        let destination = wgpu::TexelCopyBufferInfo { buffer, layout };
        encoder.copy_texture_to_buffer(texture.as_image_copy(), destination, size);
        self.submit(encoder);
        bytemuck::pod_collect_to_vec(&self.map(buffer).await[..4 * count])
    }

    /// The bytes of the regions, one after another, found by drawing each 16-bit index to a pixel
    /// of its own. WebGL2 skips the index `u16::MAX`, which is what that pixel then holds.
    pub async fn draw_indices(&self, regions: &[Region]) -> Vec<u8> {
        let _own = self.unmonitored();
        let count = regions.iter().map(|region| region.size as usize / 2).sum();
        if count == 0 {
            return Vec::new();
        }
        let draw = |pass: &mut wgpu::RenderPass| {
            pass.set_pipeline(
                self.index_reader.get_or_init(|| self.point_pipeline(SHOW_INDEX, &[])),
            );
            let mut slot = 0;
            for Region { buffer, offset, size } in regions {
                pass.set_index_buffer(buffer.slice(..), wgpu::IndexFormat::Uint16);
                for index in *offset as u32 / 2..(offset + size) as u32 / 2 {
                    pass.draw_indexed(index..index + 1, 0, slot..slot + 1);
                    slot += 1;
                }
            }
        };
        let indices = self.draw(count, draw).await;
        indices.into_iter().flat_map(|index| (index as u16).to_le_bytes()).collect()
    }
}
