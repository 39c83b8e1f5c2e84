//! A grid of flowers, each a mesh with a size of its own.

use std::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};
use eframe::egui::{Color32, Vec2, ecolor::Hsva, vec2};
use eframe::egui_wgpu::RenderState;
use wgpu_heap::{DrawList, DrawListDescriptor, Error, Heap, MeshId, wgpu};

pub const GROUND: Color32 = Color32::from_rgb(14, 28, 20);
const COLUMNS: usize = 18;
const ROWS: usize = 12;
const CELLS_PER_FRAME: usize = 24;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Vertex {
    position: [f32; 2],
    color: [u8; 4],
}

pub struct Meadow {
    flowers: DrawList,
    pub heap: Heap,
    /// How many moves defragmentation has made.
    pub moves: usize,
    cells: Vec<Option<MeshId>>,
    pipeline: wgpu::RenderPipeline,
    random: fastrand::Rng,
}

impl Meadow {
    pub fn new(gpu: &RenderState) -> Result<Self, Error> {
        let mut heap = Heap::new(&gpu.adapter, &gpu.device, &gpu.queue, &Default::default());
        let descriptor = DrawListDescriptor {
            label: Some("flowers"),
            vertex_size: size_of::<Vertex>() as u64,
            ..Default::default()
        };
        let flowers = DrawList::new(&mut heap, &descriptor)?;
        let (cells, random) = (vec![None; COLUMNS * ROWS], fastrand::Rng::with_seed(1));
        Ok(Self { flowers, heap, moves: 0, cells, pipeline: pipeline(gpu), random })
    }

    /// Clears some cells, and plants a new flower in a share `density` of them.
    pub fn stream(&mut self, density: f32) -> Result<(), Error> {
        for _ in 0..CELLS_PER_FRAME {
            let cell = self.random.usize(..self.cells.len());
            if let Some(old) = self.cells[cell].take() {
                self.flowers.remove(&mut self.heap, old)?;
            }
            if self.random.f32() < density {
                let (vertices, indices) = flower(center(cell), &mut self.random);
                self.cells[cell] =
                    Some(self.flowers.insert(&mut self.heap, &vertices, &indices, &())?);
            }
        }
        Ok(())
    }

    /// The list follows the flowers when they move, so there is nothing to patch.
    pub fn draw(&self, pass: &mut wgpu::RenderPass) -> Result<(), Error> {
        pass.set_pipeline(&self.pipeline);
        self.flowers.draw(&self.heap, pass)
    }

    /// The center of each cell, and whether a flower grows there.
    pub fn plan(&self) -> Vec<(Vec2, bool)> {
        Vec::from_iter(self.cells.iter().enumerate().map(|(cell, it)| (center(cell), it.is_some())))
    }
}

const CELL_SIZE: Vec2 = vec2(1.0 / COLUMNS as f32, 1.0 / ROWS as f32);

/// From (0, 0) at the top left of the meadow to (1, 1) at its bottom right.
fn center(cell: usize) -> Vec2 {
    vec2((cell % COLUMNS) as f32 + 0.5, (cell / COLUMNS) as f32 + 0.5) * CELL_SIZE
}

/// The vertices and the indices of a fan of triangles around the heart.
fn flower(center: Vec2, random: &mut fastrand::Rng) -> (Vec<Vertex>, Vec<u32>) {
    let petals = random.u16(3..=9);
    let triangles = petals * random.u16(24..=144);
    let color = Hsva::new(random.f32(), 0.85, 0.9, 1.0).to_srgba_unmultiplied();
    let heart = Vertex { position: center.into(), color: [255, 240, 190, 255] };
    let rim = |step: u16| {
        let angle = TAU * f32::from(step) / f32::from(triangles);
        let radius = 0.34 + 0.13 * (f32::from(petals) * angle).cos();
        Vertex { position: (center + radius * Vec2::angled(angle) * CELL_SIZE).into(), color }
    };
    let count = u32::from(triangles);
    let indices = (0..count).flat_map(|step| [count, step, (step + 1) % count]);
    ((0..triangles).map(rim).chain([heart]).collect(), indices.collect())
}

fn pipeline(gpu: &RenderState) -> wgpu::RenderPipeline {
    let module = &gpu.device.create_shader_module(wgpu::include_wgsl!("flower.wgsl"));
    gpu.device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: Some("flowers"),
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            buffers: &[Some(wgpu::VertexBufferLayout {
                array_stride: size_of::<Vertex>() as u64,
                step_mode: wgpu::VertexStepMode::Vertex,
                attributes: &wgpu::vertex_attr_array![0 => Float32x2, 1 => Unorm8x4],
            })],
        },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            targets: &[Some(gpu.target_format.into())],
        }),
        primitive: Default::default(),
        depth_stencil: None,
        multisample: Default::default(),
        multiview_mask: None,
        cache: None,
    })
}
