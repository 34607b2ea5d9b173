//! Converts EventBridge's schedule expressions to cron expressions of five fields.

use std::collections::BTreeSet;

const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The values of one field as EventBridge counts them, and their names if they have any.
struct Field {
    first: usize,
    last: usize,
    names: &'static [&'static str],
}

const MINUTE: Field = Field { first: 0, last: 59, names: &[] };
const HOUR: Field = Field { first: 0, last: 23, names: &[] };
const DAY: Field = Field { first: 1, last: 31, names: &[] };
const MONTH: Field = Field { first: 1, last: 12, names: &MONTHS };
/// EventBridge counts Sunday as 1 and cron as 0, so these days are written by name.
const WEEKDAY: Field = Field { first: 1, last: 7, names: &DAYS };

/// Returns `None` if no cron expression names the same times, or for a rate the same intervals.
pub fn convert(expression: &str) -> Option<String> {
    let expression = expression.trim().to_ascii_lowercase();
    let (form, inner) = expression.strip_suffix(')')?.split_once('(')?;
    match (form, &inner.split_whitespace().collect::<Vec<_>>()[..]) {
        ("cron", &[minute, hour, day, month, weekday, "*"]) if day == "?" || weekday == "?" => {
            let (minute, hour, month) = (MINUTE.convert(minute)?, HOUR.convert(hour)?, MONTH.convert(month)?);
            Some([minute, hour, day_of_month(day)?, month, day_of_week(weekday)?].join(" "))
        }
        ("rate", [count, unit]) => {
            let minutes = [("minute", 1), ("hour", 60), ("day", 24 * 60)];
            let (_, minutes) = minutes.into_iter().find(|(name, _)| *name == unit.trim_end_matches('s'))?;
            every(count.parse::<usize>().ok()?.checked_mul(minutes)?)
        }
        _ => None,
    }
}

fn every(minutes: usize) -> Option<String> {
    let is_part_of = |whole: usize| (1..=whole).contains(&minutes) && whole.is_multiple_of(minutes);
    if is_part_of(60) {
        Some(format!("{} * * * *", MINUTE.convert(&format!("*/{minutes}"))?))
    } else if is_part_of(24 * 60) && minutes.is_multiple_of(60) {
        Some(format!("0 {} * * *", HOUR.convert(&format!("*/{}", minutes / 60))?))
    } else {
        (minutes == 7 * 24 * 60).then(|| "0 0 * * mon".to_owned())
    }
}

fn day_of_month(text: &str) -> Option<String> {
    match text.strip_suffix('w') {
        _ if text == "l" => Some("L".to_owned()),
        Some(day) => Some(format!("{}W", DAY.value(day)?)),
        None => DAY.convert(text),
    }
}

fn day_of_week(text: &str) -> Option<String> {
    match (text.strip_suffix('l'), text.split_once('#')) {
        (Some(""), _) => Some("sat".to_owned()),
        (Some(day), _) => Some(format!("{}L", WEEKDAY.value(day)? - 1)),
        (_, Some((day, week @ ("1" | "2" | "3" | "4" | "5")))) => Some(format!("{}#{week}", WEEKDAY.value(day)? - 1)),
        _ => WEEKDAY.convert(text),
    }
}

impl Field {
    fn value(&self, text: &str) -> Option<usize> {
        let by_name = self.names.iter().position(|name| *name == text).map(|at| at + self.first);
        by_name.or(text.parse().ok()).filter(|value| (self.first..=self.last).contains(value))
    }

    /// Lists the values of the field and writes them anew, because cron has no ranges that wrap, and no `0/15`.
    fn convert(&self, text: &str) -> Option<String> {
        let mut values = BTreeSet::new();
        for item in text.split(',') {
            let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let (from, to) = match range.split_once('-') {
                _ if matches!(range, "*" | "?") => (self.first, self.last),
                Some((from, to)) => (self.value(from)?, self.value(to)?),
                None => (self.value(range)?, if step.is_some() { self.last } else { self.value(range)? }),
            };
            let step = step.unwrap_or("1").parse::<usize>().ok().filter(|step| *step > 0)?;
            if from <= to {
                values.extend((from..=to).step_by(step));
            } else {
                values.extend((from..=self.last).chain(self.first..=to).step_by(step));
            }
        }
        Some(self.write(&Vec::from_iter(values)))
    }

    fn write(&self, values: &[usize]) -> String {
        let has_step = |step: usize| (self.first..=self.last).step_by(step).eq(values.iter().copied());
        match values {
            _ if has_step(1) => return "*".to_owned(),
            [a, b, ..] if self.names.is_empty() && has_step(b - a) => return format!("*/{}", b - a),
            _ => {}
        }
        let name = |value: usize| self.names.get(value - self.first).map_or(value.to_string(), |it| (*it).to_owned());
        let ranges = values.chunk_by(|a, b| a + 1 == *b).map(|range| match range {
            [first, .., last] => format!("{}-{}", name(*first), name(*last)),
            _ => name(range[0]),
        });
        Vec::from_iter(ranges).join(",")
    }
}
