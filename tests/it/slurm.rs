//! `slurm/job.sh` and `slurm/bench.sh` on a real Slurm, which `tests/local-slurm` starts on
//! loopback.

use std::process::Command;
use std::time::Duration;

use pretrain_loader::Dtype;
use serde_json::Value;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PLAN: &str =
    "--data-path corpus --split 9,1 --seq-length 8 --global-batch-size 16 --train-iters 200";

struct Cluster {
    state: tempfile::TempDir,
    folder: Folder,
}

impl Cluster {
    /// Each test has a `port` of its own.
    fn up(nodes: usize, port: u16) -> Self {
        let cluster = Self { state: tempfile::tempdir().unwrap(), folder: Folder::new() };
        cluster.folder.skewed("corpus", Dtype::Uint16, 9000, 30);
        let mut up = cluster.control("up");
        up.env("LOCAL_SLURM_NODES", nodes.to_string()).env("LOCAL_SLURM_PORT", port.to_string());
        assert!(up.status().unwrap().success(), "is Slurm installed? See tests/local-slurm");
        cluster
    }

    fn control(&self, verb: &str) -> Command {
        let mut command = Command::new(format!("{ROOT}/tests/local-slurm"));
        command.arg(verb).arg(self.state.path());
        command
    }

    fn client(&self, program: &str, arguments: &str) -> Job {
        let settings = format!(
            "export SLURM_CONF={}/slurm.conf PRETRAIN_LOADER={} TMPDIR=/tmp",
            self.state.path().display(),
            binary(),
        );
        self.folder.alone(arguments).program(program).on_mpis_defaults().after(&settings)
    }

    fn submit(&self, options: &str, flags: &str) {
        self.submit_script("job.sh", options, flags);
    }

    /// Submits job 1.
    fn submit_script(&self, script: &str, options: &str, flags: &str) {
        let arguments =
            format!("--output=out --error=log {options} {ROOT}/slurm/{script} {flags} --json");
        let submitted = self.client("sbatch", &arguments).finish();
        assert_eq!(submitted.status, Some(0), "{submitted:?}");
    }

    fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.path(name)).unwrap_or_default()
    }

    /// Waits for job 1 to end in `state`, and gives the report of each of its launches.
    fn reports(&self, state: &str) -> Vec<Value> {
        let has_ended = || {
            std::thread::sleep(Duration::from_millis(200));
            self.client("squeue", "--noheader").finish().stdout.is_empty()
        };
        wait_until(has_ended, || self.text("log"));
        let job = self.client("scontrol", "show job 1").finish().stdout;
        assert!(job.contains(&format!("JobState={state}")), "{job}\n{}", self.text("log"));
        self.text("out").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn warn_during_launch(&self, launch: usize) {
        wait_until(|| self.text("log").matches("layout:").count() == launch, || self.text("log"));
        assert_eq!(self.client("scancel", "--batch --signal=USR1 1").finish().status, Some(0));
    }

    fn survives_two_requeues(&self, options: &str) {
        self.submit(options, &format!("{PLAN} --checkpoint saved --step-time-ms 40"));
        self.warn_during_launch(1);
        self.warn_during_launch(2);
        let reports = self.reports("COMPLETED");
        let steps: Vec<_> =
            reports.iter().map(|report| report["steps"].as_u64().unwrap()).collect();
        assert!(steps.len() == 3 && steps.iter().sum::<u64>() == 200, "{steps:?}");
        assert_eq!(reports[2]["validation"], self.folder.alone(PLAN).json()["validation"]);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.control("down").status();
    }
}

