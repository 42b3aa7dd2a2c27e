//! `gpulock bazel`: runs a test as TensorFlow's and JAX's wrapper scripts would.

use super::error::CommandError;
use super::take::TakeOptions;
use super::{Invocation, exports, print, run};
use crate::acquire::device_source;
use crate::model::share::Share;
use crate::model::{node::Node, request::Request};
use crate::pool::Side;
use crate::settings::{Settings, value::Simulation};
use crate::text::{join, printable};
use std::env::var_os;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const MEMORY_LIMIT: &str = "TF_PER_DEVICE_MEMORY_LIMIT_MB";
const UNKNOWN_MEMORY_LIMIT: u64 = 1024;
const DEFAULT_SLOTS: u32 = 8;

/// What one project's wrapper script reads, sets and prints.
struct Convention {
    count: &'static str,
    slots: &'static str,
    /// Further variables that name the device by its index.
    lists: &'static [&'static str],
    noun: &'static str,
}

const TENSORFLOW: Convention =
    Convention { count: "TF_GPU_COUNT", slots: "TF_TESTS_PER_GPU", lists: &[], noun: "GPU" };
const JAX: Convention = Convention {
    count: "JAX_ACCELERATOR_COUNT",
    slots: "JAX_TESTS_PER_ACCELERATOR",
    lists: &["TPU_VISIBLE_CHIPS", "ONEAPI_VISIBLE_DEVICES"],
    noun: "accelerator",
};

/// Without `has_share`, a test's share is one of the slots that the variables give.
pub fn run(
    invocation: &Invocation,
    options: TakeOptions,
    has_share: bool,
    words: &[OsString],
) -> Result<u8, CommandError> {
    let settings = invocation.settings()?;
    let convention = if given(JAX.count).or(given(JAX.slots)).is_some() { JAX } else { TENSORFLOW };
    let slots = number(convention.slots)?.unwrap_or(DEFAULT_SLOTS);
    let count = number(convention.count)?;
    let share = if has_share { options.request.share } else { Share::new(1, slots).unwrap_or(Share::LEAST) };
    let request = Request { share, first: count.map(|count| count as usize), ..options.request };
    let (node, test) = (devices(&settings, count)?, locate(Path::new(&words[0])));
    let options = TakeOptions { request, ..options };
    let (grant, node) = options.take_for_command(&settings, invocation.privilege, node, test.as_os_str())?;

    let devices = || node.devices.iter().filter(|device| grant.hold.record.has(&device.uuid));
    let indices = join(devices().map(|device| device.index), ",");
    let mut command = Command::new(&test);
    exports::give(command.args(&words[1..]), &grant.hold.record.variables, &settings);
    if given(MEMORY_LIMIT).is_none() {
        let part = |mib| (mib as f64 * grant.hold.record.fraction()) as u64;
        let limit = devices().filter_map(|device| device.memory_mib).min().map_or(UNKNOWN_MEMORY_LIMIT, part);
        command.env(MEMORY_LIMIT, limit.to_string());
    }
    command.envs(convention.lists.iter().map(|name| (name, &indices)));
    let words = [test.as_os_str()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    let line = format!("Running test {} on {} {indices}\n", printable(&join(words, " ")), convention.noun);
    // The test runs whether or not anybody reads this.
    let _ = print(&line);
    run::start(&mut command, &options)
}

/// To the wrappers, an empty variable is an unset one.
fn given(name: &str) -> Option<String> {
    var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

fn number(name: &'static str) -> Result<Option<u32>, CommandError> {
    let parse = |value: String| {
        let number = value.trim().parse().ok().filter(|number| (1..=1024).contains(number));
        number.ok_or(CommandError::Variable { name, value, expected: "a number from 1 to 1024" })
    };
    given(name).map(parse).transpose()
}

/// Given a count, the wrappers need no driver, which is how JAX shares out TPUs.
fn devices(settings: &Settings, count: Option<u32>) -> Result<Node, CommandError> {
    let source = device_source(settings, Side::Users);
    Ok(match (source.load()?, count) {
        (node, Some(count)) if node.devices.is_empty() => {
            // One name in every sandbox, so that all tests mean the same devices.
            let counted = crate::device::Source {
                node: "counted".into(),
                simulate: Some(Simulation::Count(count)),
                ..source
            };
            counted.load()?
        }
        (node, _) => node,
    })
}

/// Finds the test among the runfiles, as a tree or through their manifest.
fn locate(test: &Path) -> PathBuf {
    let in_runfiles = || {
        let root = PathBuf::from(var_os("TEST_SRCDIR")?);
        let name = Path::new(&var_os("TEST_WORKSPACE")?).join(test.strip_prefix(".").unwrap_or(test));
        let listed = || {
            let manifest = std::fs::read(root.join("MANIFEST")).ok()?;
            let target = |line: &[u8]| {
                let path = line.strip_prefix(name.as_os_str().as_bytes())?.strip_prefix(b" ")?;
                Some(PathBuf::from(std::ffi::OsStr::from_bytes(path)))
            };
            manifest.split(|&byte| byte == b'\n').find_map(target)
        };
        Some(root.join(&name)).filter(|path| path.is_file()).or_else(listed)
    };
    in_runfiles().unwrap_or_else(|| test.to_owned())
}
