//! The status for people.

use super::{HoldStatus, Status};
use crate::commands::columns::table;
use crate::sys::{self, process::Liveness};
use crate::text::{age, gpus, printable};

pub fn render(status: &Status) -> String {
    let simulated = if status.simulated { " (simulated)" } else { "" };
    let mut text = format!("{}: {}{simulated}\n", printable(&status.node), gpus(status.devices.len()));
    let mut rows = Vec::new();
    for device in &status.devices {
        let mut cells = vec![device.index.to_string(), device.model.clone(), device.state.to_owned()];
        for hold in &device.holds {
            rows.push([std::mem::replace(&mut cells, vec![String::new(); 3]), hold_cells(hold)].concat());
        }
        rows.extend(device.holds.is_empty().then_some(cells));
    }
    for hold in &status.other_holds {
        rows.push(
            [vec!["?".into(), format!("not visible ({})", hold.node), "held".into()], hold_cells(hold)]
                .concat(),
        );
    }
    text += &with_heading(&["GPU", "MODEL", "STATE", "HOLD", "USER", "SHARE", "AGE", "HOLDER"], rows);
    for device in &status.devices {
        text.extend(
            device.reason.iter().map(|reason| format!("GPU {}: {}\n", device.index, printable(reason))),
        );
    }
    let waiters = status.waiting.iter().enumerate().map(|(place, waiter)| {
        let stopped = if waiter.stopped { ", stopped" } else { "" };
        let who = format!("{} (pid {}){stopped}{}", waiter.name, waiter.pid, inside(&waiter.inside));
        vec![
            (place + 1).to_string(),
            waiter.user.clone(),
            waiter.gpus.to_string(),
            waiter.share.to_string(),
            since(waiter.since),
            who,
        ]
    });
    if !status.waiting.is_empty() {
        text += "\n";
    }
    text + &with_heading(&["QUEUE", "USER", "GPUS", "SHARE", "WAITED", "WAITER"], waiters.collect())
}

fn with_heading(heading: &[&str], mut rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, heading.iter().map(ToString::to_string).collect());
    // Columns line up only over rows that all have them.
    rows.iter_mut().for_each(|row| row.resize(heading.len(), String::new()));
    table(rows)
}

fn hold_cells(hold: &HoldStatus) -> Vec<String> {
    let pid = hold.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    let holder = match hold.kind {
        "job" => format!("job {} {}", hold.job_text(), hold.name),
        "shell" => format!("shell {}{pid}", hold.name),
        _ => format!("{}{pid}", hold.name),
    };
    let unseen =
        if hold.liveness == Liveness::Unknown && hold.job.is_none() { ", cannot be seen" } else { "" };
    let holder = format!("{holder}{unseen}{}", inside(&hold.inside));
    vec![hold.id.clone(), hold.user.clone(), hold.share.to_string(), since(hold.since), holder]
}

fn inside(hold: &Option<String>) -> String {
    hold.as_ref().map(|id| format!(", inside {id}")).unwrap_or_default()
}

fn since(time: u64) -> String {
    age(sys::unix_time().saturating_sub(time))
}