#[test]
#[ignore = "needs Slurm"]
fn eight_ranks_on_two_nodes_are_one_world() {
    for (options, port) in [("", 16910), ("--export=ALL,LAUNCHER=mpirun", 16915)] {
        let cluster = Cluster::up(2, port);
        cluster.submit(options, PLAN);
        let report = cluster.reports("COMPLETED").remove(0);
        assert_eq!(report["world_size"], 8);
        assert_eq!(report["validation"], cluster.folder.alone(PLAN).json()["validation"]);
        assert_mentions(cluster.client("scontrol", "show job 1").finish().stdout, &["NumNodes=2"]);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_under_srun_survives_two_requeues() {
    Cluster::up(2, 16920).survives_two_requeues("");
}

/// On one node, because only then is `mpirun` the ranks' parent here, as it is on a batch node.
#[test]
#[ignore = "needs Slurm"]
fn a_job_under_mpirun_survives_two_requeues() {
    Cluster::up(1, 16930).survives_two_requeues("--nodes=1 --export=ALL,LAUNCHER=mpirun");
}

#[test]
#[ignore = "needs Slurm"]
fn a_job_with_no_checkpoint_is_not_requeued() {
    let cluster = Cluster::up(2, 16940);
    cluster.submit("", &format!("{PLAN} --step-time-ms 100"));
    cluster.warn_during_launch(1);
    assert_eq!(cluster.reports("FAILED").len(), 1);
    assert_mentions(cluster.text("log"), &["not requeueing"]);
}

#[test]
#[ignore = "needs Slurm"]
fn plain_srun_fails_with_the_fix() {
    let cluster = Cluster::up(2, 16950);
    let finished = cluster.client("srun", &format!("-n 4 {} {PLAN}", binary())).finish();
    assert_ne!(finished.status, Some(0));
    assert_mentions(finished.stderr, &["srun --mpi="]);
    assert!(!finished.stdout.contains("took"));
}

#[test]
#[ignore = "needs Slurm"]
fn a_process_that_only_inherits_a_steps_variables_is_alone() {
    let cluster = Cluster::up(1, 16970);
    let run = format!("{} {PLAN} --timeout 20 --json", binary());
    let world_size_in = |name| {
        let report: Value = serde_json::from_str(&cluster.text(name)).expect(name);
        report["world_size"].as_u64().unwrap()
    };

    // Only task 0 has the terminal. `script` stands in for the user's.
    let typed = format!("{run} >typed 2>log; srun --overlap -n 2 {run} >launched");
    cluster.folder.write("task", format!("[ $SLURM_PROCID != 0 ] || bash --norc -ic '{typed}; :'"));
    cluster.folder.write("login", "script -qec 'srun -n 4 --mpi=pmix --pty bash task' /dev/null");
    let finished = cluster.client("bash", "login").finish();
    assert_mentions(cluster.text("log") + &finished.stdout, &["is alone", "srun --pty"]);
    assert_eq!(["typed", "launched"].map(world_size_in), [1, 2]);

    let submit = format!("sbatch --wait -n 1 --output=batch --error=log --wrap '{run}'");
    cluster.folder.write("submit", format!("[ $SLURM_PROCID != 1 ] || {submit}"));
    cluster.client("srun", "-n 4 --mpi=pmi2 bash submit").finish();
    assert_mentions(cluster.text("log"), &["is alone", "batch script"]);
    assert_eq!(world_size_in("batch"), 1);
}

#[test]
#[ignore = "needs Slurm"]
fn the_benchmark_job_gives_a_rate_for_every_rank() {
    for (data, port) in [("", 16960), ("--data-path corpus --seq-length 8", 16965)] {
        let cluster = Cluster::up(2, port);
        cluster.submit_script("bench.sh", "", &format!("{data} --seconds 0.2"));
        let report = cluster.reports("COMPLETED").remove(0);
        let ranks = report["ranks"].as_array().unwrap();
        assert_eq!(ranks.len(), 8);
        assert!(ranks.iter().all(|rank| rank["tokens_per_s"].as_f64().unwrap() > 0.0), "{report}");
        assert_eq!(cluster.text("log").contains("generated"), data.is_empty());
    }
}
