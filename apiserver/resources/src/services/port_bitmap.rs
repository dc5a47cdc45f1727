//! The node ports in use, as one key of the store holds them.
//!
//! The value is kube-apiserver's `RangeAllocation`: the range as text, and a big-endian number in which bit 0 stands
//! for the range's first port.

use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_storage::{Resource, Revision};
use serde_json::json;

use super::bands::{LowBand, allocation_order};
use super::node_ports;
use super::stored::{decode_raw, encode_raw};

const STORED_KIND: &str = "RangeAllocation";

/// Which ports of a range are in use. Its methods take any number, as a Service may hold, and ignore those outside.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PortBitmap {
    range: RangeInclusive<u16>,
    /// The lowest ports come first, and there is room for the whole range.
    bytes: Vec<u8>,
}

/// The bitmap as one read of the store found it.
pub(super) struct StoredBitmap {
    pub key: Bytes,
    /// Zero if the key was absent.
    pub revision: Revision,
    pub bitmap: PortBitmap,
}

/// Where one port is in the bitmap.
struct Bit {
    byte: usize,
    mask: u8,
}

impl StoredBitmap {
    /// A bitmap that is missing, damaged or of another range is rebuilt from the Services.
    pub async fn read(services: &Resource, range: &RangeInclusive<u16>) -> Result<Self> {
        let key = Bytes::from(format!("{}/ranges/servicenodeports", services.storage.prefix()));
        let stored = services.storage.get(key.clone()).await?;
        let bitmap = match stored.as_ref().and_then(|stored| PortBitmap::decode(&stored.value, range)) {
            Some(bitmap) => bitmap,
            None => PortBitmap::of_services(services, range).await?,
        };
        Ok(Self { key, revision: stored.as_ref().map_or(Revision::ZERO, Revision::of_key), bitmap })
    }
}

impl PortBitmap {
    fn empty(range: &RangeInclusive<u16>) -> Self {
        Self { range: range.clone(), bytes: vec![0; range.len().div_ceil(8)] }
    }

    /// The ports that the stored Services hold.
    pub async fn of_services(services: &Resource, range: &RangeInclusive<u16>) -> Result<Self> {
        services.wait_until_fresh().await?;
        let mut bitmap = Self::empty(range);
        for entry in services.all_cached("")? {
            // Only these types have node ports, so the others need not be parsed.
            if matches!(entry.field(&services.kind, "spec.type"), Some("NodePort" | "LoadBalancer")) {
                for port in node_ports::held_by(&entry.object()?["spec"]) {
                    bitmap.insert(port);
                }
            }
        }
        Ok(bitmap)
    }

    pub fn is_in_range(&self, port: i64) -> bool {
        self.bit(port).is_some()
    }

    pub fn contains(&self, port: i64) -> bool {
        self.bit(port).is_some_and(|bit| self.bytes[bit.byte] & bit.mask != 0)
    }

    pub fn insert(&mut self, port: i64) {
        if let Some(bit) = self.bit(port) {
            self.bytes[bit.byte] |= bit.mask;
        }
    }

    pub fn remove(&mut self, port: i64) {
        if let Some(bit) = self.bit(port) {
            self.bytes[bit.byte] &= !bit.mask;
        }
    }

    /// The free ports, in the order in which to hand them out.
    pub fn free_ports(&self) -> impl Iterator<Item = i64> {
        let first = i64::from(*self.range.start());
        let size = self.range.len() as u64;
        let ports = allocation_order(size, LowBand::OF_NODE_PORTS.size(size)).map(move |offset| first + offset as i64);
        ports.filter(|port| !self.contains(*port))
    }

    /// Such as `30000-32767`.
    pub fn range_text(&self) -> String {
        format!("{}-{}", self.range.start(), self.range.end())
    }

    pub fn encode(&self) -> Bytes {
        let big_endian: Vec<_> = self.bytes.iter().rev().copied().skip_while(|byte| *byte == 0).collect();
        encode_raw(STORED_KIND, &json!({"range": self.range_text(), "data": BASE64_STANDARD.encode(big_endian)}))
    }

    /// `None` if the value is damaged, or was written for another range.
    fn decode(stored: &[u8], range: &RangeInclusive<u16>) -> Option<Self> {
        let object = decode_raw(STORED_KIND, stored)?;
        let mut bitmap = Self::empty(range);
        if object["range"] != bitmap.range_text() {
            return None;
        }
        let big_endian = BASE64_STANDARD.decode(object["data"].text()).ok()?;
        for (byte, stored_byte) in bitmap.bytes.iter_mut().zip(big_endian.into_iter().rev()) {
            *byte = stored_byte;
        }
        Some(bitmap)
    }

    /// `None` for a port outside the range.
    fn bit(&self, port: i64) -> Option<Bit> {
        let port = u16::try_from(port).ok().filter(|port| self.range.contains(port))?;
        let offset = port - self.range.start();
        Some(Bit { byte: usize::from(offset / 8), mask: 1 << (offset % 8) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_port_is_the_lowest_bit_of_the_last_byte() {
        let range = 30000..=32767;
        let mut bitmap = PortBitmap::empty(&range);
        for port in [30000, 30009, 29999, 32768] {
            bitmap.insert(port);
        }
        let stored = bitmap.encode();
        assert!(stored.ends_with(b"\x12\x0b30000-32767\x1a\x02\x02\x01\x1a\0\x22\0"), "{stored:?}");

        let as_json = br#"{"range": "30000-32767", "data": "AgE="}"#;
        assert_eq!(PortBitmap::decode(as_json, &range).as_ref(), Some(&bitmap));
        assert_eq!(PortBitmap::decode(&stored, &range), Some(bitmap));
        assert_eq!(PortBitmap::decode(&stored, &(30001..=32767)), None);
    }
}
