//! Shaders that show what they read through a binding, a vertex buffer or a table, on any back end.

use std::cell::OnceCell;

use wgpu_heap::{Error, wgpu};

use super::drawing::FORMAT;
use super::{Rig, Usages};

#[derive(Default)]
pub(super) struct Probes {
    binding: OnceCell<wgpu::RenderPipeline>,
    vertex: OnceCell<wgpu::RenderPipeline>,
    entry: OnceCell<wgpu::RenderPipeline>,
}

impl Rig {
    /// Gives the pixel of each instance the first word of a binding, which has 16 bytes or more and
    /// is of [`Self::shader_usage`].
    pub fn binding_probe(&self) -> &wgpu::RenderPipeline {
        self.probes.binding.get_or_init(|| {
            let space = if self.shader_usage() == Usages::STORAGE { "storage" } else { "uniform" };
            let shader = format!(
                "@group(0) @binding(0) var<{space}> data: vec4<u32>;

                @vertex
                fn vertex(@builtin(instance_index) slot: u32) -> Point {{
                    return point(slot, data.x);
                }}"
            );
            self.point_pipeline(&shader, &[])
        })
    }

    /// Gives the pixel of each instance the value of its vertex, which is one word.
    pub fn vertex_probe(&self) -> &wgpu::RenderPipeline {
        const SHADER: &str = "
            @vertex
            fn vertex(@builtin(instance_index) slot: u32, @location(0) word: u32) -> Point {
                return point(slot, word);
            }";
        let layout = wgpu::VertexBufferLayout {
            array_stride: 4,
            step_mode: wgpu::VertexStepMode::Vertex,
            attributes: &wgpu::vertex_attr_array![0 => Uint32],
        };
        self.probes.vertex.get_or_init(|| self.point_pipeline(SHADER, &[Some(layout)]))
    }

    /// Draws `count` table entries from an instance buffer, to four pixels each.
    pub fn draw_entries(
        &self,
        pass: &mut wgpu::RenderPass,
        entries: wgpu::BufferSlice,
        count: u32,
    ) {
        const SHADER: &str = "
            @vertex
            fn vertex(
                @builtin(instance_index) slot: u32,
                @builtin(vertex_index) field: u32,
                @location(0) entry: vec4<u32>,
            ) -> Point {
                return point(4 * slot + field, entry[field]);
            }";
        let layout = wgpu::VertexBufferLayout {
            array_stride: 16,
            step_mode: wgpu::VertexStepMode::Instance,
            attributes: &wgpu::vertex_attr_array![0 => Uint32x4],
        };
        pass.set_pipeline(
            self.probes.entry.get_or_init(|| self.point_pipeline(SHADER, &[Some(layout)])),
        );
        pass.set_vertex_buffer(0, entries);
        pass.draw(0..4, 0..count);
    }

    /// A bind group for [`Self::binding_probe`], from the result of a look-up.
    pub fn probe_group(
        &self,
        binding: Result<wgpu::BindingResource, Error>,
    ) -> Result<wgpu::BindGroup, Error> {
        Ok(self.bind_group(&self.binding_probe().get_bind_group_layout(0), [binding?]))
    }

    /// A bundle that gives the first pixel the first word of `vertices`.
    pub fn probe_bundle(&self, vertices: wgpu::BufferSlice) -> wgpu::RenderBundle {
        let mut bundle =
            self.device.create_render_bundle_encoder(&wgpu::RenderBundleEncoderDescriptor {
                color_formats: &[Some(FORMAT)],
                sample_count: 1,
                ..Default::default()
            });
        bundle.set_pipeline(self.vertex_probe());
        bundle.set_vertex_buffer(0, vertices);
        bundle.draw(0..1, 0..1);
        bundle.finish(&Default::default())
    }

    /// Records a read of the first word through each bind group, for [`Self::map_words`].
    pub fn record_first_words(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        groups: &[wgpu::BindGroup],
    ) -> wgpu::Buffer {
        self.record_draw(encoder, groups.len(), |pass| {
            pass.set_pipeline(self.binding_probe());
            for (slot, group) in (0..).zip(groups) {
                pass.set_bind_group(0, group, &[]);
                pass.draw(0..1, slot..slot + 1);
            }
        })
    }

    /// The first word that a shader reads through each bind group. This makes no call to a heap.
    pub async fn first_words(&self, groups: &[wgpu::BindGroup]) -> Vec<u32> {
        let mut encoder = self.encoder();
        let probe = self.record_first_words(&mut encoder, groups);
        self.submit(encoder);
        self.map_words(&probe).await[..groups.len()].to_vec()
    }
}
