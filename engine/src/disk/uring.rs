//! A write and its sync as one submission to io_uring.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, Probe, opcode, squeue, types};

const WRITE: u64 = 0;
const SYNC: u64 = 1;
const CANCELED: i32 = -rustix::io::Errno::CANCELED.raw_os_error();

pub(super) struct Ring(IoUring);

impl Ring {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::new(2)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if probe.is_supported(opcode::Write::CODE) {
            Ok(Self(ring))
        } else {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    pub fn write_and_sync(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        write_all(offset, bytes, |offset, bytes| self.submit(file, offset, bytes))
    }

    /// Gives the results of the write and the sync. The link is what orders them.
    #[allow(unsafe_code)]
    fn submit(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<[i32; 2]> {
        let fd = types::Fd(file.as_raw_fd());
        let len = u32::try_from(bytes.len()).unwrap_or(u32::MAX);
        let pair = [
            opcode::Write::new(fd, bytes.as_ptr(), len)
                .offset(offset)
                .build()
                .flags(squeue::Flags::IO_LINK)
                .user_data(WRITE),
            opcode::Fsync::new(fd).flags(types::FsyncFlags::DATASYNC).build().user_data(SYNC),
        ];
        // SAFETY: the kernel uses `bytes` and `file` until both completions arrive. Both are borrowed for this call,
        // which does not return while the kernel holds either operation. If it returns before the kernel has taken
        // them, the error stops the log, so this ring is never entered again.
        unsafe { self.0.submission().push_multiple(&pair) }.map_err(io::Error::other)?;
        while self.0.completion().len() < pair.len() {
            if let Err(error) = self.0.submit_and_wait(pair.len())
                && error.kind() != io::ErrorKind::Interrupted
                && self.0.submission().len() == pair.len()
            {
                return Err(error);
            }
        }
        let mut results = [0; 2];
        for completion in self.0.completion() {
            results[usize::from(completion.user_data() == SYNC)] = completion.result();
        }
        Ok(results)
    }
}

/// Submits until the last byte is written and a sync after it has succeeded.
fn write_all(
    mut offset: u64,
    mut bytes: &[u8],
    mut submit: impl FnMut(u64, &[u8]) -> io::Result<[i32; 2]>,
) -> io::Result<()> {
    loop {
        let [written, synced] = submit(offset, bytes)?;
        let written = usize::try_from(written).map_err(|_| io::Error::from_raw_os_error(-written))?;
        let canceled = synced == CANCELED;
        if synced < 0 && !(canceled && written < bytes.len()) {
            return Err(io::Error::from_raw_os_error(-synced));
        }
        if written == bytes.len() {
            return Ok(());
        }
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        // A short write cancels the sync that is linked to it.
        offset += written as u64;
        bytes = &bytes[written..];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A write's offset and length.
    type Submitted = (u64, usize);

    /// Writes ten bytes at offset 100 to a kernel that gives these results. Gives what was submitted, and the outcome.
    fn with_results(results: &[[i32; 2]]) -> (Vec<Submitted>, Result<(), Option<i32>>) {
        let mut submitted = Vec::new();
        let outcome = write_all(100, &[0; 10], |offset, bytes| {
            submitted.push((offset, bytes.len()));
            Ok(results[submitted.len() - 1])
        });
        (submitted, outcome.map_err(|error| error.raw_os_error()))
    }

    #[test]
    fn a_short_write_goes_on_and_only_a_sync_of_the_last_byte_counts() {
        assert_eq!(with_results(&[[4, CANCELED], [3, 0], [3, 0]]), (vec![(100, 10), (104, 6), (107, 3)], Ok(())));
        assert_eq!(with_results(&[[10, CANCELED]]).1, Err(Some(-CANCELED)));
        assert_eq!(with_results(&[[4, -5], [6, 0]]), (vec![(100, 10)], Err(Some(5))));
        assert_eq!(with_results(&[[0, CANCELED]]).1, Err(None));
    }

    #[test]
    fn the_sync_waits_for_the_write() {
        let Ok(mut ring) = Ring::new() else {
            return println!("skipped: this kernel forbids io_uring");
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(ring.submit(file.as_file(), 0, b"abc").unwrap(), [3, 0]);
        // A sync that ran by itself would succeed on a file that cannot be written.
        let [written, synced] = ring.submit(&File::open(file.path()).unwrap(), 0, b"abc").unwrap();
        assert!(written < 0 && synced == CANCELED, "{written} and {synced}");
    }
}
