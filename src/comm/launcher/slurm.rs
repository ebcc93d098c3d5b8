//! Which variables are left over from another launch. Slurm hands the whole environment on, so a
//! batch script or a shell holds those of a step that it is not one of the tasks of.

use std::process;

use super::convention::{INNERMOST_FIRST, PMI, SRUN};
use super::environment::Environment;
use crate::comm::process::Process;

const IN_SHELL: &str = "it was started from the shell of `srun --pty`";
const IN_BATCH_SCRIPT: &str = "it is in a batch script, which inherited the variables of a step";

/// The process that Slurm started, from which this one descends. The variables of a shell and of a
/// step that is started from it look alike, but their processes do not.
#[derive(Default)]
pub struct Task {
    /// `None` if Slurm's daemon is hidden.
    pub is_batch_script: Option<bool>,
    /// Whether it is a shell at a terminal, and this process one of its jobs.
    pub is_interactive: bool,
    /// The launchers' identifying variables, as it inherited them.
    pub inherited: Environment,
}

impl Task {
    /// `None` outside Slurm, and in a container that has process ids of its own.
    pub fn find(environment: &Environment) -> Option<Self> {
        let task = Process::find(environment.get("SLURM_TASK_PID")?.parse().ok()?)?;
        let daemon = Process::find(task.parent).and_then(|parent| parent.title());
        if daemon.as_ref().is_some_and(|title| !title.starts_with("slurmstepd")) {
            return None;
        }
        let identifying = INNERMOST_FIRST.iter().filter_map(|each| each.identifying_variables());
        let wanted: Vec<_> = identifying.flatten().collect();
        Some(Self {
            is_batch_script: daemon.map(|title| title.contains(".batch")),
            // Only an interactive shell gives each command a process group of its own.
            is_interactive: task.has_terminal && task.group != Process::find(process::id())?.group,
            inherited: task.first_variables(&wanted).into_iter().collect(),
        })
    }
}

/// Removes the variables of launches that this process is no part of. If a step's are among them,
/// it gives the reason.
pub fn forget_leftovers(
    environment: &mut Environment,
    task: Option<&Task>,
) -> Option<&'static str> {
    if let Some(task) = task {
        forget_outer_launches(environment, task);
    }
    if !environment.has(SRUN.size_variable) {
        return None;
    }
    let reason = why_not_a_task(environment, task);

    // What Slurm's MPI plugins set only repeats the step's own variables, or else is stale.
    let is_hydras = environment.has("MPI_LOCALNRANKS");
    let repeats_step = environment.get(PMI.rank_variable) == environment.get(SRUN.rank_variable)
        && environment.get(PMI.size_variable) == environment.get(SRUN.size_variable);
    let is_of_other_step = environment.has("PMI_JOBID") && !repeats_step;
    if !is_hydras && (reason.is_some() || is_of_other_step) {
        environment.forget(&[PMI.rank_variable, PMI.size_variable]);
    }
    let namespace = environment.get("PMIX_NAMESPACE");
    if namespace.map_or(reason.is_some(), |namespace| namespace.starts_with("slurm.")) {
        environment.forget(&["PMIX_RANK"]);
    }
    if reason.is_some() {
        environment.forget(&[SRUN.rank_variable, SRUN.size_variable, "PALS_RANKID"]);
    }
    reason
}

/// A launch that was there before the task began is the one whose rank submitted this job.
fn forget_outer_launches(environment: &mut Environment, task: &Task) {
    for variables in INNERMOST_FIRST.iter().filter_map(|each| each.identifying_variables()) {
        let is_inherited = |name: &&str| {
            environment.has(name) && environment.get(name) == task.inherited.get(name)
        };
        if variables.iter().all(is_inherited) {
            let [id_variable, rank_variable, size_variable] = variables;
            environment.forget(&[rank_variable, size_variable]);
            if id_variable == "PMIX_NAMESPACE" {
                environment.forget(&["PMIX_RANK"]);
            }
        }
    }
}

fn why_not_a_task(environment: &Environment, task: Option<&Task>) -> Option<&'static str> {
    // Slurm gives this number to a batch script, and the terminal to that task.
    if environment.number(SRUN.rank_variable) != Some(0) {
        return None;
    }
    let is_batch_script = task.and_then(|task| task.is_batch_script);
    if is_batch_script.unwrap_or_else(|| has_stale_counts(environment)) {
        return Some(IN_BATCH_SCRIPT);
    }
    let is_interactive = match task {
        Some(task) => task.is_interactive,
        // The steps that are started from a shell come after the shell's own.
        None => environment.number("SLURM_STEP_ID").is_none_or(|step| step == 0),
    };
    (environment.has("SLURM_PTY_PORT") && is_interactive).then_some(IN_SHELL)
}

/// Whether the counts that Slurm sets anew for a batch script contradict those of the step.
fn has_stale_counts(environment: &Environment) -> bool {
    // A batch script is the only task on its node.
    let tasks_here = environment.get("SLURM_GTIDS").map(|ids| ids.split(',').count());
    if tasks_here.is_some_and(|tasks| tasks > 1) {
        return false;
    }
    let differ = |ours: Option<usize>, steps: Option<usize>| {
        ours.zip(steps).is_some_and(|(ours, steps)| ours != steps)
    };
    // Such as "4(x2),3".
    let by_node = environment.get("SLURM_STEP_TASKS_PER_NODE");
    let on_first_node = by_node.and_then(|counts| counts.split(['(', ',']).next()?.parse().ok());
    differ(tasks_here, on_first_node)
        || differ(environment.number("SLURM_NTASKS"), environment.number(SRUN.size_variable))
}
