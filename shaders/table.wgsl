// Where one allocation is. All of it is zero in a slot that is not in use.
struct HeapEntry {
    // The index of its page in the pool, as `Heap::page_index` gives it.
    page: u32,
    // Its offset in that page, in bytes.
    offset: u32,
    // Its size in bytes.
    size: u32,
    // Its stride in bytes, or 0 if it has none.
    stride: u32,
}
