//! The global allocator: mimalloc, through its plain calls wherever those align well enough.
//!
//! The `mimalloc` crate uses the aligned calls for everything, and they often pad a block into the next size class.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

use libmimalloc_sys as mi;

/// The alignment that every block from `mi_malloc` has.
const PLAIN_ALIGNMENT: usize = size_of::<usize>();

pub struct Allocator;

// SAFETY: mimalloc gives null, or a block of the size and alignment asked for, which any thread may resize or free.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = layout.size();
        let align = layout.align();
        if align <= PLAIN_ALIGNMENT {
            // SAFETY: mimalloc accepts any size.
            unsafe { mi::mi_malloc(size) }.cast()
        } else {
            // SAFETY: mimalloc needs an alignment that is a power of two, which a `Layout` guarantees.
            unsafe { mi::mi_malloc_aligned(size, align) }.cast()
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: mimalloc needs an alignment that is a power of two, which a `Layout` guarantees.
        unsafe { mi::mi_zalloc_aligned(layout.size(), layout.align()) }.cast()
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller guarantees that this allocator gave `block`, and that it has not been freed.
        unsafe { mi::mi_realloc_aligned(block.cast(), size, layout.align()) }.cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the caller guarantees that this allocator gave `block`, and that it has not been freed.
        unsafe { mi::mi_free(block.cast()) }
    }
}
