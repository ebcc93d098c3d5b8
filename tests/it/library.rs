//! The library's promises, on ranks that are threads of this process.

use pretrain_loader::comm::{Comm, InProcess, Solo, StopVote};
use pretrain_loader::session::{Options, Session};
use pretrain_loader::{Batch, Dtype, ErrorKind, IGNORE_LABEL, Io, Loader, Order, Seed, Settings};
use proptest::prelude::*;

use crate::support::*;

/// Each step's samples, over all ranks.
fn steps_on(ranks: usize, settings: &Settings) -> Vec<Vec<u64>> {
    let per_rank = drain_ranks(ranks, settings);
    assert!(per_rank.iter().all(|batches| batches.len() == per_rank[0].len()));
    let mut steps = vec![Vec::new(); per_rank[0].iter().filter(|batch| batch.ends_step()).count()];
    for batch in per_rank.iter().flatten() {
        assert_eq!(batch.rows().len(), settings.micro_batch_size);
        check_tokens(batch);
        steps[batch.step() as usize]
            .extend(batch.rows().filter_map(|row| Some(row.sample?.number)));
    }
    steps
}

/// The corpus's tokens are their own positions.
fn check_tokens(batch: &Batch) {
    for row in batch.rows() {
        let from = |start| (start..start + 4).collect::<Vec<i64>>();
        match row.sample {
            Some(sample) => {
                assert_eq!(row.tokens, from(sample.number as i64 * 4));
                assert_eq!(row.labels, from(sample.number as i64 * 4 + 1));
            }
            None => {
                assert_eq!(row.tokens, [0; 4]);
                assert_eq!(row.labels, [IGNORE_LABEL; 4]);
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn no_layout_changes_a_step(
        ranks in 1..7usize, micro in 1..6usize, threads in 0..4usize, prefetch in 1..20usize,
        reads: bool, no_drop_last: bool, is_stream: bool, seed: u64,
    ) {
        let folder = Folder::with_corpus(215);
        let mut settings = folder.settings();
        settings.seed = Seed::Fixed(seed);
        settings.no_drop_last = no_drop_last;
        settings.threads = Some(0);
        if is_stream {
            settings.train_iters = Some(9);
        } else {
            settings.epochs = Some(9);
        }
        let alone = steps_on(1, &settings);

        settings.micro_batch_size = micro;
        settings.allow_padding = true;
        settings.threads = Some(threads);
        settings.prefetch = Some(prefetch);
        settings.io = if reads { Io::Read } else { Io::Mmap };
        prop_assert_eq!(steps_on(ranks, &settings), alone);
    }
}

#[test]
fn sequential_order_is_as_stored() {
    let folder = Folder::with_corpus(41);
    let mut settings = folder.settings();
    settings.order = Order::Sequential;
    settings.train_iters = Some(2);
    assert_eq!(steps_on(2, &settings), [[0, 1, 2, 3, 4, 5, 6, 7], [8, 9, 0, 1, 2, 3, 4, 5]]);
}

#[test]
fn rank_0s_seed_is_used_by_all() {
    let folder = Folder::with_corpus(100);
    let seeds = |seed_of: fn(usize) -> Seed| {
        InProcess::run(3, |comm| {
            let mut settings = folder.settings();
            settings.seed = seed_of(comm.rank());
            settings.allow_padding = true;
            Loader::new(&settings, comm).unwrap().seed()
        })
    };
    assert_eq!(seeds(|rank| Seed::Fixed(7 + rank as u64)), [7, 7, 7]);
    let drawn = seeds(|_| Seed::Random);
    assert_eq!(drawn, [drawn[0]; 3]);
    assert_ne!(drawn, seeds(|_| Seed::Random));
}

#[test]
fn a_short_row_keeps_its_real_tokens() {
    let folder = Folder::new();
    folder.megatron("valid", Dtype::Uint16, &[&[1, 2, 3, 4, 5, 6, 7]]);
    let mut settings = folder.validating(&["valid"]);
    settings.micro_batch_size = 4;
    let batch = &validation_batches(&Loader::new(&settings, &Solo).unwrap(), &Solo).unwrap()[0];
    let rows: Vec<_> = batch.rows().map(|row| (row.tokens, row.labels)).collect();
    assert_eq!(rows[1], (&[5, 6, 7, 0][..], &[6, 7, -100, -100][..]));
    assert_eq!(rows[2], (&[0; 4][..], &[-100; 4][..]));
    assert_eq!((batch.targets(), batch.global_targets()), (6, 6));
}

#[test]
fn the_loss_sum_checks_that_each_row_was_added_once() {
    let folder = Folder::with_corpus(30);
    let loader = Loader::new(&folder.validating(&["corpus"]), &Solo).unwrap();
    let reduce = |skipped: usize, loss| {
        let mut sum = loader.loss_sum();
        for batch in &validation_batches(&loader, &Solo).unwrap()[skipped..] {
            batch.rows().for_each(|row| sum.add(&row, loss * row.targets as f64));
        }
        sum.reduce(&Solo).map(|loss| loss.total)
    };
    assert_eq!(
        reduce(0, 1.5).map(|total| (total.loss, total.targets, total.samples)),
        Ok((1.5, 29, 8))
    );
    assert!(reduce(0, f64::INFINITY).unwrap().loss.is_nan());
    assert_mentions(reduce(1, 1.5).unwrap_err(), &["added 7", "there are 8"]);
}

#[test]
fn a_step_that_is_left_early_does_not_shift_the_next() {
    let folder = Folder::with_corpus(100);
    let mut loader = Loader::new(&folder.settings(), &Solo).unwrap();
    loader.next_step(&Solo).unwrap().unwrap().next();
    loader.next_step(&Solo).unwrap().unwrap();
    let step = loader.next_step(&Solo).unwrap().unwrap();
    assert_eq!(step.number(), 2);
    assert_eq!(step.map(|batch| batch.unwrap().step()).collect::<Vec<_>>(), [2; 8]);
}

#[test]
fn an_error_comes_in_its_place_and_is_never_skipped() {
    let folder = Folder::with_corpus(100);
    let mut settings = folder.settings();
    settings.order = Order::Sequential;
    settings.vocab_size = Some(42);
    settings.threads = Some(2);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    assert!(loader.next_step(&Solo).unwrap().unwrap().all(|batch| batch.is_ok()));
    let batches: Vec<_> = loader.next_step(&Solo).unwrap().unwrap().collect();
    let [Ok(_), Ok(_), Err(error)] = &batches[..] else { panic!("{batches:?}") };
    assert_mentions(error, &["corpus.bin", "token 42 at position 42", "--vocab-size"]);
    assert_eq!(loader.next_step(&Solo).err().as_ref(), Some(error));
    assert_eq!(loader.state().step(), 1);
}

#[test]
fn ranks_that_drift_apart_are_named_before_a_step_is_taken() {
    let folder = Folder::with_corpus(200);
    let errors = InProcess::run(4, |comm| {
        let mut settings = folder.settings();
        settings.start_step = 2;
        let elsewhere = Loader::new(&settings, &Solo).unwrap().state();
        let mut loader = Loader::new(&folder.settings(), comm).unwrap();
        if comm.rank() == 0 {
            loader.resume(&elsewhere).unwrap();
        }
        loader.next_step(comm).err().unwrap()
    });
    for error in errors {
        assert!(error.is_on_every_rank() && error.kind() == ErrorKind::Settings);
        assert_mentions(error, &["the current step: rank 0 on", "has 2, but rank 1 on", "has 0"]);
    }
}

#[test]
fn the_ranks_agree_again_at_the_end_of_an_epoch() {
    let folder = Folder::with_corpus(100);
    let ends = InProcess::run(4, |comm| {
        let mut settings = folder.settings();
        settings.epochs = Some(2);
        let mut session = Session::new(&settings, &Options::default(), comm).unwrap();
        loop {
            let batch = match session.next_batch(comm) {
                Ok(batch) => batch.unwrap(),
                Err(error) => return (session.loader().position(), error),
            };
            if batch.ends_step() && comm.rank() == 2 {
                session.set_vocab_size(5000).unwrap();
            }
        }
    });
    for (position, error) in ends {
        assert_eq!(position, 3);
        assert_mentions(error, &["--vocab-size: rank 2 on"]);
    }
}

#[test]
fn one_ranks_wish_stops_all_at_the_same_step() {
    let stops = InProcess::run(5, |comm| {
        let mut vote = StopVote::new();
        let stop =
            (0..).find(|&step| vote.should_stop(comm.rank() == 3 && step == 6, comm).unwrap());
        (stop, vote.finish(comm))
    });
    assert_eq!(stops, vec![(Some(7), Ok(true)); 5]);
}

#[test]
fn dropping_a_loader_stops_its_threads() {
    // Other tests' loaders have threads too, but none has a 41st.
    let has_threads = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap();
        let mut names = tasks.filter_map(|task| std::fs::read(task.ok()?.path().join("comm")).ok());
        names.any(|name| name == b"loader-40\n")
    };
    let folder = Folder::with_corpus(5000);
    let mut settings = folder.settings();
    settings.threads = Some(41);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    let kept = loader.next_step(&Solo).unwrap().unwrap().next().unwrap().unwrap();
    wait_until(has_threads, String::new);
    drop(loader);
    // The kernel may list a thread for a moment after it has been joined.
    wait_until(|| !has_threads(), String::new);
    check_tokens(&kept);
}

#[test]
fn a_loader_and_its_batches_can_move_between_threads() {
    let folder = Folder::with_corpus(100);
    let mut loader = Loader::new(&folder.settings(), &Solo).unwrap();
    let batches = std::thread::spawn(move || drain(&mut loader, &Solo)).join().unwrap();
    assert_eq!(batches.len(), 24);
}
