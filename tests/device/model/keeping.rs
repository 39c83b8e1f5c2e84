//! What the caller keeps from frame to frame, and the draws that show what it really reads.

use wgpu_heap::wgpu::util::{BufferInitDescriptor, DeviceExt, DrawIndirectArgs};
use wgpu_heap::{Cached, Rebinding, wgpu};

use super::contents::Contents;
use super::script::{Data, Keeper};
use super::state::{Command, Entry, Model, Read};
use crate::rig::{Rig, Usages, entry_of, table_slice};

/// The sizes that every back end can bind for the rig's shaders.
const DRAWN_SIZES: std::ops::RangeInclusive<u64> = 16..=16 << 10;

pub enum Kept {
    /// It is dropped only when the caller has asked for a change, or has taken rebinding on.
    Plain(Drawable),
    Cached(Cached<Drawable>),
    /// A slot in the pool's table, and what its entry should be.
    Slot(u32, Contents),
}

/// Something that draws the first word of an allocation.
pub enum Drawable {
    Group(wgpu::BindGroup),
    Bundle(wgpu::RenderBundle),
    /// A whole page and a vertex in it, also as indirect arguments where the device has those.
    Vertex(wgpu::Buffer, u32, Option<wgpu::Buffer>),
}

impl Drawable {
    fn vertex(rig: &Rig, page: &wgpu::Buffer, first_vertex: u32) -> Self {
        let arguments = DrawIndirectArgs {
            vertex_count: 1,
            instance_count: 1,
            first_vertex,
            first_instance: 0,
        };
        let (contents, usage) = (arguments.as_bytes(), Usages::INDIRECT);
        let create = || {
            rig.device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
        };
        let _own = rig.unmonitored();
        Self::Vertex(page.clone(), first_vertex, (!rig.is_webgl2()).then(create))
    }

    fn draw(&self, rig: &Rig, pass: &mut wgpu::RenderPass) {
        match self {
            Self::Group(group) => {
                pass.set_pipeline(rig.binding_probe());
                pass.set_bind_group(0, group, &[]);
                pass.draw(0..1, 0..1);
            }
            Self::Bundle(bundle) => pass.execute_bundles([bundle]),
            Self::Vertex(page, first, arguments) => {
                pass.set_pipeline(rig.vertex_probe());
                pass.set_vertex_buffer(0, page.slice(..));
                match arguments {
                    Some(arguments) => pass.draw_indirect(arguments, 0),
                    None => pass.draw(*first..first + 1, 0..1),
                }
            }
        }
    }
}

