//! JSON pointers. Policies write them loosely, so a `~` that starts no escape stands for itself.

use jsonptr::Token;

/// A key as one segment of a pointer.
pub fn escape(key: &str) -> String {
    Token::new(key).encoded().to_owned()
}

/// Keeps text within one segment of a pointer. What is already escaped stays, as policies escape keys themselves.
pub fn escape_once(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(char) = chars.next() {
        match char {
            '~' if matches!(chars.peek(), Some('0' | '1')) => escaped.push(char),
            _ => escaped.push_str(Token::new(&*char.encode_utf8(&mut [0; 4])).encoded()),
        }
    }
    escaped
}

/// The key that one segment names.
pub fn unescape(segment: &str) -> String {
    Token::from_encoded(&escape_once(segment)).map_or_else(|_| segment.into(), |token| token.decoded().into_owned())
}

/// The keys that a pointer names, from the root down.
pub fn keys(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(unescape)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_tilde_stands_for_itself() {
        let cases = [
            // Text, escaped, escaped once, and the key that it names as a segment.
            ("é", "é", "é", "é"),
            ("a/b", "a~1b", "a~1b", "a/b"),
            ("a~1b", "a~01b", "a~1b", "a/b"),
            ("~01", "~001", "~01", "~1"),
            ("~~1", "~0~01", "~0~1", "~/"),
            ("a~b1~", "a~0b1~0", "a~0b1~0", "a~b1~"),
        ];
        for (text, escaped, escaped_once, key) in cases {
            assert_eq!([escape(text), escape_once(text), unescape(text)], [escaped, escaped_once, key], "{text}");
        }
        assert_eq!(keys("/a~1b//0").collect::<Vec<_>>(), ["a/b", "", "0"]);
        assert_eq!(keys("").count(), 0);
    }
}
