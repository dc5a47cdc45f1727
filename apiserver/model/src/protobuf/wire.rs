//! Reads and writes the fields of protobuf messages, without a schema.

use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint, encoded_len_varint, key_len};

use crate::DecodeError;

/// The longest encoding of a 64-bit integer.
const MAX_VARINT_BYTES: usize = 10;

/// The value of a field, as far as its wire type tells.
#[derive(Clone, Copy)]
pub enum Wire<'a> {
    /// The message has no such field. It reads as zero or as empty.
    Absent,
    /// An integer or a boolean.
    Varint(u64),
    /// A string, bytes, a nested message or a packed list.
    Bytes(&'a [u8]),
    /// A fixed field of 64 bits. In Kubernetes' types those are all floats.
    Double(f64),
    /// A fixed field of 32 bits. No kind has such a field, so its value is skipped.
    Fixed,
}

impl<'a> Wire<'a> {
    /// The content of a length-delimited field. Any other wire type is an error.
    pub fn bytes(self) -> Result<&'a [u8], DecodeError> {
        match self {
            Self::Absent => Ok(&[]),
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(malformed("a number stands where text or a message belongs")),
        }
    }

    /// The value of a varint field, as a signed integer. Any other wire type is an error.
    pub fn integer(self) -> Result<i64, DecodeError> {
        match self {
            Self::Absent => Ok(0),
            Self::Varint(value) => Ok(value.cast_signed()),
            _ => Err(malformed("a field should be an integer")),
        }
    }
}

/// Reads the fields of a message in the order in which they are written.
pub struct Reader<'a>(
    /// The part of the message that has not been read yet.
    pub &'a [u8],
);

impl<'a> Reader<'a> {
    /// Finds the last occurrence of a field in `message`. In protobuf, that one counts unless the field is repeated.
    pub fn last(message: &'a [u8], field_number: u32) -> Result<Wire<'a>, DecodeError> {
        let mut reader = Self(message);
        let mut last = Wire::Absent;
        while let Some((number, value)) = reader.field()? {
            if number == field_number {
                last = value;
            }
        }
        Ok(last)
    }

    /// Reads the next field's number and value, or returns `None` at the end of the message.
    pub fn field(&mut self) -> Result<Option<(u32, Wire<'a>)>, DecodeError> {
        if self.is_at_end() {
            return Ok(None);
        }
        let (number, wire_type) = decode_key(&mut self.0).map_err(DecodeError::from_display)?;
        let value = match wire_type {
            WireType::Varint => Wire::Varint(self.varint()?),
            WireType::LengthDelimited => {
                let length = self.varint()?;
                Wire::Bytes(self.take(length)?)
            }
            WireType::SixtyFourBit => Wire::Double(f64::from_le_bytes(self.take(8)?.try_into().unwrap_or_default())),
            WireType::ThirtyTwoBit => {
                self.take(4)?;
                Wire::Fixed
            }
            WireType::StartGroup | WireType::EndGroup => return Err(malformed("groups are not supported")),
        };
        Ok(Some((number, value)))
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn varint(&mut self) -> Result<u64, DecodeError> {
        decode_varint(&mut self.0).map_err(DecodeError::from_display)
    }

    fn take(&mut self, length: u64) -> Result<&'a [u8], DecodeError> {
        let taken = usize::try_from(length).ok().and_then(|length| self.0.split_off(..length));
        taken.ok_or_else(|| malformed("a field runs past the end of its message"))
    }
}

pub(super) fn malformed(problem: &str) -> DecodeError {
    DecodeError(format!("malformed protobuf: {problem}"))
}

pub(super) fn put_integer(out: &mut Vec<u8>, number: u32, value: i64) {
    encode_key(number, WireType::Varint, out);
    encode_varint(value.cast_unsigned(), out);
}

pub(super) fn put_double(out: &mut Vec<u8>, number: u32, value: f64) {
    encode_key(number, WireType::SixtyFourBit, out);
    out.extend_from_slice(&value.to_le_bytes());
}

/// Begins a length-delimited field. The caller writes its `length` bytes next.
pub fn put_header(out: &mut Vec<u8>, number: u32, length: usize) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

/// Writes a whole length-delimited field.
pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

/// The encoded size, with its header, of a length-delimited field that holds `length` bytes.
pub fn field_size(number: u32, length: usize) -> usize {
    key_len(number) + encoded_len_varint(length as u64) + length
}

/// Writes a length-delimited field whose length is known only once `write_content` has run.
pub(super) fn put_nested(out: &mut Vec<u8>, number: u32, write_content: impl FnOnce(&mut Vec<u8>)) {
    // Reserve one byte for the length, which is enough for most fields.
    put_header(out, number, 0);
    let content_start = out.len();
    let length_start = content_start - 1;
    write_content(out);

    let length = out.len() - content_start;
    if length < 0x80 {
        out[length_start] = length as u8;
        return;
    }

    // The length needs more bytes, so the content moves along to make room for them.
    let mut varint = [0; MAX_VARINT_BYTES];
    encode_varint(length as u64, &mut &mut varint[..]);
    let varint = &varint[..encoded_len_varint(length as u64)];
    out.resize(out.len() + varint.len() - 1, 0);
    out.copy_within(content_start..content_start + length, length_start + varint.len());
    out[length_start..][..varint.len()].copy_from_slice(varint);
}
