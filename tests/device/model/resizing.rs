//! The steps that give an allocation or a pool another size, with the caller's encoder open.

use support::pattern;
use wgpu_heap::Error;

use super::contents::Contents;
use super::state::{Command, Entry, Model};

impl Model<'_> {
    pub fn replace(&mut self, index: usize, size: u64) {
        let Entry { handle, pool, settings, .. } = self.live[index];
        let size = self.scaled(pool, size) / 12 * 12;
        let data = pattern::bytes(size, size as usize);
        let result = self.heap.replace::<[u8; 12]>(handle, bytemuck::cast_slice(&data));
        if !self.is_writable(pool, &result) {
            return;
        }
        match result {
            Err(Error::Pinned) if settings.pinned => return,
            Err(error) => return self.assert_may_refuse(pool, &error),
            Ok(()) => assert!(!settings.pinned, "a pinned allocation moved"),
        }
        let place = self.place_of(handle);
        let entry = &mut self.live[index];
        (entry.place, entry.settings.size, entry.is_replaced) = (place, size, true);
        entry.contents = Contents::new(size, false);
        entry.contents.write(0, &data);
        entry.sources.clear();
        self.changed(index);
        self.staged.insert(handle);
        self.pools[pool].rearranged = true;
    }

    pub fn resize(&mut self, index: usize, size: u64, in_encoder: bool) {
        let Entry { handle, pool, settings, place, ref contents, .. } = self.live[index];
        let (old, size) = (contents.clone(), self.scaled(pool, size));
        let (is_immediate, is_zeroed) =
            (self.pools[pool].is_immediate(), self.pools[pool].is_zeroed());
        // The model does not follow what others write to a range that is given up and taken back.
        if is_immediate && size < settings.size {
            self.submit();
        }
        let result = match in_encoder {
            true => self.heap.resize_in(self.recording.encoder(self.rig), handle, size),
            false => self.heap.resize(handle, size),
        };
        let report = match result {
            Ok(report) => report,
            Err(Error::Pinned) if settings.pinned => return,
            Err(Error::WouldBlock { .. }) if self.confirms_late() => return,
            Err(Error::OutOfOrder { .. }) if is_immediate && !in_encoder => return,
            Err(Error::PageFailed) if self.conditions.failing => return,
            Err(error) => return self.assert_may_refuse(pool, &error),
        };
        self.take_report(&report.frame);
        let [change] = self.follow(&report.moves)[..] else { panic!("{report:?}") };
        assert_eq!((change.allocation, change.new_size), (handle, size));

        let index = self.index_of(handle);
        let entry = &mut self.live[index];
        entry.settings.size = size;
        let kept = settings.size.min(size).next_multiple_of(4);
        entry.sources.iter_mut().for_each(|(_, size)| *size = kept.min(*size));
        // Recorded commands still use the end of a range that has shrunk.
        if size > kept {
            entry.contents.resize(kept, is_zeroed);
            entry.contents.resize(size, is_zeroed);
        }
        if entry.place != place && in_encoder && !change.volatile {
            if is_immediate {
                entry.contents = Contents::new(size, false);
            }
            entry.sources.push((old.clone(), kept));
            self.recording.commands.push((entry.contents.clone(), Command::Copy(old, kept)));
        } else if entry.place != place {
            entry.sources.clear();
        }
        if in_encoder { self.changed_in_encoder(index) } else { self.changed(index) }
    }

    pub fn resize_pool(&mut self, pool: usize, page_size: u64) {
        let one_page = self.pools[pool].setup.max_pages == Some(1);
        let pinned = self.live.iter().any(|entry| entry.pool == pool && entry.settings.pinned);
        match self.heap.resize_pool(self.pools[pool].id, page_size) {
            Err(Error::InvalidValue { name: "max_pages", .. }) if !one_page => {}
            Err(Error::Pinned) if pinned => {}
            Err(Error::OutOfOrder { .. }) if self.pools[pool].is_immediate() => {}
            Err(Error::TooLarge { requested, .. }) if requested > page_size => {}
            Err(Error::WouldBlock { .. }) if self.confirms_late() => {}
            Err(error) => self.assert_may_refuse(pool, &error),
            Ok(report) => {
                self.take_report(&report.frame);
                for moved in self.follow(&report.moves) {
                    let index = self.index_of(moved.allocation);
                    self.live[index].sources.clear();
                    self.changed(index);
                }
                self.pools[pool].setup.page_size = Some(page_size);
                let mut pages = self.heap.pages(self.pools[pool].id).unwrap();
                assert!(one_page && pages.all(|(_, buffer)| buffer.size() == page_size));
            }
        }
    }
}
