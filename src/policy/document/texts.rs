//! The strings of a document with their fields, for a problem that is found where fields are no longer known.

use serde_json::Value;

/// Calls `visit` with the field and the text of every string under `value`, whose own field is `field`.
pub fn visit_texts(value: &Value, field: &str, visit: &mut dyn FnMut(&str, &str)) {
    fn descend(value: &Value, field: &mut String, visit: &mut dyn FnMut(&str, &str)) {
        let end = field.len();
        match value {
            Value::String(text) => visit(field, text),
            Value::Array(list) => {
                for (index, item) in list.iter().enumerate() {
                    field.extend(["[", &index.to_string(), "]"]);
                    descend(item, field, visit);
                    field.truncate(end);
                }
            }
            Value::Object(map) => {
                for (key, child) in map {
                    field.extend([if end == 0 { "" } else { "." }, key]);
                    descend(child, field, visit);
                    field.truncate(end);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
    descend(value, &mut field.to_owned(), visit);
}

/// The first field in whose text an expression selects this key, or else `field` itself.
pub fn field_that_selects(value: &Value, field: &str, key: &str) -> String {
    let (selection, mut found) = (format!(".{key}"), None);
    visit_texts(value, field, &mut |field, text| {
        let mut after = text.split(&selection).skip(1);
        if found.is_none() && after.any(|rest| !rest.starts_with(char::is_alphanumeric)) {
            found = Some(field.to_owned());
        }
    });
    found.unwrap_or_else(|| field.to_owned())
}
