//! Finding out what a draw sees, which in WebGL2 is the only way to read an index buffer.

use wgpu_heap::wgpu;

use super::{Region, Rig};

pub(super) const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::R32Uint;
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
        self.point_pipeline_with(vertex_shader, buffers, None)
    }

    /// Like [`Self::point_pipeline`], with the layout of its bind group if that cannot be derived.
    pub fn point_pipeline_with(
        &self,
        vertex_shader: &str,
        buffers: &[Option<wgpu::VertexBufferLayout>],
        group: Option<&wgpu::BindGroupLayout>,
    ) -> wgpu::RenderPipeline {
        let layout =
            wgpu::PipelineLayoutDescriptor { bind_group_layouts: &[group], ..Default::default() };
        let layout = group.map(|_| self.device.create_pipeline_layout(&layout));
        let module = &self.shader(&[POINTS, vertex_shader].concat());
        self.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: layout.as_ref(),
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
        let mut encoder = self.encoder();
        let pixels = self.record_draw(&mut encoder, count, draw);
        self.submit(encoder);
        self.map_words(&pixels).await[..count].to_vec()
    }

    /// A texture that can be drawn to and copied.
    pub fn texture(&self, size: wgpu::Extent3d, format: wgpu::TextureFormat) -> wgpu::Texture {
        self.device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size,
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT
                | wgpu::TextureUsages::COPY_SRC
                | wgpu::TextureUsages::COPY_DST,
            view_formats: &[],
            #[cfg(not(feature = "wgpu-30"))]
            texture_binding_view_dimension: None,
        })
    }

    /// Like [`Self::map`], in words.
    pub async fn map_words(&self, probe: &wgpu::Buffer) -> Vec<u32> {
        bytemuck::pod_collect_to_vec(&self.map(probe).await)
    }

    /// Records `draw`, and a copy of the first `count` pixels to a new buffer for [`Self::map`]. More
    /// than one row of pixels is rounded up to whole rows.
    pub fn record_draw(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        count: usize,
        draw: impl FnOnce(&mut wgpu::RenderPass),
    ) -> wgpu::Buffer {
        let _own = self.unmonitored();
        let size = wgpu::Extent3d { width: SIDE, height: SIDE, depth_or_array_layers: 1 };
        let texture = self.target.get_or_init(|| self.texture(size, FORMAT));
        let load = wgpu::LoadOp::Clear(wgpu::Color { r: u16::MAX.into(), ..wgpu::Color::BLACK });
        draw(&mut encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &texture.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: wgpu::Operations { load, store: wgpu::StoreOp::Store },
            })],
            ..Default::default()
        }));
        let (width, height) = (SIDE.min(count as u32), (count as u32).div_ceil(SIDE));
        let (buffer, size) =
            (&self.mappable((4 * width * height).into()), wgpu::Extent3d { width, height, ..size });
        let layout =
            wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * SIDE), ..Default::default() };
        let destination = wgpu::TexelCopyBufferInfo { buffer, layout };
        encoder.copy_texture_to_buffer(texture.as_image_copy(), destination, size);
        buffer.clone()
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
