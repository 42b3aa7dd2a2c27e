//! Which hold each process on a GPU works for, and so what each hold uses.

use crate::acquire::busy;
use crate::model::node::{Device, GpuProcess};
use crate::pool::hold::Hold;
use crate::settings::Settings;
use crate::sys::{mark, process::Process};
use serde::Serialize;

/// Less than any CUDA context takes, and more than an idle card reports.
const LEAST_PROCESS_MIB: u64 = 256;

/// What one hold uses of one device. `None` is what cannot be told from here.
#[derive(Clone, Copy, Default, Serialize)]
pub struct HoldActivity {
    pub processes: Option<usize>,
    /// From 0 to 1.
    pub utilisation: Option<f64>,
    pub memory_used_mib: Option<u64>,
}

impl HoldActivity {
    pub fn is_idle(&self) -> bool {
        self.utilisation == Some(0.0)
    }
}

/// A process that computes on a device.
pub struct Occupant<'a> {
    pub process: &'a GpuProcess,
    /// The hold that it is known to work for, on this device or on others.
    pub own: Option<&'a Hold>,
    /// The holds of this device that it may be working for. With none, it is a stray.
    possible: Vec<&'a Hold>,
}

/// All that compute on one device. Monitors and display servers do not count.
pub struct Occupants<'a> {
    device: &'a Device,
    all: Vec<Occupant<'a>>,
}

pub fn ratio(percent: u32) -> f64 {
    f64::from(percent.min(100)) / 100.0
}

impl<'a> Occupants<'a> {
    pub fn of(device: &'a Device, holds: &'a [Hold], settings: &Settings) -> Occupants<'a> {
        let occupant = |process| {
            let own = own_hold(process, device, holds);
            let is_here = |hold: &&Hold| hold.record.has(&device.uuid);
            let possible = match own {
                Some(own) => Some(own).into_iter().filter(is_here).collect(),
                None => holds.iter().filter(is_here).filter(|it| busy::works_for(process, &[it])).collect(),
            };
            Occupant { process, own, possible }
        };
        // With no holds to account for them, all are intruders.
        Occupants { device, all: busy::intruders(device, &[], settings).into_iter().map(occupant).collect() }
    }

    pub fn strays(&self) -> impl Iterator<Item = &Occupant<'a>> {
        self.all.iter().filter(|occupant| occupant.possible.is_empty())
    }

    /// What `hold` uses, with the holds inside it.
    pub fn activity_of(&self, hold: &Hold) -> HoldActivity {
        let device = self.device;
        let is_part = |other: &&Hold| {
            other.identity() == hold.identity()
                || other.record.inside.iter().any(|it| it.id == hold.record.id)
        };
        let own: Vec<_> = self.all.iter().filter(|it| it.possible.iter().any(is_part)).collect();
        let is_certain = own.iter().all(|it| it.possible.iter().all(is_part));
        let is_measured = device.utilisation_percent.is_some() || device.memory_used_mib.is_some();
        let has_unseen = device.unlisted_memory_mib.is_some_and(|mib| mib >= LEAST_PROCESS_MIB);
        let has_others = own.len() < self.all.len();
        let whole = device.utilisation_percent.map(ratio);
        if own.is_empty() && is_measured && !has_unseen && (has_others || whole.is_none_or(|it| it == 0.0)) {
            return HoldActivity { processes: Some(0), utilisation: Some(0.0), memory_used_mib: Some(0) };
        }
        let processes = Some(own.len()).filter(|&count| count > 0 && is_certain);
        let sum_of = |figure: fn(&GpuProcess) -> Option<u64>| {
            processes.and_then(|_| own.iter().map(|it| figure(it.process)).sum::<Option<u64>>())
        };
        let memory_used_mib = sum_of(|it| it.memory_mib);
        // What cannot be seen, as from a container, is the holder's if it has the device to itself.
        let is_alone = is_certain && !has_others;
        if is_alone && hold.record.fraction() == 1.0 {
            let memory_used_mib = memory_used_mib.filter(|_| !has_unseen).or(device.memory_used_mib);
            return HoldActivity { processes, utilisation: whole, memory_used_mib };
        }
        let utilisation = if whole == Some(0.0) || (is_alone && processes.is_some() && !has_unseen) {
            whole
        } else {
            // Under MPS the driver books all work to the server, and gives each client a false zero.
            let is_itemised = self.all.iter().any(|it| it.process.utilisation_percent > Some(0));
            let percent = sum_of(|it| it.utilisation_percent.map(u64::from)).filter(|_| is_itemised);
            percent.map(|percent| ratio(percent.min(100) as u32))
        };
        HoldActivity { processes, utilisation, memory_used_mib }
    }
}

/// The innermost hold that a process names, or else that it descends from. Its user alone proves nothing.
fn own_hold<'a>(process: &GpuProcess, device: &Device, holds: &'a [Hold]) -> Option<&'a Hold> {
    let ids = [process.hold_variable.clone(), mark::of(process.id.pid)];
    let named = holds.iter().filter(|hold| ids.iter().flatten().any(|id| *id == hold.record.id));
    let (is_here, depth) = (|it: &Hold| it.record.has(&device.uuid), |it: &Hold| it.record.inside.len());
    named.max_by_key(|it| (Some(it.owner()) == process.uid, depth(it), is_here(it))).or_else(|| {
        Process::of(process.id.pid)?;
        let unmarked = GpuProcess { hold_variable: Some(String::new()), ..process.clone() };
        holds.iter().filter(|it| busy::works_for(&unmarked, &[it])).max_by_key(|it| (is_here(it), depth(it)))
    })
}
