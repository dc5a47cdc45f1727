//! A write and its sync as one submission to io_uring.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, Probe, opcode, squeue, types};

const WRITE: u64 = 0;
const SYNC: u64 = 1;

pub(super) struct Ring(IoUring);

impl Ring {
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::new(2)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if probe.is_supported(opcode::Write::CODE) { Ok(Self(ring)) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    pub fn write_and_sync(&mut self, file: &File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            let [written, synced] = self.submit(file, offset, bytes)?;
            let written = usize::try_from(written).map_err(|_| io::Error::from_raw_os_error(-written))?;
            let canceled = synced == -rustix::io::Errno::CANCELED.raw_os_error();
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
