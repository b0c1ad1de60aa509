//! Lays out expressions and YAML for a reader.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::cel::Cel;

const WIDTH: usize = 100;
const INDENT: &str = "  ";
/// Where a line may be broken, the loosest first. Each starts the next line.
const OPERATORS: [&[&str]; 4] = [&[" ? ", " : "], &[" || "], &[" && "], &[" + "]];
/// The order in which people write these keys. Others follow, by name.
const KEY_ORDER: [&str; 19] = [
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "namespace",
    "labels",
    "apiGroups",
    "apiVersions",
    "resources",
    "evaluation",
    "autogen",
    "policyRefs",
    "matchConstraints",
    "resourceRules",
    "matchConditions",
    "variables",
    "targetMatchConstraints",
    "targetMatchConditions",
    "patchType",
];

/// The expression, on several lines if it is long.
pub fn expression(cel: &Cel) -> String {
    lines(cel.text(), 0)
}

/// The offsets of the characters that are outside all strings and brackets. The outermost brackets count as outside.
fn outermost(text: &str) -> Vec<usize> {
    let (mut offsets, mut depth, mut is_quoted) = (Vec::new(), 0_usize, false);
    let mut chars = text.char_indices();
    while let Some((offset, char)) = chars.next() {
        match (is_quoted, char) {
            (true, '\\') => drop(chars.next()),
            (_, '\'') => is_quoted = !is_quoted,
            (true, _) => {}
            (false, _) => {
                depth = depth.saturating_sub(")]}".contains(char).into());
                offsets.extend((depth == 0).then_some(offset));
                depth += usize::from("([{".contains(char));
            }
        }
    }
    offsets
}

/// The parts between the outermost separators. Each but the first starts with its separator.
fn split<'t>(text: &'t str, separators: &[&str]) -> Vec<&'t str> {
    let is_cut =
        |offset: &usize| separators.iter().any(|cut| text.get(*offset..).is_some_and(|rest| rest.starts_with(cut)));
    let cuts: Vec<usize> =
        [0].into_iter().chain(outermost(text).into_iter().filter(is_cut)).chain([text.len()]).collect();
    cuts.iter().zip(cuts.iter().skip(1)).filter_map(|(start, end)| text.get(*start..*end)).collect()
}

fn lines(text: &str, level: usize) -> String {
    if level * INDENT.len() + text.len() <= WIDTH || level * INDENT.len() > WIDTH / 2 {
        return text.into();
    }
    let new_line = |level| format!("\n{}", INDENT.repeat(level));
    if let Some(parts) = OPERATORS.iter().map(|operators| split(text, operators)).find(|parts| parts.len() > 1) {
        let part = |(index, part): (usize, &&str)| lines(part.trim(), level + usize::from(index > 0));
        return parts.iter().enumerate().map(part).collect::<Vec<_>>().join(&new_line(level + 1));
    }
    // Each pair of brackets that holds much is opened up.
    let (offsets, mut result, mut done) = (outermost(text), String::new(), 0);
    for (&open, &close) in offsets.iter().zip(offsets.iter().skip(1)) {
        let is_bracket = text.get(open..).is_some_and(|rest| rest.starts_with(['(', '[', '{']));
        let Some(inside) = text.get(open + 1..close).filter(|inside| is_bracket && inside.len() > WIDTH * 2 / 3) else {
            continue;
        };
        let items = split(inside, &[", "]);
        let items: Vec<_> = items.iter().map(|item| lines(item.trim_start_matches(", "), level + 1)).collect();
        result += text.get(done..=open).unwrap_or_default();
        result += &(new_line(level + 1) + &items.join(&format!(",{}", new_line(level + 1))) + &new_line(level));
        done = close;
    }
    result + text.get(done..).unwrap_or_default()
}

struct Ordered<'v>(&'v Value);

impl Serialize for Ordered<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => serializer.collect_seq(items.iter().map(Ordered)),
            Value::Object(map) => {
                let mut entries: Vec<_> = map.iter().map(|(key, value)| (key, Ordered(value))).collect();
                entries.sort_by_key(|(key, _)| KEY_ORDER.iter().position(|known| known == key).unwrap_or(usize::MAX));
                serializer.collect_map(entries)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// The document as YAML that `reads_back`, with quotes everywhere if that is what it takes.
pub fn yaml(document: &Value, reads_back: impl Fn(&str) -> bool) -> String {
    let written = |quote: bool| {
        let options = serde_saphyr::ser_options! {
            quote_all: quote,
            prefer_block_scalars: !quote,
            folded_wrap_chars: 1 << 30,
        };
        let text = serde_saphyr::to_string_with_options(&Ordered(document), options).ok()?;
        Some(if text.ends_with('\n') { text } else { text + "\n" }).filter(|text| reads_back(text))
    };
    // JSON is YAML too.
    written(false).or_else(|| written(true)).unwrap_or_else(|| format!("{document:#}\n"))
}
