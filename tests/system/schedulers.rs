//! The scenarios in `tests/scenarios`, on the real schedulers.

macro_rules! scenarios {
    ($module:ident, $run:expr, [$($name:ident),* $(,)?]) => {
        mod $module {
            use crate::support::cluster::*;
            $(#[test] fn $name() { $run(stringify!($name)) })*
        }
    };
}

macro_rules! slurm_scenarios {
    ($names:tt) => {
        scenarios!(slurm_22, |name| in_slurm(Slurm::V22, name), $names);
        scenarios!(slurm_24, |name| in_slurm(Slurm::V24, name), $names);
    };
}

scenarios!(
    grid_engine,
    in_grid_engine,
    [
        bookings,
        comes_back,
        doctor,
        doctor_on_a_mixed_node,
        failures,
        in_the_script,
        interrupted,
        interactive,
        models,
        monitoring,
        no_user_closes_a_node,
        observing,
        owner,
        preemption,
        refusals,
        sensor,
        shepherd,
        sixty_jobs,
        two_hosts
    ]
);

mod open_cluster_scheduler {
    macro_rules! scenarios {
        ($($name:ident),*) => {$(
            #[test]
            #[ignore = "needs SGE_CLUSTER_ROOT, an installation of Open Cluster Scheduler"]
            fn $name() { crate::support::cluster::in_grid_engine(stringify!($name)) }
        )*};
    }
    scenarios!(per_host, request_scopes, rsmap);
}

slurm_scenarios!([
    all_hooks,
    comes_back,
    cannot_requeue,
    device_files,
    doctor,
    far_srun,
    hidepid,
    in_the_script,
    interrupted,
    names,
    no_user_drains,
    node_faults,
    observe,
    owner,
    picked,
    preemption,
    second_node,
    sent_back,
    shortage,
    silent_controller,
    sixty_jobs,
    slurmd_user,
    steps,
    task_prolog_alone,
    typed
]);

#[test]
#[ignore = "takes minutes"]
fn three_hundred_mixed_jobs_on_slurm() {
    use crate::support::cluster::{Slurm, in_slurm};
    [Slurm::V22, Slurm::V24].into_iter().for_each(|release| in_slurm(release, "mixed_jobs"));
}
