//! Finds `{{ }}` placeholders in text.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, PartialEq)]
pub enum Piece<'t> {
    /// Plain text, with escapes resolved.
    Text(String),
    /// What stands between the braces, which may hold further placeholders.
    Placeholder(&'t str),
}

pub fn split(text: &str) -> Vec<Piece<'_>> {
    if !text.contains("{{") {
        return vec![Piece::Text(text.to_owned())];
    }
    let part = |start, end| text.get(start..end).unwrap_or_default();
    let plain = |start, end| (start < end).then(|| Piece::Text(part(start, end).replace("\\{{", "{{")));
    let braces = Braces::of(text);
    let mut pieces = Vec::new();
    let mut done = 0;
    for (&open, &close) in &braces.closers {
        if open >= done && braces.placeholders.contains(&open) {
            pieces.extend(plain(done, open));
            let body = part(open + 2, close - 1).trim();
            // `{{- x }}` asks Kyverno not to rescan the result, which we never do.
            pieces.push(Piece::Placeholder(body.strip_prefix('-').unwrap_or(body).trim_start()));
            done = close + 1;
        }
    }
    pieces.extend(plain(done, text.len()));
    pieces
}

/// The balanced braces of a text, by byte offset. Pairing them first avoids backtracking.
struct Braces {
    closers: BTreeMap<usize, usize>,
    /// Where each placeholder opens, nested ones included.
    placeholders: BTreeSet<usize>,
}

impl Braces {
    fn of(text: &str) -> Self {
        let mut braces = Self { closers: BTreeMap::new(), placeholders: BTreeSet::new() };
        let mut unclosed = Vec::new();
        for (offset, byte) in text.bytes().enumerate() {
            if byte == b'{' {
                unclosed.push(offset);
            } else if byte == b'}'
                && let Some(open) = unclosed.pop()
            {
                braces.closers.insert(open, offset);
                let is_doubled = braces.closers.get(&(open + 1)) == Some(&(offset - 1));
                let is_escaped = text.get(..open).is_some_and(|before| before.ends_with('\\'));
                // Inner pairs close first, so they are classified by now.
                if is_doubled && !is_escaped && braces.nests_at_most(1, open + 2, offset - 1) {
                    braces.placeholders.insert(open);
                }
            }
        }
        braces
    }

    /// Whether braces in the range, placeholders aside, go no deeper than `levels`.
    fn nests_at_most(&self, levels: usize, mut start: usize, end: usize) -> bool {
        while let Some((&open, &close)) = self.closers.range(start..).next().filter(|(open, _)| **open < end) {
            if !self.placeholders.contains(&open) && (levels == 0 || !self.nests_at_most(levels - 1, open + 1, close)) {
                return false;
            }
            start = close + 1;
        }
        true
    }
}
