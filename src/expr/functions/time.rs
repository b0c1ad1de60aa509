use serde_json::Value;

use super::{Call, Function};
use crate::expr::duration::Duration;
use crate::expr::moment::Moment;
use crate::expr::{Error, layout};

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("time_add", 2, |call| written(call, moment(call, 0)?.plus(duration(call, 1)?))),
    Function::new("time_after", 2, |call| Ok((instant(call, 0)? > instant(call, 1)?).into())),
    Function::new("time_before", 2, |call| Ok((instant(call, 0)? < instant(call, 1)?).into())),
    Function::new("time_between", 3, between),
    Function::new("time_diff", 2, |call| Ok(moment(call, 1)?.since(moment(call, 0)?).to_string().into())),
    Function::new("time_now", 0, |call| Ok(now(call).to_string().into())),
    Function::new("time_now_utc", 0, |call| Ok(now(call).to_string().into())),
    Function::new("time_parse", 2, parse),
    Function::new("time_since", 3, since),
    Function::new("time_to_cron", 1, to_cron),
    Function::new("time_truncate", 2, |call| written(call, moment(call, 0)?.truncated(duration(call, 1)?))),
    Function::new("time_utc", 1, |call| written(call, moment(call, 0)?.in_utc())),
];

fn now(call: &Call<'_>) -> Moment {
    Moment::from_timestamp(call.scope.now())
}

fn moment(call: &Call<'_>, position: usize) -> Result<Moment, Error> {
    call.parsed(position, "an RFC 3339 time", |text| layout::parse(layout::RFC_3339, text))
}

fn moment_in_layout(call: &Call<'_>, position: usize, layout: &str) -> Result<Moment, Error> {
    call.budget.spend(4 * layout.len())?;
    call.parsed(position, "a time in the given layout", |text| layout::parse(layout, text))
}

fn instant(call: &Call<'_>, position: usize) -> Result<i128, Error> {
    moment(call, position).map(Moment::instant)
}

fn duration(call: &Call<'_>, position: usize) -> Result<Duration, Error> {
    call.parsed(position, "a duration", Duration::parse)
}

fn written(call: &Call<'_>, moment: Option<Moment>) -> Result<Value, Error> {
    moment.map(|moment| moment.to_string().into()).ok_or_else(|| call.out_of_range())
}

fn between(call: &Call<'_>) -> Result<Value, Error> {
    let (time, start, end) = (instant(call, 0)?, instant(call, 1)?, instant(call, 2)?);
    Ok((start < time && time < end).into())
}

fn parse(call: &Call<'_>) -> Result<Value, Error> {
    let layout = call.string(0)?;
    if layout.parse::<i64>().is_ok() {
        let seconds = call.parsed(1, "a number of seconds", |text| text.parse().ok())?;
        return written(call, Moment::from_unix_seconds(seconds));
    }
    Ok(moment_in_layout(call, 1, layout)?.to_string().into())
}

fn since(call: &Call<'_>) -> Result<Value, Error> {
    let read = |position| match call.string(0)? {
        "" => moment(call, position),
        layout => moment_in_layout(call, position, layout),
    };
    let start = read(1)?;
    let end = if call.string(2)?.is_empty() { now(call) } else { read(2)? };
    Ok(end.since(start).to_string().into())
}

fn to_cron(call: &Call<'_>) -> Result<Value, Error> {
    let time = moment(call, 0)?.local;
    let weekday = time.weekday().to_sunday_zero_offset();
    Ok(format!("{} {} {} {} {weekday}", time.minute(), time.hour(), time.day(), time.month()).into())
}
