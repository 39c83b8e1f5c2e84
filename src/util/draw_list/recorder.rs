//! The commands that a list records in a render pass.

use super::format::Format;
use crate::wgpu::util::DrawIndexedIndirectArgs as Arguments;
use crate::{PageId, wgpu};

pub(super) struct Recorder<'a, 'encoder> {
    pub pass: &'a mut wgpu::RenderPass<'encoder>,
    pub format: &'a Format,
    /// The page that is bound as a whole, if one is.
    page: Option<PageId>,
}

impl<'a, 'encoder> Recorder<'a, 'encoder> {
    pub fn new(pass: &'a mut wgpu::RenderPass<'encoder>, format: &'a Format) -> Self {
        Self { pass, format, page: None }
    }

    /// `data` is called only if the meshes have any.
    pub fn bind<'buffer>(
        &mut self,
        vertices: wgpu::BufferSlice,
        data: impl FnOnce() -> wgpu::BufferSlice<'buffer>,
        indices: wgpu::BufferSlice,
    ) {
        self.page = None;
        self.pass.set_vertex_buffer(0, vertices);
        if self.format.data_size > 0 {
            self.pass.set_vertex_buffer(1, data());
        }
        self.pass.set_index_buffer(indices, self.format.index_format);
    }

    /// Binds a whole page as the vertices, the data and the indices, unless it is bound already.
    pub fn bind_page(&mut self, page: PageId, buffer: &wgpu::Buffer) {
        if self.page != Some(page) {
            let whole = buffer.slice(..);
            self.bind(whole, || whole, whole);
            self.page = Some(page);
        }
    }

    /// Records the plain draw that does the same as an indirect one with these arguments.
    #[inline]
    pub fn draw(&mut self, arguments: &Arguments) {
        let &Arguments { index_count, first_index, base_vertex, first_instance, .. } = arguments;
        let instances = first_instance..first_instance + 1;
        self.pass.draw_indexed(first_index..first_index + index_count, base_vertex, instances);
    }
}
