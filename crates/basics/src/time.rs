//! The time of day.

use jiff::{Timestamp, tz::TimeZone};
use mcp_ferrule::{excerpt, nearest, prelude::*};

/// Get the date, time (ISO 8601 with UTC offset) and weekday. Use it when you need "now".
#[tool(read_only, closed_world)]
pub fn get_current_time(
    /// An IANA name such as `Asia/Shanghai` or `UTC`. Default: the local zone
    timezone: Option<String>,
) -> ToolResult<String> {
    let zone = match timezone.as_deref().map(str::trim).filter(|name| !name.is_empty()) {
        None => TimeZone::try_system().unwrap_or(TimeZone::UTC),
        Some(name) => TimeZone::get(name).map_err(|_| unknown_zone(name))?,
    };
    let now = Timestamp::now().to_zoned_datetime(zone);
    Ok(now.strftime("%Y-%m-%dT%H:%M:%S%:z (%A, %:Q)").to_string())
}

fn unknown_zone(name: &str) -> String {
    let zones: Vec<_> = jiff::tz::db().available().map(|zone| zone.to_string()).collect();
    let city = |zone: &str| zone.rsplit('/').next().unwrap_or(zone).replace(' ', "_");
    let cities: Vec<_> = zones.iter().map(|zone| city(zone)).collect();
    let close = nearest(&city(name), cities.iter().map(String::as_str));
    let close: Vec<_> =
        close.iter().filter_map(|wanted| zones.iter().find(|zone| city(zone) == *wanted)).cloned().collect();
    let examples = if close.is_empty() { "Europe/Paris or UTC".to_owned() } else { close.join(" or ") };
    format!("Unknown `timezone` {:?}. Give an IANA name, such as {examples}.", excerpt(name))
}
