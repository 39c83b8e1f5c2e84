//! A portable defragmenting allocator for wgpu buffers.
