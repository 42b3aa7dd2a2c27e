//! The status for people: devices, notes on them, users and the queue.

use super::occupants::HoldActivity;
use super::sections::{self, Rank, RankedRow, Section};
use super::{DeviceStatus, HoldStatus, Status, StrayStatus, WaiterStatus};
use crate::commands::columns::Importance::{Essential, Extra, Useful};
use crate::commands::columns::{Colour, Column, Page, TableCell};
use crate::model::share::Share;
use crate::sys::{self, process::Liveness};
use crate::text::{age, gpus, join};
use indexmap::IndexMap;
use std::collections::HashSet;

/// The first `ABOUT_THE_DEVICE` are filled in once for each device, and the others for each holder.
const DEVICE_COLUMNS: [Column; 14] = [
    ("GPU", Essential),
    ("MODEL", Extra(4)),
    ("PCI", Extra(3)),
    ("STATE", Essential),
    ("UTIL", Useful),
    ("MEMORY", Useful),
    ("HOLD", Extra(2)),
    ("INSIDE", Extra(5)),
    ("USER", Essential),
    ("SHARE", Useful),
    ("AGE", Useful),
    ("LEFT", Extra(1)),
    ("USES", Essential),
    ("HOLDER", Essential),
];
const ABOUT_THE_DEVICE: usize = 6;
const USER_COLUMNS: [Column; 5] =
    [("USER", Essential), ("GPUS", Essential), ("IDLE", Useful), ("MEMORY", Useful), ("WAITING", Essential)];
const QUEUE_COLUMNS: [Column; 8] = [
    ("QUEUE", Essential),
    ("USER", Essential),
    ("GPUS", Essential),
    ("SHARE", Useful),
    ("WAITED", Useful),
    ("LIMIT", Extra(1)),
    ("INSIDE", Extra(2)),
    ("WAITER", Essential),
];

pub fn render(status: &Status, page: Page) -> Vec<String> {
    sections::fit(&title(status), &[devices(status), notes(status), users(status), queue(status)], page)
}

fn title(status: &Status) -> TableCell {
    let simulated = if status.simulated { " (simulated)" } else { "" };
    let count = status.devices.len();
    let model = match common_model(status) {
        // A replayed node has real models.
        Some(model) if !model.starts_with("Simulated") => format!(", {model}"),
        _ => String::new(),
    };
    TableCell::new(format!("{}: {}{model}{simulated}", status.node, gpus(count)), Colour::Bold)
}

fn common_model(status: &Status) -> Option<&str> {
    let first = &status.devices.first()?.model;
    status.devices.iter().all(|device| device.model == *first).then_some(first)
}

fn devices(status: &Status) -> Section {
    let rank = |hold: &HoldStatus| if hold.activity.is_idle() { Rank::IdleHold } else { Rank::Hold };
    let is_mixed = common_model(status).is_none();
    let mut rows = Vec::new();
    for device in &status.devices {
        let holds = device.holds.iter().map(|hold| (rank(hold), hold_cells(hold)));
        let mut holders = holds.chain(device.strays.iter().map(|stray| (Rank::Summary, stray_cells(stray))));
        let (rank, first) = match holders.next() {
            Some((_, cells)) => (Rank::Device, cells),
            None => (Rank::UnusedDevice, unheld_cells(device)),
        };
        rows.push(RankedRow { rank, cells: [device_cells(device, is_mixed), first].concat() });
        let below = |(rank, cells)| RankedRow { rank, cells: [blank(ABOUT_THE_DEVICE), cells].concat() };
        rows.extend(holders.map(below));
    }
    for hold in &status.other_holds {
        let device = ["?", &format!("not visible ({})", hold.node), "", "held", "", ""].map(TableCell::plain);
        rows.push(RankedRow { rank: Rank::Hold, cells: [device.to_vec(), hold_cells(hold)].concat() });
    }
    Section { columns: &DEVICE_COLUMNS, rows, noun: "GPU row" }
}

