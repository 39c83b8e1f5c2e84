//! Drawing the world from above into a texture, and reading the picture back.

use std::error::Error;

use support::headless::Gpu;
use wgpu_heap::wgpu;

use crate::mesher::{CHUNKS, Origin, Vertex};
use crate::world::World;

const SIZE: u32 = 512;
const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;
const BYTES_PER_ROW: u32 = 4 * SIZE;
pub const PIXELS_PER_CHUNK: usize = (SIZE * SIZE / CHUNKS) as usize;

pub struct Frame {
    /// RGBA, and zero where no chunk is loaded.
    pub pixels: Vec<u8>,
    /// How many chunks the heap moved when the frame ended.
    pub moves: usize,
}

pub struct Renderer<'gpu> {
    gpu: &'gpu Gpu,
    pipeline: wgpu::RenderPipeline,
    target: wgpu::Texture,
}

impl<'gpu> Renderer<'gpu> {
    pub fn new(gpu: &'gpu Gpu) -> Self {
        let module = &gpu.device.create_shader_module(wgpu::include_wgsl!("terrain.wgsl"));
        let pipeline = gpu.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: Some("terrain"),
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[
                    Some(wgpu::VertexBufferLayout {
                        array_stride: size_of::<Vertex>() as u64,
                        step_mode: wgpu::VertexStepMode::Vertex,
                        attributes: &wgpu::vertex_attr_array![0 => Float32x3],
                    }),
                    Some(wgpu::VertexBufferLayout {
                        array_stride: size_of::<Origin>() as u64,
                        step_mode: wgpu::VertexStepMode::Instance,
                        attributes: &wgpu::vertex_attr_array![1 => Float32x2],
                    }),
                ],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(FORMAT.into())],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let target = gpu.device.create_texture(&wgpu::TextureDescriptor {
            label: Some("picture"),
            size: wgpu::Extent3d { width: SIZE, height: SIZE, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
            view_formats: &[],
            #[cfg(not(feature = "wgpu-30"))]
            texture_binding_view_dimension: None,
        });
        Self { gpu, pipeline, target }
    }

    /// Draws a frame, and waits for it.
    pub fn draw(&self, world: &mut World) -> Result<Frame, Box<dyn Error>> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(wgpu::RenderPassColorAttachment {
                view: &self.target.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: Default::default(),
            })],
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        world.draw(&mut pass)?;
        drop(pass);

        let buffer = &self.gpu.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("pixels"),
            size: (BYTES_PER_ROW * SIZE).into(),
            usage: wgpu::BufferUsages::COPY_DST | wgpu::BufferUsages::MAP_READ,
            mapped_at_creation: false,
        });
        let layout = wgpu::TexelCopyBufferLayout {
            bytes_per_row: Some(BYTES_PER_ROW),
            ..Default::default()
        };
        let pixels = wgpu::TexelCopyBufferInfo { buffer, layout };
        encoder.copy_texture_to_buffer(self.target.as_image_copy(), pixels, self.target.size());
        encoder.map_buffer_on_submit(buffer, wgpu::MapMode::Read, .., Result::unwrap);

        let moves = world.finish_frame(encoder.finish())?;

        self.gpu.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(Frame { pixels: buffer.get_mapped_range(..)?.to_vec(), moves })
    }
}
