//! A program that starts MPI itself, and lends the loader a part of its world. The last rank keeps
//! the log and loads nothing. The others count the targets of an epoch.
//!
//!     cargo build --release --example own_communicator
//!     mpirun -n 5 target/release/examples/own_communicator [DATA_PATH]

use mpi::collective::SystemOperation;
use mpi::environment::Threading;
use mpi::topology::Color;
use mpi::traits::{Communicator, CommunicatorCollectives};
use pretrain_loader::comm::{Comm, Mpi};
use pretrain_loader::{Loader, Result, Settings};

fn main() -> Result<()> {
    let mut settings = Settings::default();
    settings.seq_length = 256;
    settings.global_batch_size = 12;
    settings.allow_padding = true;
    match std::env::args().nth(1) {
        Some(path) => settings.data_path = vec![path.into()],
        None => settings.use_generated_corpus()?,
    }
    let timeout = settings.checked_timeout()?;

    let (universe, _) = mpi::initialize_with_threading(Threading::Funneled).expect("MPI starts");
    let world = universe.world();
    let keeps_log = world.rank() == world.size() - 1;
    let color = if keeps_log { Color::undefined() } else { Color::with_value(0) };

    let mut targets = 0;
    if let Some(trainers) = world.split_by_color(color) {
        let comm = Mpi::from_communicator(&trainers, timeout)?;
        match count_targets(&settings, &comm) {
            Ok(count) => targets = count,
            Err(error) => comm.fail(&error),
        }
        comm.finish();
    }

    // MPI is still the program's to use, and to finalize.
    let mut total = 0;
    world.all_reduce_into(&targets, &mut total, SystemOperation::sum());
    if keeps_log {
        println!("{} trainers had {total} targets", world.size() - 1);
    }
    Ok(())
}

fn count_targets(settings: &Settings, comm: &dyn Comm) -> Result<u64> {
    let mut loader = Loader::new(settings, comm)?;
    let mut targets = 0;
    while let Some(step) = loader.next_step(comm)? {
        for batch in step {
            targets += batch?.rows().map(|row| row.targets as u64).sum::<u64>();
        }
    }
    Ok(targets)
}
