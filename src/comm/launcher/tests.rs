//! The variables of Slurm, and its processes, are as Slurm 22.05 has them.

use super::detect::Launchers;
use super::environment::Environment;
use super::slurm::Task;

const STEP_OF_4: &str = "SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=4 SLURM_STEP_ID=0";
const TASK_0: &str = "SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_GTIDS=0,1,2,3";
const BATCH: &str = "SLURM_PROCID=0 SLURM_GTIDS=0";
const PMI2: &str = "PMI_JOBID=3.0 PMI_RANK=0 PMI_SIZE=4";
const PMIX: &str = "PMIX_NAMESPACE=slurm.pmix.3.0 PMIX_RANK=1";

fn environment(variables: &[&str]) -> Environment {
    let pairs = variables.iter().flat_map(|line| line.split_whitespace());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn place_under(task: Option<&Task>, variables: &[&str]) -> String {
    match Launchers::read(environment(variables), task).beyond_doubt() {
        Ok(Some(claim)) => format!("{} of {}", claim.rank.unwrap(), claim.size),
        Ok(None) => "alone".to_owned(),
        Err(error) => error.to_string(),
    }
}

fn place(variables: &[&str]) -> String {
    place_under(None, variables)
}

fn step_task() -> Task {
    Task { is_batch_script: Some(false), ..Task::default() }
}

#[test]
fn each_launcher_gives_its_place() {
    for variables in [
        "RANK=2 WORLD_SIZE=3",
        "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_RANK=2",
        "MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=3",
        "PMI_RANK=2 PMI_SIZE=3 PALS_RANKID=2",
        "JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=3",
        "FLUX_TASK_RANK=2 FLUX_JOB_SIZE=3",
        "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 PMIX_RANK=2",
        "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 WORLD_SIZE=3",
        "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 WORLD_SIZE=1 RANK=0",
        "PALS_RANKID=2 RANK=2 WORLD_SIZE=3",
    ] {
        assert_eq!(place(&[variables]), "2 of 3", "{variables}");
    }
}

#[test]
fn the_shell_of_a_step_is_alone_but_what_it_launches_is_not() {
    let shell = Task { is_interactive: true, ..step_task() };
    let pty = "SLURM_PTY_PORT=39371";
    for plugin in ["", PMI2, PMIX, "PALS_RANKID=0"] {
        for task in [Some(&shell), None] {
            assert_eq!(place_under(task, &[STEP_OF_4, TASK_0, pty, plugin]), "alone");
        }
    }
    let hydra = "MPI_LOCALNRANKS=2 PMI_RANK=1 PMI_SIZE=2";
    for inner in [hydra, "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", "RANK=1 WORLD_SIZE=2"] {
        assert_eq!(place_under(Some(&shell), &[STEP_OF_4, TASK_0, pty, PMI2, inner]), "1 of 2");
    }
    assert_eq!(place_under(Some(&step_task()), &[STEP_OF_4, TASK_0, pty]), "0 of 4");
    assert_eq!(place(&[STEP_OF_4, TASK_0, pty, "SLURM_STEP_ID=1"]), "0 of 4");
}

#[test]
fn a_batch_script_that_inherits_a_step_is_alone() {
    for plugin in ["", "PMI_JOBID=3.0 PMI_RANK=1 PMI_SIZE=4", PMIX] {
        for tasks in ["SLURM_NTASKS=1", "SLURM_NTASKS=4"] {
            assert_eq!(place(&[STEP_OF_4, BATCH, tasks, plugin]), "alone");
        }
    }
    // With a task on each node, and as many in the new job, only the process can tell.
    let spread = [STEP_OF_4, BATCH, "SLURM_NTASKS=4 SLURM_STEP_TASKS_PER_NODE=1(x4)"];
    let script = Task { is_batch_script: Some(true), ..Task::default() };
    assert_eq!(place_under(Some(&script), &spread), "alone");
    assert_eq!(place_under(Some(&step_task()), &spread), "0 of 4");
    // `srun --preserve-env` keeps the job's count.
    assert_eq!(place(&[STEP_OF_4, TASK_0, "SLURM_NTASKS=8"]), "0 of 4");
}

#[test]
fn the_launch_that_submitted_a_job_does_not_count_in_it() {
    let step = [STEP_OF_4, TASK_0, "SLURM_PROCID=3"].join(" ");
    assert_eq!(place(&[&step, "PMI_JOBID=1.0 PMI_RANK=0 PMI_SIZE=8"]), "3 of 4");
    for (launch, id) in [
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=1", "PMIX_NAMESPACE"),
        ("TORCHELASTIC_RUN_ID=none RANK=1 WORLD_SIZE=8", "TORCHELASTIC_ERROR_FILE"),
    ] {
        let old = format!("{id}=old");
        let task = Task { inherited: environment(&[launch, &old]), ..step_task() };
        assert_eq!(place_under(Some(&task), &[&step, launch, &old]), "3 of 4");
        assert_eq!(place_under(Some(&task), &[&step, launch, &format!("{id}=new")]), "1 of 8");
    }
}

#[test]
fn a_spawner_wins_over_the_launcher_that_it_fits_in() {
    for outer in [
        "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2",
        "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 PMI_JOBID=3.0 PMI_RANK=1 PMI_SIZE=2",
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2",
    ] {
        for rank in [1, 2, 3] {
            let spawner = format!("RANK={rank} WORLD_SIZE=4");
            assert_eq!(place(&[outer, &spawner]), format!("{rank} of 4"));
        }
        for stale in ["RANK=0 WORLD_SIZE=2", "RANK=0 WORLD_SIZE=4", "RANK=1 WORLD_SIZE=3"] {
            assert!(place(&[outer, stale]).starts_with("the launchers disagree: RANK="), "{stale}");
        }
        assert!(place(&[outer, "WORLD_SIZE=4"]).starts_with("WORLD_SIZE is 4, but RANK"));
        assert_eq!(place(&[outer, "TORCHELASTIC_RUN_ID=1 RANK=0 WORLD_SIZE=3"]), "0 of 3");
    }
}

#[test]
fn a_rank_with_no_size_is_an_error() {
    for name in ["PALS_RANKID", "PMIX_RANK", "ALPS_APP_PE", "PMI_ID", "PMI_RANK", "RANK"] {
        for outer in ["", "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"] {
            let error = place(&[outer, &format!("{name}=5")]);
            assert!(error.starts_with(&format!("{name} is 5")), "{error}");
            assert!(error.contains("give rank and world_size"));
        }
    }
    assert!(place(&["PALS_RANKID=0 PALS_LOCAL_SIZE=4"]).starts_with("PALS_RANKID is 0"));
    for lone in ["", "PMIX_RANK=0", "PALS_RANKID=0 PALS_LOCAL_SIZE=1", BATCH] {
        assert_eq!(place(&[lone]), "alone");
    }
}
