//! Drawing the world straight from the heap's pages.

use wgpu_heap::{Error, Heap, wgpu};

use super::camera::{Camera, Uniforms};
use super::mesh::Vertex;
use super::screen::{DEPTH_FORMAT, Screen, Target};
use super::streaming::World;

pub struct Renderer {
    uniforms: wgpu::Buffer,
    land: Material,
    sky: Material,
}

struct Material {
    pipeline: wgpu::RenderPipeline,
    bind_group: wgpu::BindGroup,
}

impl Renderer {
    pub fn new(screen: &Screen) -> Self {
        let device = &screen.device;
        let module = &device.create_shader_module(wgpu::include_wgsl!("scene.wgsl"));
        let uniforms = device.create_buffer(&wgpu::BufferDescriptor {
            label: Some("view"),
            size: size_of::<Uniforms>() as u64,
            usage: wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_DST,
            mapped_at_creation: false,
        });
        let material = |name, buffers: &[_]| {
            let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
                label: Some(name),
                layout: None,
                vertex: wgpu::VertexState {
                    module,
                    entry_point: Some(&format!("{name}_vertex")),
                    compilation_options: Default::default(),
                    buffers,
                },
                fragment: Some(wgpu::FragmentState {
                    module,
                    entry_point: Some(&format!("{name}_fragment")),
                    compilation_options: Default::default(),
                    targets: &[Some(screen.configuration.format.into())],
                }),
                primitive: wgpu::PrimitiveState {
                    cull_mode: Some(wgpu::Face::Back),
                    ..Default::default()
                },
                depth_stencil: Some(wgpu::DepthStencilState {
                    format: DEPTH_FORMAT,
                    depth_write_enabled: Some(true),
                    depth_compare: Some(wgpu::CompareFunction::LessEqual),
                    stencil: Default::default(),
                    bias: Default::default(),
                }),
                multisample: wgpu::MultisampleState {
                    count: screen.sample_count,
                    ..Default::default()
                },
                multiview_mask: None,
                cache: None,
            });
            let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some(name),
                layout: &pipeline.get_bind_group_layout(0),
                entries: &[wgpu::BindGroupEntry {
                    binding: 0,
                    resource: uniforms.as_entire_binding(),
                }],
            });
            Material { pipeline, bind_group }
        };
        let vertices = wgpu::VertexBufferLayout {
            array_stride: size_of::<Vertex>() as u64,
            step_mode: wgpu::VertexStepMode::Vertex,
            attributes: &wgpu::vertex_attr_array![0 => Float32x3, 1 => Float32x3],
        };
        Self { land: material("land", &[Some(vertices)]), sky: material("sky", &[]), uniforms }
    }

    pub fn record(
        &self,
        screen: &Screen,
        target: &Target,
        camera: &Camera,
        heap: &Heap,
        world: &World,
    ) -> Result<wgpu::CommandBuffer, Error> {
        let uniforms = camera.uniforms(screen.size());
        screen.queue.write_buffer(&self.uniforms, 0, bytemuck::bytes_of(&uniforms));
        let mut encoder = screen.device.create_command_encoder(&Default::default());
        let mut pass = begin_pass(&mut encoder, target);
        self.land.bind(&mut pass);
        world.list.draw_subset(heap, &mut pass, world.visible(camera))?;
        self.sky.bind(&mut pass);
        pass.draw(0..3, 0..1);
        drop(pass);
        Ok(encoder.finish())
    }
}

impl Material {
    fn bind(&self, pass: &mut wgpu::RenderPass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
    }
}

fn begin_pass<'a>(encoder: &'a mut wgpu::CommandEncoder, target: &Target) -> wgpu::RenderPass<'a> {
    let shown = &target.texture.texture.create_view(&Default::default());
    let multisampled = target.attachments.multisampled.as_ref();
    encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
        color_attachments: &[Some(wgpu::RenderPassColorAttachment {
            view: multisampled.unwrap_or(shown),
            depth_slice: None,
            resolve_target: multisampled.and(Some(shown)),
            ops: Default::default(),
        })],
        depth_stencil_attachment: Some(wgpu::RenderPassDepthStencilAttachment {
            view: &target.attachments.depth,
            depth_ops: Some(wgpu::Operations {
                load: wgpu::LoadOp::Clear(1.0),
                store: wgpu::StoreOp::Discard,
            }),
            stencil_ops: None,
        }),
        ..Default::default()
    })
}
