//! The node ports in use, as one key holds them: a `RangeAllocation`, whose data is a big-endian number with bit 0 for
//! the range's first port.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use keelson_model::protobuf::{self, Envelope};
use keelson_model::status::Result;
use keelson_model::{ValueExt, table};
use keelson_storage::{Resource, Revision};
use serde_json::{Value, json};

use super::{bands, node_ports};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bitmap {
    range: RangeInclusive<u16>,
    /// The lowest first, with room for the whole range.
    bytes: Vec<u8>,
}

/// The bitmap as one read found it.
pub struct Stored {
    pub key: Bytes,
    pub revision: Revision,
    pub bitmap: Bitmap,
}

impl Stored {
    /// One that is missing, damaged or of another range is rebuilt from the Services.
    pub async fn read(services: &Resource, range: &RangeInclusive<u16>) -> Result<Self> {
        let key = Bytes::from(format!("{}/ranges/servicenodeports", services.storage.prefix()));
        let stored = services.storage.get(key.clone()).await?;
        let bitmap = match stored.as_ref().and_then(|stored| Bitmap::decode(&stored.value, range)) {
            Some(bitmap) => bitmap,
            None => Bitmap::of_services(services, range).await?,
        };
        Ok(Self { key, revision: stored.as_ref().map_or(Revision::ZERO, Revision::of_key), bitmap })
    }
}

impl Bitmap {
    fn empty(range: &RangeInclusive<u16>) -> Self {
        Self { range: range.clone(), bytes: vec![0; range.len().div_ceil(8)] }
    }

    pub async fn of_services(services: &Resource, range: &RangeInclusive<u16>) -> Result<Self> {
        services.wait_until_fresh().await?;
        let mut bitmap = Self::empty(range);
        for entry in services.all_cached("")? {
            if matches!(entry.field(&services.kind, "spec.type"), Some("NodePort" | "LoadBalancer")) {
                node_ports::held(&entry.object()?["spec"]).for_each(|port| bitmap.set(port, true));
            }
        }
        Ok(bitmap)
    }

    /// The byte and the bit of a port that is in the range.
    fn place(&self, port: i64) -> Option<(usize, u8)> {
        let offset = u16::try_from(port).ok().filter(|port| self.range.contains(port))? - self.range.start();
        Some((usize::from(offset / 8), 1 << (offset % 8)))
    }

    pub fn covers(&self, port: i64) -> bool {
        self.place(port).is_some()
    }

    pub fn has(&self, port: i64) -> bool {
        self.place(port).is_some_and(|(byte, bit)| self.bytes[byte] & bit != 0)
    }

    /// A port outside the range is ignored.
    pub fn set(&mut self, port: i64, used: bool) {
        if let Some((byte, bit)) = self.place(port) {
            self.bytes[byte] = if used { self.bytes[byte] | bit } else { self.bytes[byte] & !bit };
        }
    }

    /// The free ports, in the order to give them out.
    pub fn free(&self) -> impl Iterator<Item = i64> {
        let first = i64::from(*self.range.start());
        let size = self.range.len() as u64;
        let ports = bands::order(size, bands::low_band(size, 32, 128)).map(move |offset| first + offset as i64);
        ports.filter(|port| !self.has(*port))
    }

    pub fn range_text(&self) -> String {
        format!("{}-{}", self.range.start(), self.range.end())
    }

    pub fn encode(&self) -> Bytes {
        let number: Vec<_> = self.bytes.iter().rev().copied().skip_while(|byte| *byte == 0).collect();
        seal("RangeAllocation", &json!({"range": self.range_text(), "data": STANDARD.encode(number)}))
    }

    fn decode(stored: &[u8], range: &RangeInclusive<u16>) -> Option<Self> {
        let object = open("RangeAllocation", stored)?;
        let mut bitmap = Self::empty(range);
        let number = STANDARD.decode(object["data"].text()).ok().filter(|_| object["range"] == bitmap.range_text())?;
        bitmap.bytes.iter_mut().zip(number.into_iter().rev()).for_each(|(byte, stored)| *byte = stored);
        Some(bitmap)
    }
}

/// An object of the core group, as the store holds it.
pub fn seal(kind: &str, object: &Value) -> Bytes {
    let message = protobuf::encode(object, table::kind("v1", kind).expect("callers name a kind of the table"));
    Envelope { api_version: "v1", kind, message: &message }.encode().into()
}

/// The reverse of `seal`. kube-apiserver can also be told to store JSON.
pub fn open(kind: &str, stored: &[u8]) -> Option<Value> {
    match Envelope::decode(stored) {
        Ok(envelope) => {
            serde_json::from_slice(&protobuf::to_json(envelope.message, table::kind("v1", kind)?, None).ok()?)
        }
        Err(_) => serde_json::from_slice(stored),
    }
    .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_port_is_the_lowest_bit_of_the_last_byte() {
        let range = 30000..=32767;
        let mut bitmap = Bitmap::empty(&range);
        [30000, 30009, 29999, 32768].into_iter().for_each(|port| bitmap.set(port, true));
        let stored = bitmap.encode();
        assert!(stored.ends_with(b"\x12\x0b30000-32767\x1a\x02\x02\x01\x1a\0\x22\0"), "{stored:?}");
        assert_eq!(Bitmap::decode(br#"{"range": "30000-32767", "data": "AgE="}"#, &range).as_ref(), Some(&bitmap));
        assert_eq!(Bitmap::decode(&stored, &range), Some(bitmap));
        assert_eq!(Bitmap::decode(&stored, &(30001..=32767)), None);
    }
}
