//! What a binding or a trainer's adapter relies on in `session`.

use std::time::Instant;

use pretrain_loader::comm::{Comm, InProcess, Solo};
use pretrain_loader::session::{
    BatchSampler, Options, RankSpec, RawArray, Session, Stats, ValidationPass,
};
use pretrain_loader::{Batch, Dtype, Loader, OutputDtype, Packing, Settings};

use crate::support::*;

fn session_of(settings: &Settings) -> Session {
    Session::new(settings, &Options::default(), &Solo).unwrap()
}

fn placed(settings: &Settings, rank: usize, world_size: usize, comm: &dyn Comm) -> Session {
    let mut options = Options::default();
    options.rank = Some(RankSpec::DataParallel { rank, world_size });
    Session::new(settings, &options, comm).unwrap()
}

fn rest_of(session: &mut Session, comm: &dyn Comm) -> Vec<Batch> {
    std::iter::from_fn(|| session.next_batch(comm).unwrap()).collect()
}

fn rest_of_pass(pass: &mut ValidationPass) -> Vec<Batch> {
    std::iter::from_fn(|| pass.next_batch(&Solo).unwrap()).collect()
}

/// Each row's step and labels.
fn labels(batches: &[Batch]) -> Vec<(u64, Vec<i64>)> {
    let mut labels = Vec::new();
    for batch in batches {
        labels.extend(batch.rows().map(|row| (batch.step(), row.labels.to_vec())));
    }
    labels
}

#[test]
fn every_way_through_a_session_gives_the_loaders_batches() {
    let folder = Folder::with_corpus(200);
    let mut settings = folder.settings();
    settings.eod_mask_loss = true;
    settings.skip_steps = "2".parse().unwrap();
    let expected = labels(&drain(&mut Loader::new(&settings, &Solo).unwrap(), &Solo));
    assert_eq!(labels(&rest_of(&mut session_of(&settings), &Solo)), expected);

    // Each loop breaks off after three micro-batches, and the next takes up what it left.
    let mut session = session_of(&settings);
    let mut batches = Vec::new();
    while let Some(step) = session.current_or_next_step(&Solo).unwrap() {
        for _ in 0..3 {
            let Some(batch) = session.next_batch_of(&step).unwrap() else { break };
            assert_eq!(step.number, batch.step());
            assert_eq!(step.global_targets(), Ok(batch.global_targets()));
            batches.push(batch);
        }
    }
    assert_eq!(labels(&batches), expected);
    let extent = session.plan_view().extent();
    assert_eq!((extent.steps, extent.micro_batches), (5, Some(40)));
}

#[test]
fn a_step_that_the_session_has_left_gives_no_batches() {
    let folder = Folder::with_corpus(200);
    let ways_to_leave: [fn(&mut Session); 5] = [
        |session| assert!(session.next_step(&Solo).unwrap().is_some()),
        |session| (0..9).for_each(|_| drop(session.next_batch(&Solo).unwrap())),
        |session| session.resume(&session.loader().state()).unwrap(),
        |session| session.set_vocab_size(1000).unwrap(),
        |session| session.start(&Solo).unwrap(),
    ];
    for leave in ways_to_leave {
        let mut session = session_of(&folder.settings());
        let step = session.next_step(&Solo).unwrap().unwrap();
        leave(&mut session);
        assert_mentions(session.next_batch_of(&step).unwrap_err(), &["moved on from step 0"]);
    }
}

#[test]
fn a_rank_spec_places_a_rank_whatever_its_comm_says() {
    let folder = Folder::with_corpus(200);
    let mut settings = folder.settings();
    settings.eod_mask_loss = true;
    let usual = drain_ranks(2, &settings);
    let reversed =
        InProcess::run(2, |comm| rest_of(&mut placed(&settings, 1 - comm.rank(), 2, comm), comm));
    assert_eq!(labels(&reversed[0]), labels(&usual[1]));
    assert_eq!(labels(&reversed[1]), labels(&usual[0]));
    assert_eq!(reversed[0][0].info().global_targets(), Ok(usual[1][0].global_targets()));
    assert_eq!(labels(&rest_of(&mut placed(&settings, 1, 2, &Solo), &Solo)), labels(&usual[1]));
}

