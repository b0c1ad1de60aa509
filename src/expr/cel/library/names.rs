//! Kubernetes' named formats, as in `format.dns1123Label().validate(name)`.

use base64::Engine;

use super::network::parse_url;
use super::{Call, Function, global, method};
use crate::expr::cel::val::{Opaque, Val};
use crate::expr::functions::LENIENT_BASE64;
use crate::expr::{Error, layout};

const MAX_LABEL_BYTES: usize = 63;
const MAX_SUBDOMAIN_BYTES: usize = 253;

pub(super) const FUNCTIONS: &[Function] = &[
    global("format.byte", 0..=0, own_format),
    global("format.date", 0..=0, own_format),
    global("format.datetime", 0..=0, own_format),
    global("format.dns1035Label", 0..=0, own_format),
    global("format.dns1035LabelPrefix", 0..=0, own_format),
    global("format.dns1123Label", 0..=0, own_format),
    global("format.dns1123LabelPrefix", 0..=0, own_format),
    global("format.dns1123Subdomain", 0..=0, own_format),
    global("format.dns1123SubdomainPrefix", 0..=0, own_format),
    global("format.labelValue", 0..=0, own_format),
    global("format.named", 1..=1, |call| Val::optional(named(call, call.string(0)?)?)),
    global("format.qualifiedName", 0..=0, own_format),
    global("format.uri", 0..=0, own_format),
    global("format.uuid", 0..=0, own_format),
    method("validate", 1..=1, validate),
];

fn named(call: &Call<'_>, name: &str) -> Result<Option<Val>, Error> {
    let mut names = FUNCTIONS.iter().filter_map(|function| function.name.strip_prefix("format."));
    names
        .find(|known| *known == name && name != "named")
        .map(|name| call.opaque_result(Opaque::Format(name)))
        .transpose()
}

fn own_format(call: &Call<'_>) -> Result<Val, Error> {
    call.opaque_result(Opaque::Format(call.function.name.trim_start_matches("format.")))
}

/// No value if the text is valid, and otherwise a list of what is wrong.
fn validate(call: &Call<'_>) -> Result<Val, Error> {
    let Some(Opaque::Format(format)) = call.opaque(0) else { return Err(call.wrong_type(0, "a format")) };
    if conforms(format, call.string(1)?) {
        return Val::optional(None);
    }
    Val::optional(Some(Val::list([call.text_result(format!("must be a valid {format}"))?], call.budget)?))
}

fn conforms(format: &str, text: &str) -> bool {
    if let Some(format) = format.strip_suffix("Prefix") {
        // More will follow, so it may end in a dash.
        let open = text.strip_suffix('-').filter(|start| !start.is_empty());
        return open.map_or_else(|| conforms(format, text), |start| conforms(format, &format!("{start}a")));
    }
    match format {
        "byte" => LENIENT_BASE64.decode(text).is_ok(),
        "date" => layout::parse("2006-01-02", text).is_some(),
        "datetime" => layout::parse(layout::RFC_3339, text).is_some(),
        "dns1035Label" => conforms("dns1123Label", text) && text.starts_with(|first: char| first.is_ascii_lowercase()),
        "dns1123Label" => text.len() <= MAX_LABEL_BYTES && is_dns_word(text),
        "dns1123Subdomain" => text.len() <= MAX_SUBDOMAIN_BYTES && text.split('.').all(is_dns_word),
        "labelValue" => text.is_empty() || is_label_word(text),
        "qualifiedName" => match text.split_once('/') {
            Some((prefix, name)) => conforms("dns1123Subdomain", prefix) && is_label_word(name),
            None => is_label_word(text),
        },
        "uri" => parse_url(text).is_some(),
        _ => is_uuid(text),
    }
}

/// Letters and digits, with any of `joiners` between them.
fn is_word(text: &str, joiners: &[char]) -> bool {
    let is_plain = |char: char| char.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || joiners.contains(&c))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, &['-']) && !text.contains(|char: char| char.is_ascii_uppercase())
}

fn is_label_word(text: &str) -> bool {
    text.len() <= MAX_LABEL_BYTES && is_word(text, &['-', '_', '.'])
}

fn is_uuid(text: &str) -> bool {
    let lengths = || text.split('-').map(str::len);
    text.chars().all(|char| char.is_ascii_hexdigit() || char == '-')
        && (lengths().eq([8, 4, 4, 4, 12]) || lengths().eq([32]))
}
