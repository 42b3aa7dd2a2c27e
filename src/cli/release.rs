use super::{Error, Globals};
use crate::hook::journal::Ending;
use crate::pool::{Hold, Life, Side};
use crate::scheduler::slurm::Step;
use crate::settings::Trust;
use crate::sys::process::Liveness;
use crate::text::say;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["ids", "job", "all"]))]
pub struct Arguments {
    /// The holds' ids, from `gpulock status`
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The holds of this job; for Grid Engine also NUMBER.TASK
    #[arg(long, value_name = "ID", value_parser = job)]
    job: Option<(u64, Option<u64>)>,
    /// All of your holds, or as root everybody's
    #[arg(long)]
    all: bool,
    /// Even if the holder is alive. It is not stopped, and may go on using the GPUs
    #[arg(long)]
    force: bool,
}

pub fn job(text: &str) -> Result<(u64, Option<u64>), std::num::ParseIntError> {
    match text.split_once('.') {
        Some((number, task)) => Ok((number.parse()?, Some(task.parse()?))),
        None => Ok((text.parse()?, None)),
    }
}

impl Arguments {
    fn names(&self, hold: &Hold) -> bool {
        let is_job = |(number, task): (u64, Option<u64>)| {
            let id = hold.record.job().map(|job| job.id);
            id.is_some_and(|id| id.number == number && task.is_none_or(|task| id.task.unwrap_or(1) == task))
        };
        self.ids.contains(&hold.record.id)
            || self.job.is_some_and(is_job)
            || (self.all && hold.is_ours_to_end())
    }
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let host = globals.host(Trust::Environment)?;
    let mut holds = host.pools.holds()?;
    holds.retain(|hold| arguments.names(hold));
    if let Some(id) = arguments.ids.iter().find(|id| holds.iter().all(|hold| hold.record.id != **id)) {
        return Err(Error::NoSuchHold(id.clone()));
    }
    if let Some((number, _)) = arguments.job.filter(|_| holds.is_empty()) {
        return Err(Error::NoSuchHold(format!("job {number}")));
    }
    let running = Step::running_jobs();
    let is_alive = |hold: &Hold| {
        hold.liveness == Liveness::Live
            || hold
                .record
                .job()
                .is_some_and(|job| job.life == Life::Allocation && running.contains(&job.id.number))
    };
    let mut kept = Vec::new();
    for hold in &holds {
        let why = match hold {
            _ if !hold.is_ours_to_end() && hold.side == Side::Jobs => "only root can release it",
            _ if !hold.is_ours_to_end() => "only they or root can release it",
            _ if is_alive(hold) && !arguments.force => "it is alive; stop it, or add --force",
            _ => continue,
        };
        say(format_args!(
            "{} is held by {}'s {}: {why}",
            hold.record.id,
            hold.user(),
            host.pools.describe(hold)
        ));
        kept.push(&hold.record.id);
    }
    let is_chosen = |hold: &Hold| {
        let id = &hold.record.id;
        hold.is_ours_to_end() && !kept.contains(&id) && holds.iter().any(|named| named.record.id == *id)
    };
    for side in
        [Side::Users, Side::Jobs].into_iter().filter(|&side| side == Side::Users || crate::sys::is_root())
    {
        for hold in crate::hook::release(&host, side, Ending::Released, is_chosen)? {
            say(format_args!(
                "released {}, held by {}'s {}",
                hold.record.id,
                hold.user(),
                hold.record.holder
            ));
        }
    }
    Ok(u8::from(!kept.is_empty()))
}
