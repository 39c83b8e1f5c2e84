//! Encoding a pass that draws two meshes while thousands of others exist, which should not
//! slow it.

use anyhow::Result;
use wgpu_heap::wgpu;

use crate::allocators::Ours;
use crate::bench::Bench;
use crate::device::{Gpu, USAGE, mesh_pool};
use crate::measure::{Contender, race, time_each};
use crate::report::{Line, Report};
use crate::sizes::KIB;

const SHADER: &str = "
    @vertex fn vertex(@location(0) position: vec4f) -> @builtin(position) vec4f { return position; }
    @fragment fn fragment() -> @location(0) vec4f { return vec4f(1.0); }
";

const FORMAT: wgpu::TextureFormat = wgpu::TextureFormat::Rgba8Unorm;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    // Each gets its own device, so that one's buffers do not slow the other.
    let open = || Gpu::open(bench.gpus[0].backend, Default::default());
    for count in bench.scaled([400, 4_000], [4, 40]) {
        let (our_gpu, their_gpu) = (open()?, open()?);
        let Ours { mut heap, pool } = Ours::on_device(&our_gpu, &mesh_pool())?;
        let meshes = (0..count).map(|_| heap.allocate(pool, KIB)).collect::<Result<Vec<_>, _>>()?;
        let buffers: Vec<_> = (0..count).map(|_| their_gpu.buffer(KIB, USAGE)).collect();
        let mut contenders = [
            drawing(bench, &our_gpu, [heap.slice(meshes[0])?, heap.slice(meshes[count - 1])?]),
            drawing(bench, &their_gpu, [buffers[0].slice(..), buffers[count - 1].slice(..)]),
        ];
        let times = race(bench.rounds, &mut contenders)?;
        let line = Line::new(format!("encode 2 draws among {count} meshes"), times[0]);
        report.add(line.versus("one buffer each", times[1]));
    }
    Ok(())
}

fn drawing<'a>(bench: &Bench, gpu: &'a Gpu, meshes: [wgpu::BufferSlice<'a>; 2]) -> Contender<'a> {
    let (pipeline, target, passes) = (pipeline(gpu), target(gpu), bench.scaled(200, 2));
    Box::new(move || {
        let attachments = [Some(wgpu::RenderPassColorAttachment {
            view: &target,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        })];
        let descriptor =
            wgpu::RenderPassDescriptor { color_attachments: &attachments, ..Default::default() };
        let mut total = 0.0;
        for _ in 0..passes {
            let mut commands = None;
            total += time_each(passes, || {
                let mut encoder = gpu.encoder();
                let mut pass = encoder.begin_render_pass(&descriptor);
                pass.set_pipeline(&pipeline);
                for mesh in meshes {
                    pass.set_vertex_buffer(0, mesh);
                    pass.draw(0..3, 0..1);
                }
                drop(pass);
                commands = Some(encoder.finish());
                Ok(())
            })?;
            gpu.queue.submit(commands);
            gpu.wait()?;
        }
        Ok(total)
    })
}

fn pipeline(gpu: &Gpu) -> wgpu::RenderPipeline {
    let source = wgpu::ShaderSource::Wgsl(SHADER.into());
    let module =
        &gpu.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    gpu.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            buffers: &[Some(wgpu::VertexBufferLayout {
                array_stride: 16,
                step_mode: wgpu::VertexStepMode::Vertex,
                attributes: &wgpu::vertex_attr_array![0 => Float32x4],
            })],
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
    })
}

fn target(gpu: &Gpu) -> wgpu::TextureView {
    let texture = gpu.device.create_texture(&wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d::default(),
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: FORMAT,
        usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
        view_formats: &[],
        texture_binding_view_dimension: None,
    });
    texture.create_view(&Default::default())
}
