//! Keelson's snapshot stream: read on its own, and received and installed as from a leader.
//!
//! The first piece of a forgery is the stream's preamble, and each further piece is the payload of one block.

use std::collections::BTreeMap;

use keelson_engine::disk::SimDisk;
use keelson_engine::{Error, Record, SnapshotMeta, SnapshotReader, View};
use keelson_raft::HardState;

use crate::input::{self, Change};
use crate::repair::{self, BLOCK_HEADER_BYTES};
use crate::samples::SAMPLES;
use crate::{checks, store};

/// The magic and the format version.
const PREAMBLE_BYTES: usize = 12;

/// Valid inputs to start from.
pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(SAMPLES.iter().map(|sample| split_stream(&sample.snapshot)))
}

fn split_stream(stream: &[u8]) -> Vec<Vec<u8>> {
    let (preamble, mut rest) = stream.split_at(PREAMBLE_BYTES);
    let mut pieces = vec![preamble.to_vec()];
    while let Some(len) = rest.first_chunk() {
        let (payload, later_blocks) = rest[BLOCK_HEADER_BYTES..].split_at(u32::from_le_bytes(*len) as usize);
        pieces.push(payload.to_vec());
        rest = later_blocks;
    }
    pieces
}

fn forge_stream(pieces: &[Vec<u8>]) -> Vec<u8> {
    let (preamble, payloads) = pieces.split_first().expect("a forgery has a piece");
    let mut stream = preamble.clone();
    for payload in payloads {
        stream.extend((payload.len() as u32).to_le_bytes());
        // The checksum, which the repair fills in.
        stream.extend([0; 4]);
        stream.extend(payload);
    }
    repair::repair_blocks(&mut stream, PREAMBLE_BYTES);
    stream
}

/// Returns whether the stream is accepted.
pub fn run(bytes: &[u8]) -> bool {
    let (sample, change) = input::parse(bytes, &*SAMPLES);
    let stream = match change {
        Change::Corruptions(corruptions) => {
            let stream = input::corrupt_one_file(&sample.snapshot, &corruptions);
            assert_eq!(read_stream(&stream).is_ok(), stream.starts_with(&sample.snapshot), "damage goes unnoticed");
            stream
        }
        Change::Forgery(pieces) => forge_stream(&pieces),
    };
    let contents = read_stream(&stream);

    let disk = SimDisk::new(0);
    let mut engine = store::create(&disk);
    let files_before = disk.files();
    let staged = match engine.stage().receive(&stream[..]) {
        Ok(staged) => staged,
        Err(error) => {
            // Any other error would blame this member's disk.
            assert!(matches!(error, Error::BadSnapshot { .. } | Error::NewerFormat { .. }), "{error}");
            assert_eq!(disk.files(), files_before, "a refused snapshot leaves files behind");
            return false;
        }
    };
    let (meta, records) = contents.expect("what can be received can be read");
    assert_eq!((staged.applied(), staged.state()), (meta.applied, &meta.state));
    engine.install(staged, HardState { term: meta.applied.term, ..HardState::default() }).unwrap();

    let view = engine.view();
    assert_eq!((view.revision(), view.compacted()), (meta.revision, meta.compacted));
    let installed = checks::read_records(view).expect("every installed value is readable");
    assert!(installed.iter().all(|record| records.contains(record)), "a record was made up");
    assert_newest_records_are_current(view, &records);

    disk.cut_power();
    let engine = store::reopen(&disk);
    assert_eq!(checks::read_records(engine.view()).unwrap(), installed);
    checks::assert_usable(engine, &disk);
    true
}

fn read_stream(stream: &[u8]) -> Result<(SnapshotMeta, Vec<Record>), Error> {
    let mut reader = SnapshotReader::new(stream)?;
    let mut records = Vec::new();
    while let Some(record) = reader.next_record()? {
        records.push(record);
    }
    Ok((reader.meta().clone(), records))
}

/// A read of each key must give its newest record, or nothing if that is a deletion.
fn assert_newest_records_are_current(view: &View, records: &[Record]) {
    let mut history: Vec<_> = records.iter().collect();
    history.sort_by_key(|record| (record.mod_revision, record.sub_revision));
    let mut newest = BTreeMap::new();
    for record in history {
        newest.insert(&record.key, record);
    }

    for (key, record) in newest {
        let found = view.get(key, view.revision()).map(|version| checks::read_record(view, version).unwrap());
        assert_eq!(found.as_ref(), (record.version > 0).then_some(record));
    }
}
