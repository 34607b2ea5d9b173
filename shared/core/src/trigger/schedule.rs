//! Schedules, written as cron expressions in a time zone.

use croner::Cron;
use croner::errors::CronError;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZoneDatabase;
use serde::{Deserialize, Serialize};

use crate::text::{counted, one_line};
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub cron: String,
    /// The IANA name of the time zone.
    pub zone: String,
}

/// No schedule that people write is longer, and the limit keeps a refusal quick.
const CRON_BYTES: usize = 500;
const FIELDS: &str =
    "write five fields, for minute, hour, day of month, month and day of week, as in \"0 3 * * mon-fri\"";

impl Schedule {
    /// Checks a cron text. The error completes "the schedule ...", and gives advice.
    pub fn check_cron(cron: &str) -> Result<(), (String, &'static str)> {
        if cron.len() > CRON_BYTES {
            return Err((format!("is longer than the limit of {CRON_BYTES} bytes"), "use ranges and steps"));
        }
        match cron.split_whitespace().count() {
            _ if !cron.is_ascii() => return Err(("has a character that cron does not use".into(), FIELDS)),
            5 => {}
            6 | 7 => return Err(("has a field for seconds or years".into(), FIELDS)),
            count => return Err((format!("has {}", counted(count, "field")), FIELDS)),
        }
        parse(cron).map_err(|error| (format!("is not valid ({})", one_line(&error.to_string())), FIELDS))?;
        let first = Schedule { cron: cron.to_owned(), zone: "UTC".into() }.next_after(Timestamp(0));
        first.map(drop).ok_or(("names no day that exists".into(), "correct the day of the month, or the month"))
    }

    /// Returns the first time that the schedule names after `time`.
    ///
    /// When the clocks change, a time of day that is skipped comes at the end of the gap, and one that is repeated comes
    /// once. A schedule with `*` or a step in its minute or hour follows the clock instead.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        // The bundled tables give every machine the same answer.
        let zone = TimeZoneDatabase::bundled().get(&self.zone).ok()?;
        let from = jiff::Timestamp::from_second(time.0.div_euclid(1000)).ok()?.to_zoned_datetime(zone);
        Some(Timestamp(parse(&self.cron).ok()?.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond()))
    }
}

fn parse(cron: &str) -> Result<Cron, CronError> {
    // EventBridge writes a step from a start as `0/15`, which `sloppy_ranges` accepts.
    CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build().parse(cron)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the next four times after `from`, in UTC and without the year.
    fn times(cron: &str, zone: &str, from: &str) -> Vec<String> {
        let schedule = Schedule { cron: cron.into(), zone: zone.into() };
        let from = Timestamp(from.parse::<jiff::Timestamp>().unwrap().as_millisecond());
        let times = std::iter::successors(Some(from), |&time| schedule.next_after(time)).skip(1).take(4);
        times.map(|time| jiff::Timestamp::from_millisecond(time.0).unwrap().to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn a_time_of_day_comes_once_on_the_days_when_the_clocks_change() {
        let berlin = |cron, from| times(cron, "Europe/Berlin", from).join(" ");
        assert_eq!(berlin("30 2 * * *", "2027-03-27T00:00Z"), "03-27T01:30 03-28T01:00 03-29T00:30 03-30T00:30");
        assert_eq!(berlin("30 2 * * *", "2027-10-30T00:00Z"), "10-30T00:30 10-31T00:30 11-01T01:30 11-02T01:30");
        assert_eq!(berlin("30 2,14 * * *", "2027-10-31T00:00Z"), "10-31T00:30 10-31T13:30 11-01T01:30 11-01T13:30");
        // A sweep during the repeated hour must not find the time a second time.
        assert_eq!(berlin("30 2 * * *", "2027-10-31T01:10Z"), "11-01T01:30 11-02T01:30 11-03T01:30 11-04T01:30");
    }

    #[test]
    fn an_hourly_schedule_stays_hourly_when_the_clocks_change() {
        let berlin = |from| times("30 * * * *", "Europe/Berlin", from).join(" ");
        assert_eq!(berlin("2027-03-27T23:00Z"), "03-27T23:30 03-28T00:30 03-28T01:30 03-28T02:30");
        assert_eq!(berlin("2027-10-30T23:00Z"), "10-30T23:30 10-31T00:30 10-31T01:30 10-31T02:30");
    }

    #[test]
    fn days_are_named_as_in_cron_and_the_next_time_is_always_later() {
        let utc = |cron, from| times(cron, "UTC", from).join(" ");
        assert_eq!(utc("0 3 * * mon-fri", "2027-01-01T03:00:00.5Z"), "01-04T03:00 01-05T03:00 01-06T03:00 01-07T03:00");
        assert_eq!(utc("0 0 13 * 7", "2027-01-01T00:00Z"), "01-03T00:00 01-10T00:00 01-13T00:00 01-17T00:00");
        assert_eq!(utc("5/20 0 * * *", "2027-01-01T00:00Z"), "01-01T00:05 01-01T00:25 01-01T00:45 01-02T00:05");
    }

    #[test]
    fn a_text_that_is_no_schedule_is_refused() {
        assert_eq!(Schedule::check_cron("0 0 29 2 *"), Ok(()));
        for (cron, why) in [
            ("0 0 3 * * *", "seconds or years"),
            ("0 0 3 * * * 2030", "seconds or years"),
            ("@daily", "has 1 field"),
            ("61 * * * *", "is not valid"),
            ("*/0 * * * *", "is not valid"),
            ("0 0 * * someday", "is not valid"),
            ("0 0 * * ß", "a character"),
            ("0 0 30 2 *", "no day that exists"),
        ] {
            let (cause, _) = Schedule::check_cron(cron).unwrap_err();
            assert!(cause.contains(why), "{cron}: {cause}");
        }
    }
}
