//! Finds `{{ }}` placeholders in text.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, PartialEq)]
pub(super) enum Piece<'t> {
    /// Plain text, with escapes resolved.
    Text(String),
    /// What stands between the braces, which may hold further placeholders.
    Placeholder(&'t str),
}

pub(super) fn split(text: &str) -> Vec<Piece<'_>> {
    if !text.contains("{{") {
        return vec![Piece::Text(text.to_owned())];
    }
    let part = |start, end| text.get(start..end).unwrap_or_default();
    let braces = Braces::of(text);
    let mut pieces = Vec::new();
    let mut plain = String::new();
    let mut done = 0;
    for (&open, &close) in braces.closers.iter().filter(|(open, _)| braces.doubled.contains(open)) {
        if open < done {
            continue;
        }
        if braces.is_escaped(open) {
            // Only these braces are escaped: placeholders between them still count.
            plain.extend([part(done, open - 1), "{{"]);
            done = open + 2;
            continue;
        }
        plain.push_str(part(done, open));
        if !plain.is_empty() {
            pieces.push(Piece::Text(std::mem::take(&mut plain)));
        }
        let body = part(open + 2, close - 1).trim();
        // `{{- x }}` asks Kyverno not to rescan the result, which we never do.
        pieces.push(Piece::Placeholder(body.strip_prefix('-').unwrap_or(body).trim_start()));
        done = close + 1;
    }
    plain.push_str(part(done, text.len()));
    if !plain.is_empty() {
        pieces.push(Piece::Text(plain));
    }
    pieces
}

/// The balanced braces of a text, by byte offset. Pairing them first avoids backtracking.
struct Braces<'t> {
    text: &'t str,
    closers: BTreeMap<usize, usize>,
    /// Where a well-formed `{{ }}` opens, escaped or not.
    doubled: BTreeSet<usize>,
}

impl<'t> Braces<'t> {
    fn of(text: &'t str) -> Self {
        let mut braces = Self { text, closers: BTreeMap::new(), doubled: BTreeSet::new() };
        let mut unclosed = Vec::new();
        for (offset, byte) in text.bytes().enumerate() {
            if byte == b'{' {
                unclosed.push(offset);
            } else if byte == b'}'
                && let Some(open) = unclosed.pop()
            {
                braces.closers.insert(open, offset);
                // Inner pairs close first, so they are classified by now.
                if braces.closers.get(&(open + 1)) == Some(&(offset - 1))
                    && braces.nests_at_most(1, open + 2, offset - 1)
                {
                    braces.doubled.insert(open);
                }
            }
        }
        braces
    }

    fn is_escaped(&self, open: usize) -> bool {
        self.text.get(..open).is_some_and(|before| before.ends_with('\\'))
    }

    /// Whether braces in the range, placeholders aside, go no deeper than `levels`.
    fn nests_at_most(&self, levels: usize, mut start: usize, end: usize) -> bool {
        while let Some((&open, &close)) = self.closers.range(start..).next().filter(|(open, _)| **open < end) {
            let is_placeholder = self.doubled.contains(&open) && !self.is_escaped(open);
            if !is_placeholder && (levels == 0 || !self.nests_at_most(levels - 1, open + 1, close)) {
                return false;
            }
            start = close + 1;
        }
        true
    }
}
