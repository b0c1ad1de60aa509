//! Renders the URL of an `apiCall`, so that inserted text stays a value in its place.

use std::cell::RefCell;

use percent_encoding::percent_decode_str;

use super::variables::Frame;
use crate::{
    api::resource::url_escape,
    expr::{Error, Template},
    policy::document::problem::Problem,
};

/// Takes the URL so far, and the text to insert.
type Escape = fn(&str, &str) -> String;

pub fn of_api_server(template: &Template, frame: &Frame<'_>) -> Result<String, Problem> {
    render(template, frame, escape_for_api_server)
}

pub fn of_service(template: &Template, frame: &Frame<'_>) -> Result<String, Problem> {
    render(template, frame, escape_for_service)
}

/// Only a `group/version` may bring a slash.
fn escape_for_api_server(before: &str, inserted: &str) -> String {
    match inserted.split_once('/') {
        Some((group, version)) if before == "/apis/" => format!("{}/{}", url_escape(group), url_escape(version)),
        _ => url_escape(inserted),
    }
}

/// Inserted text may bring the start of a URL, or its host and port. Anywhere else it stays in its segment.
fn escape_for_service(before: &str, inserted: &str) -> String {
    match before {
        "" => inserted.into(),
        "http://" | "https://" => inserted.split(':').map(url_escape).collect::<Vec<_>>().join(":"),
        _ => url_escape(inserted),
    }
}

fn render(template: &Template, frame: &Frame<'_>, escape: Escape) -> Result<String, Problem> {
    let insertions = RefCell::new(Vec::new());
    let url = template.render_text(frame, &|before, inserted| {
        let escaped = escape(before, inserted);
        insertions.borrow_mut().push(before.len()..before.len() + escaped.len());
        escaped
    })?;
    for span in insertions.into_inner() {
        let part = |range| url.get(range).unwrap_or_default();
        check(part(0..span.start), part(span.clone()), part(span.end..url.len()))
            .map_err(|refusal| Error::Type(refusal.into()))?;
    }
    Ok(url)
}

/// Escaping cannot help where the meaning lies in an absence, or where the server decodes before it parses.
fn check(before: &str, inserted: &str, after: &str) -> Result<(), &'static str> {
    let Some((_, query)) = before.split_once('?') else {
        let empties_segment = inserted.is_empty() && before.ends_with('/') && ends_at(after, &['/', '?']);
        let refusal = "an expression leaves a segment of the path empty, which would read a whole collection: \
                       test for that in preconditions";
        return if empties_segment { Err(refusal) } else { Ok(()) };
    };
    let parameter = query.rsplit('&').next().unwrap_or_default();
    let Some(("labelSelector" | "fieldSelector", selector)) = parameter.split_once('=') else { return Ok(()) };
    let inserted = percent_decode_str(inserted).decode_utf8_lossy();
    let negates =
        inserted.contains('!') || inserted.split([' ', '\t', '\r', '\n', '(']).skip(1).any(|word| word == "notin");
    if selector.is_empty() && inserted.trim().is_empty() && ends_at(after, &['&']) {
        Err("an expression leaves the selector empty, which would select everything: test for that in preconditions")
    } else if negates {
        Err("an expression inserts '!' or notin, which would invert the selector: write those in the rule")
    } else {
        Ok(())
    }
}

fn ends_at(rest: &str, delimiters: &[char]) -> bool {
    rest.is_empty() || rest.starts_with(delimiters)
}
