//! Results on stdout; notes, warnings and errors on stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use anstream::{AutoStream, ColorChoice, stream::RawStream};
use anstyle::AnsiColor;
use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::{Value, json};

use super::yaml;

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    /// Ends in a line break.
    pub fn text(self, value: &Value) -> String {
        let as_yaml = if self == Self::Yaml { faithful_yaml(value) } else { None };
        as_yaml.unwrap_or_else(|| format!("{value:#}\n"))
    }

    pub fn print(self, value: &Value) -> Result<()> {
        print(&self.text(value))
    }

    /// YAML documents, or one JSON `List`.
    pub fn print_objects(self, objects: &[Value]) -> Result<()> {
        match self {
            Self::Json => self.print(&json!({"apiVersion": "v1", "kind": "List", "items": objects})),
            Self::Yaml => print(&objects.iter().map(|object| self.text(object)).collect::<Vec<_>>().join("---\n")),
        }
    }
}

/// The writer follows YAML 1.2 and kubectl reads 1.1, so what it writes is checked.
fn faithful_yaml(value: &Value) -> Option<String> {
    [false, true].into_iter().find_map(|quote| {
        let options = serde_saphyr::ser_options! {
            quote_all: quote,
            prefer_block_scalars: !quote,
            folded_wrap_chars: 1 << 30,
        };
        let text = serde_saphyr::to_string_with_options(value, options).ok()?;
        let reads_back = yaml::parse(&text, 1).ok()?.pop()?.0 == *value;
        reads_back.then(|| if text.ends_with('\n') { text } else { text + "\n" })
    })
}

/// A reader that has gone, such as `head`, is no error.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write the output"),
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Colour {
    Red,
    Green,
    Yellow,
    Cyan,
}

impl Colour {
    /// For text that goes to stdout.
    pub fn paint(self, text: impl Display) -> String {
        self.paint_for(&io::stdout(), text)
    }

    fn paint_for(self, stream: &impl RawStream, text: impl Display) -> String {
        // `CLICOLOR_FORCE` would have anstream colour a pipe too.
        if !stream.is_terminal() || AutoStream::choice(stream) == ColorChoice::Never {
            return text.to_string();
        }
        let colour = match self {
            Self::Red => AnsiColor::Red,
            Self::Green => AnsiColor::Green,
            Self::Yellow => AnsiColor::Yellow,
            Self::Cyan => AnsiColor::Cyan,
        };
        let style = colour.on_default();
        format!("{style}{text}{style:#}")
    }
}

fn say(colour: Colour, label: &str, message: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "{} {message}", colour.paint_for(&io::stderr(), label));
}

pub fn note(message: impl Display) {
    say(Colour::Cyan, "note:", message);
}

pub fn warning(message: impl Display) {
    say(Colour::Yellow, "warning:", message);
}

pub fn error(message: impl Display) {
    say(Colour::Red, "error:", message);
}

/// Reports a command's error, which makes the exit code 1.
pub fn finish(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|cause| {
        error(format_args!("{cause:#}"));
        ExitCode::FAILURE
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_reads_back_the_same() {
        let texts = ["yes", "n", "Off", "0755", "089", "1_000", "1e3", "0b1", "~", "", " a", "a\n b\n", "a: b", ".inf"];
        for text in texts {
            let value = json!({"value": text, "keys": {text: 1}});
            let written = Format::Yaml.text(&value);
            assert_eq!(yaml::parse(&written, 1).unwrap()[0].0, value, "{written}");
        }
        assert_eq!(Format::Yaml.text(&json!({"a": {"b": "c"}})), "a:\n  b: c\n");
    }
}
