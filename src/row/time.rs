//! Dates and timestamps as text. PostgreSQL's years reach 5,874,897, which is beyond the date libraries.

use chrono::{Datelike, NaiveDate};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The Gregorian calendar repeats after 400 years.
const DAYS_PER_CYCLE: i64 = 146_097;
const EPOCH_DAYS_FROM_CE: i32 = 730_120;

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    match days {
        i32::MAX => out.extend(b"infinity"),
        i32::MIN => out.extend(b"-infinity"),
        _ => {
            let era = write_day(days.into(), out);
            out.extend(era.as_bytes());
        }
    }
}

/// Writes Pinot's form, which trims the fraction but keeps one digit of it.
pub(super) fn write_timestamp(micros: i64, zone: &str, out: &mut Vec<u8>) {
    match micros {
        i64::MAX => return out.extend(b"infinity"),
        i64::MIN => return out.extend(b"-infinity"),
        _ => {}
    }
    let era = write_day(micros.div_euclid(MICROS_PER_DAY), out);
    let of_day = micros.rem_euclid(MICROS_PER_DAY);
    let (seconds, fraction) = ((of_day / 1_000_000) as u32, (of_day % 1_000_000) as u32);
    let mut text = *b" 00:00:00.000000";
    for (at, value) in [(1, seconds / 3600), (4, seconds / 60 % 60), (7, seconds % 60)] {
        text[at..at + 2].copy_from_slice(&two_digits(value));
    }
    for (at, value) in [(10, fraction / 10_000), (12, fraction / 100 % 100), (14, fraction % 100)] {
        text[at..at + 2].copy_from_slice(&two_digits(value));
    }
    let trailing_zeros = text[11..].iter().rev().take_while(|digit| **digit == b'0').count();
    // Copies of a fixed length need no call.
    out.extend_from_slice(&text);
    out.truncate(out.len() - trailing_zeros);
    zone.bytes().chain(era.bytes()).for_each(|byte| out.push(byte));
}

/// Returns the era, which goes after any time and zone.
fn write_day(days: i64, out: &mut Vec<u8>) -> &'static str {
    let in_cycle = days.rem_euclid(DAYS_PER_CYCLE) as i32;
    let date = NaiveDate::from_num_days_from_ce_opt(EPOCH_DAYS_FROM_CE + in_cycle).expect("a day of 2000 to 2399");
    let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    if year >= 10_000 {
        out.extend_from_slice(itoa::Buffer::new().format(year / 10_000).as_bytes());
    }
    let (century, year) = (two_digits((year / 100 % 100) as u32), two_digits((year % 100) as u32));
    let (month, day) = (two_digits(date.month()), two_digits(date.day()));
    out.extend_from_slice(&[century[0], century[1], year[0], year[1], b'-', month[0], month[1], b'-', day[0], day[1]]);
    era
}

#[inline]
pub(crate) fn two_digits(value: u32) -> [u8; 2] {
    [b'0' + (value / 10) as u8, b'0' + (value % 10) as u8]
}
