//! The loader: the plan, the data and the threads, put together for one rank.

mod batch;
mod fill;
mod pool;
mod prefetch;
mod read_ahead;
mod steps;
mod terms;

use std::ops::Range;
use std::sync::Arc;

use self::batch::Spares;
pub use self::batch::{Batch, IGNORE_LABEL, Row};
use self::fill::Filler;
use self::pool::Pool;
use self::prefetch::Feed;
pub use self::steps::{Step, Validation};
use crate::comm::{self, Comm, Term};
use crate::dataset::{Catalogue, Reader, Source};
use crate::layout::Layout;
use crate::plan::Plan;
use crate::{DataSummary, Error, LossSum, Result, Seed, Settings, StallWatch, State};

const TOKENS_PREFETCHED_BY_DEFAULT: usize = 1 << 19;
const MOST_BYTES_PREFETCHED: usize = 16 << 30;

/// One rank's view of a training run. See the [crate's front page](crate) for an example.
///
/// Dropping it, and any [`Validation`] made from it, stops its threads.
pub struct Loader {
    settings: Settings,
    seed: u64,
    training: Feed,
    validation_source: Arc<Source>,
    validation_plan: Option<Plan>,
    /// The step before which the ranks last confirmed that they agree.
    agreed_at: Option<u64>,
    /// The step that `next_step` gave last.
    handed_out: Option<u64>,
    pool: Option<Arc<Pool>>,
    prefetch: usize,
}

impl Loader {
    /// Every rank must call this. Checks the settings, reads the shards' headers, takes rank 0's
    /// seed, and confirms that all ranks have the same plan and data.
    ///
    /// Its time and memory do not depend on the number of tokens or steps. A fault in the settings
    /// or the files, on any rank, is an error on every rank.
    pub fn new(settings: &Settings, comm: &dyn Comm) -> Result<Self> {
        comm::settle(comm, settings.check())?;
        comm::agree(comm, &terms::of_settings(settings))?;
        let layout = comm::settle(comm, Layout::new(settings, comm.rank(), comm.size()))?;
        let seed = comm::from_rank_0(comm, || Ok(settings.seed.draw()))?;

        let catalogue = Catalogue::share(settings, comm)?;
        let (source, validation_source) = (catalogue.training(), catalogue.validation());
        comm::agree(comm, &terms::of_data(&source, &validation_source))?;
        // Even a rank that was given a number has to join in.
        let share_of_cores = pool::default_threads(comm)?;
        let threads = settings.threads.unwrap_or(share_of_cores);
        let reader = Reader::open(catalogue, settings, threads, comm)?;

        let assemble = || {
            let (plan, validation_plan) = plans(settings, seed, &source, &validation_source)?;
            let prefetch = prefetch_depth(settings, threads)?;
            let pool = (threads > 0).then(|| Pool::new(threads)).transpose()?.map(Arc::new);
            let filler = Filler {
                steps: steps_from(settings.start_step, "--start-step", settings, &plan)?,
                plan,
                layout,
                seq_length: settings.seq_length,
                vocab_size: settings.vocab_size,
                source: Arc::new(source),
                reader,
                // Validation has a queue of its own, and the caller holds a batch or two.
                spares: Arc::new(Spares::new(2 * prefetch + 2)),
            };
            Ok(Self {
                settings: settings.clone(),
                seed,
                training: Feed::new(filler, pool.as_ref(), prefetch),
                validation_source: Arc::new(validation_source),
                validation_plan,
                agreed_at: None,
                handed_out: None,
                pool,
                prefetch,
            })
        };
        comm::settle(comm, assemble())
    }