impl Model<'_> {
    pub fn keep(&mut self, keeper: Keeper, index: usize) {
        let Entry { handle, pool, settings, ref kept, .. } = self.live[index];
        let (rig, data) = (self.rig, self.pools[pool].setup.data);
        if let Some((Kept::Slot(slot, _), table)) = kept.as_ref().zip(self.pools[pool].table) {
            assert_eq!(self.heap.table_remove(table, *slot), Ok(handle));
        }
        self.live[index].kept = match keeper {
            // A table's buffer that fails late would take the open encoder with it.
            Keeper::Table if self.conditions.failing && self.confirms_late() => None,
            Keeper::Table => self.insert_in_table(index),
            _ if data == Data::Index => None,
            Keeper::Cached => Some(Kept::Cached(Cached::new())),
            Keeper::Plain if !DRAWN_SIZES.contains(&settings.size) => None,
            Keeper::Plain if data == Data::Shader => Some(Kept::Plain(Drawable::Group(
                rig.probe_group(self.heap.binding(handle)).unwrap(),
            ))),
            Keeper::Plain => {
                let at = self.heap.locate(handle).unwrap();
                Some(Kept::Plain(Drawable::vertex(
                    rig,
                    at.buffer,
                    at.first_element::<u32>().unwrap(),
                )))
            }
        };
    }

    fn insert_in_table(&mut self, index: usize) -> Option<Kept> {
        let Entry { handle, pool, .. } = self.live[index];
        let table =
            self.pools[pool].table.map_or_else(|| self.heap.create_table(handle.pool()), Ok);
        self.pools[pool].table = table.clone().ok();
        let slot = table.and_then(|table| self.heap.table_insert(table, handle));
        let slot = slot.inspect_err(|error| self.assert_may_refuse(pool, error)).ok()?;
        let entry = Contents::new(16, false);
        entry.write(0, bytemuck::bytes_of(&entry_of(&self.heap, handle)));
        Some(Kept::Slot(slot, entry))
    }

    pub fn is_held_in_place(&self, index: usize) -> bool {
        let Entry { pool, kept, .. } = &self.live[index];
        matches!(kept, Some(Kept::Plain(_)))
            && self.pools[*pool].setup.rebinding == Rebinding::Automatic
    }

    /// Follows a change of place or size that lands ahead of the open encoder.
    pub fn changed(&mut self, index: usize) {
        if let Some((entry, bytes)) = self.outdate(index) {
            entry.write(0, &bytes);
            let is_older = |(target, command): &(Contents, _)| {
                target.is(&entry) && matches!(command, Command::Write(..))
            };
            self.recording.commands.retain(|command| !is_older(command));
        }
    }

    /// Follows a change of place or size at the present end of the open encoder.
    pub fn changed_in_encoder(&mut self, index: usize) {
        if let Some((entry, bytes)) = self.outdate(index) {
            self.recording.commands.push((entry, Command::Write(0, bytes)));
        }
    }

    /// Drops what the caller may no longer use. Returns the table entry, and its new bytes.
    fn outdate(&mut self, index: usize) -> Option<(Contents, Vec<u8>)> {
        let Entry { handle, kept, .. } = &mut self.live[index];
        kept.take_if(|kept| matches!(kept, Kept::Plain(_)));
        let Some(Kept::Slot(_, entry)) = kept else { return None };
        Some((entry.clone(), bytemuck::bytes_of(&entry_of(&self.heap, *handle)).to_vec()))
    }

    /// Records a draw of a few kept allocations from `which` on, and returns the last one's index.
    pub fn draw(&mut self, which: usize) -> Option<usize> {
        let count = self.live.len();
        let indices = (which..which + count).map(|index| index % count);
        let kept: Vec<_> =
            indices.filter(|&index| self.live[index].kept.is_some()).take(4).collect();
        kept.iter().for_each(|&index| self.draw_one(index));
        kept.last().copied()
    }

    fn draw_one(&mut self, index: usize) {
        let Self { rig, heap, pools, live, recording, .. } = self;
        let Entry { handle, pool, settings, contents, kept: Some(kept), .. } = &mut live[index]
        else {
            return;
        };
        let drawable = match kept {
            Kept::Slot(slot, entry) => {
                let entries =
                    table_slice(heap, pools[*pool].table.unwrap()).slice(16 * u64::from(*slot)..);
                let draw = |pass: &mut wgpu::RenderPass| rig.draw_entries(pass, entries, 1);
                let probe = rig.record_draw(recording.encoder(rig), 4, draw);
                return recording.commands.push((entry.clone(), Command::Read(Read::Probe(probe))));
            }
            _ if !DRAWN_SIZES.contains(&settings.size) => return,
            Kept::Plain(drawable) => drawable,
            Kept::Cached(cached) => cached
                .get(heap, |at| match pools[*pool].setup.data {
                    Data::Shader => rig.probe_group(at.binding(*handle)).map(Drawable::Group),
                    _ => Ok(Drawable::Bundle(rig.probe_bundle(at.slice(*handle)?))),
                })
                .unwrap(),
        };
        let probe = rig.record_draw(recording.encoder(rig), 1, |pass| drawable.draw(rig, pass));
        recording.commands.push((contents.clone(), Command::Read(Read::Probe(probe))));
    }
}
