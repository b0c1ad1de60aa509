//! Encodings, digests, compression and parsers of documents.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::bufread::{GzEncoder, MultiGzDecoder};

use super::{Call, Function, global};
use crate::expr::cel::val::Val;
use crate::expr::functions::LENIENT_BASE64;
use crate::expr::{Error, value};

/// More than the API server stores in one object.
const MAX_DECOMPRESSED_BYTES: usize = 4 << 20;
/// Setting up the tables of a compressor or a decompressor.
const STEPS_PER_STREAM: usize = 2_000;

pub(super) const FUNCTIONS: &[Function] = &[
    global("base64.decode", 1..=1, base64_decode),
    global("base64.encode", 1..=1, |call| call.text_result(STANDARD.encode(call.bytes(0)?))),
    global("gzip.compress", 1..=1, compress),
    global("gzip.decompress", 1..=1, decompress),
    global("hash.md5", 1..=1, |call| call.shared("md5", call.string(0)?)),
    global("hash.sha1", 1..=1, |call| call.shared("sha1", call.string(0)?)),
    global("hash.sha256", 1..=1, |call| call.shared("sha256", call.string(0)?)),
    global("json.marshal", 1..=1, |call| Ok(value::to_json(&call.json(0)?, call.budget)?.into())),
    global("json.unmarshal", 1..=1, |call| call.shared("parse_json", call.string(0)?)),
    global("md5", 1..=1, |call| call.shared("md5", call.string(0)?)),
    global("sha1", 1..=1, |call| call.shared("sha1", call.string(0)?)),
    global("sha256", 1..=1, |call| call.shared("sha256", call.string(0)?)),
    global("x509.decode", 1..=1, |call| call.shared("x509_decode", call.string(0)?)),
    global("yaml.parse", 1..=1, |call| call.shared("parse_yaml", call.string(0)?)),
];

fn base64_decode(call: &Call<'_>) -> Result<Val, Error> {
    call.bytes_result(call.parsed(0, "base64", |text| {
        let mut padded = text.replace(['\r', '\n'], "");
        padded.extend(std::iter::repeat_n('=', padded.len().next_multiple_of(4) - padded.len()));
        LENIENT_BASE64.decode(padded).ok()
    })?)
}

fn compress(call: &Call<'_>) -> Result<Val, Error> {
    let plain = if let Val::Bytes(_) = call.value(0) { call.bytes(0)? } else { call.string(0)?.as_bytes() };
    call.budget.spend(STEPS_PER_STREAM + plain.len())?;
    let mut compressed = Vec::new();
    GzEncoder::new(plain, Compression::default()).read_to_end(&mut compressed).map_err(|_| call.refuse("it failed"))?;
    call.bytes_result(compressed)
}

fn decompress(call: &Call<'_>) -> Result<Val, Error> {
    let compressed = call.bytes(0)?;
    call.budget.spend(STEPS_PER_STREAM + 4 * compressed.len())?;
    let mut plain = Vec::new();
    let read = MultiGzDecoder::new(compressed).take(MAX_DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut plain);
    call.budget.allocate(plain.len())?;
    if plain.len() > MAX_DECOMPRESSED_BYTES {
        return Err(Error::Limit(format!("gzip.decompress(): the text is over {} MiB", MAX_DECOMPRESSED_BYTES >> 20)));
    }
    read.ok().and_then(|_| String::from_utf8(plain).ok()).map(Val::from).ok_or_else(|| call.invalid(0, "gzip of text"))
}