/// Unless the node is mixed, the model is in the title.
fn device_cells(device: &DeviceStatus, is_mixed: bool) -> Vec<TableCell> {
    let state = match device.state {
        "free" if device.kept_for.is_some() => TableCell::new("kept", Colour::Cyan),
        "free" => TableCell::new("free", Colour::Green),
        "busy" | "unhealthy" => TableCell::new(device.state, Colour::Red),
        "drained" | "excluded" => TableCell::new(device.state, Colour::Yellow),
        state => TableCell::plain(state),
    };
    let memory = match (device.memory_used_mib, device.memory_mib) {
        (Some(used), Some(total)) => format!("{}/{}G", gibibytes(used), gibibytes(total)),
        (_, total) => or_blank(total, size),
    };
    vec![
        TableCell::plain(device.index),
        TableCell::plain(if is_mixed { &device.model } else { "" }),
        TableCell::plain(device.pci.as_deref().unwrap_or_default()),
        state,
        TableCell::plain(or_blank(device.utilisation, percent)),
        TableCell::plain(memory),
    ]
}

fn hold_cells(hold: &HoldStatus) -> Vec<TableCell> {
    let name = full_name(&hold.name, hold.program.as_deref());
    let holder = match (hold.kind, hold.pid) {
        ("job", _) => format!("job {} {name}", hold.job_id.as_deref().unwrap_or_default()),
        ("shell", Some(pid)) => format!("shell {name} (pid {pid})"),
        (_, Some(pid)) => format!("{name} (pid {pid})"),
        _ if hold.is_inherited => format!("a child of {name}"),
        ("shell", None) => format!("shell {name}"),
        _ => name,
    };
    let is_unseen = hold.liveness == Liveness::Unknown && hold.job.is_none();
    let left = hold.until.map(|until| age(until.saturating_sub(sys::unix_time())));
    vec![
        TableCell::plain(&hold.id),
        TableCell::plain(hold.inside.as_deref().unwrap_or_default()),
        TableCell::plain(&hold.user),
        TableCell::plain(share(hold.share)),
        TableCell::plain(since(hold.since)),
        TableCell::plain(left.unwrap_or_default()),
        activity(&hold.activity),
        TableCell::plain(holder + if is_unseen { ", cannot be seen" } else { "" }),
    ]
}

fn activity(activity: &HoldActivity) -> TableCell {
    let colour = if activity.is_idle() { Colour::Yellow } else { Colour::Plain };
    match activity.processes {
        Some(0) => TableCell::new("no process", colour),
        _ => TableCell::new(figures(activity.utilisation, activity.memory_used_mib), colour),
    }
}

fn stray_cells(stray: &StrayStatus) -> Vec<TableCell> {
    let user = stray.user.as_deref().unwrap_or("?");
    let uses = figures(stray.utilisation, stray.memory_used_mib);
    let process = format!("{} (pid {})", stray.name, stray.pid);
    ["", "", user, "none", "", "", &uses, &process].map(|text| TableCell::new(text, Colour::Red)).to_vec()
}

fn unheld_cells(device: &DeviceStatus) -> Vec<TableCell> {
    let last = match (device.unseen_memory_mib, &device.kept_for) {
        (Some(mib), _) => TableCell::new(format!("{mib} MiB, cannot be seen"), Colour::Red),
        (None, Some(waiter)) => TableCell::new(format!("for {}", waiter.user), Colour::Cyan),
        (None, None) => TableCell::default(),
    };
    [blank(DEVICE_COLUMNS.len() - ABOUT_THE_DEVICE - 1), vec![last]].concat()
}

/// Each note is given once, with all the devices that it is true of.
fn notes(status: &Status) -> Section {
    let mut notes: IndexMap<(Colour, String), Vec<u32>> = IndexMap::new();
    for device in &status.devices {
        let mut add = |colour, note| notes.entry((colour, note)).or_default().push(device.index);
        for StrayStatus { user, name, pid, should_be_on, .. } in &device.strays {
            let process = format!("{}'s {name} (pid {pid})", user.as_deref().unwrap_or("somebody"));
            match &should_be_on[..] {
                [] if device.state == "busy" => {}
                [] => add(Colour::Red, format!("{process} has no hold")),
                own => add(Colour::Red, format!("{process} should be on {}", named(own))),
            }
        }
        match (device.state, &device.reason) {
            ("busy", _) => add(Colour::Plain, "used outside gpulock".into()),
            (_, Some(reason)) => add(Colour::Plain, reason.clone()),
            _ => {}
        }
        if let Some(WaiterStatus { user, name, pid, gpus: count, .. }) = &device.kept_for {
            add(Colour::Cyan, format!("kept for {user}'s {name} (pid {pid}), which needs {}", gpus(*count)));
        }
    }
    notes.sort_by_cached_key(|(colour, _), _| *colour == Colour::Plain);
    let failure = status.error.iter().map(|error| TableCell::new(error, Colour::Red));
    let notes =
        notes.iter().map(|((colour, note), on)| TableCell::new(format!("{}: {note}", named(on)), *colour));
    let row = |(at, note)| RankedRow {
        rank: if at == 0 { Rank::Urgent } else { Rank::Summary },
        cells: vec![note],
    };
    Section { columns: &[], rows: failure.chain(notes).enumerate().map(row).collect(), noun: "note" }
}

