//! A waiter's ticket on disk: a lifeline whose name says everything about it, so it takes no space.
//!
//! Its owner stamps it once a second. One whose stamp is old belongs to a stopped process: it is
//! passed, and counts again from its next stamp. Its mode has the rest of its state.

use super::format::{escape, unescape};
use crate::model::turn::{Ticket, Waiter, WaiterState};
use crate::model::{device_list::DeviceList, name::RequestName};
use crate::sys::dir::{self, Dir, STICKY};
use crate::sys::{self, lifeline::Lifeline, open_files::FileId};
use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

const LONGEST_NAME: usize = 255;
const STALE: Duration = Duration::from_secs(2);
const STALLED: u32 = 0o100;
const LIMITED: u32 = 0o010;
/// No request of its kind is before it in its user's backlog.
const FIRST: u32 = 0o001;

/// `TIME.LEVEL.DEVICES.PID.COUNT.SHARE.PROGRAM,NAME,NUMBERS`, which sorts by the time at which it joined its
/// folder. Release 0.1.0 has only the program after the last dot, and shows all of that part as one.
fn name_of(ticket: &Ticket) -> String {
    let Ticket { arrival, level, devices, pid, count, share, name, .. } = ticket;
    let time = ticket.front_since.unwrap_or(*arrival).as_nanos();
    let share = share.to_string().replace('/', "_").replace('.', ",");
    let level = escape(level.as_deref().unwrap_or_default());
    let start = format!("{time:016x}.{level}.{}.{pid}.{count}.{share}.", devices.0);
    let numbers = [
        Some(arrival.as_nanos() as u64),
        ticket.spare.map(|it| it as u64),
        ticket.memory,
        ticket.ignores_busy.then_some(1),
        ticket.max_time.map(|it| it.as_millis() as u64),
        name.as_ref().map(|it| it.digest),
    ];
    let numbers = numbers.map(|number| number.map(|it| format!("{it:x}")).unwrap_or_default()).join(",");
    let room = LONGEST_NAME.saturating_sub(start.len() + numbers.len() + ",,".len());
    let program = escaped_start(&ticket.program, room / 2);
    let name = escaped_start(name.as_ref().map_or("", |it| &it.text), room - program.len());
    format!("{start}{program},{name},{numbers}")
}

/// As many whole characters of `text` as fit in `room` bytes.
fn escaped_start(text: &str, room: usize) -> String {
    let mut length = 0;
    let fits = |letter: &String| {
        length += letter.len();
        length <= room
    };
    text.chars().map(|letter| escape(&letter.to_string()).to_string()).take_while(fits).collect()
}

fn parse(file_name: &str, is_at_front: bool) -> Option<Ticket> {
    let [time, level, devices, pid, count, share, rest] = file_name.split('.').collect::<Vec<_>>()[..] else {
        return None;
    };
    let mut parts = rest.split(',');
    let [program, name, arrival, spare, memory, ignores_busy, max_time, digest] =
        std::array::from_fn(|_| parts.next().unwrap_or_default());
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    let time = Duration::from_nanos(number(time)?);
    Some(Ticket {
        arrival: number(arrival).map_or(time, Duration::from_nanos),
        front_since: is_at_front.then_some(time),
        level: (!level.is_empty()).then(|| unescape(level).into_owned()),
        devices: DeviceList(devices.to_owned()),
        pid: pid.parse().ok()?,
        count: count.parse().ok()?,
        spare: number(spare).map(|it| it as usize),
        share: share.replace('_', "/").replace(',', ".").parse().ok()?,
        memory: number(memory),
        ignores_busy: !ignores_busy.is_empty(),
        max_time: number(max_time).map(Duration::from_millis),
        program: unescape(program).into_owned(),
        name: number(digest).map(|digest| RequestName { text: unescape(name).into_owned(), digest }),
    })
}

/// The parts of a ticket's name that decide whose way it is in: its level, devices, count and time limit.
pub fn likeness(file_name: &str) -> [Option<&str>; 4] {
    let mut parts = file_name.splitn(6, '.');
    [parts.nth(1), parts.next(), parts.nth(1), file_name.rsplit(',').nth(1)]
}

/// The front of the queue, or one user's backlog.
#[derive(Clone)]
pub struct TicketFolder {
    pub dir: Rc<Dir>,
    pub is_front: bool,
}

impl TicketFolder {
    /// The names that sort before `end`, oldest first.
    pub fn names(&self, end: Option<&str>) -> dir::Result<Vec<String>> {
        let mut names = Vec::new();
        let listed = self.dir.each_name(|name| {
            names.extend(end.is_none_or(|end| name < end).then(|| name.to_owned()));
            true
        });
        // The last waiter in a backlog removes its folder.
        dir::optional(listed)?;
        names.sort_unstable();
        Ok(names)
    }

    /// The last name before `end` and how many there are, if all have the same `likeness`. It keeps no others.
    pub fn last_of_alike(&self, end: Option<&str>) -> Option<(String, usize)> {
        let (mut last, mut count, mut are_alike) = (String::new(), 0, true);
        let listed = self.dir.each_name(|name| {
            if end.is_none_or(|end| name < end) {
                are_alike = count == 0 || likeness(name) == likeness(&last);
                count += 1;
                if *name > *last {
                    name.clone_into(&mut last);
                }
            }
            are_alike
        });
        (listed.is_ok() && are_alike && count > 0).then_some((last, count))
    }

