//! What the bytes of an allocation should be.

use std::cell::RefCell;
use std::rc::Rc;

/// The host's copy of one range of the device. Recorded commands share it, so it outlives a free.
#[derive(Clone, Default)]
pub struct Contents(Rc<RefCell<Expected>>);

/// Whole words of bytes, and for each word whether anything is promised about it.
#[derive(Clone, Default)]
pub struct Expected {
    bytes: Vec<u8>,
    known: Vec<bool>,
}

impl Contents {
    pub fn new(size: u64, zeroed: bool) -> Self {
        let contents = Self::default();
        contents.resize(size, zeroed);
        contents
    }

    pub fn resize(&self, size: u64, zeroed: bool) {
        let (words, expected) = (size.div_ceil(4) as usize, &mut *self.0.borrow_mut());
        expected.bytes.resize(4 * words, 0);
        expected.known.resize(words, zeroed);
    }

    /// Zeros fill up the last word.
    pub fn write(&self, offset: u64, data: &[u8]) {
        let (start, expected) = (offset as usize, &mut *self.0.borrow_mut());
        let end = start + data.len();
        expected.bytes[start..end].copy_from_slice(data);
        expected.bytes[end..end.next_multiple_of(4)].fill(0);
        expected.known[start / 4..end.div_ceil(4)].fill(true);
    }

    /// Another range with the same bytes, which the commands recorded so far do not touch.
    pub fn duplicate(&self) -> Self {
        Self(Rc::new(self.now().into()))
    }

    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// Copies the first `size` bytes of another range, which are whole words.
    pub fn copy_from(&self, source: &Self, size: u64) {
        let (size, source, expected) =
            (size as usize, source.0.borrow(), &mut *self.0.borrow_mut());
        expected.bytes[..size].copy_from_slice(&source.bytes[..size]);
        expected.known[..size / 4].copy_from_slice(&source.known[..size / 4]);
    }

    pub fn now(&self) -> Expected {
        self.0.borrow().clone()
    }
}

impl Expected {
    /// Panics unless `actual` is right for the bytes from `offset` on.
    #[track_caller]
    pub fn assert_matches(&self, offset: u64, actual: &[u8], what: &str) {
        let start = offset as usize;
        if self.bytes[start..][..actual.len()] == *actual {
            return;
        }
        for (at, &byte) in (start..).zip(actual) {
            let (expected, size) = (self.bytes[at], self.bytes.len());
            assert!(
                !self.known[at / 4] || byte == expected,
                "{what}: byte {at} of {size} is {byte:#x}, not {expected:#x}"
            );
        }
    }
}
