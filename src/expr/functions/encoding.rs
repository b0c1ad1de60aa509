use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Error as YamlError};
use sha2::Digest;

use super::{Call, Function};
use crate::expr::Error;
use crate::expr::budget::{footprint, parsed_footprint};
use crate::expr::value::make_integers;

/// These count what aliases expand to, and keep one document to some tens of MiB.
const MAX_YAML_NODES: usize = 100_000;
const MAX_YAML_TEXT_BYTES: usize = 4 << 20;
const MAX_YAML_DEPTH: usize = 64;

/// Like Go's decoder, it ignores the unused bits of the last character.
pub(in crate::expr) const LENIENT_BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("base64_decode", 1, base64_decode),
    Function::new("base64_encode", 1, base64_encode),
    Function::new("md5", 1, digest::<md5::Md5>),
    Function::new("parse_json", 1, parse_json),
    Function::new("parse_yaml", 1, parse_yaml),
    Function::new("sha1", 1, digest::<sha1::Sha1>),
    Function::new("sha256", 1, digest::<sha2::Sha256>),
];

fn base64_decode(call: &Call<'_>) -> Result<Value, Error> {
    call.budget.allocate(2 * call.string(0)?.len())?;
    let bytes = call.parsed(0, "base64", |text| LENIENT_BASE64.decode(text.replace(['\r', '\n'], "")).ok())?;
    // Replacing what is not UTF-8 would silently corrupt a key or a keystore.
    String::from_utf8(bytes).map(Value::String).map_err(|_| call.invalid(0, "base64 of UTF-8 text"))
}

fn base64_encode(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    call.budget.allocate(text.len().div_ceil(3) * 4)?;
    Ok(STANDARD.encode(text).into())
}

fn digest<D: Digest>(call: &Call<'_>) -> Result<Value, Error> {
    let mut hex = String::new();
    for byte in D::digest(call.string(0)?) {
        // Writing to a string cannot fail.
        let _ = write!(hex, "{byte:02x}");
    }
    Ok(hex.into())
}

fn parse_json(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    call.budget.allocate(parsed_footprint(text))?;
    // The parser's message can quote the text; its position cannot.
    let mut value = serde_json::from_str(text)
        .map_err(|error| call.invalid(0, &format!("valid JSON (line {}, column {})", error.line(), error.column())))?;
    make_integers(&mut value);
    Ok(value)
}

fn parse_yaml(call: &Call<'_>) -> Result<Value, Error> {
    let text = call.string(0)?;
    call.budget.spend(text.len())?;
    let parsed = match serde_saphyr::from_str_with_options(text, yaml_options()) {
        // Of several documents, Kyverno takes the first.
        Err(YamlError::MultipleDocuments { .. }) => {
            serde_saphyr::read_with_options(&mut text.as_bytes(), yaml_options()).next().unwrap_or(Ok(Value::Null))
        }
        parsed => parsed,
    };
    let mut value = match parsed {
        Ok(value) => value,
        Err(error) if is_yaml_limit(&error) => {
            return Err(Error::Limit(format!("{}(): the document is too large", call.name)));
        }
        Err(error) => {
            // Aliases may have expanded this far before the mistake.
            call.budget.spend(if text.contains('*') { MAX_YAML_NODES } else { 0 })?;
            let line = error.location().map(|location| format!(" (line {})", location.line())).unwrap_or_default();
            return Err(call.invalid(0, &format!("valid YAML{line}")));
        }
    };
    call.budget.allocate(footprint(&value)?)?;
    make_integers(&mut value);
    Ok(value)
}

pub(in crate::expr) fn yaml_options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MAX_YAML_NODES,
            max_total_scalar_bytes: MAX_YAML_TEXT_BYTES,
            max_recorded_anchor_events: MAX_YAML_NODES,
            max_recorded_anchor_bytes: MAX_YAML_TEXT_BYTES,
            max_depth: MAX_YAML_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_YAML_NODES },
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
    }
}

fn is_yaml_limit(error: &YamlError) -> bool {
    match error {
        YamlError::AliasError { error, .. } => is_yaml_limit(error),
        YamlError::Budget { .. }
        | YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::AliasExpansionLimitExceeded { .. }
        | YamlError::AliasReplayStackDepthExceeded { .. } => true,
        _ => false,
    }
}
