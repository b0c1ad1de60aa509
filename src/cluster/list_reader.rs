//! Cuts the objects out of a list as its JSON arrives, so that only one is in memory however large the page is.

use kube::core::ListMeta;
use serde::Deserialize;

use super::{error::ApiError, reply};
use crate::api::raw::Raw;

/// The depths inside the list's own braces, inside its `items`, and inside one of them.
const IN_ITEMS: usize = 2;
const IN_OBJECT: usize = 3;

/// It only finds where each object ends. serde checks that all of it is JSON.
#[derive(Default)]
pub struct ListReader {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// `items` is a list's only array, so this tells it from `metadata`.
    is_in_array: bool,
    object: Vec<u8>,
    /// The rest of the list, with a zero in the place of each object.
    envelope: Vec<u8>,
}

impl ListReader {
    pub fn read(&mut self, chunk: &[u8], visit: &mut impl FnMut(Raw) -> Result<(), ApiError>) -> Result<(), ApiError> {
        let mut start = 0;
        for (at, &byte) in chunk.iter().enumerate() {
            match byte {
                _ if self.is_in_string => {
                    self.is_in_string = self.is_escaped || byte != b'"';
                    self.is_escaped = !self.is_escaped && byte == b'\\';
                }
                b'"' => self.is_in_string = true,
                b'{' | b'[' => {
                    self.depth += 1;
                    if self.depth == IN_ITEMS {
                        self.is_in_array = byte == b'[';
                    } else if self.depth == IN_OBJECT && self.is_in_array {
                        self.envelope.extend_from_slice(&chunk[start..at]);
                        self.envelope.push(b'0');
                        start = at;
                    }
                }
                b'}' | b']' => {
                    if self.depth == IN_OBJECT && self.is_in_array {
                        self.object.extend_from_slice(&chunk[start..=at]);
                        visit(reply::parse(&self.object)?)?;
                        self.object.clear();
                        start = at + 1;
                    }
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
        }
        let is_in_object = self.depth >= IN_OBJECT && self.is_in_array;
        let unfinished = if is_in_object { &mut self.object } else { &mut self.envelope };
        unfinished.extend_from_slice(&chunk[start..]);
        reply::check_size(unfinished.len())
    }

    /// Fails if the list was cut short.
    pub fn finish(self) -> Result<ListMeta, ApiError> {
        #[derive(Deserialize)]
        struct Envelope {
            #[serde(default)]
            metadata: ListMeta,
        }
        reply::parse::<Envelope>(&self.envelope).map(|envelope| envelope.metadata)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &[u8], chunk_bytes: usize) -> Result<(Vec<String>, Option<String>), ApiError> {
        let (mut reader, mut objects) = (ListReader::default(), Vec::new());
        for chunk in text.chunks(chunk_bytes) {
            reader.read(chunk, &mut |raw| {
                objects.push(raw.json().to_owned());
                Ok(())
            })?;
        }
        Ok((objects, reader.finish()?.continue_))
    }

    #[test]
    fn it_finds_the_same_objects_wherever_the_text_is_cut_and_never_takes_a_part_for_the_whole() {
        let items = [json!({"data": {"a": "}]\\", "é": "\"{["}, "spec": [[{}]]}), json!({"metadata": {"name": "b"}})];
        let text = json!({"items": items, "metadata": {"continue": "[{", "shardInfo": {"selector": ""}}}).to_string();
        for bytes in 1..=text.len() {
            let expected = (items.each_ref().map(ToString::to_string).into(), Some("[{".into()));
            assert_eq!(read(text.as_bytes(), bytes).unwrap(), expected);
            assert!(read(&text.as_bytes()[..bytes - 1], 7).is_err(), "cut at {bytes}");
        }
        assert_eq!(read(br#"{"items": null}"#, 3).unwrap(), (Vec::new(), None));
    }
}
