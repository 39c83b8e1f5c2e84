//! A draw list beside a plain record of what it should draw.

use std::collections::BTreeMap;

use wgpu_heap::wgpu::{self, IndexFormat, VertexStepMode};
use wgpu_heap::{DrawList, DrawListDescriptor, Error, Heap, MeshId};

use crate::rig::Rig;

/// Each mesh draws points in a cell of this many pixels.
const CELL_PIXELS: usize = 16;
pub const CELLS: usize = 4096;
const PIXELS: usize = CELLS * CELL_PIXELS;
const BLANK: u32 = u16::MAX as u32;

/// The pixel, a value for it, and a filler that makes the size no power of two.
type Vertex = [u32; 3];
/// Two values that are added to that of each vertex.
type Data = [u32; 2];

/// With a device that has indirect draws, each of these takes another route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// 16-bit indices and data, on a device with a first instance in indirect draws if it can be had.
    Featured,
    /// The same on a device with no features.
    Default,
    /// 32-bit indices and no data, on a device with no features.
    Bare,
}

pub const KINDS: [Kind; 3] = [Kind::Featured, Kind::Default, Kind::Bare];

#[derive(Clone)]
pub struct Mesh {
    pub vertices: Vec<Vertex>,
    pub indices: Vec<u16>,
    pub data: Data,
}

/// A picture that has been recorded, and the pixels that it should get.
pub struct Shot(wgpu::Buffer, Vec<u32>);

pub struct Scene {
    pub heap: Heap,
    pub list: DrawList,
    pub meshes: BTreeMap<usize, (MeshId, Mesh)>,
    pub random: fastrand::Rng,
    pub kind: Kind,
    pipeline: wgpu::RenderPipeline,
}

impl Kind {
    pub fn descriptor(self, page_size: Option<u64>) -> DrawListDescriptor<'static> {
        let (index_format, data_size) = match self {
            Self::Bare => (IndexFormat::Uint32, 0),
            _ => (IndexFormat::Uint16, size_of::<Data>() as u64),
        };
        let vertex_size = size_of::<Vertex>() as u64;
        DrawListDescriptor { label: None, vertex_size, index_format, data_size, page_size }
    }

    fn pipeline(self, rig: &Rig) -> wgpu::RenderPipeline {
        let DrawListDescriptor { vertex_size, data_size, .. } = self.descriptor(None);
        let attributes = wgpu::vertex_attr_array![0 => Uint32x2];
        let data_attributes = wgpu::vertex_attr_array![1 => Uint32x2];
        let layout = |array_stride, step_mode, attributes| {
            Some(wgpu::VertexBufferLayout { array_stride, step_mode, attributes })
        };
        let mut buffers = vec![layout(vertex_size, VertexStepMode::Vertex, &attributes)];
        let (parameter, sum) = match self {
            Self::Bare => ("", "0"),
            _ => {
                buffers.push(layout(data_size, VertexStepMode::Instance, &data_attributes));
                ("@location(1) data: vec2u", "data.x + data.y")
            }
        };
        let shader = format!(
            "@vertex fn vertex(@location(0) own: vec2u, {parameter}) -> Point {{
                return point(own.x, own.y + {sum});
            }}"
        );
        rig.point_pipeline(&shader, &buffers)
    }
}

impl Scene {
    /// Goes on with a new device, and puts an empty list on it.
    pub async fn new(rig: &mut Rig, kind: Kind, page_size: Option<u64>) -> Self {
        Self::with_budget(rig, kind, page_size, None).await
    }

    pub async fn with_budget(
        rig: &mut Rig,
        kind: Kind,
        page_size: Option<u64>,
        budget: Option<u64>,
    ) -> Self {
        let mut features = wgpu::Features::empty();
        features.set(wgpu::Features::INDIRECT_FIRST_INSTANCE, kind == Kind::Featured);
        rig.reopen_with(features).await;
        let mut heap = rig.heap_with(&wgpu_heap::HeapDescriptor { budget, ..Default::default() });
        let list = DrawList::new(&mut heap, &kind.descriptor(page_size)).unwrap();
        let (meshes, random) = (BTreeMap::new(), fastrand::Rng::with_seed(kind as u64));
        Self { heap, list, meshes, random, kind, pipeline: kind.pipeline(rig) }
    }

    /// Whether the list should make indirect draws on this device.
    pub fn is_indirect(&self, rig: &Rig) -> bool {
        let has_feature = rig.device.features().contains(wgpu::Features::INDIRECT_FIRST_INSTANCE);
        !rig.is_webgl2() && (has_feature || self.kind == Kind::Bare)
    }

