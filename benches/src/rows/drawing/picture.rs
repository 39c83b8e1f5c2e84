//! A target with one pixel for each mesh, which shows whether a scene draws what it should.

use anyhow::Result;
use wgpu_heap::wgpu::{self, BufferUsages, VertexStepMode};

use super::scenes::ELEMENT_SIZE;
use crate::device::Gpu;

const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::R32Uint;
/// The side of the square target, in pixels. The shader has it too.
const SIDE: u32 = 512;

const SHADER: &str = "
    struct Dot { @builtin(position) at: vec4f, @location(0) @interpolate(flat) color: u32 }

    @vertex fn place(@location(0) pixel: u32, @location(1) color: u32) -> Dot {
        let at = (vec2f(vec2(pixel % 512, pixel / 512)) + 0.5) / 256 - 1;
        return Dot(vec4(at.x, -at.y, 0, 1), color);
    }

    @fragment fn shade(dot: Dot) -> @location(0) u32 { return dot.color; }";

pub struct Picture {
    pipeline: wgpu::RenderPipeline,
    view: wgpu::TextureView,
}

impl Picture {
    pub fn new(Gpu { device, .. }: &Gpu) -> Self {
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let module =
            &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let attributes = wgpu::vertex_attr_array![0 => Uint32, 1 => Uint32];
        let layout = |step_mode, attributes| {
            Some(wgpu::VertexBufferLayout {
                array_stride: ELEMENT_SIZE.into(),
                step_mode,
                attributes,
            })
        };
        let buffers = &[
            layout(VertexStepMode::Vertex, &attributes[..1]),
            layout(VertexStepMode::Instance, &attributes[1..]),
        ];
        let (entry_point, targets) = (None, &[Some(FORMAT.into())]);
        let options = wgpu::PipelineCompilationOptions::default;
        let topology = wgpu::PrimitiveTopology::PointList;
        let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            vertex: wgpu::VertexState {
                module,
                entry_point,
                compilation_options: options(),
                buffers,
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point,
                compilation_options: options(),
                targets,
            }),
            primitive: wgpu::PrimitiveState { topology, ..Default::default() },
            label: None,
            layout: None,
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let texture = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: SIDE, height: SIDE, ..Default::default() },
            format: FORMAT,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT | wgpu::TextureUsages::COPY_SRC,
            dimension: wgpu::TextureDimension::D2,
            mip_level_count: 1,
            sample_count: 1,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        Self { pipeline, view: texture.create_view(&Default::default()) }
    }

    /// A pass that clears the target, with the pipeline set.
    pub fn begin<'a>(&self, encoder: &'a mut wgpu::CommandEncoder) -> wgpu::RenderPass<'a> {
        let (view, ops) = (&self.view, Default::default());
        let target =
            wgpu::RenderPassColorAttachment { view, depth_slice: None, resolve_target: None, ops };
        let color_attachments = &[Some(target)];
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments,
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        pass
    }

    /// Fails unless `draw` gives the first pixels these colours, and leaves the others clear.
    pub fn verify(
        &self,
        gpu: &Gpu,
        colors: &[u32],
        draw: impl FnOnce(&mut wgpu::RenderPass) -> Result<()>,
    ) -> Result<()> {
        let mut expected = colors.to_vec();
        expected.resize((SIDE * SIDE) as usize, 0);
        let expected: &[u8] = bytemuck::cast_slice(&expected);
        let buffer =
            &gpu.buffer(expected.len() as u64, BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
        let mut encoder = gpu.encoder();
        draw(&mut self.begin(&mut encoder))?;
        let layout =
            wgpu::TexelCopyBufferLayout { bytes_per_row: Some(4 * SIDE), ..Default::default() };
        let (texture, pixels) = (self.view.texture(), wgpu::TexelCopyBufferInfo { buffer, layout });
        encoder.copy_texture_to_buffer(texture.as_image_copy(), pixels, texture.size());
        gpu.finish(Some(encoder))?;
        gpu.verify([(buffer, 0, expected)])
    }
}
