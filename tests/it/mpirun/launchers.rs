//! The binary under the variables of launchers that are not installed here.

use crate::support::*;

const FLAGS: &str = "--data-path corpus --seq-length 4";

#[test]
fn a_launcher_that_mpi_did_not_join_is_refused() {
    let folder = Folder::with_corpus(1000);
    for (variables, named) in [
        ("PALS_RANKID=5", "PALS_RANKID is 5"),
        ("FLUX_TASK_RANK=0 FLUX_JOB_SIZE=4", "Flux started 4 processes"),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=4", "mpirun_rsh started 4 processes"),
    ] {
        let job = folder.alone(FLAGS).after(&format!("export {variables}"));
        job.finish().fails(2, &["wrong launcher", named]);
    }
}

#[test]
fn the_variables_that_a_shell_or_a_batch_script_inherits_are_set_aside() {
    let folder = Folder::with_corpus(1000);
    for (variables, reason) in [("SLURM_PTY_PORT=39371", "--pty"), ("SLURM_NTASKS=1", "batch")] {
        let step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 PMI_RANK=0 PMI_SIZE=4";
        let job = folder.alone(&format!("{FLAGS} --json"));
        let finished = job.after(&format!("export {step} {variables}")).finish();
        assert_eq!(finished.json(0)["world_size"], 1);
        assert_mentions(finished.stderr, &["is alone", reason]);
    }
}
