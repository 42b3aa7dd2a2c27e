//! Numbers as Grid Engine reads them: `010` is 8, `1K` is 1024, `0:0:2` is 2 and `TRUE` is 1.

pub fn amount(typed: &str) -> Option<f64> {
    let amount = match typed.to_ascii_lowercase().as_str() {
        "true" => Some(1.0),
        "false" => Some(0.0),
        _ if typed.contains(':') => seconds(typed),
        _ => number(typed).or_else(|| multiplied(typed)),
    };
    amount.filter(|amount| amount.is_finite() && *amount >= 0.0)
}

fn number(typed: &str) -> Option<f64> {
    let digits = typed.strip_prefix('+').unwrap_or(typed);
    let whole = match digits.strip_prefix('0') {
        Some(rest) if rest.starts_with(['x', 'X']) => u64::from_str_radix(&rest[1..], 16).ok(),
        Some(rest) => u64::from_str_radix(rest, 8).ok(),
        None => None,
    };
    whole.map(|whole| whole as f64).or_else(|| typed.parse().ok())
}

fn multiplied(typed: &str) -> Option<f64> {
    let (digits, suffix) = typed.split_at_checked(typed.len().checked_sub(1)?)?;
    let power = "kmgt".find(&suffix.to_ascii_lowercase())? as i32 + 1;
    let base: f64 = if "kmgt".contains(suffix) { 1000.0 } else { 1024.0 };
    Some(number(digits)? * base.powi(power))
}

fn seconds(typed: &str) -> Option<f64> {
    let parts: Vec<_> = typed.splitn(3, ':').collect();
    let value = |part: &str| if part.is_empty() { Some(0.0) } else { part.parse::<f64>().ok() };
    let [hours, minutes, seconds] = parts[..] else { return None };
    Some(value(hours)? * 3600.0 + value(minutes)? * 60.0 + value(seconds)?)
}
