//! `MemoryArena`.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use support::counting::{Counter, Counts};
#[cfg(target_family = "wasm")]
use wasm_bindgen_test::wasm_bindgen_test as test;
use wgpu_heap::{Error, MemoryArena};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(256))]
struct OverAligned([u8; 256]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(256))]
struct OverAlignedNothing;

fn both_kinds(floats: usize) -> [MemoryArena; 2] {
    [MemoryArena::new(floats).unwrap(), MemoryArena::with_huge_pages(floats).unwrap()]
}

#[test]
fn capacity_and_each_reservation_round_up_to_64_bytes() {
    for (floats, bytes) in [(0, 0), (1, 64), (16, 64), (17, 128), (1000, 4032)] {
        for arena in both_kinds(floats) {
            assert_eq!((arena.capacity_bytes(), arena.used_bytes()), (bytes, 0));
            assert_eq!(arena.allocate_floats(floats).unwrap().len(), floats);
            assert_eq!(arena.used_bytes(), bytes);
        }
    }
}

#[test]
fn chunks_are_aligned_zeroed_and_live_side_by_side() {
    for arena in both_kinds(4096) {
        let mut chunks: Vec<&mut [u8]> =
            (1..=130).map(|size| arena.allocate(size).unwrap()).collect();
        let mut next = chunks[0].as_ptr().addr();
        assert_eq!(next % 64, 0);
        for chunk in &mut chunks {
            assert_eq!(chunk.as_ptr().addr(), next);
            assert!(chunk.iter().all(|&byte| byte == 0));
            next += chunk.len().next_multiple_of(64);
            chunk.fill(chunk.len() as u8);
        }
        assert!(chunks.iter().all(|chunk| chunk.iter().all(|&byte| byte == chunk.len() as u8)));
    }
}

#[test]
fn the_block_is_aligned_wherever_the_system_puts_it() {
    let arenas: Vec<_> = (1..200).map(|floats| MemoryArena::new(floats).unwrap()).collect();
    for arena in &arenas {
        let all = arena.allocate::<u8>(arena.capacity_bytes()).unwrap();
        assert_eq!(all.as_ptr().addr() % 64, 0);
        all.fill(1);
    }
}

#[test]
fn reset_gives_back_the_same_memory_zeroed() {
    for mut arena in both_kinds(1024) {
        let start = arena.allocate::<u8>(0).unwrap().as_ptr().addr();
        // A short round must not make the arena forget what a longer one wrote.
        for chunks in [40, 2, 0, 64, 64] {
            for index in 0..chunks {
                let chunk = arena.allocate::<u8>(64).unwrap();
                assert_eq!((chunk.as_ptr().addr(), &chunk[..]), (start + 64 * index, &[0; 64][..]));
                chunk.fill(0xFF);
            }
            arena.reset();
            assert_eq!((arena.used_bytes(), arena.capacity_bytes()), (0, 4096));
        }
        assert_eq!(arena.allocate_floats(1024).unwrap(), [0.0; 1024]);
    }
}

#[test]
fn exhaustion_changes_nothing_and_never_grows_the_block() {
    for arena in both_kinds(48) {
        arena.allocate_floats(16).unwrap();
        let exhausted = Error::ArenaExhausted { requested: 192, remaining: 128 };
        assert_eq!(arena.allocate_floats(33), Err(exhausted));
        assert_eq!((arena.used_bytes(), arena.capacity_bytes()), (64, 192));
        arena.allocate_floats(32).unwrap();
        assert_eq!(
            arena.allocate::<u8>(1),
            Err(Error::ArenaExhausted { requested: 64, remaining: 0 })
        );
        assert_eq!(arena.allocate::<u8>(0), Ok(&mut [][..]));
    }
}

