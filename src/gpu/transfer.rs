//! The transfer engine: it gets ranges into a buffer by the cheapest route, and submits.
//!
//! Uploads, moves and clears differ only in their [`Source`].

use std::borrow::Cow;

use super::buffers::Factory;
use super::capabilities::Capabilities;
use super::pages::PageBuffer;
use super::scatter::{BINDING_ALIGNMENT, PARCEL_BYTES, Range, Scatter, Window};
use super::signal::Poller;
use super::staging::{MAX_CHUNK_BYTES, Staging};
use crate::span::{Span, WORD, bytes};
use crate::version;
use crate::wgpu;

const PARCEL_WORDS: u32 = (PARCEL_BYTES / WORD) as u32;
/// The most that one `write_buffer` takes, as wgpu or the browser stages all of it at once.
pub(super) const MAX_PIECE_BYTES: u64 = 64 << 20;

/// What the origins of ranges refer to.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Host(&'a [u32]),
    /// Another buffer. It and the destination are both confirmed.
    Buffer(&'a PageBuffer),
    Zeros,
}

pub(super) struct Transfer {
    pub factory: Factory,
    pub queue: wgpu::Queue,
    pub capabilities: Capabilities,
    pub staging: Staging,
    pub scatter: Scatter,
    /// The heap's own, as a fault in the caller's commands must not take these down with it.
    encoder: LazyEncoder,
    /// Whether `write_buffer` was called since the last submit.
    wrote: bool,
    /// The words of the parcel that unsubmitted commands read.
    parcel_used: u32,
    /// For reuse: the short ranges of a transfer, and what goes into the parcel for them.
    short: Vec<Range>,
    packed: Vec<u32>,
}

impl Transfer {
    pub fn new(
        device: &wgpu::Device,
        queue: &wgpu::Queue,
        capabilities: Capabilities,
        upload_limit: u64,
    ) -> Self {
        // One batch is filled while the one before it is copied.
        let staging_limit = 2 * (upload_limit + MAX_CHUNK_BYTES);
        let staging_limit = if capabilities.webgpu { 0 } else { staging_limit };
        Self {
            factory: Factory::new(device),
            queue: queue.clone(),
            staging: Staging::new(staging_limit, capabilities.limits.max_buffer_size),
            capabilities,
            scatter: Scatter::default(),
            encoder: LazyEncoder::default(),
            wrote: false,
            parcel_used: 0,
            short: Vec::new(),
            packed: Vec::new(),
        }
    }

    /// Gets `ranges`, which do not overlap in `target`, from `source` into it. May submit.
    pub fn transfer(&mut self, source: Source, target: &PageBuffer, ranges: &[Range]) {
        if ranges.is_empty() {
            return;
        }
        let routes = self.capabilities.routes;
        let is_short = |range: &&Range| range.size <= routes.max_scattered;
        let scatters = self.capabilities.compute
            && target.is_confirmed()
            && !target.index_only
            && ranges.iter().filter(is_short).nth(routes.min_ranges - 1).is_some();
        let parcel = scatters.then(|| self.scatter.parcel(&mut self.factory)).flatten();

        let _muted = (!target.is_confirmed()).then(|| self.factory.mute());
        let mut short = std::mem::take(&mut self.short);
        for range in ranges {
            if parcel.is_some() && is_short(&range) {
                short.push(*range);
            } else {
                self.command(source, target, *range);
            }
        }
        if let Some(parcel) = parcel {
            let mut rest = &short[..];
            while !rest.is_empty() {
                rest = &rest[self.scatter_some(&parcel, source, target, rest)..];
            }
        }
        short.clear();
        self.short = short;
    }

