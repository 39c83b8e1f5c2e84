//! Contents that tell each allocation, and each place in it, from any other.

/// The word at `index` of the pattern for `seed`. It is never zero.
pub fn word(seed: u64, index: u64) -> u32 {
    let mixed =
        (seed.wrapping_mul(0xD6E8_FEB8_6659_FD93) ^ index).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed >> 32) as u32 | 1
}

/// The first `size` bytes of the pattern for `seed`.
pub fn bytes(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size.next_multiple_of(4)];
    for (index, slot) in (0..).zip(bytes.as_chunks_mut().0) {
        *slot = word(seed, index).to_le_bytes();
    }
    bytes.truncate(size);
    bytes
}