    /// A mesh whose indices name only some of its vertices, in any order.
    pub fn mesh(&mut self, cell: usize) -> Mesh {
        let random = &mut self.random;
        let count = random.usize(1..=CELL_PIXELS);
        let pixels = (cell * CELL_PIXELS..).take(count);
        let vertices =
            pixels.map(|pixel| [pixel as u32, random.u32(1 << 16..1 << 30), 0]).collect();
        let indices =
            (0..random.usize(1..=2 * count)).map(|_| random.u16(..count as u16)).collect();
        let data =
            [(); 2].map(|()| if self.kind == Kind::Bare { 0 } else { random.u32(..1 << 30) });
        Mesh { vertices, indices, data }
    }

    /// Inserts the mesh of a cell, or replaces it.
    pub fn try_put(&mut self, cell: usize, mesh: Mesh) -> Result<(), Error> {
        let Self { heap, list, .. } = self;
        let Mesh { vertices, indices, data } = &mesh;
        let wide = Vec::from_iter(indices.iter().copied().map(u32::from));
        let id = match (self.meshes.get(&cell), self.kind) {
            (None, Kind::Bare) => list.insert(heap, vertices, &wide, &())?,
            (None, _) => list.insert(heap, vertices, indices, data)?,
            (Some(&(id, _)), Kind::Bare) => {
                list.replace(heap, id, vertices, &wide, &()).map(|()| id)?
            }
            (Some(&(id, _)), _) => list.replace(heap, id, vertices, indices, data).map(|()| id)?,
        };
        self.meshes.insert(cell, (id, mesh));
        Ok(())
    }

    pub fn put(&mut self, cells: impl IntoIterator<Item = usize>) {
        for cell in cells {
            let mesh = self.mesh(cell);
            self.try_put(cell, mesh).unwrap();
        }
    }

    pub fn remove(&mut self, cells: impl IntoIterator<Item = usize>) {
        for (id, _) in cells.into_iter().filter_map(|cell| self.meshes.remove(&cell)) {
            self.list.remove(&mut self.heap, id).unwrap();
        }
    }

    /// Records a pass in which `draw` should draw the meshes of these cells.
    pub fn record_with(
        &self,
        rig: &Rig,
        encoder: &mut wgpu::CommandEncoder,
        cells: &[usize],
        draw: impl FnOnce(&mut wgpu::RenderPass),
    ) -> Shot {
        let mut pixels = vec![BLANK; PIXELS];
        for (_, Mesh { vertices, indices, data }) in cells.iter().map(|cell| &self.meshes[cell]) {
            for [pixel, value, _] in indices.iter().map(|&index| vertices[usize::from(index)]) {
                pixels[pixel as usize] = value + data[0] + data[1];
            }
        }
        let picture = rig.record_draw(encoder, PIXELS, |pass| {
            pass.set_pipeline(&self.pipeline);
            draw(pass);
        });
        Shot(picture, pixels)
    }

    pub fn record(&self, rig: &Rig, encoder: &mut wgpu::CommandEncoder) -> Shot {
        let cells = Vec::from_iter(self.meshes.keys().copied());
        self.record_with(rig, encoder, &cells, |pass| self.list.draw(&self.heap, pass).unwrap())
    }

    pub fn record_subset(
        &self,
        rig: &Rig,
        encoder: &mut wgpu::CommandEncoder,
        cells: &[usize],
    ) -> Shot {
        let ids = cells.iter().map(|cell| self.meshes[cell].0);
        self.record_with(rig, encoder, cells, |pass| {
            self.list.draw_subset(&self.heap, pass, ids).unwrap()
        })
    }

    /// Draws all meshes, submits through the heap, and checks the picture.
    pub async fn assert_drawn(&mut self, rig: &Rig) {
        let mut encoder = rig.encoder();
        let shot = self.record(rig, &mut encoder);
        self.heap.submit([encoder.finish()]);
        self.assert_shots(rig, [shot]).await;
    }

    pub async fn assert_shots(&self, rig: &Rig, shots: impl IntoIterator<Item = Shot>) {
        for (number, shot) in shots.into_iter().enumerate() {
            let wrong = shot.wrong_cells(rig).await;
            rig.assert_no_errors();
            assert!(
                wrong.is_empty(),
                "{:?}: picture {number} is wrong in cells {wrong:?}",
                self.kind
            );
        }
        self.heap.check();
    }

    /// Ends the frame, and returns the number of moves.
    pub fn defragment(&mut self) -> usize {
        self.heap.defragment(&Default::default()).unwrap().moves.len()
    }
}

impl Shot {
    pub async fn wrong_cells(self, rig: &Rig) -> Vec<usize> {
        let actual = rig.map_words(&self.0).await;
        let cells = actual.chunks(CELL_PIXELS).zip(self.1.chunks(CELL_PIXELS)).enumerate();
        cells.filter(|(_, (actual, expected))| actual != expected).map(|(cell, _)| cell).collect()
    }
}