#[test]
fn overflow_is_told_from_exhaustion() {
    let arena = MemoryArena::new(16).unwrap();
    let most = isize::MAX as usize - 63;
    let exhausted = Error::ArenaExhausted { requested: most, remaining: 64 };
    assert_eq!(arena.allocate_floats(most / 4), Err(exhausted));
    for count in [most / 4 + 1, usize::MAX / 4 + 1, usize::MAX] {
        let overflow = Error::SizeOverflow { count, element_size: 4 };
        assert_eq!(arena.allocate_floats(count), Err(overflow.clone()));
        assert_eq!(MemoryArena::new(count).unwrap_err(), overflow);
        assert_eq!(MemoryArena::with_huge_pages(count).unwrap_err(), overflow);
    }
    assert_eq!(arena.used_bytes(), 0);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn memory_that_the_system_refuses_is_an_error_of_its_own() {
    for requested in [1 << 60, isize::MAX as usize - 63] {
        let refused = Error::HostOutOfMemory { requested };
        assert_eq!(MemoryArena::new(requested / 4).unwrap_err(), refused);
        assert_eq!(MemoryArena::with_huge_pages(requested / 4).unwrap_err(), refused);
    }
}

#[test]
fn an_over_aligned_type_gets_its_alignment_and_pays_for_the_gap() {
    for mut arena in both_kinds(1024) {
        for lead in [0, 64, 128, 192, 256] {
            let start = arena.allocate::<u8>(lead).unwrap().as_ptr().addr();
            let values = arena.allocate::<OverAligned>(2).unwrap();
            assert_eq!(values.as_ptr().addr(), (start + lead).next_multiple_of(256));
            assert_eq!(arena.used_bytes(), values.as_ptr_range().end.addr() - start);
            assert!(values.iter().all(|value| value.0 == [0; 256]));
            values.fill(OverAligned([0xFF; 256]));
            arena.reset();
        }
    }
}

#[test]
fn a_type_of_no_size_takes_no_room_in_any_number() {
    for arena in both_kinds(0) {
        assert_eq!(arena.allocate::<()>(usize::MAX).unwrap().len(), usize::MAX);
        assert_eq!(arena.used_bytes(), 0);
    }
    let arena = MemoryArena::new(1024).unwrap();
    let values = arena.allocate::<OverAlignedNothing>(5).unwrap();
    assert_eq!((values.len(), values.as_ptr().addr() % 256), (5, 0));
}

#[test]
fn an_arena_takes_one_block_and_gives_it_back_when_dropped() {
    let counter = Counter::start();
    let mut arena = MemoryArena::new(1 << 16).unwrap();
    (0..100).for_each(|count| arena.allocate_floats(count).unwrap().fill(1.0));
    arena.reset();
    drop(arena);
    assert_eq!(counter.counts(), Counts { allocations: 1, net_bytes: 0 });
}

#[test]
fn an_arena_is_send_but_neither_sync_nor_clone() {
    // An inherent constant hides the trait's only where its bound holds.
    struct Probe<T>(PhantomData<T>);
    trait Lacks {
        const SEND: bool = false;
        const SYNC: bool = false;
        const CLONE: bool = false;
    }
    impl<T> Lacks for Probe<T> {}
    impl<T: Send> Probe<T> {
        const SEND: bool = true;
    }
    impl<T: Sync> Probe<T> {
        const SYNC: bool = true;
    }
    impl<T: Clone> Probe<T> {
        const CLONE: bool = true;
    }
    type Arena = Probe<MemoryArena>;
    type Borrow = Probe<&'static MemoryArena>;
    assert_eq!([Arena::SEND, Arena::SYNC, Arena::CLONE], [true, false, false]);
    assert_eq!([Borrow::SEND, Borrow::CLONE, Probe::<u8>::SYNC], [false, true, true]);
}

#[test]
fn huge_pages_are_opt_in() {
    let arena = MemoryArena::new(1 << 20).unwrap();
    assert!(!arena.used_huge_pages());
    let expected = "MemoryArena { used_bytes: 0, capacity_bytes: 4194304, huge_pages: false }";
    assert_eq!(format!("{arena:?}"), expected);
}

#[cfg(target_os = "linux")]
mod huge_pages {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use wgpu_heap::MemoryArena;

    /// The bytes in huge pages that the kernel counts for the memory area around an address.
    fn huge_bytes_around(address: usize) -> usize {
        let contains = |line: &&str| {
            let bounds =
                line.split([' ', '-']).map_while(|word| usize::from_str_radix(word, 16).ok());
            matches!(bounds.collect::<Vec<_>>()[..], [start, end] if (start..end).contains(&address))
        };
        let areas = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let mut area = areas.lines().skip_while(|line| !contains(line));
        let line = area.find(|line| line.starts_with("AnonHugePages:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
    }

    #[test]
    fn the_answer_is_the_kernels() {
        let arenas = [1, 1 << 19, 1 << 19, (1 << 20) + 1].map(MemoryArena::with_huge_pages);
        for arena in arenas.map(Result::unwrap) {
            let all = arena.allocate::<u8>(arena.capacity_bytes()).unwrap();
            assert_eq!(all.as_ptr().addr() % (2 << 20), 0);
            all.fill(1);
            let backed = huge_bytes_around(all.as_ptr().addr()) >= all.len();
            assert_eq!(arena.used_huge_pages(), backed, "{arena:?}");
        }
    }

    #[test]
    fn the_answer_is_still_the_kernels_where_advice_succeeds_in_vain() {
        // The switch is for a whole process, so the test above runs again in one of its own.
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "arena::huge_pages::the_answer_is_the_kernels"]);
        // SAFETY: between fork and exec, this only makes a system call that takes no pointers.
        unsafe {
            child.pre_exec(|| {
                match libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize) {
                    0 => Ok(()),
                    _ => Err(std::io::Error::last_os_error()),
                }
            });
        }
        let output = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(output.contains("ok. 1 passed"), "{output}");
    }
}
