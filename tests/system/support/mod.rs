pub mod cluster;
pub mod nvml;
pub mod orders;
mod running;
mod sandbox;
pub mod sources;
mod step;
pub mod turns;

pub use running::{Finished, Running};
pub use sandbox::{Sandbox, Start};

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Only so that a broken test ends. No test depends on how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const ALICE: u32 = 20001;
pub const BOB: u32 = 20002;

/// Whether a test must be skipped for want of `needs`: "root", a program's name, or a path.
pub fn lacks(needs: &[&str]) -> bool {
    let is_there = |need: &str| match need {
        "root" => nix::unistd::geteuid().is_root(),
        _ => ["/usr/bin", "/usr/sbin", "/bin", "/usr/local/bin"]
            .iter()
            .any(|bin| Path::new(bin).join(need).exists()),
    };
    let Some(need) = needs.iter().find(|need| !is_there(need)) else { return false };
    let line = format!("{}: needs {need}\n", std::thread::current().name().unwrap_or_default());
    match std::env::var_os("GPULOCK_TEST_SKIPS") {
        Some(file) => {
            std::fs::File::options().append(true).open(file).unwrap().write_all(line.as_bytes()).unwrap()
        }
        // Not `eprint!`: the test runner hides what that prints in a test that passes.
        None => std::io::stderr().write_all(format!("SKIPPED {line}").as_bytes()).unwrap(),
    }
    true
}

/// The path of `name` in the cache that `scripts/test` fills.
pub fn cached(name: &str) -> String {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let user_cache = variable("XDG_CACHE_HOME").unwrap_or(variable("HOME").unwrap_or_default() + "/.cache");
    format!("{}/{name}", variable("GPULOCK_TEST_CACHE").unwrap_or(user_cache + "/gpulock-test"))
}

/// The `gpulock` or `gpulock-probe` under test: the one in `$GPULOCK_TEST_PROGRAMS`, or else cargo's.
pub fn program_under_test(name: &str) -> PathBuf {
    let path = match std::env::var_os("GPULOCK_TEST_PROGRAMS") {
        Some(folder) => Path::new(&folder).join(name),
        None => Path::new(env!("CARGO_BIN_EXE_gpulock")).with_file_name(name),
    };
    path.canonicalize().unwrap_or_else(|error| panic!("cannot find {}: {error}", path.display()))
}

/// How many times their usual number of seeds the seeded tests try.
pub fn effort() -> u64 {
    std::env::var("GPULOCK_TEST_EFFORT").map_or(1, |times| times.parse().unwrap())
}

/// A sandbox's `command`, as the last arguments of `wrapper`.
pub fn under(wrapper: &[&str], command: &std::process::Command) -> std::process::Command {
    let mut wrapped = std::process::Command::new(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    wrapped.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped.current_dir(command.get_current_dir().unwrap());
    wrapped
}

/// For a state that another process is certain to reach.
#[track_caller]
pub fn wait_until(mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_so() {
        assert!(Instant::now() < deadline, "the condition never came true");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A folder that other users can enter, with the programs in it: they may not be able to reach the build.
pub fn folder_with_programs() -> tempfile::TempDir {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::Builder::new().prefix("gl").tempdir().unwrap();
    std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    for name in ["gpulock", "gpulock-probe"] {
        let (program, copy) = (program_under_test(name), folder.path().join(name));
        // Not `fs::copy`: a fork by another test would keep the copy open for writing, and so unrunnable.
        if std::fs::hard_link(&program, &copy).is_err() {
            assert!(std::process::Command::new("cp").arg(program).arg(&copy).status().unwrap().success());
        }
    }
    folder
}
