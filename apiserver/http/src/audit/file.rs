//! The log file. When it is full it is renamed by the time, as in `audit-2026-01-02T15-04-05.000.log`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;

pub struct Rotation {
    pub max_bytes: u64,
    /// For both, zero keeps all.
    pub max_backups: usize,
    pub max_age: Duration,
    pub compress: bool,
}

pub struct RotatingFile {
    path: PathBuf,
    rotation: Rotation,
    file: File,
    bytes: u64,
}

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

impl RotatingFile {
    pub fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
        let file = open(&path)?;
        Ok(Self { bytes: file.metadata()?.len(), path, rotation, file })
    }

    /// A line is never split between files.
    pub fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if self.bytes > 0 && self.bytes + line.len() as u64 > self.rotation.max_bytes {
            self.rotate()?;
        }
        self.bytes += line.len() as u64;
        self.file.write_all(line)
    }

    /// What the names of backups begin and end with.
    fn affixes(&self) -> (String, String) {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        (
            format!("{stem}-"),
            self.path.extension().map(|end| format!(".{}", end.to_string_lossy())).unwrap_or_default(),
        )
    }

    fn rotate(&mut self) -> io::Result<()> {
        let (start, end) = self.affixes();
        let name = |time: SystemTime| {
            let stamp = humantime::format_rfc3339_millis(time).to_string().replace(':', "-");
            self.path.with_file_name(format!("{start}{}{end}", stamp.trim_end_matches('Z')))
        };
        let mut time = SystemTime::now();
        while name(time).exists() || name(time).with_added_extension("gz").exists() {
            time += Duration::from_millis(1);
        }
        let backup = name(time);
        // Someone may have moved the file away already.
        let moved = self.path.exists();
        if moved {
            fs::rename(&self.path, &backup)?;
        }
        (self.file, self.bytes) = (open(&self.path)?, 0);
        if let Err(error) = self.tidy(moved.then_some(&backup)) {
            tracing::warn!(%error, "cannot tidy the old audit logs");
        }
        Ok(())
    }

    fn tidy(&self, newest: Option<&PathBuf>) -> io::Result<()> {
        if let Some(backup) = newest.filter(|_| self.rotation.compress) {
            let mut encoder = GzEncoder::new(open(&backup.with_added_extension("gz"))?, Compression::fast());
            io::copy(&mut File::open(backup)?, &mut encoder)?;
            encoder.finish()?.sync_all()?;
            fs::remove_file(backup)?;
        }
        let (start, end) = self.affixes();
        let dated = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            let (date, time) =
                name.trim_end_matches(".gz").strip_prefix(&start)?.strip_suffix(&end)?.split_once('T')?;
            Some((humantime::parse_rfc3339(&format!("{date}T{}Z", time.replace('-', ":"))).ok()?, entry.path()))
        };
        let mut backups: Vec<_> =
            fs::read_dir(self.path.parent().unwrap_or(&self.path))?.flatten().filter_map(dated).collect();
        backups.sort_unstable();
        let Rotation { max_backups, max_age, .. } = self.rotation;
        for (newer, (time, path)) in backups.iter().rev().enumerate() {
            if max_backups > 0 && newer >= max_backups
                || !max_age.is_zero() && time.elapsed().is_ok_and(|age| age > max_age)
            {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn full_files_are_kept_up_to_a_number_and_an_age_and_nothing_else_is_touched() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["audit-2001-01-01T00-00-00.000.log.gz", "audit-notes.log"] {
            fs::write(folder.path().join(name), "other").unwrap();
        }
        let contents = || {
            let mut paths: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
            paths.sort();
            paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>()
        };
        let rotation = Rotation { max_bytes: 4, max_backups: 2, max_age: Duration::from_secs(86_400), compress: false };
        let mut log = RotatingFile::open(&folder.path().join("audit.log"), rotation).unwrap();
        ["a\n", "b\n", "c\n"].iter().for_each(|line| log.append(line.as_bytes()).unwrap());
        assert_eq!(contents(), ["a\nb\n", "other", "c\n"]);
        log.rotation.max_backups = 1;
        log.append(b"longer than a file\n").unwrap();
        assert_eq!(contents().len(), 3);
    }
}
