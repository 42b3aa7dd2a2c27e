//! When a grant names the file for Apptainer. `scripts/check-recipes` tries the file with the real Apptainer.

use crate::support::{BOB, Sandbox, Start, lacks};

const SHOW: &str = r#"sh -c 'echo "${APPTAINER_ENV_FILE-none}"'"#;

/// A node on which gpulock is installed as the packages do it, and the path of the file.
fn installed() -> (Sandbox, String) {
    let node = Sandbox::new(4);
    let install =
        "mkdir -p bin share/gpulock; touch share/gpulock/apptainer.env; mv gpulock bin; ln -s bin/gpulock";
    node.sh(install).finish().ok();
    let file = node.path("share/gpulock/apptainer.env").canonicalize().unwrap().display().to_string();
    (node, file)
}

#[test]
fn a_hold_of_several_gpus_names_the_file_unless_it_is_missing_or_the_caller_has_one() {
    let (node, file) = installed();
    let run = |gpus| node.gpulock(&format!("run --gpus {gpus} {SHOW}"));
    assert_eq!([run(4).finish().ok(), run(1).finish().ok()], [&file, "none"]);
    assert_eq!(run(4).env("APPTAINER_ENV_FILE", "mine").finish().ok(), "mine");
    let shell = format!(r#"eval "$($G prolog --gpus 2)"; {SHOW}; eval "$($G epilog)"; {SHOW}"#);
    assert_eq!(node.sh(&shell).finish().ok(), format!("{file}\nnone"));
    std::fs::remove_file(file).unwrap();
    assert_eq!(run(4).finish().ok(), "none");
}

#[test]
fn a_job_keeps_its_own_file_and_nobody_gets_another_users() {
    if lacks(&["root"]) {
        return;
    }
    let (node, file) = installed();
    node.root_hook("prolog", 1, 2).finish().ok();
    let task = || node.sh("SLURM_SCRIPT_CONTEXT=prolog_task SLURM_JOB_ID=1 $G; true");
    assert!(task().finish().ok().contains(&format!("export APPTAINER_ENV_FILE={file}")));
    let told = task().env("APPTAINER_ENV_FILE", "mine").finish();
    assert!(
        told.out.contains("CUDA_VISIBLE_DEVICES") && !told.out.contains("APPTAINER_ENV_FILE"),
        "{told:?}"
    );
    std::os::unix::fs::chown(node.path("share"), Some(BOB), None).unwrap();
    assert_eq!(node.gpulock(&format!("run --gpus 2 {SHOW}")).finish().ok(), "none");
}
