//! The audit log's file. A full file becomes a backup that is named by the time in UTC, as in
//! `audit-2026-01-02T15-04-05.000.log`.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

/// The time in a backup's name, as kube-apiserver writes it.
const TIME_FORMAT: &str = "%Y-%m-%dT%H-%M-%S%.3f";

/// When the file is rotated, and what becomes of its backups.
pub struct Rotation {
    pub max_bytes: u64,
    /// Zero keeps any number of backups.
    pub max_backups: usize,
    /// Zero keeps backups of any age.
    pub max_age: Duration,
    /// Whether backups are compressed with gzip.
    pub compress: bool,
}

/// A log file that only its owner may read.
pub struct RotatingFile {
    /// An absolute path.
    path: PathBuf,
    rotation: Rotation,
    file: File,
    /// The size of `file`.
    bytes: u64,
}

impl RotatingFile {
    /// Opens the file for appending. The file and its directory are created if they are missing.
    pub fn open(path: &Path, rotation: Rotation) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
        let file = open_for_append(&path)?;
        Ok(Self { bytes: file.metadata()?.len(), path, rotation, file })
    }

    /// Rotates first if `line` would not fit, so that no line is split between files.
    pub fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if self.bytes > 0 && self.bytes + line.len() as u64 > self.rotation.max_bytes {
            self.rotate()?;
        }
        self.bytes += line.len() as u64;
        self.file.write_all(line)
    }

    fn rotate(&mut self) -> io::Result<()> {
        // An outside tool such as logrotate may already have moved the file away.
        let mut backup = None;
        if self.path.exists() {
            let path = self.unused_backup_path();
            fs::rename(&self.path, &path)?;
            backup = Some(path);
        }
        self.file = open_for_append(&self.path)?;
        self.bytes = 0;
        if let Err(error) = self.clean_up(backup.as_deref()) {
            tracing::warn!(%error, "cannot tidy the old audit logs");
        }
        Ok(())
    }

    /// Compresses the new backup if the settings ask for that, and removes the backups that are too many or too old.
    fn clean_up(&self, new_backup: Option<&Path>) -> io::Result<()> {
        let Rotation { max_backups, max_age, compress, .. } = self.rotation;
        if compress && let Some(backup) = new_backup {
            replace_with_gzip(backup)?;
        }

        let directory = fs::read_dir(self.path.parent().unwrap_or(&self.path))?;
        let paths = directory.flatten().map(|entry| entry.path());
        let mut backups: Vec<_> = paths.filter_map(|path| Some((self.backup_time(&path)?, path))).collect();
        backups.sort_unstable();
        let now = Timestamp::now();
        for (newer_backups, (time, path)) in backups.iter().rev().enumerate() {
            let is_surplus = max_backups > 0 && newer_backups >= max_backups;
            let age = Duration::try_from(now.duration_since(*time)).unwrap_or_default();
            let is_expired = !max_age.is_zero() && age > max_age;
            if is_surplus || is_expired {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// The path for a backup that is made now. If that is taken, the time in the name is moved forward.
    fn unused_backup_path(&self) -> PathBuf {
        let mut time = Timestamp::now();
        loop {
            let path = self.backup_path(time);
            if !path.exists() && !path.with_added_extension("gz").exists() {
                return path;
            }
            time += SignedDuration::from_millis(1);
        }
    }

    fn backup_path(&self, time: Timestamp) -> PathBuf {
        let (prefix, suffix) = self.backup_affixes();
        self.path.with_file_name(format!("{prefix}{}{suffix}", time.strftime(TIME_FORMAT)))
    }

    /// The time in a backup's name. Returns `None` for any other file.
    fn backup_time(&self, path: &Path) -> Option<Timestamp> {
        let (prefix, suffix) = self.backup_affixes();
        let name = path.file_name()?.to_str()?.trim_end_matches(".gz");
        let text = name.strip_prefix(&prefix)?.strip_suffix(&suffix)?;
        let time = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, text).ok()?).ok()?;
        // The parser is lenient, and a file whose name is only similar must not be deleted.
        (time.strftime(TIME_FORMAT).to_string() == text).then_some(time)
    }

    /// What comes before and after the time in a backup's name: `audit-` and `.log` for `audit.log`.
    fn backup_affixes(&self) -> (String, String) {
        let stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let suffix = self.path.extension().map(|extension| format!(".{}", extension.to_string_lossy()));
        (format!("{stem}-"), suffix.unwrap_or_default())
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// The original is removed only once the compressed copy is on disk.
fn replace_with_gzip(path: &Path) -> io::Result<()> {
    let mut encoder = GzEncoder::new(open_for_append(&path.with_added_extension("gz"))?, Compression::fast());
    io::copy(&mut File::open(path)?, &mut encoder)?;
    encoder.finish()?.sync_all()?;
    fs::remove_file(path)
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
        for line in ["a\n", "b\n", "c\n"] {
            log.append(line.as_bytes()).unwrap();
        }
        assert_eq!(contents(), ["a\nb\n", "other", "c\n"]);
        log.rotation.max_backups = 1;
        log.append(b"longer than a file\n").unwrap();
        assert_eq!(contents().len(), 3);
    }
}
