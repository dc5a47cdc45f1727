//! Protobuf's fields, without a schema.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint, encoded_len_varint, key_len};

use crate::DecodeError;

#[derive(Clone, Copy)]
pub enum Wire<'a> {
    /// Reads as zero or as empty.
    Absent,
    Varint(u64),
    Bytes(&'a [u8]),
    Double(f64),
    /// Of 32 bits. No kind has such a field, so its value is skipped.
    Fixed,
}

impl<'a> Wire<'a> {
    pub fn bytes(self) -> Result<&'a [u8], DecodeError> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(malformed("a number stands where text or a message belongs")),
        }
    }

    pub fn integer(self) -> Result<i64, DecodeError> {
        match self {
            Self::Absent => Ok(0),
            Self::Varint(value) => Ok(value.cast_signed()),
            _ => Err(malformed("a field should be an integer")),
        }
    }
}

/// The fields of a message, with their numbers.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The last occurrence of a field, which is the one that counts.
    pub fn last(message: &'a [u8], wanted: u32) -> Result<Wire<'a>, DecodeError> {
        let mut reader = Self(message);
        let mut found = Wire::Absent;
        while let Some((number, value)) = reader.field()? {
            if number == wanted {
                found = value;
            }
        }
        Ok(found)
    }

    pub fn field(&mut self) -> Result<Option<(u32, Wire<'a>)>, DecodeError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let (number, wire_type) = decode_key(&mut self.0).map_err(DecodeError::from_display)?;
        let value = match wire_type {
            WireType::Varint => Wire::Varint(self.varint()?),
            WireType::LengthDelimited => Wire::Bytes(self.varint().and_then(|length| self.take(length))?),
            WireType::SixtyFourBit => Wire::Double(f64::from_le_bytes(self.take(8)?.try_into().unwrap_or_default())),
            WireType::ThirtyTwoBit => self.take(4).map(|_| Wire::Fixed)?,
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("groups are not supported")),
        };
        Ok(Some((number, value)))
    }

    pub(super) fn varint(&mut self) -> Result<u64, DecodeError> {
        decode_varint(&mut self.0).map_err(DecodeError::from_display)
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], DecodeError> {
        let taken = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        taken.ok_or_else(|| malformed("a field runs past the end of its message"))
    }
}

pub(super) fn malformed(cause: &str) -> DecodeError {
    DecodeError(format!("malformed protobuf: {cause}"))
}

pub(super) fn put_integer(out: &mut Vec<u8>, number: u32, value: i64) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value.cast_unsigned(), out);
}

pub(super) fn put_double(out: &mut Vec<u8>, number: u32, value: f64) {
    encode_key(number, WireType::SixtyFourBit, out);
    out.extend_from_slice(&value.to_le_bytes());
}

/// Begins a field whose `length` bytes the caller writes next.
pub fn put_header(out: &mut Vec<u8>, number: u32, length: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

/// The size of a field that holds `length` bytes.
pub fn field_size(number: u32, length: usize) -> usize {
    key_len(number) + encoded_len_varint(length as u64) + length
}

/// Writes a field whose length is known only once `write` has run.
pub(super) fn put_nested(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>)) {
    // Most lengths take one byte. A longer one pushes the content along.
    put_header(out, number, 0);
    let start = out.len();
    write(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        let mut varint = [0; 10];
        let size = encoded_len_varint(length as u64);
        encode_varint(length as u64, &mut &mut varint[..]);
        out.extend_from_slice(&varint[1..size]);
        out.copy_within(start..start + length, start - 1 + size);
        out[start - 1..][..size].copy_from_slice(&varint[..size]);
    }
}
