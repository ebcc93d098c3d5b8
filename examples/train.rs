//! A training loop in one process, with no MPI.
//!
//!     cargo run --release --example train [DATA_PATH]

mod model;

use pretrain_loader::comm::Solo;
use pretrain_loader::{Loader, Result, Settings};

use self::model::Model;

fn main() -> Result<()> {
    let mut settings = Settings::default();
    settings.seq_length = 256;
    settings.micro_batch_size = 4;
    settings.train_iters = Some(40);
    settings.split = "95,5".parse().ok();
    settings.vocab_size = Some(model::VOCAB_SIZE);
    match std::env::args().nth(1) {
        Some(path) => settings.data_path = vec![path.into()],
        None => settings.use_generated_corpus()?,
    }

    let mut loader = Loader::new(&settings, &Solo)?;
    let mut model = Model::new();
    while let Some(step) = loader.next_step(&Solo)? {
        let mut update = Model::empty_update();
        for batch in step {
            Model::accumulate(&mut update, &batch?);
        }
        model.apply(&update);
    }

    let mut sum = loader.loss_sum();
    let mut validation = loader.validation().expect("there is a split");
    while let Some(step) = validation.next_step(&Solo)? {
        for batch in step {
            for row in batch?.rows() {
                sum.add(&row, model.summed_loss(&row));
            }
        }
    }
    println!("validation loss {}", sum.reduce(&Solo)?.total.loss);
    Ok(())
}