#[test]
fn a_rank_that_is_alone_refuses_what_needs_the_others() {
    let folder = Folder::with_corpus(200);
    let mut settings = folder.settings();
    settings.eod_mask_loss = true;
    settings.valid_data_path = folder.names(&["corpus"]);
    let mut session = placed(&settings, 1, 2, &Solo);
    let step = session.next_step(&Solo).unwrap().unwrap();
    let batch = session.next_batch_of(&step).unwrap().unwrap();
    let refusals = [
        step.global_targets().unwrap_err(),
        batch.info().global_targets().unwrap_err(),
        session.should_stop(false, &Solo).unwrap_err(),
        session.validation().unwrap().reduce(&Solo).unwrap_err(),
    ];
    for refusal in refusals {
        assert_mentions(refusal, &["needs the other ranks"]);
    }
}

#[test]
fn any_step_is_one_batch_and_the_position_stays() {
    let folder = Folder::with_corpus(200);
    let mut settings = folder.settings();
    settings.micro_batch_size = 8;
    let whole_steps = rest_of(&mut session_of(&settings), &Solo);
    let session = placed(&folder.settings(), 1, 2, &Solo);
    assert_eq!(labels(&[session.plan_view().batch_at(4).unwrap()]), labels(&whole_steps[4..5]));
    assert_eq!(session.loader().position(), 0);
    assert_mentions(
        session.plan_view().batch_at(6).unwrap_err(),
        &["step 6 is past the end", "6 steps"],
    );
}

#[test]
fn a_validation_takes_each_of_its_own_batches_once() {
    let folder = Folder::with_corpus(33);
    let mut settings = folder.validating(&["corpus"]);
    settings.micro_batch_size = 2;
    let session = session_of(&settings);
    let foreign = rest_of_pass(&mut session.validation().unwrap());
    let mut pass = session.validation().unwrap();
    assert!(!pass.is_over());
    let batches = rest_of_pass(&mut pass);
    assert!(pass.is_over());

    let losses = [4.0, 8.0];
    assert_mentions(pass.add(foreign[0].info(), &losses).unwrap_err(), &["not from this"]);
    assert_mentions(pass.add(batches[0].info(), &[4.0]).unwrap_err(), &["1 losses for 2 rows"]);
    pass.add(batches[0].info(), &losses).unwrap();
    assert_mentions(pass.add(batches[0].info(), &losses).unwrap_err(), &["added already"]);
    assert_mentions(pass.reduce(&Solo).unwrap_err(), &["added 2", "there are 8"]);
    for batch in &batches[1..] {
        pass.add(batch.info(), &losses).unwrap();
    }
    assert_eq!(pass.reduce(&Solo).unwrap().total.loss, 1.5);
}

#[test]
fn stats_count_only_what_they_are_asked_to() {
    let folder = Folder::new();
    folder.documents("corpus", 1, &[3, 5, 9, 12, 2, 4]);
    let mut settings = folder.settings();
    settings.packing = Packing::Documents;
    settings.no_drop_last = true;
    settings.micro_batch_size = 4;
    let mut session = session_of(&settings);
    let mut stats = Stats::default();
    let asked = Instant::now();
    let batches = rest_of(&mut session, &Solo);
    stats.count_wait(asked);
    assert_eq!(stats.first_batch_at, None);

    for batch in &batches {
        stats.count_batch(batch.info());
    }
    assert_eq!((stats.steps, stats.micro_batches, stats.tokens), (1, 2, 32));
    assert_eq!(stats.targets, 2 + 4 + 4 + 4 + 1 + 3);
    assert_eq!(stats.first_batch_at, Some(asked + stats.wait));
    assert_eq!((stats.samples_of(0), stats.padding_rows), (0, 0));

    for batch in &batches {
        stats.count_rows(batch.info());
    }
    assert_eq!((stats.samples_of(0), stats.padding_rows), (6, 2));
    assert_eq!((stats.truncated_documents, stats.truncated_tokens), (2, 4 + 7));
}

