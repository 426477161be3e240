//! Keeps freed blocks of each small size for reuse. A row frees what the row before allocated, and a call
//! what the call before did, so nearly every allocation becomes one pop from a list in place of a `dlmalloc` search.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

/// Class `c` holds blocks of `SMALLEST << c` bytes, all aligned to `SMALLEST`.
const SMALLEST: usize = 16;
const CLASSES: usize = 9;
/// The most that each class holds back. It covers the strings of a whole batch of lookups.
const KEPT_BYTES: usize = 128 << 10;

struct FreeList {
    /// Each free block starts with a pointer to the next.
    head: Cell<*mut u8>,
    length: Cell<u32>,
}

struct Recycler([FreeList; CLASSES]);

// SAFETY: a plugin's instance has one thread.
unsafe impl Sync for Recycler {}

#[global_allocator]
static ALLOCATOR: Recycler =
    Recycler([const { FreeList { head: Cell::new(ptr::null_mut()), length: Cell::new(0) } }; CLASSES]);

#[inline]
fn class_of(size: usize, align: usize) -> Option<usize> {
    let class = (usize::BITS - ((size - 1) / SMALLEST).leading_zeros()) as usize;
    (class < CLASSES && align <= SMALLEST).then_some(class)
}

fn block_layout(class: usize) -> Layout {
    // SAFETY: the alignment is a power of two and the size is small.
    unsafe { Layout::from_size_align_unchecked(SMALLEST << class, SMALLEST) }
}

// SAFETY: a block always goes to and from `System` with its class's layout, which covers the one asked for.
unsafe impl GlobalAlloc for Recycler {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(class) = class_of(layout.size(), layout.align()) else { return unsafe { System.alloc(layout) } };
        let list = &self.0[class];
        let block = list.head.get();
        if block.is_null() {
            return unsafe { System.alloc(block_layout(class)) };
        }
        list.head.set(unsafe { block.cast::<*mut u8>().read() });
        list.length.set(list.length.get() - 1);
        block
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(class) = class_of(layout.size(), layout.align()) else {
            return unsafe { System.dealloc(block, layout) };
        };
        let list = &self.0[class];
        if list.length.get() == (KEPT_BYTES / SMALLEST) as u32 >> class {
            return unsafe { System.dealloc(block, block_layout(class)) };
        }
        unsafe { block.cast::<*mut u8>().write(list.head.replace(block)) };
        list.length.set(list.length.get() + 1);
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match (class_of(layout.size(), layout.align()), class_of(size, layout.align())) {
            (None, None) => unsafe { System.realloc(block, layout, size) },
            (old, new) if old == new => block,
            _ => unsafe {
                let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                if !moved.is_null() {
                    ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                    self.dealloc(block, layout);
                }
                moved
            },
        }
    }
}
