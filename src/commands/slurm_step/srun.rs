//! The options of the srun that started this step. Slurm tells a task nothing of its step's `--gres`, so they come
//! from a cli_filter if the site has one, and otherwise from srun's command line.

use crate::sys::process::{self, Process};
use std::env::var;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;

/// With a number after it, the variable in which `CLI_FILTER` passes the options on. srun hands on every `SLURM_*`
/// variable, and cannot replace one that it inherited, so an srun inside a step takes the next number.
pub const PASSED_ON: &str = "SLURM_GPULOCK_SRUN_";
/// Slurm's `cli_filter.lua`, which runs inside srun. `--export` is a comma list, so a GRES's commas become `+`.
pub const CLI_FILTER: &str = r#"function gpulock_pass_on(options)
  if options.type ~= "srun" then return end
  local name, depth = "SLURM_GPULOCK_SRUN_", 1
  while os.getenv(name .. depth) do depth = depth + 1 end
  local gres = options.gres and "--gres=" .. options.gres:gsub(",", "+") .. " " or ""
  local overlap = options.overlap == "set" and "--overlap " or ""
  local others = (options.export or "ALL"):gsub("^" .. name .. "[^,]*,", "")
  options.export = name .. depth .. "=" .. gres .. overlap .. "--," .. others
end
function slurm_cli_pre_submit(options) gpulock_pass_on(options) return slurm.SUCCESS end
function slurm_cli_setup_defaults() return slurm.SUCCESS end
function slurm_cli_post_submit() return slurm.SUCCESS end"#;

/// The options of srun that never take the next word as their value.
const SHORT_FLAGS: &str = "EHOQVXZhlsuv";
/// These take the rest of their own word, if there is any.
const SHORT_WITH_OPTIONAL_VALUE: &str = "IKk";
const LONG_FLAGS: &str = "async bcast compress consolidate-segments contiguous debugger-test disable-status exact \
    exclusive external-launcher hold immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill \
    oom-kill-step overcommit overlap oversubscribe parsable preserve-env propagate pty quiet quit-on-interrupt reboot \
    resv-ports send-libs spread-job spread-segments stepmgr test-only unbuffered use-min-nodes verbose \
    wait-for-children whole x11";

#[derive(Debug, Default, PartialEq)]
pub struct SrunOptions {
    pub gres: Option<String>,
    pub overlap: bool,
}

impl SrunOptions {
    pub fn of_this_step() -> Option<SrunOptions> {
        match (1..).map_while(|depth| var(format!("{PASSED_ON}{depth}")).ok()).last() {
            Some(line) => SrunOptions::parse(&Vec::from_iter(line.replace('+', ",").split(' '))),
            None => SrunOptions::on_command_line(),
        }
    }

    /// `None` if srun runs on another machine, or starts a heterogeneous step.
    fn on_command_line() -> Option<SrunOptions> {
        // Only an address of this machine can be bound. Nothing is sent.
        UdpSocket::bind((var("SLURM_SRUN_COMM_HOST").ok()?.parse::<IpAddr>().ok()?, 0)).ok()?;
        // Asking for the owner is far cheaper than reading what a process is.
        let uid = crate::sys::uid();
        let is_own = |pid: &i32| std::fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == uid);
        let own = process::numbered_entries("/proc")
            .filter(is_own)
            .filter_map(Process::of)
            .filter(|it| it.name == "srun");
        let all: Vec<_> = own.filter_map(|srun| Some((options_of(&srun)?, srun))).collect();
        // The list of sockets is slow to read, and it does not matter which of several plain ones is ours.
        if all.iter().all(|(options, _)| *options == Some(SrunOptions::default())) {
            return all.into_iter().next()?.0;
        }
        let socket = listener(var("SLURM_SRUN_COMM_PORT").ok()?.parse().ok()?)?;
        all.into_iter().find(|(_, srun)| has_open(srun, &socket))?.0
    }

    /// Reads up to the command, as getopt does. `None` for a heterogeneous step.
    fn parse(words: &[&str]) -> Option<SrunOptions> {
        let (mut options, mut rest) = (SrunOptions::default(), words.iter().copied());
        while let Some(word) = rest.next().filter(|word| word.starts_with('-') && *word != "--") {
            match word.strip_prefix("--").map(|long| long.split_once('=').ok_or(long)) {
                Some(Ok(("gres", value))) => options.gres = Some(value.to_owned()),
                Some(Err("gres")) => options.gres = rest.next().map(str::to_owned),
                Some(Err("overlap")) => options.overlap = true,
                Some(Err(long)) if !is_long_flag(long) => drop(rest.next()),
                None if wants_next_word(&word[1..]) => drop(rest.next()),
                _ => {}
            }
        }
        (!words.contains(&":")).then_some(options)
    }
}

/// `None` if the process has ended.
fn options_of(srun: &Process) -> Option<Option<SrunOptions>> {
    let line = process::read(format!("/proc/{}/cmdline", srun.pid)).ok()?;
    Some(SrunOptions::parse(&Vec::from_iter(line.split_terminator('\0').skip(1))))
}

/// getopt also takes the start of a name.
fn is_long_flag(name: &str) -> bool {
    !["exclude", "wait", "time"].contains(&name)
        && LONG_FLAGS.split_whitespace().any(|it| it.starts_with(name))
}

/// For short options, which can be run together as in `-lun 4`.
fn wants_next_word(letters: &str) -> bool {
    let rest = letters.trim_start_matches(|letter| SHORT_FLAGS.contains(letter));
    rest.len() == 1 && !SHORT_WITH_OPTIONAL_VALUE.contains(rest)
}

/// The socket that listens on `port`, as a descriptor's link names it.
fn listener(port: u16) -> Option<String> {
    const LISTENING: &str = "0A";
    let port = format!(":{port:04X}");
    // The kernel takes milliseconds to list all sockets. It lists the listeners first, and only as far as is read.
    const LESS_THAN_A_LINE: usize = 128;
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| {
        let lines = BufReader::with_capacity(LESS_THAN_A_LINE, File::open(table).ok()?).lines();
        lines.map_while(Result::ok).find_map(|line| {
            let columns: Vec<_> = line.split_whitespace().collect();
            let [_, local, _, LISTENING, _, _, _, _, _, inode, ..] = columns[..] else { return None };
            local.ends_with(&port).then(|| format!("socket:[{inode}]"))
        })
    })
}

fn has_open(process: &Process, socket: &str) -> bool {
    let folder = format!("/proc/{}/fd", process.pid);
    let is_it = |fd| std::fs::read_link(format!("{folder}/{fd}")).is_ok_and(|it| it.as_os_str() == socket);
    process::numbered_entries(&folder).any(is_it)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_end_where_the_command_starts() {
        for (line, gres) in [
            ("--exact --gres=cards:1 train", Some("cards:1")),
            ("-lun 4 -J name --mem 1G --pty --gres none bash", Some("none")),
            ("-K -n4 --wait 5 --unbuf --gres=cards:1 --gres=cards:2 train --gres=none", Some("cards:2")),
            ("--exact train --gres=none", None),
            ("-l -- train --gres=none", None),
            ("-J --gres=none train", None),
            ("--gres-flags enforce-binding -k sbatch --gres=cards:1", None),
        ] {
            let options = SrunOptions::parse(&Vec::from_iter(line.split(' '))).unwrap();
            assert_eq!(options.gres.as_deref(), gres, "{line}");
        }
        assert_eq!(SrunOptions::parse(&["--gres=cards:1", "a", ":", "b"]), None);
    }
}
