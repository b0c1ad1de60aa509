//! Parses times by a Go layout, which is the moment `Mon Jan 2 15:04:05 MST 2006` written in the wanted format.

use jiff::civil::{Date, Time};

use super::moment::Moment;

pub(super) const RFC_3339: &str = "2006-01-02T15:04:05Z07:00";

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Where one starts another, the longer comes first.
const ELEMENTS: [&str; 33] = [
    "January",
    "Jan",
    "Monday",
    "Mon",
    "MST",
    "2006",
    "002",
    "01",
    "02",
    "03",
    "04",
    "05",
    "06",
    "15",
    "1",
    "2",
    "__2",
    "_2",
    "3",
    "4",
    "5",
    "PM",
    "pm",
    "-07:00:00",
    "-070000",
    "-07:00",
    "-0700",
    "-07",
    "Z07:00:00",
    "Z070000",
    "Z07:00",
    "Z0700",
    "Z07",
];

pub(super) fn parse(mut layout: &str, text: &str) -> Option<Moment> {
    let mut reader = Reader { rest: text, month: 1, day: 1, ..Reader::default() };
    while let Some(first) = layout.chars().next() {
        if let Some(element) = element_at(layout) {
            layout = layout.strip_prefix(element)?;
            reader.element(element)?;
            // A fraction may follow the seconds even if the layout shows none.
            if matches!(element, "05" | "5") && fraction_at(layout).is_none() {
                reader.fraction(None)?;
            }
        } else if let Some(fraction) = fraction_at(layout) {
            layout = layout.strip_prefix(fraction)?;
            reader.fraction(fraction.ends_with('0').then_some(fraction.len() - 1))?;
        } else if first == ' ' {
            layout = layout.trim_start_matches(' ');
            if !reader.rest.is_empty() {
                reader.rest = reader.rest.strip_prefix(' ')?.trim_start_matches(' ');
            }
        } else {
            layout = layout.strip_prefix(first)?;
            reader.rest = reader.rest.strip_prefix(first)?;
        }
    }
    reader.finish()
}

fn element_at(layout: &str) -> Option<&'static str> {
    ELEMENTS.into_iter().find(|element| {
        layout.strip_prefix(element).is_some_and(|after| match *element {
            // Not in a word such as `Month`.
            "Jan" | "Mon" => !after.starts_with(|char: char| char.is_ascii_lowercase()),
            // `_2006` is an underscore and a year.
            "_2" => !after.starts_with("006"),
            _ => true,
        })
    })
}

/// `.000` for exactly so many digits, or `.999` for any number of them.
fn fraction_at(layout: &str) -> Option<&str> {
    let after = layout.strip_prefix(['.', ','])?;
    let digits = leading_digits(after);
    let uniform = ['0', '9'].into_iter().any(|digit| digits.chars().all(|char| char == digit));
    layout.get(..=digits.len()).filter(|_| uniform && !digits.is_empty())
}

fn leading_digits(text: &str) -> &str {
    text.split(|char: char| !char.is_ascii_digit()).next().unwrap_or_default()
}

#[derive(Default)]
struct Reader<'t> {
    rest: &'t str,
    year: i32,
    month: i32,
    day: i32,
    day_of_year: Option<i32>,
    hour: i32,
    afternoon: Option<bool>,
    minute: i32,
    second: i32,
    nanosecond: i32,
    offset_seconds: i32,
}

impl<'t> Reader<'t> {
    fn element(&mut self, element: &str) -> Option<()> {
        let width = element.len();
        match element {
            "January" | "Jan" => self.month = self.name(&MONTHS, width == 3)?,
            "Monday" | "Mon" => drop(self.name(&WEEKDAYS, width == 3)?),
            "2006" => self.year = self.number(4, 4)?,
            "06" => self.year = self.number(2, 2).map(|year| year + if year >= 69 { 1900 } else { 2000 })?,
            "01" | "1" => self.month = self.number(width, 2)?,
            "02" | "2" => self.day = self.number(width, 2)?,
            "_2" => self.day = self.padded_number(2)?,
            "002" => self.day_of_year = Some(self.number(3, 3)?),
            "__2" => self.day_of_year = Some(self.padded_number(3)?),
            "15" => self.hour = self.number(1, 2)?,
            "03" | "3" => self.hour = self.number(width, 2).filter(|hour| *hour <= 12)?,
            "04" | "4" => self.minute = self.number(width, 2)?,
            "05" | "5" => self.second = self.number(width, 2)?,
            "PM" | "pm" => {
                self.afternoon = Some(match (element, self.take(2)?) {
                    ("PM", "PM") | ("pm", "pm") => true,
                    ("PM", "AM") | ("pm", "am") => false,
                    _ => return None,
                });
            }
            "MST" => self.zone_name()?,
            offset => self.offset(offset)?,
        }
        Some(())
    }

