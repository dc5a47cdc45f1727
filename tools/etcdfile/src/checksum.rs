//! The SHA-256 that etcd appends to a snapshot. Nothing else in the file protects the bytes of a value.
//!
//! A database is a whole number of 512-byte blocks, so the file's size shows whether a hash follows it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use crate::{Error, Result};

const BLOCK_BYTES: u64 = 512;
const HASH_BYTES: u64 = SHA256_OUTPUT_LEN as u64;
const READ_BUFFER_BYTES: usize = 1 << 20;

pub(crate) type Sha256 = [u8; SHA256_OUTPUT_LEN];

/// What to do about the SHA-256 that ends a snapshot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashCheck {
    /// The file must have a hash, and must match it.
    Required,
    /// A file that has a hash must match it. This also accepts a copy of `member/snap/db`, which has none.
    IfPresent,
    /// The hash is not read.
    Skip,
}

/// Checks the hash at the end of a file of `file_size` bytes. Returns the hash if one was checked.
pub(crate) fn verify(file: &File, file_size: u64, hash_check: HashCheck) -> Result<Option<Sha256>> {
    let trailer_bytes = file_size % BLOCK_BYTES;
    if hash_check == HashCheck::Skip || (hash_check == HashCheck::IfPresent && trailer_bytes == 0) {
        return Ok(None);
    }
    if trailer_bytes != HASH_BYTES {
        return Err(Error::HashMissing);
    }

    let mut stored = Sha256::default();
    file.read_exact_at(&mut stored, file_size - HASH_BYTES)?;
    if hash_database(file, file_size)? != stored {
        return Err(Error::HashMismatch);
    }
    Ok(Some(stored))
}

/// Hashes the file's whole blocks, which leaves out any hash that follows them.
pub(crate) fn hash_database(mut file: &File, file_size: u64) -> io::Result<Sha256> {
    file.rewind()?;
    let database_bytes = file_size - file_size % BLOCK_BYTES;
    let mut input = BufReader::with_capacity(READ_BUFFER_BYTES, file.take(database_bytes));
    let mut context = Context::new(&SHA256);
    loop {
        let chunk = input.fill_buf()?;
        if chunk.is_empty() {
            return Ok(context.finish().as_ref().try_into().expect("a SHA-256 has 32 bytes"));
        }
        context.update(chunk);
        let length = chunk.len();
        input.consume(length);
    }
}
