//! mimalloc, through its plain calls wherever those align well enough.
//!
//! Its aligned calls, which the `mimalloc` crate uses for everything, often pad a block into the next size class.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

use libmimalloc_sys as mi;

/// Every block is aligned to a word.
const PLAIN_ALIGNMENT: usize = size_of::<usize>();

pub struct Allocator;

// SAFETY: mimalloc gives null, or a block of the size and alignment asked for, which any thread may resize or free.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = layout.size();
        let align = layout.align();
        // SAFETY: a layout's alignment is a power of two.
        unsafe {
            if align <= PLAIN_ALIGNMENT {
                mi::mi_malloc(size)
            } else {
                mi::mi_malloc_aligned(size, align)
            }
        }
        .cast()
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { mi::mi_zalloc_aligned(layout.size(), layout.align()) }.cast()
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's block came from here. For a small alignment this is the plain call.
        unsafe { mi::mi_realloc_aligned(block.cast(), size, layout.align()) }.cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller's block came from here.
        unsafe { mi::mi_free(block.cast()) }
    }
}
