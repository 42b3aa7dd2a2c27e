//! What the packages ship besides the programs. `scripts/check-package` tries the packages themselves.

use crate::support::{Sandbox, Start, lacks};

#[test]
fn every_command_has_a_man_page_and_completions() {
    let node = Sandbox::new(0);
    node.gpulock("manual out").finish().ok();
    let help = node.gpulock("--help").finish();
    let listing = help.ok().split("Options:").next().unwrap().lines().filter(|line| line.starts_with("  "));
    let commands: Vec<_> = listing.filter_map(|line| line.split_whitespace().next()).collect();
    assert!(commands.contains(&"run") && commands.contains(&"usage"), "{help:?}");
    for command in commands.into_iter().filter(|name| *name != "help") {
        assert!(node.read(&format!("out/man/gpulock-{command}.1")).contains("OPTIONS"), "{command}");
    }
    assert!(!node.path("out/man/gpulock-manual.1").exists());
    // Options of subcommands are defined late, and must still be there.
    assert!(node.read("out/man/gpulock-run.1").contains(r"\-\-min\-memory"));
    for file in ["gpulock.bash", "_gpulock", "gpulock.fish"] {
        assert!(node.read(&format!("out/completions/{file}")).contains("min-memory"), "{file}");
    }
}

#[test]
fn the_login_profiles_do_nothing_outside_a_job() {
    if lacks(&["tcsh", "fish"]) {
        return;
    }
    let node = Sandbox::new(2);
    let (_holder, _) = node.hold("");
    for (shell, source, profile) in [
        ("sh -eu", ".", include_str!("../../packaging/profile.sh")),
        ("tcsh -f", "source", include_str!("../../packaging/profile.csh")),
        ("fish -l", "source", include_str!("../../packaging/profile.fish")),
    ] {
        assert!(
            profile.contains("/usr/bin/gpulock"),
            "the {shell} profile would not run the program under test"
        );
        // A removed package leaves its profile behind.
        for program in ["gpulock", "removed"] {
            node.write(
                "profile",
                &profile.replace("/usr/bin/gpulock", &node.path(program).to_string_lossy()),
            );
            let mut login =
                node.sh(&format!("{shell} -c '{source} ./profile; printenv CUDA_VISIBLE_DEVICES'"));
            let output = login
                .env("GPULOCK_CONFIG", node.path("gpulock.toml"))
                .env("CUDA_VISIBLE_DEVICES", "7")
                .finish();
            assert_eq!((output.ok(), output.err.as_str()), ("7", ""), "{shell}");
        }
    }
}
