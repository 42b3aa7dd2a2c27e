use crate::cli::{Error, Globals, print};
use crate::host::Host;
use crate::scheduler::grid_engine::{self, Cell};
use crate::scheduler::{JobError, booking::Booking, slurm};
use crate::settings::Trust;
use crate::sys::{child::OUTPUT_LIMIT, dir::FileError};
use crate::text::say;
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scheduler {
    Sge,
    Slurm,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    scheduler: Scheduler,
    /// The job's number; for Grid Engine also NUMBER.TASK
    #[arg(long, value_name = "ID", value_parser = crate::cli::release::job)]
    job: (u64, Option<u64>),
    /// Grid Engine: the job's slots on the node
    #[arg(long, value_name = "N", default_value_t = 1)]
    slots: u32,
    /// The complex or GRES that counts GPUs [default: the setting]
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,
    /// Read saved `qstat -j` or `scontrol -d show job` output; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Grid Engine: read saved `qconf -sc` output
    #[arg(long, value_name = "FILE")]
    complexes: Option<PathBuf>,
}

pub fn run(globals: &Globals, arguments: &Arguments) -> Result<u8, Error> {
    let mut host = globals.host(Trust::Environment)?;
    host.settings.resource = arguments.resource.clone().unwrap_or(host.settings.resource);
    let saved = arguments.from.as_deref().map(read).transpose()?;
    let booking = match arguments.scheduler {
        Scheduler::Sge => in_grid_engine(&host, arguments, saved)?,
        Scheduler::Slurm => in_slurm(&host, arguments.job.0, saved)?,
    };
    // Schedulers print six decimals; more would show only the rounding of slots times a fraction.
    print(&format!("{}\n", (booking.amount * 1e6).round() / 1e6)).map(|()| 0)
}

fn in_slurm(host: &Host, job: u64, saved: Option<Vec<u8>>) -> Result<Booking, JobError> {
    let controller = slurm::Controller::of_caller(host);
    Ok(match saved {
        Some(answer) => slurm::report::read(&answer, &controller.question(job))?.booking,
        None => controller.report(job)?.booking,
    })
}

fn in_grid_engine(host: &Host, arguments: &Arguments, saved: Option<Vec<u8>>) -> Result<Booking, JobError> {
    let (settings, cell, (job, task)) = (&host.settings, Cell::of_caller(host), arguments.job);
    let (resource, slots) = (settings.resource.as_str(), arguments.slots);
    let question =
        grid_engine::report::Question { job, task, resource, host: &settings.node, slots, is_master: true };
    let is_live = saved.is_none() || settings.qconf.is_some();
    let answer = saved.map_or_else(|| cell.job(host, job), Ok)?;
    let report = grid_engine::report::read(&answer, &question, None)?;
    let complexes = match (report.booking, &arguments.complexes) {
        (Some(booking), _) => return Ok(booking),
        (None, Some(file)) => read(file)?,
        (None, None) if is_live => return cell.unstated_booking(host, &answer, &question),
        (None, None) if report.requested => return Err(JobError::NeedsComplexes),
        (None, None) => {
            say(format_args!(
                "the job asks for no {resource}; to count that complex's default, add --complexes"
            ));
            return Ok(Booking::default());
        }
    };
    grid_engine::with_complexes(&answer, &question, &complexes)
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let read = || {
        let file = std::fs::File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })?;
        let mut bytes = Vec::new();
        if file.metadata()?.len() > OUTPUT_LIMIT as u64
            || file.take(OUTPUT_LIMIT as u64 + 1).read_to_end(&mut bytes)? > OUTPUT_LIMIT
        {
            return Err(std::io::Error::other(format!("it is larger than {} MiB", OUTPUT_LIMIT >> 20)));
        }
        Ok(bytes)
    };
    read().map_err(FileError::at("read", path))
}