    /// Every rank must call this. Gives the next step, or `None` at the end of the plan or at
    /// `stop_step`. Micro-batches that were not taken from the step before are passed over.
    ///
    /// Before the first step and at the end of each epoch it confirms that the ranks agree. At any
    /// other step it does not communicate.
    pub fn next_step(&mut self, comm: &dyn Comm) -> Result<Option<Step<'_>>> {
        while self.handed_out == Some(self.position()) {
            self.training.next()?;
        }
        let number = self.position();
        let ends_epoch = self.steps_per_epoch().is_some_and(|steps| number.is_multiple_of(steps));
        let is_due = ends_epoch || self.training.is_finished();
        if self.agreed_at.is_none_or(|agreed_at| is_due && agreed_at != number) {
            self.confirm_agreement(comm)?;
        }
        self.handed_out = (!self.training.is_finished()).then_some(number);
        Ok(self.handed_out.map(|number| Step { feed: &mut self.training, number }))
    }

    /// Starts a pass over the validation data, if there is any. It leaves the training position
    /// alone and does not communicate. Add each row to a [`loss_sum`](Self::loss_sum).
    pub fn validation(&self) -> Option<Validation> {
        let plan = self.validation_plan.clone()?;
        let source = Arc::clone(&self.validation_source);
        let filler = Filler { steps: 0..plan.steps, plan, source, ..self.filler().clone() };
        Some(Validation(self.feed(filler)))
    }

    /// An empty sum for the losses of one [`validation`](Self::validation).
    pub fn loss_sum(&self) -> LossSum {
        let targets = self.validation_plan.as_ref().map_or(0, Plan::targets_per_pass);
        LossSum::new(targets, self.speaks_for_replica())
    }

    /// What resumes the run after the last step whose micro-batches were all taken. Prefetched
    /// ones do not count. It is the same on every rank.
    pub fn state(&self) -> State {
        let Filler { plan, source, .. } = self.filler();
        State::new(self.position(), self.seed, &self.settings, plan, source)
    }

    /// Carries on from `state`, in constant time, whatever ranks and micro-batch size saved it. It
    /// overrides `start_step` and a random seed. A state whose past differs from this plan's is
    /// refused, and leaves the loader as it was.
    pub fn resume(&mut self, state: &State) -> Result<()> {
        let settings = &self.settings;
        let seed = if settings.seed == Seed::Random { state.seed() } else { self.seed };
        let source = &self.filler().source;
        let (plan, validation_plan) = plans(settings, seed, source, &self.validation_source)?;
        state.check_same_past(&State::new(state.step(), seed, settings, &plan, source))?;
        let steps = steps_from(state.step(), "the saved step", settings, &plan)?;

        self.training = self.feed(Filler { plan, steps, ..self.filler().clone() });
        (self.seed, self.validation_plan) = (seed, validation_plan);
        (self.agreed_at, self.handed_out) = (None, None);
        Ok(())
    }

    /// Every rank must call this. Checks that no shard has shrunk, changed or been replaced since
    /// start-up. Call it before saving a state; [`Checkpoints`](crate::Checkpoints) does.
    pub fn check_data(&self, comm: &dyn Comm) -> Result<()> {
        comm::settle(comm, self.filler().reader.check_unchanged())
    }

    /// Makes any token outside `0..vocab_size` an error from the current step on, for callers who
    /// learn the size from the [`data`](Self::data) or from a checkpoint.
    pub fn set_vocab_size(&mut self, vocab_size: u64) -> Result<()> {
        let settings = Settings { vocab_size: Some(vocab_size), ..self.settings.clone() };
        settings.check()?;
        let (vocab_size, steps) = (settings.vocab_size, self.position()..self.filler().steps.end);
        self.training = self.feed(Filler { vocab_size, steps, ..self.filler().clone() });
        self.settings = settings;
        Ok(())
    }

    /// The number of the step under way, or else of the next one.
    pub fn position(&self) -> u64 {
        self.training.position().0
    }

    /// The number of steps in the whole plan, whatever `start_step` and `stop_step` say.
    pub fn total_steps(&self) -> u64 {
        self.filler().plan.steps
    }

    /// The number of steps in an epoch, or `None` under `train_iters`.
    pub fn steps_per_epoch(&self) -> Option<u64> {
        self.filler().plan.steps_per_epoch()
    }

    /// The number of samples in the training data.
    pub fn samples(&self) -> u64 {
        self.filler().plan.samples
    }

    /// The samples that the ends of epochs drop, over the whole plan.
    pub fn leftover_samples(&self) -> u64 {
        self.filler().plan.leftover_samples()
    }

    /// The tokens at the end of the training data that are too few to make a sample.
    pub fn leftover_tokens(&self) -> u64 {
        self.filler().plan.windows.tail()
    }

    /// The seed that all ranks use.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// What the data paths hold.
    pub fn data(&self) -> DataSummary {
        self.filler().reader.catalogue.summary()
    }

    /// The number of threads that fill this rank's batches.
    pub fn threads(&self) -> usize {
        self.pool.as_ref().map_or(0, |pool| pool.size())
    }

    /// True on one rank of each model replica, in its last pipeline stage; so on every rank if
    /// there is no model parallelism. Sums over these ranks count each sample once.
    pub fn speaks_for_replica(&self) -> bool {
        self.filler().layout.speaks_for_replica
    }

    /// A way for another thread to learn that a read has stalled.
    pub fn stall_watch(&self) -> StallWatch {
        StallWatch::new(&self.filler().reader)
    }

    fn filler(&self) -> &Filler {
        self.training.filler()
    }

    fn feed(&self, filler: Filler) -> Feed {
        Feed::new(filler, self.pool.as_ref(), self.prefetch)
    }

    fn confirm_agreement(&mut self, comm: &dyn Comm) -> Result<()> {
        let mut terms = vec![
            Term::new("the current step", self.position()),
            Term::new("the number of steps", self.total_steps()),
            Term::new("--seed", self.seed),
        ];
        terms.extend(terms::of_settings(&self.settings));
        terms.extend(terms::of_data(&self.filler().source, &self.validation_source));
        comm::agree(comm, &terms)?;
        // The first time, the headers have only just been read.
        if self.agreed_at.replace(self.position()).is_some() {
            self.check_data(comm)?;
        }
        Ok(())
    }
}

fn plans(
    settings: &Settings,
    seed: u64,
    training: &Source,
    validation: &Source,
) -> Result<(Plan, Option<Plan>)> {
    let validation =
        settings.has_validation().then(|| Plan::validation(settings, seed, validation.tokens()));
    Ok((Plan::training(settings, seed, training.tokens())?, validation.transpose()?))
}

/// The steps to deliver when beginning at `start`, which the user knows as `name`.
fn steps_from(start: u64, name: &str, settings: &Settings, plan: &Plan) -> Result<Range<u64>> {
    if start > plan.steps {
        return Err(Error::settings(format!(
            "{name} is {start}, past the end of the plan, which has {} steps; raise --epochs or \
             --train-iters",
            plan.steps
        )));
    }
    Ok(start..settings.stop_step.map_or(plan.steps, |stop| stop.min(plan.steps)))
}

fn prefetch_depth(settings: &Settings, threads: usize) -> Result<usize> {
    let tokens = settings.micro_batch_size * settings.seq_length;
    let fits = MOST_BYTES_PREFETCHED / (tokens * size_of::<i64>());
    let default = (TOKENS_PREFETCHED_BY_DEFAULT / tokens).min(1024).max(2 * threads).clamp(1, fits);
    match settings.prefetch {
        Some(depth) if depth > fits => Err(Error::settings(format!(
            "--prefetch {depth} would hold more than 16 GiB of micro-batches; give at most {fits}"
        ))),
        given => Ok(given.unwrap_or(default)),
    }
}
