//! Reads the JSON of a Go `[]byte`.

use base64::alphabet;
use base64::engine::{Engine, GeneralPurpose, general_purpose};
use serde_json::Value;

use super::CoerceResult;
use super::error::{CoerceError, go_type_name};
use crate::DecodeError;
use crate::schema::Type;

/// Standard base64, except that the spare bits of the last character are ignored, as Go ignores them.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, general_purpose::PAD.with_decode_allow_trailing_bits(true));

/// Reads a field of bytes. It is a string in base64, a list of numbers, or null for no bytes.
pub fn decode_bytes(value: &Value) -> Result<Vec<u8>, DecodeError> {
    read(value).map_err(DecodeError::from_display)
}

pub(super) fn read(value: &Value) -> CoerceResult<Vec<u8>> {
    match value {
        Value::Null => Ok(Vec::new()),
        // Line breaks are rare, so the text is copied without them only if it fails as it is.
        Value::String(text) => BASE64.decode(text).or_else(|_| decode_base64_lines(text)),
        Value::Array(items) => items.iter().map(read_byte).collect(),
        _ => Err(CoerceError::type_mismatch(value, go_type_name(&Type::Bytes))),
    }
}

fn read_byte(item: &Value) -> CoerceResult<u8> {
    if item.is_null() {
        return Ok(0);
    }
    let byte = item.as_u64().and_then(|number| u8::try_from(number).ok());
    byte.ok_or_else(|| CoerceError::type_mismatch(item, "uint8".to_owned()))
}

/// Decodes base64 that may be broken into lines.
fn decode_base64_lines(text: &str) -> CoerceResult<Vec<u8>> {
    use base64::DecodeError::{InvalidByte, InvalidLastSymbol, InvalidLength, InvalidPadding};

    let joined = text.replace(['\r', '\n'], "");
    BASE64.decode(&joined).map_err(|error| {
        let is_illegal = |character: char| !character.is_ascii_alphanumeric() && !"+/=\r\n".contains(character);
        let offset = text.find(is_illegal).unwrap_or(match error {
            InvalidByte(offset, _) | InvalidLastSymbol(offset, _) => offset,
            // Go points at the start of the incomplete group of four characters.
            InvalidLength(_) | InvalidPadding => joined.len() / 4 * 4,
        });
        Box::new(CoerceError::InvalidBase64 { offset })
    })
}