    pub fn ticket(&self, name: &str) -> Option<Ticket> {
        parse(name, self.is_front)
    }

    /// `None` if the ticket's owner has gone. One that cannot be read is an error, and is not passed.
    pub fn examine(&self, name: &str, ticket: Ticket) -> dir::Result<Option<SeenTicket>> {
        let dir = &self.dir;
        let lifeline = match dir.open_file(name) {
            Err(error) if dir.has_fifo(name) && dir.is_open_to_all(".", name) => return Err(error),
            Err(_) => return Ok(None),
            Ok(lifeline) => lifeline,
        };
        let metadata = lifeline.metadata().map_err(dir.error("inspect", name))?;
        let (uid, file) = (metadata.uid(), FileId::of(&metadata));
        let waiter = Waiter { ticket, uid, state: WaiterState::Waiting, file };
        let mut seen = SeenTicket { waiter, lifeline, is_first: false };
        let is_waiting =
            metadata.file_type().is_fifo() && seen.look_again().map_err(dir.error("inspect", name))?;
        Ok(is_waiting.then_some(seen))
    }

    /// Removes a ticket whose owner has gone, if this user may.
    pub fn sweep(&self, name: &str) {
        if self.dir.has_fifo(name) {
            let _ = self.dir.remove(name);
        }
    }
}

/// Somebody else's ticket. It stays the same file when it moves to the front.
pub struct SeenTicket {
    pub waiter: Waiter,
    /// Hung up on when the waiter leaves.
    pub lifeline: File,
    /// Whether no request of its kind is, or was when it left, before it in its user's backlog.
    pub is_first: bool,
}

impl SeenTicket {
    /// False if its owner has gone.
    pub fn look_again(&mut self) -> std::io::Result<bool> {
        let is_held = Lifeline::is_held(&self.lifeline);
        let metadata = self.lifeline.metadata()?;
        let stamp = Duration::new(metadata.mtime().max(0) as u64, metadata.mtime_nsec() as u32);
        // The kernel stamps it with the time of day when it is made or written to.
        let now = [sys::uptime(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()];
        self.waiter.state = match metadata.mode() {
            _ if now.iter().all(|now| now.abs_diff(stamp) > STALE) => WaiterState::Stopped,
            mode if mode & STALLED != 0 => WaiterState::Stalled,
            mode if mode & LIMITED != 0 => WaiterState::Limited,
            _ => WaiterState::Waiting,
        };
        self.is_first = metadata.mode() & FIRST != 0 || self.waiter.ticket.front_since.is_some();
        Ok(is_held)
    }
}

/// This process's ticket, which is removed when dropped.
pub struct OwnTicket {
    pub folder: TicketFolder,
    pub name: String,
    file: Rc<File>,
    mode: u32,
}

impl OwnTicket {
    pub fn make(folder: TicketFolder, ticket: &Ticket) -> dir::Result<OwnTicket> {
        let name = name_of(ticket);
        let file = Lifeline::make(&folder.dir, &name)?.0.into();
        let own = OwnTicket { folder, name, file, mode: STICKY | 0o644 };
        own.stamper()();
        Ok(own)
    }

    pub fn move_to(&mut self, folder: TicketFolder, ticket: &Ticket) -> dir::Result<()> {
        let name = name_of(ticket);
        self.folder.dir.move_to(&self.name, &folder.dir, &name)?;
        (self.folder, self.name) = (folder, name);
        Ok(())
    }

    /// False if it has been removed, or its pool renamed.
    pub fn exists(&self) -> bool {
        let [found, own] = [self.folder.dir.path().join(&self.name).symlink_metadata(), self.file.metadata()]
            .map(|it| it.ok().map(|it| FileId::of(&it)));
        found.is_some() && found == own
    }

    /// A function that shows that this waiter is not stopped. The stamp is of the uptime clock, which nobody sets.
    pub fn stamper(&self) -> impl Fn() + use<> {
        let ticket = Rc::downgrade(&self.file);
        move || _ = ticket.upgrade().map(|file| file.set_modified(SystemTime::UNIX_EPOCH + sys::uptime()))
    }

    /// A change wakes the waiters behind, with a byte in the lifeline.
    pub fn set_state(&mut self, state: WaiterState) {
        let bit = match state {
            WaiterState::Stalled => STALLED,
            WaiterState::Limited => LIMITED,
            WaiterState::Waiting | WaiterState::Stopped => 0,
        };
        if self.set_mode(self.mode & !(STALLED | LIMITED) | bit) {
            let _ = self.file.as_ref().write(&[0]);
        }
    }

    pub fn set_first(&mut self) {
        self.set_mode(self.mode | FIRST);
    }

    /// True if that changed it.
    fn set_mode(&mut self, mode: u32) -> bool {
        std::mem::replace(&mut self.mode, mode) != mode
            && self.file.set_permissions(Permissions::from_mode(mode)).is_ok()
    }
}

impl Drop for OwnTicket {
    fn drop(&mut self) {
        let _ = self.folder.dir.remove(&self.name);
    }
}