    /// The route of one command for each range.
    fn command(&mut self, source: Source, target: &PageBuffer, range: Range) {
        let (buffer, place, size) = (&target.checked.raw, bytes(range.place), bytes(range.size));
        match source {
            Source::Host(words) => {
                let data =
                    bytemuck::cast_slice(&words[range.origin as usize..][..range.size as usize]);
                // A submit between the pieces of a long range keeps staging within its bound.
                for (piece, data) in (0..).zip(<[u8]>::chunks(data, MAX_CHUNK_BYTES as usize)) {
                    if piece > 0 {
                        self.submit();
                    }
                    let place = place + piece * MAX_CHUNK_BYTES;
                    match target.is_confirmed() {
                        true => self.upload(buffer, place, data),
                        false => self.write_buffer(buffer, place, data),
                    }
                }
            }
            Source::Buffer(source) => {
                let encoder = self.encoder.next_command(&mut self.factory);
                encoder.copy_buffer_to_buffer(
                    &source.checked.raw,
                    bytes(range.origin),
                    buffer,
                    place,
                    size,
                );
            }
            Source::Zeros if target.is_confirmed() => {
                self.encoder.next_command(&mut self.factory).clear_buffer(
                    buffer,
                    place,
                    Some(size),
                );
            }
            Source::Zeros => {
                let zeros = vec![0; size.min(MAX_CHUNK_BYTES) as usize];
                for done in (0..size).step_by(zeros.len()) {
                    let length = (size - done).min(MAX_CHUNK_BYTES) as usize;
                    self.write_buffer(buffer, place + done, &zeros[..length]);
                }
            }
        }
    }

    /// The compute route, for as many of `ranges` as one dispatch takes. Returns how many that is.
    fn scatter_some(
        &mut self,
        parcel: &wgpu::Buffer,
        source: Source,
        target: &PageBuffer,
        ranges: &[Range],
    ) -> usize {
        let (count, origins, places) = self.measure(source, ranges);
        let ranges = &ranges[..count];
        let table = count as u32 * Range::WORDS;
        let mut packed = std::mem::take(&mut self.packed);
        // Uploaded words follow the table, and are read through a binding of both.
        let mut uploaded = table;
        packed.extend(ranges.iter().flat_map(|range| {
            let origin = match source {
                Source::Host(_) => uploaded,
                Source::Buffer(_) => range.origin - origins.0,
                Source::Zeros => Range::ZEROS,
            };
            uploaded += range.size;
            [origin, range.place - places.0, range.size]
        }));
        if let Source::Host(words) = source {
            for range in ranges {
                packed.extend_from_slice(&words[range.origin as usize..][..range.size as usize]);
            }
        }

        let length = packed.len() as u32;
        if self.parcel_used + length > PARCEL_WORDS {
            self.submit();
        }
        let start = self.parcel_used;
        self.parcel_used = (start + length).next_multiple_of(BINDING_ALIGNMENT);
        self.upload(parcel, bytes(start), bytemuck::cast_slice(&packed));
        packed.clear();
        self.packed = packed;

        let window = |buffer, (start, end)| Window { buffer, start, end };
        let windows = [
            window(parcel, (start, start + table)),
            match source {
                Source::Buffer(source) => window(&source.checked.raw, origins),
                Source::Host(_) | Source::Zeros => window(parcel, (start, start + length)),
            },
            window(&target.checked.raw, places),
        ];
        let encoder = self.encoder.next_command(&mut self.factory);
        self.scatter.dispatch(
            &self.factory.device,
            encoder,
            self.capabilities.routes.lanes,
            windows,
        );
        count
    }

    /// How many of `ranges` fit the parcel and the binding limit, with the windows of the source
    /// and of the destination that they need. Binding no more also keeps wgpu from zeroing the
    /// parts of a page that were never used.
    fn measure(&self, source: Source, ranges: &[Range]) -> (usize, (u32, u32), (u32, u32)) {
        let max_window = self.capabilities.limits.max_storage_buffer_binding_size;
        let widened = |(start, end): (u32, u32), offset: u32, size| {
            let window = (start.min(offset - offset % BINDING_ALIGNMENT), end.max(offset + size));
            (bytes(window.1 - window.0) <= max_window).then_some(window)
        };
        let (mut origins, mut places, mut words) = ((u32::MAX, 0), (u32::MAX, 0), 0);
        for (count, range) in ranges.iter().enumerate() {
            words += Range::WORDS + if matches!(source, Source::Host(_)) { range.size } else { 0 };
            let read = match source {
                Source::Buffer(_) => widened(origins, range.origin, range.size),
                Source::Host(_) | Source::Zeros => Some(origins),
            };
            match read.zip(widened(places, range.place, range.size)) {
                Some(windows) if words <= PARCEL_WORDS => (origins, places) = windows,
                _ => return (count, origins, places),
            }
        }
        (ranges.len(), origins, places)
    }

