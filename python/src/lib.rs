//! The native half of the Python package: the core's session and sampler, as private classes. What
//! users see, and its documentation, is in `pretrain_loader/*.py`.

mod arrays;
mod batch;
mod calls;
mod fork;
mod group;
mod guarded;
mod input;
mod loader;
mod logging;
mod megatron;
mod plan_file;
mod prepare;
mod sampler;
mod step;
mod validation;
mod watchdog;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pretrain_loader::Settings;
    use pretrain_loader::comm::Launcher;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        batch::Batch,
        loader::Loader,
        megatron::{full_loss_mask, row_positions},
        plan_file::{PlanFile, given_in_plan_file},
        prepare::prepare,
        sampler::{BatchSampler, IndexBatches},
        step::Step,
        validation::Validation,
        watchdog::Watchdog,
    };
    use crate::{calls, fork, logging};

    #[pymodule_export]
    const IGNORE_LABEL: i64 = pretrain_loader::IGNORE_LABEL;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        logging::install();
        fork::count_forks(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("DEFAULT_TIMEOUT", Settings::default().timeout)
    }

    /// Turns the SIGBUS of a mapped shard that shrank into a `DataError` that names the file.
    ///
    /// It installs a signal handler for the whole process, so it is left to the program to call.
    #[pyfunction]
    fn trap_bus_errors() {
        pretrain_loader::trap_bus_errors();
    }

    #[pyfunction]
    fn dispatch(costs: Vec<u64>, workers: usize, group_size: usize) -> PyResult<Vec<Vec<usize>>> {
        pretrain_loader::dispatch(&costs, workers, group_size).map_err(calls::exception)
    }

    #[pyfunction]
    fn check_mpi_world(size: usize) -> PyResult<()> {
        let fix = "start it with the mpirun of the MPI that mpi4py uses, or with `srun --mpi=pmix`";
        match Launcher::detect().filter(Launcher::is_certain) {
            Some(launcher) => launcher.check_world(size, fix).map_err(calls::exception),
            None => Ok(()),
        }
    }
}