fn users(status: &Status) -> Section {
    let entries = status.devices.iter().map(|it| it.holds.len() + it.strays.len()).sum::<usize>();
    let amount =
        |gpus: f64| if gpus > 0.0 { ((gpus * 100.0).round() / 100.0).to_string() } else { "0".into() };
    let rows = status.users.iter().map(|user| RankedRow {
        rank: Rank::Summary,
        cells: vec![
            TableCell::plain(&user.user),
            TableCell::plain(amount(user.gpus)),
            TableCell::new(or_blank(Some(user.idle_gpus).filter(|&idle| idle > 0.0), amount), Colour::Yellow),
            TableCell::plain(or_blank(user.memory_used_mib, size)),
            TableCell::plain(user.waiting),
        ],
    });
    // One row needs no total.
    let rows = if entries + status.waiting.len() > 1 { rows.collect() } else { Vec::new() };
    Section { columns: &USER_COLUMNS, rows, noun: "user" }
}

/// The head of the queue and the viewer's next request are kept longest, then each other user's next.
fn queue(status: &Status) -> Section {
    let mut seen = HashSet::new();
    let row = |(waiter, place): (&WaiterStatus, usize)| {
        let rank = match seen.insert(waiter.uid) {
            true if place == 1 || waiter.uid == sys::uid() => Rank::Urgent,
            true => Rank::Summary,
            false => Rank::LaterWaiter,
        };
        let why = match (waiter.stopped, waiter.limited) {
            (true, _) => ", stopped",
            (_, true) => ", at limit",
            _ => "",
        };
        let name = full_name(&waiter.name, Some(&waiter.program));
        let cells = [
            place.to_string(),
            waiter.user.clone(),
            waiter.gpus.to_string(),
            waiter.memory_mib.map_or_else(|| share(waiter.share), size),
            since(waiter.since),
            or_blank(waiter.max_time, age),
            waiter.inside.clone().unwrap_or_default(),
            format!("{name} (pid {}){why}", waiter.pid),
        ];
        RankedRow { rank, cells: cells.map(TableCell::plain).to_vec() }
    };
    let rows = status.waiting.iter().zip(1..).map(row).collect();
    Section { columns: &QUEUE_COLUMNS, rows, noun: "waiter" }
}

/// "sweep-3: python" for a request with a name, and else "python".
fn full_name(name: &str, program: Option<&str>) -> String {
    program.filter(|it| *it != name).map_or_else(|| name.to_owned(), |program| format!("{name}: {program}"))
}

/// "GPU 1", "GPUs 0-3,6". MIG instances share an index.
fn named(indices: &[u32]) -> String {
    let mut indices = indices.to_vec();
    indices.dedup();
    let runs = indices.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        _ => join(run, ","),
    });
    format!("GPU{} {}", if indices.len() == 1 { "" } else { "s" }, join(runs, ","))
}

fn figures(utilisation: Option<f64>, memory_mib: Option<u64>) -> String {
    join(utilisation.map(percent).into_iter().chain(memory_mib.map(size)), " ")
}

/// A share that `--memory` came to is seldom a short fraction.
fn share(share: Share) -> String {
    Some(share.to_string()).filter(|it| it.len() <= 6).unwrap_or_else(|| format!("{:.3}", share.as_f64()))
}

fn percent(ratio: f64) -> String {
    format!("{:.0}%", ratio * 100.0)
}

fn size(mib: u64) -> String {
    gibibytes(mib) + "G"
}

fn gibibytes(mib: u64) -> String {
    let decimals = usize::from((52..10_189).contains(&mib));
    format!("{:.decimals$}", mib as f64 / 1024.0)
}

fn since(time: u64) -> String {
    age(sys::unix_time().saturating_sub(time))
}

fn or_blank<T>(value: Option<T>, text: impl FnOnce(T) -> String) -> String {
    value.map(text).unwrap_or_default()
}

fn blank(count: usize) -> Vec<TableCell> {
    vec![TableCell::default(); count]
}