/// Python's tests read and write through the pointers, which takes `unsafe`.
#[test]
fn exported_arrays_lie_where_the_rows_did() {
    let folder = Folder::with_corpus(200);
    let row_start = |array: RawArray, row: usize| {
        array.data.addr().get() + row * array.stride * array.dtype.width() as usize
    };
    for (contiguous, threads) in [(false, 0), (false, 1), (true, 1)] {
        let mut settings = folder.settings();
        settings.micro_batch_size = 2;
        settings.output_dtype = OutputDtype::Int32;
        settings.threads = Some(threads);
        let mut options = Options::default();
        options.contiguous = contiguous;
        let mut session = Session::new(&settings, &options, &Solo).unwrap();
        let batch = session.next_batch(&Solo).unwrap().unwrap();
        let last = batch.rows_as::<i32>().unwrap().last().unwrap();
        let expected = [last.tokens.as_ptr().addr(), last.labels.as_ptr().addr()];

        let (_info, arrays) = batch.export();
        assert_eq!([row_start(arrays.tokens, 1), row_start(arrays.labels, 1)], expected);
        for array in [arrays.tokens, arrays.labels] {
            assert_eq!((array.dtype, array.rows, array.columns), (Dtype::Int32, 2, 4));
            assert_eq!(array.stride == array.columns, contiguous);
        }
    }
}

#[test]
fn the_sampler_has_the_order_of_a_loader_of_documents() {
    let folder = Folder::with_corpus(200);
    let mut settings = folder.settings();
    settings.packing = Packing::Documents;
    settings.epochs = Some(2);
    let mut expected = Vec::new();
    for batch in rest_of(&mut placed(&settings, 1, 2, &Solo), &Solo) {
        expected.extend(batch.rows().map(|row| Some(row.sample?.number)));
    }
    assert_eq!(expected.len(), 16);

    settings.data_path.clear();
    let rank = RankSpec::DataParallel { rank: 1, world_size: 2 };
    let sampler = BatchSampler::training(20, &settings, rank, &Solo).unwrap();
    let items = sampler.batches(None).unwrap().flat_map(|batch| batch.unwrap().items);
    assert_eq!(items.collect::<Vec<_>>(), expected);
}

/// MPI's start would fail here, since no such messaging layer exists.
#[cfg(feature = "mpi")]
#[test]
fn the_binary_starts_mpi_only_if_it_may_have_been_launched() {
    let folder = Folder::with_corpus(200);
    let run = |flags: &str, variable: &str| {
        let job = folder.alone(&format!("{flags} --data-path corpus --seq-length 4"));
        let broken_mpi = "OMPI_MCA_pml=absent MPIR_CVAR_CH3_NOLOCAL=neither";
        job.after(&format!("export {broken_mpi} {variable}")).finish()
    };
    for command in ["run --train-iters 2", "bench --seconds 0.01", "verify"] {
        run(&format!("{command} --json"), "SLURM_JOB_NAME=batch-script").json(0);
    }
    for variable in ["PALS_RANKID=0", "ALPS_APP_PE=0", "UNHEARD_OF_RANK=0"] {
        let launched = run("run --train-iters 2", variable);
        assert_ne!(launched.status, Some(0), "{variable}");
        assert_mentions(&launched.stderr, &["MPI_Init"]);
    }
}

#[cfg(feature = "mpi")]
#[test]
fn an_error_reads_the_same_with_a_launcher_and_without() {
    let folder = Folder::with_corpus(200);
    let error_of = |job: Job| {
        let finished = job.finish();
        let line = finished.stderr.lines().find(|line| line.contains("] error: "));
        (finished.status, line.expect(&finished.stderr).to_owned())
    };
    // The first is known to every rank, and the second only to the one that reads the token.
    for flags in ["--seq-length 0", "--seq-length 4 --train-iters 1 --vocab-size 3"] {
        let flags = format!("--data-path corpus {flags}");
        assert_eq!(error_of(folder.alone(&flags)), error_of(folder.mpirun(1, &flags)));
    }
}
