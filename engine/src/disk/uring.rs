//! A write and its sync as one submission to io_uring.
//!
//! The two operations are linked, so the kernel starts the sync only once the write has wholly succeeded. After a write
//! that is short or fails, it cancels the sync.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, Probe, opcode, squeue, types};

/// The write and the sync.
const OPERATION_COUNT: usize = 2;
/// These tell the two completions apart.
const WRITE_TAG: u64 = 0;
const SYNC_TAG: u64 = 1;
/// The result of an operation whose linked predecessor did not wholly succeed.
const CANCELED: i32 = -rustix::io::Errno::CANCELED.raw_os_error();

/// A ring for one file. Between calls it has no operation in flight.
pub(super) struct Ring {
    ring: IoUring,
}

/// The results of one submission, as the kernel gives them: a negative number is an error's code.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Results {
    /// How many bytes were written.
    write: i32,
    sync: i32,
}

impl Ring {
    /// It fails if the kernel forbids io_uring, or is too old to write through it.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::new(OPERATION_COUNT as u32)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Write::CODE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(Self { ring })
    }

    /// Writes all of `bytes`, and syncs the file. After an error the ring must not be used again.
    pub fn write_and_sync(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        submit_until_synced(offset, bytes, |offset, bytes| self.submit(file, offset, bytes))
    }

    /// Submits one write with its sync, and waits for both.
    #[allow(unsafe_code)]
    fn submit(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<Results> {
        let fd = types::Fd(file.as_raw_fd());
        let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let write = opcode::Write::new(fd, bytes.as_ptr(), len).offset(offset).build();
        let sync = opcode::Fsync::new(fd).flags(types::FsyncFlags::DATASYNC).build();
        let operations = [write.flags(squeue::Flags::IO_LINK).user_data(WRITE_TAG), sync.user_data(SYNC_TAG)];

        // SAFETY: the buffer and the descriptor must stay valid for as long as the kernel may use them, which is until
        // both completions arrive.
        // - `bytes` and `file` are borrowed for this whole call, and `len` is at most the length of `bytes`.
        // - Once the kernel has taken either operation, the loop below does not end before both have completed.
        // - If the call returns earlier, both operations stay in the queue, and the kernel would take them only if the
        //   ring were entered again. It never is: the error makes the log drop its writer, and this ring with it.
        unsafe { self.ring.submission().push_multiple(&operations) }.map_err(io::Error::other)?;
        while self.ring.completion().len() < OPERATION_COUNT {
            let Err(error) = self.ring.submit_and_wait(OPERATION_COUNT) else {
                continue;
            };
            let kernel_took_none = self.ring.submission().len() == OPERATION_COUNT;
            if kernel_took_none && error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }

        let mut results = Results::default();
        for completion in self.ring.completion() {
            match completion.user_data() {
                SYNC_TAG => results.sync = completion.result(),
                _ => results.write = completion.result(),
            }
        }
        Ok(results)
    }
}

/// Calls `submit` until the last byte is written, and a sync after it has succeeded.
fn submit_until_synced(
    mut offset: u64,
    mut bytes: &[u8],
    mut submit: impl FnMut(u64, &[u8]) -> io::Result<Results>,
) -> io::Result<()> {
    loop {
        let results = submit(offset, bytes)?;
        let Ok(written) = usize::try_from(results.write) else {
            return Err(io::Error::from_raw_os_error(-results.write));
        };
        let is_short = written < bytes.len();
        // A short write cancels its sync, which is no failure: the rest is submitted with another.
        let is_expected_cancellation = is_short && results.sync == CANCELED;
        if results.sync < 0 && !is_expected_cancellation {
            return Err(io::Error::from_raw_os_error(-results.sync));
        }
        if !is_short {
            return Ok(());
        }
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        offset += written as u64;
        bytes = &bytes[written..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EIO: i32 = 5;

    #[derive(Debug, PartialEq)]
    struct Trace {
        /// The offset and the length of each write.
        submitted: Vec<(u64, usize)>,
        /// An error is given by its code, if it has one.
        outcome: Result<(), Option<i32>>,
    }

    /// Writes ten bytes at offset 100, to a kernel that gives these results of the write and the sync in turn.
    fn write_with_results(results: &[(i32, i32)]) -> Trace {
        let mut submitted = Vec::new();
        let outcome = submit_until_synced(100, &[0; 10], |offset, bytes| {
            let (write, sync) = results[submitted.len()];
            submitted.push((offset, bytes.len()));
            Ok(Results { write, sync })
        });
        Trace { submitted, outcome: outcome.map_err(|error| error.raw_os_error()) }
    }

    #[test]
    fn a_short_write_goes_on_and_only_a_sync_of_the_last_byte_counts() {
        let in_three_parts = write_with_results(&[(4, CANCELED), (3, 0), (3, 0)]);
        assert_eq!(in_three_parts, Trace { submitted: vec![(100, 10), (104, 6), (107, 3)], outcome: Ok(()) });

        let never_synced = write_with_results(&[(10, CANCELED)]);
        assert_eq!(never_synced.outcome, Err(Some(-CANCELED)));

        let failed_sync = write_with_results(&[(4, -EIO), (6, 0)]);
        assert_eq!(failed_sync, Trace { submitted: vec![(100, 10)], outcome: Err(Some(EIO)) });

        let no_progress = write_with_results(&[(0, CANCELED)]);
        assert_eq!(no_progress.outcome, Err(None));
    }

    #[test]
    fn the_sync_waits_for_the_write() {
        let Ok(mut ring) = Ring::new() else {
            println!("skipped: this kernel forbids io_uring");
            return;
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(ring.submit(file.as_file(), 0, b"abc").unwrap(), Results { write: 3, sync: 0 });

        // A sync that ran by itself would succeed on a file that cannot be written.
        let read_only = File::open(file.path()).unwrap();
        let results = ring.submit(&read_only, 0, b"abc").unwrap();
        assert!(results.write < 0 && results.sync == CANCELED, "{results:?}");
    }
}
