//! What a list's meshes are made of, and how the parts of one are laid out.

use bytemuck::Pod;

use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use crate::wgpu::{self, IndexFormat};
use crate::{Error, Result};

/// The largest mesh and page. Every element in one then has a number that a draw can hold.
const MAX_BYTES: u64 = u32::MAX as u64;

/// Settings of a [`DrawList`](crate::DrawList).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DrawListDescriptor<'a> {
    /// Names the list's pools in logs, snapshots and graphics debuggers.
    pub label: Option<&'a str>,
    /// The size of a vertex in bytes, a multiple of 4. It is the `array_stride` of the pipeline's
    /// vertex buffer 0.
    pub vertex_size: u64,
    /// The type of an index. The default is `Uint32`.
    pub index_format: IndexFormat,
    /// The size of each mesh's own data in bytes, a multiple of 4, or 0 if there is none. It is the
    /// `array_stride` of the pipeline's vertex buffer 1, which steps by instance.
    ///
    /// A mesh is padded to a common multiple of this and `vertex_size`, so small meshes pack best
    /// when one of the two divides the other.
    pub data_size: u64,
    /// The size of every page, as in [`PoolDescriptor`](crate::PoolDescriptor::page_size).
    pub page_size: Option<u64>,
}

/// The sizes of the parts of a mesh, in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Format {
    pub vertex_size: u32,
    pub data_size: u32,
    pub index_format: IndexFormat,
    /// The least common multiple of the vertex and data sizes. A mesh that starts at a multiple of it
    /// can be reached by a base vertex and a first instance, with its whole page bound.
    pub stride: u32,
}

/// The parts of a mesh, which have been checked against a [`Format`].
pub(super) struct Parts<'a> {
    pub vertices: &'a [u8],
    pub data: &'a [u8],
    pub indices: &'a [u8],
    pub shape: Shape,
}

/// Where the parts of a mesh are in its allocation: first the vertices, then the data, and then the
/// indices, unless those have an allocation of their own.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub data_offset: u32,
    pub index_offset: u32,
    pub index_count: u32,
}

impl Format {
    pub fn new(descriptor: &DrawListDescriptor, limits: &wgpu::Limits) -> Result<Self> {
        let &DrawListDescriptor { vertex_size, data_size, index_format, page_size, .. } =
            descriptor;
        if vertex_size == 0 {
            return Err(invalid("vertex_size", 0, "be at least 4"));
        }
        let largest = limits.max_vertex_buffer_array_stride.min(u16::MAX.into());
        for (name, size) in [("vertex_size", vertex_size), ("data_size", data_size)] {
            if !size.is_multiple_of(wgpu::VERTEX_ALIGNMENT) || size > largest.into() {
                let requirement = "be a multiple of 4, up to max_vertex_buffer_array_stride";
                return Err(invalid(name, size, requirement));
            }
        }
        if let Some(size) = page_size.filter(|&size| size > MAX_BYTES) {
            return Err(invalid("page_size", size, "be less than 4 GiB"));
        }
        let (vertex_size, data_size) = (vertex_size as u32, data_size as u32);
        let mut stride = vertex_size;
        while !stride.is_multiple_of(data_size.max(1)) {
            stride += vertex_size;
        }
        Ok(Self { vertex_size, data_size, index_format, stride })
    }

    fn index_size(&self) -> u32 {
        self.index_format.byte_size()
    }

    /// The arguments that draw a mesh at this byte offset, with its whole page bound.
    #[inline]
    pub fn arguments(&self, shape: Shape, offset: u32) -> Arguments {
        Arguments {
            index_count: shape.index_count,
            instance_count: 1,
            first_index: (offset + shape.index_offset) / self.index_size(),
            base_vertex: (offset / self.vertex_size) as i32,
            first_instance: (offset + shape.data_offset).checked_div(self.data_size).unwrap_or(0),
        }
    }

    /// The shape from which [`arguments`](Self::arguments) made these.
    #[inline]
    pub fn shape(&self, arguments: Arguments) -> Shape {
        let offset = arguments.base_vertex as u32 * self.vertex_size;
        let index_offset = arguments.first_index * self.index_size() - offset;
        Shape {
            data_offset: index_offset - self.data_size,
            index_offset,
            index_count: arguments.index_count,
        }
    }

    pub fn check<'a, V: Pod, I: Pod, D: Pod>(
        &self,
        vertices: &'a [V],
        indices: &'a [I],
        data: &'a D,
    ) -> Result<Parts<'a>> {
        let vertices = bytes_of(vertices, self.vertex_size)
            .map_err(|size| invalid("the size of a vertex", size, "be the list's vertex_size"))?;
        let indices = bytes_of(indices, self.index_size())
            .map_err(|size| invalid("the size of an index", size, "fit the list's index_format"))?;
        let data = bytemuck::bytes_of(data);
        if data.len() != self.data_size as usize {
            let name = "the size of the mesh's data";
            return Err(invalid(name, data.len() as u64, "be the list's data_size"));
        }

        let data_offset = (vertices.len() as u64).next_multiple_of(self.data_size.max(1).into());
        let index_offset = data_offset + u64::from(self.data_size);
        let requested = (index_offset + indices.len() as u64).next_multiple_of(self.stride.into());
        if requested > MAX_BYTES {
            return Err(Error::TooLarge { requested, limit: MAX_BYTES });
        }
        // Such an index would read a neighbour's bytes, since the whole page is bound.
        if let Some(index) = self.largest_index(indices)
            && u64::from(index) * u64::from(self.vertex_size) >= vertices.len() as u64
        {
            return Err(invalid("an index", index.into(), "be less than the number of vertices"));
        }
        let shape = Shape {
            data_offset: data_offset as u32,
            index_offset: index_offset as u32,
            index_count: indices.len() as u32 / self.index_size(),
        };
        Ok(Parts { vertices, data, indices, shape })
    }

    fn largest_index(&self, indices: &[u8]) -> Option<u32> {
        // Unlike `max`, a fold over plain numbers is vectorised.
        (!indices.is_empty()).then(|| match self.index_format {
            IndexFormat::Uint16 => indices
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u16::from_ne_bytes)
                .fold(0, u16::max)
                .into(),
            IndexFormat::Uint32 => {
                indices.as_chunks().0.iter().copied().map(u32::from_ne_bytes).fold(0, u32::max)
            }
        })
    }
}

/// The bytes of elements of `size` bytes, given as such or as bytes. The error is the size of one
/// that is wrong, which among bytes is the incomplete last one.
fn bytes_of<T: Pod>(elements: &[T], size: u32) -> std::result::Result<&[u8], u64> {
    let (size, given) = (u64::from(size), size_of::<T>() as u64);
    match elements.len() as u64 % size {
        _ if given != size && given != 1 => Err(given),
        rest @ 1.. if given == 1 => Err(rest),
        _ => Ok(bytemuck::cast_slice(elements)),
    }
}

fn invalid(name: &'static str, value: u64, requirement: &'static str) -> Error {
    Error::InvalidValue { name, value, requirement }
}