    /// Uploads to a confirmed buffer, through staging as far as there is any.
    fn upload(&mut self, buffer: &wgpu::Buffer, mut offset: u64, mut data: &[u8]) {
        while !data.is_empty() {
            let Some(staged) = self.staging.write(&mut self.factory, data, data.len() as u64)
            else {
                return self.write_buffer(buffer, offset, data);
            };
            self.copy_staged(staged.chunk, staged.offset, buffer, offset, staged.length);
            offset += staged.length;
            data = &data[staged.length as usize..];
        }
    }

    pub fn copy_staged(
        &mut self,
        chunk: u32,
        from: u64,
        buffer: &wgpu::Buffer,
        to: u64,
        size: u64,
    ) {
        let encoder = self.encoder.next_command(&mut self.factory);
        encoder.copy_buffer_to_buffer(self.staging.buffer(chunk), from, buffer, to, size);
    }

    /// The route that needs no other buffer, and harms nothing else if this one is invalid. It
    /// lands before all commands of the next submit.
    pub fn write_buffer(&mut self, buffer: &wgpu::Buffer, offset: u64, data: &[u8]) {
        // A lost device creates invalid buffers in silence, and outside WebGPU objects only here.
        let _muted = (!self.capabilities.webgpu).then(|| self.factory.mute());
        #[cfg(all(feature = "webgpu", target_arch = "wasm32", target_os = "unknown"))]
        super::typed_array::write_buffer(&self.queue, buffer, offset, data);
        #[cfg(not(all(feature = "webgpu", target_arch = "wasm32", target_os = "unknown")))]
        self.queue.write_buffer(buffer, offset, data);
        self.wrote = true;
        #[cfg(feature = "testing")]
        {
            self.factory.faults.counters.queued += 1;
        }
    }

    /// Puts the start of a write on the queue: a bounded piece of `data`, or else its last bytes
    /// with the zeros that pad them to `target`. Returns the length of that.
    pub fn write_piece(&mut self, page: &PageBuffer, target: Span, data: &[u8]) -> u64 {
        let _muted = (!page.is_confirmed()).then(|| self.factory.mute());
        let whole_words = (data.len() as u64 / WORD * WORD).min(MAX_PIECE_BYTES);
        let mut piece = Cow::from(&data[..whole_words as usize]);
        if piece.is_empty() {
            piece = data.into();
            piece.to_mut().resize(bytes(target.size) as usize, 0);
        }
        self.write_buffer(&page.checked.raw, bytes(target.offset), &piece);
        piece.len() as u64
    }

    /// Submits what has been recorded or written, if anything.
    pub fn submit(&mut self) {
        if self.encoder.0.is_none() && !self.wrote && self.staging.is_closed() {
            return;
        }
        self.staging.unmap(&self.factory);
        let commands = self.encoder.0.take().map(wgpu::CommandEncoder::finish);
        let poller = self.submit_alone(commands);
        self.staging.recall(&self.factory, &poller);
        self.parcel_used = 0;
    }

    /// Submits commands that share their submit with no others, and returns what awaits them.
    pub fn submit_alone(&mut self, commands: Option<wgpu::CommandBuffer>) -> Poller {
        self.wrote = false;
        Poller { submission: version::submit(&self.queue, commands), ..self.poller() }
    }

    /// What awaits the latest submission, whoever makes it.
    pub fn poller(&self) -> Poller {
        Poller {
            device: self.factory.device.clone(),
            submission: None,
            webgpu: self.capabilities.webgpu,
        }
    }

    pub fn trim(&mut self) {
        self.staging.trim();
        self.scatter.trim();
        (self.short, self.packed) = Default::default();
    }
}

/// An encoder that is created when the first command needs it.
#[derive(Default)]
struct LazyEncoder(Option<wgpu::CommandEncoder>);

impl LazyEncoder {
    fn next_command(&mut self, factory: &mut Factory) -> &mut wgpu::CommandEncoder {
        #[cfg(feature = "testing")]
        {
            factory.faults.counters.commands += 1;
        }
        let descriptor = wgpu::CommandEncoderDescriptor { label: Some("wgpu-heap") };
        self.0.get_or_insert_with(|| factory.device.create_command_encoder(&descriptor))
    }
}