    fn take(&mut self, bytes: usize) -> Option<&'t str> {
        let (taken, rest) = self.rest.split_at_checked(bytes)?;
        self.rest = rest;
        Some(taken)
    }

    fn number(&mut self, min_digits: usize, max_digits: usize) -> Option<i32> {
        let digits = self.rest.bytes().take(max_digits).take_while(u8::is_ascii_digit).count();
        self.take(digits).filter(|_| digits >= min_digits)?.parse().ok()
    }

    fn padded_number(&mut self, width: usize) -> Option<i32> {
        for _ in 1..width {
            self.rest = self.rest.strip_prefix(' ').unwrap_or(self.rest);
        }
        self.number(1, width)
    }

    /// The position, from 1, of the name that comes next.
    fn name(&mut self, names: &[&str], abbreviated: bool) -> Option<i32> {
        names.iter().zip(1..).find_map(|(name, position)| {
            let name = if abbreviated { name.get(..3)? } else { name };
            self.rest.get(..name.len()).filter(|found| found.eq_ignore_ascii_case(name))?;
            self.take(name.len()).map(|_| position)
        })
    }

    fn fraction(&mut self, exact_digits: Option<usize>) -> Option<()> {
        let digits = self.rest.strip_prefix(['.', ',']).map_or("", leading_digits);
        if exact_digits.is_some_and(|exact| exact != digits.len()) {
            return None;
        }
        if !digits.is_empty() {
            self.take(1 + digits.len())?;
            self.nanosecond = format!("{digits:0<9.9}").parse().ok()?;
        }
        Some(())
    }

    /// An abbreviation does not determine an offset, so like Go we take it for UTC.
    fn zone_name(&mut self) -> Option<()> {
        let letters = self.rest.bytes().take_while(u8::is_ascii_uppercase).count();
        let name = self.take(letters)?;
        if matches!(name, "" | "GMT") && self.rest.starts_with(['+', '-']) {
            self.take(1)?;
            return self.number(1, 4).filter(|hours| *hours <= 23).map(drop);
        }
        (letters == 3 || (matches!(letters, 4 | 5) && name.ends_with('T')) || name == "WITA").then_some(())
    }

    fn offset(&mut self, element: &str) -> Option<()> {
        let sign = match self.take(1)? {
            "Z" if element.starts_with('Z') => return Some(()),
            "+" => 1,
            "-" => -1,
            _ => return None,
        };
        let mut seconds = self.number(2, 2).filter(|hours| *hours <= 24)? * 3600;
        for unit in [60, 1].into_iter().take(element.matches("00").count()) {
            if element.contains(':') {
                self.rest = self.rest.strip_prefix(':')?;
            }
            seconds += self.number(2, 2).filter(|amount| *amount <= 60)? * unit;
        }
        self.offset_seconds = sign * seconds;
        // `+24:60` would be written as `+25:00`, which cannot be read again.
        (seconds < 25 * 3600).then_some(())
    }

    fn finish(self) -> Option<Moment> {
        let small = |number: i32| i8::try_from(number).ok();
        let mut date = Date::new(self.year.try_into().ok()?, small(self.month)?, small(self.day)?).ok()?;
        if let Some(day) = self.day_of_year {
            date = date.with().day_of_year(day.try_into().ok()?).build().ok()?;
        }
        let hour = match (self.afternoon, self.hour) {
            (Some(true), hour @ ..12) => hour + 12,
            (Some(false), 12) => 0,
            (_, hour) => hour,
        };
        let time = Time::new(small(hour)?, small(self.minute)?, small(self.second)?, self.nanosecond).ok()?;
        self.rest.is_empty().then(|| Moment { local: date.to_datetime(time), offset_seconds: self.offset_seconds })
    }
}
