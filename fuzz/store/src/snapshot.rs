//! Keelson's snapshot stream: read on its own, and received and installed as from a leader.

use std::collections::BTreeMap;

use keelson_engine::disk::SimDisk;
use keelson_engine::{Error, Record, SnapshotMeta, SnapshotReader};

use keelson_raft::HardState;

use crate::input::{self, Change};
use crate::store::{self, SAMPLES};
use crate::{checks, repair};

/// The magic and the format version.
const START_BYTES: usize = 12;

/// A piece is the start, or one block's payload.
pub fn seeds() -> Vec<Vec<u8>> {
    input::seeds(SAMPLES.iter().map(|sample| {
        let (start, mut rest) = sample.snapshot.split_at(START_BYTES);
        let mut pieces = vec![start.to_vec()];
        while let Some(len) = rest.first_chunk() {
            let payload;
            (payload, rest) = rest[8..].split_at(u32::from_le_bytes(*len) as usize);
            pieces.push(payload.to_vec());
        }
        pieces
    }))
}

fn read(stream: &[u8]) -> Result<(SnapshotMeta, Vec<Record>), Error> {
    let mut reader = SnapshotReader::new(stream)?;
    let records = std::iter::from_fn(|| reader.next_record().transpose()).collect::<Result<_, _>>()?;
    Ok((reader.meta().clone(), records))
}

pub fn run(bytes: &[u8]) -> bool {
    let (sample, change) = input::parse(bytes, &*SAMPLES);
    let stream = match change {
        Change::Accidents(accidents) => {
            let mut files = [Some(sample.snapshot.clone())];
            input::befall(&mut files, accidents);
            let stream = files[0].take().unwrap_or_default();
            assert_eq!(read(&stream).is_ok(), stream.starts_with(&sample.snapshot), "damage goes unnoticed");
            stream
        }
        Change::Forgery(pieces) => {
            let mut stream = pieces[0].clone();
            for payload in &pieces[1..] {
                stream.extend((payload.len() as u64).to_le_bytes().iter().chain(payload));
            }
            repair::blocks(&mut stream, START_BYTES);
            stream
        }
    };

    let disk = SimDisk::new(0);
    let mut engine = store::create(&disk);
    let before = disk.files();
    let read = read(&stream);
    let staged = match engine.stage().receive(&stream[..]) {
        Ok(staged) => staged,
        Err(error) => {
            // Any other error would blame this member's disk.
            assert!(matches!(error, Error::BadSnapshot { .. } | Error::NewerFormat { .. }), "{error}");
            assert_eq!(disk.files(), before, "a refused snapshot leaves files behind");
            return false;
        }
    };
    let (meta, records) = read.expect("what can be received can be read");
    assert_eq!((staged.applied(), staged.state()), (meta.applied, &meta.state));
    engine.install(staged, HardState { term: meta.applied.term, ..HardState::default() }).unwrap();

    let view = engine.view();
    assert_eq!((view.revision(), view.compacted()), (meta.revision, meta.compacted));
    let installed = checks::records(view).expect("every installed value is readable");
    assert!(installed.iter().all(|record| records.contains(record)), "a record was made up");
    let mut newest = BTreeMap::new();
    let mut in_order: Vec<_> = records.iter().collect();
    in_order.sort_by_key(|record| (record.mod_revision, record.sub_revision));
    newest.extend(in_order.into_iter().map(|record| (&record.key, record)));
    for (key, record) in newest {
        let found = view.get(key, meta.revision).map(|version| checks::record(view, version).unwrap());
        assert_eq!(found.as_ref(), (record.version > 0).then_some(record));
    }

    disk.cut_power();
    let engine = store::reopen(&disk);
    assert_eq!(checks::records(engine.view()).unwrap(), installed);
    checks::lives_on(engine, &disk);
    true
}
