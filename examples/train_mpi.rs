//! The same training loop on any number of MPI ranks. It ends with the same loss, to the bit.
//!
//!     cargo build --release --example train_mpi
//!     mpirun -n 8 target/release/examples/train_mpi [DATA_PATH]

mod model;

use pretrain_loader::comm::{Comm, Mpi, Reduce};
use pretrain_loader::{Loader, Result, Settings};

use self::model::Model;

fn main() -> Result<()> {
    let mut settings = Settings::default();
    settings.seq_length = 256;
    settings.micro_batch_size = 4;
    settings.allow_padding = true;
    settings.train_iters = Some(40);
    settings.split = "95,5".parse().ok();
    settings.vocab_size = Some(model::VOCAB_SIZE);
    match std::env::args().nth(1) {
        Some(path) => settings.data_path = vec![path.into()],
        None => settings.use_generated_corpus()?,
    }

    let mpi = Mpi::init(settings.checked_timeout()?)?;
    match train(&settings, &mpi) {
        Ok(()) => mpi.finish(),
        // Reports the error once, and ends the ranks that would otherwise wait for this one.
        Err(error) => mpi.fail(&error),
    }
    Ok(())
}

fn train(settings: &Settings, comm: &dyn Comm) -> Result<()> {
    let mut loader = Loader::new(settings, comm)?;
    let mut model = Model::new();
    while let Some(step) = loader.next_step(comm)? {
        let mut update = Model::empty_update();
        for batch in step {
            Model::accumulate(&mut update, &batch?);
        }
        // Where a real trainer sums its gradients.
        model.apply(&comm.all_reduce(update, Reduce::Sum)?);
    }

    let mut sum = loader.loss_sum();
    let mut validation = loader.validation().expect("there is a split");
    while let Some(step) = validation.next_step(comm)? {
        for batch in step {
            for row in batch?.rows() {
                sum.add(&row, model.summed_loss(&row));
            }
        }
    }
    let loss = sum.reduce(comm)?.total.loss;
    if comm.rank() == 0 {
        println!("validation loss {loss}");
    }
    Ok(())
}
