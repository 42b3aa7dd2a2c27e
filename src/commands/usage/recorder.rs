//! `log_users`: logs a hold that no root hook sees.
//!
//! The line is written when the hold begins, and a small process rewrites its `end` every second. So the
//! line is right even if that process dies with the hold, as at a reboot or when a container ends.

use super::users;
use crate::hook::usage_log::{Entry, UsedDevice, VERSION};
use crate::model::record::{HeldDevice, Holder, Record};
use crate::pool::{Pool, hold::Hold, queue::TICK, watch};
use crate::settings::Settings;
use crate::sys::dir::{self, Dir, FileError};
use crate::sys::process::{Liveness, ProcessId};
use crate::sys::{self, background, mark};
use crate::text::{limit_advice, say};
use nix::fcntl::OFlag;
use std::io::{ErrorKind, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// No string can contain this, because its quotes would be escaped.
const END_KEY: &str = r#","end":"#;
/// As long as the packages' logrotate rule keeps the jobs' log.
const MONTHS_KEPT: i32 = 36;

/// Starts to log `hold`, if the settings ask for that. A failure is only a warning.
pub fn record(settings: &Settings, hold: &Hold) {
    let record = &hold.record;
    // A hold inside another uses what that one is charged for.
    let is_logged = settings.log_users && record.inside.is_empty() && !record.devices.is_empty();
    let Some(folder) = users::folder(settings).filter(|_| is_logged) else { return };
    let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let settings = Settings { pool: absolute(&settings.pool), ..settings.clone() };
    let earlier_steps = earlier_steps(&settings, record);
    let mut line = LogLine::new(absolute(&folder), record);
    if earlier_steps.is_empty()
        && let Err(error) = line.extend_to_now()
    {
        say(format_args!("this hold is not in the usage log: {error}; see `gpulock doctor`"));
    }
    let started = background::start(|| {
        let _ = nix::sys::prctl::set_name(c"gpu-usage-log");
        mark::set(0, None);
        if !earlier_steps.is_empty() {
            wait_for_end(&earlier_steps, record);
            line = LogLine::new(line.folder, record);
        }
        follow(&settings, record, line);
    });
    if let Err(error) = started {
        let advice = limit_advice(&error).unwrap_or_default();
        say(format_args!("the end of this hold will not be in the usage log: {error}{advice}"));
    }
}

/// The other steps that keep a job's hold now. A scheduler kills each step's recorder with its step, so
/// each step logs the time by which it outlasts those before it.
fn earlier_steps(settings: &Settings, record: &Record) -> Vec<ProcessId> {
    let scan = record.job().and_then(|_| Pool::Users.scan(settings).ok()).unwrap_or_default();
    let steps = scan.holds.iter().filter(|hold| hold.record.id == record.id && hold.writer() == sys::uid());
    steps
        .filter_map(|hold| hold.record.holder.process())
        .filter(|&it| Some(it) != record.holder.process())
        .collect()
}

/// Returns early if the holder of `record` ends first.
fn wait_for_end(processes: &[ProcessId], record: &Record) {
    while !processes.iter().all(is_dead) && !record.holder.process().is_some_and(|it| is_dead(&it)) {
        std::thread::sleep(TICK / 2);
    }
}

fn is_dead(process: &ProcessId) -> bool {
    process.liveness() == Liveness::Dead
}

/// Keeps `line` current until `record`, and every hold inside it, has ended.
fn follow(settings: &Settings, record: &Record, mut line: LogLine) {
    loop {
        let Ok(scan) = Pool::Users.scan(settings) else {
            // The pool may be readable again soon, unless it is gone.
            std::thread::sleep(TICK);
            if settings.pool.is_dir() { continue } else { return }
        };
        let is_part = |hold: &Hold| {
            let outermost = hold.record.inside.first().map_or(&hold.record.id, |outer| &outer.id);
            let is_other_step =
                record.job().is_some() && hold.record.holder.process() != record.holder.process();
            *outermost == record.id && !is_other_step && hold.writer() == sys::uid() && !has_ended(hold)
        };
        let parts: Vec<_> = scan.holds.into_iter().filter(is_part).collect();
        let Some(first) = parts.iter().min_by_key(|hold| hold.record.inside.len()) else { return };
        // What outlives the hold keeps only its own devices reserved.
        let has = |uuid: &str| parts.iter().any(|hold| hold.record.has(uuid));
        if !line.entry.devices.iter().all(|device| has(&device.uuid)) {
            let devices = record.devices.iter().filter(|device| has(&device.uuid)).cloned().collect();
            line = LogLine::new(line.folder, &Record { devices, ..record.clone() });
        }
        let deciding = if first.record.inside.is_empty() { std::slice::from_ref(first) } else { &parts };
        let mut last_sleep = None;
        while !deciding.iter().any(has_ended) {
            let _ = line.extend_to_now();
            let mut events = watch::Watch::default();
            deciding.iter().for_each(|hold| events.add_hold(hold));
            last_sleep = Some(events.sleep(None, last_sleep).0);
        }
        // If this process was stopped for a while, the hold may have ended long ago.
        let _ = line.extend_to(sys::unix_time().min(line.entry.end + 2));
    }
}

fn has_ended(hold: &Hold) -> bool {
    // This process is one of the job's, and would otherwise count as an orphan that keeps the hold alive.
    let is_ended_job = || hold.record.holder.process().is_some_and(|it| is_dead(&it));
    (hold.record.job().is_some() && is_ended_job()) || watch::has_ended(hold)
}

struct LogLine {
    folder: PathBuf,
    entry: Entry<'static>,
    /// The file, and where the digits of `end` are in it. `None` until there has been room for the line.
    place: Option<(String, u64)>,
}

impl LogLine {
    fn new(folder: PathBuf, record: &Record) -> LogLine {
        let (job, now) = (record.job(), sys::unix_time());
        let name = match (&record.name, &record.holder) {
            (Some(name), _) => name.text.clone(),
            (_, Holder::Command { program, .. } | Holder::Shell { program, .. }) => program.clone(),
            _ => job.map(|job| job.name.clone()).unwrap_or_default(),
        };
        let used = |held: &HeldDevice| UsedDevice {
            index: held.index,
            uuid: held.uuid.clone().into(),
            energy_joules: None,
        };
        let entry = Entry {
            version: VERSION,
            node: record.node.clone().into(),
            hold: Some(record.id.clone()),
            scheduler: job.map(|job| job.id.scheduler),
            job: job.map(|job| job.id.number),
            task: job.and_then(|job| job.id.task),
            id: job.and_then(|job| job.labels.id.clone()),
            project: None,
            queue: None,
            name: name.into(),
            user: sys::users::name(sys::uid()).into(),
            uid: sys::uid(),
            devices: record.devices.iter().map(used).collect(),
            share: record.fraction(),
            start: now,
            end: now,
            ended: None,
        };
        LogLine { folder, entry, place: None }
    }

    fn extend_to_now(&mut self) -> dir::Result<()> {
        self.extend_to(sys::unix_time())
    }

    /// Rewriting the digits needs no room on the disk.
    fn extend_to(&mut self, end: u64) -> dir::Result<()> {
        let (earlier, digits) = (std::mem::replace(&mut self.entry.end, end), end.to_string());
        match &self.place {
            Some(_) if end == earlier => Ok(()),
            Some((name, offset)) if digits.len() == self.entry.start.to_string().len() => {
                let folder = Dir::open(&self.folder)?;
                let file = folder.open_with(name, OFlag::O_WRONLY, 0)?;
                file.write_all_at(digits.as_bytes(), *offset).map_err(folder.error("write", name))
            }
            // A clock that was only just set.
            Some(_) => Ok(()),
            None => self.append().map(|place| self.place = Some(place)),
        }
    }

    fn append(&self) -> dir::Result<(String, u64)> {
        let folder = Dir::ensure(&self.folder, users::FOLDER_MODE)?;
        let (name, mut file) = open_own_file(&folder)?;
        let text = serde_json::to_string(&self.entry).unwrap_or_default() + "\n";
        let after_key = text.len() - text.find(END_KEY).unwrap_or_default() - END_KEY.len();
        let end_of_line = file.write_all(text.as_bytes()).and_then(|()| file.stream_position());
        let end_of_line = end_of_line.map_err(FileError::at("append to", &folder.path().join(&name)))?;
        Ok((name, end_of_line.saturating_sub(after_key as u64)))
    }
}

/// This user's file for this month. Files are never renamed or compressed, since lines in them still change.
fn open_own_file(folder: &Dir) -> dir::Result<(String, std::fs::File)> {
    let today = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).date();
    let stem = |day: jiff::civil::Date| format!("{}.{}", sys::uid(), day.strftime("%Y-%m"));
    let append = OFlag::O_WRONLY | OFlag::O_APPEND;
    let create = |name: &str| folder.open_with(name, append | OFlag::O_CREAT | OFlag::O_EXCL, 0o644);
    let name = stem(today) + users::EXTENSION;
    match create(&name) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        created => {
            remove_own_files_before(
                folder,
                &stem(today.saturating_sub(jiff::Span::new().months(MONTHS_KEPT))),
            );
            return Ok((name, created?));
        }
    }
    let is_own =
        |file: &std::fs::File| file.metadata().is_ok_and(|it| it.is_file() && it.uid() == sys::uid());
    match folder.open_with(&name, append, 0).ok().filter(is_own) {
        Some(file) => Ok((name, file)),
        // Somebody else has taken the name.
        None => {
            let name = format!("{}.{:x}{}", stem(today), sys::random(), users::EXTENSION);
            create(&name).map(|file| (name, file))
        }
    }
}

fn remove_own_files_before(folder: &Dir, oldest_stem: &str) {
    let prefix = format!("{}.", sys::uid());
    let _ = folder.each_name(|name| {
        if name.starts_with(&prefix) && name.ends_with(users::EXTENSION) && name < oldest_stem {
            let _ = folder.remove(name);
        }
        true
    });
}
