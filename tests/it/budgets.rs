//! Micro-batches of so many tokens, or so many seconds, in place of so many rows.

use std::collections::BTreeMap;

use pretrain_loader::comm::{InProcess, Solo};
use pretrain_loader::session::{BatchSampler, Dataset, RankSpec};
use pretrain_loader::{
    Balance, Batch, IGNORE_LABEL, Loader, OutputDtype, Packing, Preview, Settings, TooLong,
};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use crate::support::*;

fn documents(folder: &Folder, lengths: &[usize], seq_length: usize) -> Settings {
    folder.documents("corpus", 1, lengths);
    let mut settings = folder.settings();
    settings.packing = Packing::Documents;
    settings.seq_length = seq_length;
    settings
}

/// By step and slot: the sample's number, its real inputs, their labels, and the step's targets.
type Held = BTreeMap<(u64, u64), (u64, Vec<i64>, Vec<i64>, u64)>;

fn held_in(batches: &[&Batch]) -> Held {
    let mut held = Held::new();
    for batch in batches {
        for row in batch.rows() {
            let Some(sample) = row.sample else { continue };
            let real = row.tokens.iter().take_while(|&&token| token != 0).count();
            let (tokens, labels) = (row.tokens[..real].to_vec(), row.labels[..real].to_vec());
            let contents = (sample.number, tokens, labels, batch.global_targets());
            assert!(held.insert((batch.step(), sample.slot), contents).is_none());
        }
    }
    held
}

/// The joined row must be its documents end to end, each a segment, and then padding.
fn check_joined(batch: &Batch, budget: usize, multiple: usize, group_size: u64) {
    let joined = batch.joined_row().unwrap();
    let len = joined.tokens.len();
    assert!(0 < len && len <= budget && len.is_multiple_of(multiple));

    let mut tokens = Vec::new();
    let mut labels = Vec::new();
    let mut positions = Vec::new();
    let mut edges = vec![0];
    for row in batch.rows() {
        tokens.extend(row.tokens);
        labels.extend(row.labels);
        positions.extend(0..row.tokens.len() as i64);
        edges.push(tokens.len() as i32);
    }
    assert!(len < tokens.len().max(1) + multiple);
    positions.extend(0..(len - tokens.len()) as i64);
    tokens.resize(len, 0);
    labels.resize(len, IGNORE_LABEL);
    edges.push(len as i32);
    edges.dedup();
    assert_eq!((joined.tokens, joined.labels), (&tokens[..], &labels[..]));
    assert_eq!(joined.position_ids.unwrap(), positions);
    assert_eq!(batch.cu_seqlens().unwrap(), edges);

    let rows: Vec<_> = batch.rows().collect();
    for group in rows.chunks(group_size as usize) {
        let groups = group.iter().map(|row| row.sample.map(|sample| sample.slot / group_size));
        let groups: Vec<_> = groups.collect();
        assert_eq!(groups, vec![groups[0]; group_size as usize]);
    }
}

proptest! {
    #![proptest_config(seeded(80))]

    #[test]
    fn a_budget_gives_each_step_what_padded_rows_do(
        lengths in prop::collection::vec(prop::array::uniform2(0..14usize), 5..40),
        group_size in 1..3u64, groups_per_step in 1..12u64, spare in 0..20usize, multiple in 1..9usize,
        ranks in 1..5usize, threads in 0..3usize,
        too_long in select(&[TooLong::Truncate, TooLong::Drop]),
        balance in select(&[None, Some(Balance::Attention)]),
        output in select(&[OutputDtype::Int64, OutputDtype::Stored]),
    ) {
        let folder = Folder::new();
        let mut padded = documents(&folder, &lengths.concat(), 10);
        padded.group_size = group_size;
        padded.global_batch_size = groups_per_step * group_size;
        padded.too_long = too_long;
        padded.epochs = Some(2);
        padded.no_drop_last = true;
        let mut packed = padded.clone();
        padded.micro_batch_size = group_size as usize;
        let budget = (10 * group_size as usize).next_multiple_of(multiple) + spare;
        packed.max_tokens_per_micro_batch = Some(budget);
        packed.pad_to_multiple_of = Some(multiple);
        packed.threads = Some(threads);
        packed.balance = balance;
        packed.output_dtype = output;

        let by_rank = drain_ranks(ranks, &packed);
        let shape = |batches: &[Batch]| Vec::from_iter(batches.iter().map(|batch| (batch.step(), batch.ends_step())));
        let mut preview = Preview::new(&packed).unwrap();
        for (rank, batches) in by_rank.iter().enumerate() {
            prop_assert_eq!(shape(batches), shape(&by_rank[0]));
            for batch in batches {
                check_joined(batch, budget, multiple, group_size);
                let shown = preview.ranks(batch.step(), ranks).unwrap();
                for sample in batch.rows().filter_map(|row| row.sample) {
                    prop_assert_eq!(shown[sample.slot as usize], Some(rank));
                }
            }
        }
        let expected = drain_ranks(1, &padded);
        prop_assert_eq!(held_in(&Vec::from_iter(by_rank.iter().flatten())), held_in(&Vec::from_iter(&expected[0])));
    }
}

#[test]
fn log_normal_lengths_are_dealt_evenly_into_few_micro_batches() {
    const SEQ_LENGTH: u64 = 4096;
    let lengths = log_normal_lengths(40_000, 400.0, 0.9);
    let lengths: Vec<_> = lengths.into_iter().map(|len| SEQ_LENGTH.min(len as u64)).collect();
    for (ranks, per_rank, budget) in [(3, 16, 4096), (8, 16, 8192), (64, 16, 4096), (5, 200, 4096)]
    {
        let mut settings = Settings::default();
        settings.global_batch_size = ranks as u64 * per_rank;
        settings.max_tokens_per_micro_batch = Some(budget as usize);
        settings.train_iters = Some(if ranks > 8 { 3 } else { 20 });

        // By step, and then rank: the tokens of each micro-batch.
        let mut steps = BTreeMap::<u64, Vec<Vec<u64>>>::new();
        for rank in 0..ranks {
            let dataset = Dataset::with_lengths(&lengths[..]);
            let place = RankSpec::DataParallel { rank, world_size: ranks };
            let sampler = BatchSampler::training(dataset, &settings, place, &Solo).unwrap();
            for batch in sampler.batches(None).unwrap().map(Result::unwrap) {
                let tokens = batch.items.iter().flatten().map(|&item| lengths[item as usize]).sum();
                steps.entry(batch.step).or_insert(vec![Vec::new(); ranks])[rank].push(tokens);
            }
        }
        let mut worst = 0f64;
        for step in steps.values() {
            let total: u64 = step.iter().flatten().sum();
            let busiest = step.iter().map(|batches| batches.iter().sum::<u64>()).max().unwrap();
            worst = worst.max(busiest as f64 * ranks as f64 / total as f64);
            assert!(step.iter().flatten().all(|&tokens| tokens <= budget));
            assert!(step.iter().all(|batches| batches.len() == step[0].len()));
            assert!(step[0].len() as u64 <= total.div_ceil(ranks as u64 * budget) + 1);
        }
        println!(
            "{ranks} ranks with {per_rank} documents each: the busiest has {worst:.4}× the mean"
        );
        assert!(worst <= 1.03);
    }
}

#[test]
fn a_run_resumes_under_another_budget_and_validates_to_the_same_bits() {
    let folder = Folder::new();
    folder.documents("corpus", 1, &log_normal_lengths(300, 8.0, 0.8));
    let plan = "--data-path corpus --packing documents --split 9,1 --seq-length 20 \
                --global-batch-size 11 --epochs 2";
    let padded = folder.alone(&format!("{plan} --trace whole")).json();
    let saving = format!("{plan} --checkpoint saved --max-tokens-per-micro-batch");
    folder.on_ranks(3, &format!("{saving} 30 --stop-step 17 --trace first")).json();
    let last =
        folder.on_ranks(2, &format!("{saving} 64 --pad-to-multiple-of 64 --trace last")).json();
    assert_eq!(last["validation"], padded["validation"]);

    let samples_by_step = |traces: &[&str]| {
        let mut steps = BTreeMap::<_, Vec<_>>::new();
        for line in traces.iter().flat_map(|name| folder.trace(name).0.concat()) {
            let samples = steps.entry((line.phase, line.step)).or_default();
            samples.extend(line.samples.into_iter().flatten());
            samples.sort_unstable();
        }
        steps
    };
    assert_eq!(samples_by_step(&["first", "last"]), samples_by_step(&["whole"]));
    let last = folder.trace("last");
    assert!(!last.steps("train").is_empty());
    assert!(
        last.0.concat().iter().all(|line| line.tokens.len() == 1 && line.tokens[0].len() == 64)
    );
}

#[test]
fn a_budget_that_cannot_work_is_refused_by_name() {
    let folder = Folder::with_corpus(1000);
    let budget = "--max-tokens-per-micro-batch";
    for (flags, cause) in [
        (format!("{budget} 64"), "needs --packing documents"),
        (format!("--packing documents {budget} 15"), "raise it to 16"),
        (format!("--packing documents {budget} 24 --group-size 2"), "raise it to 32"),
        (format!("--packing documents {budget} 19 --pad-to-multiple-of 10"), "raise it to 20"),
        (format!("--packing documents {budget} 64 --pad-to-multiple-of 65"), "is over"),
        (format!("--packing documents {budget} 64 --micro-batch-size 2"), "only one"),
        (format!("--packing documents {budget} 64 --order torch"), "--order torch"),
        (format!("--packing documents {budget} 0"), "from 1 to"),
        ("--pad-to-multiple-of 8".to_owned(), budget),
        ("--batch-duration 60".to_owned(), "is for records"),
    ] {
        folder
            .alone(&format!("--data-path corpus --seq-length 16 {flags}"))
            .finish()
            .fails(2, &[cause]);
    }
}

/// One tar of empty members that last so many seconds.
fn speech(folder: &Folder, durations: &[serde_json::Value], batch_duration: f64) -> Settings {
    let members: Vec<_> = (0..durations.len()).map(|nth| (format!("{nth}.wav"), "x")).collect();
    folder.tar("audio_0.tar", &members);
    let line =
        |(nth, duration)| json!({"audio_filepath": format!("{nth}.wav"), "duration": duration});
    let lines: Vec<_> = durations.iter().enumerate().map(|each| line(each).to_string()).collect();
    folder.write("manifest_0.json", lines.join("\n"));
    let mut settings = folder.settings();
    settings.data_path = folder.names(&["audio_0.tar"]);
    settings.manifest = folder.names(&["manifest_0.json"]);
    settings.batch_duration = Some(batch_duration);
    settings
}

#[test]
fn speech_is_batched_by_duration_with_little_padding() {
    let hundredths = log_normal_lengths(4096, 700.0, 0.7);
    let durations: Vec<_> =
        hundredths.iter().map(|&len| len.clamp(50, 4000) as f64 / 100.0).collect();
    let folder = Folder::new();
    let mut settings = speech(&folder, &Vec::from_iter(durations.iter().map(|&s| s.into())), 1.0);
    settings.global_batch_size = 2048;
    for (ranks, budget) in [(1, 200.0), (3, 400.0), (1, 600.0), (8, 600.0), (2, 2000.0)] {
        settings.batch_duration = Some(budget);
        let by_rank = drain_ranks(ranks, &settings);
        let steps = |batches: &[Batch]| Vec::from_iter(batches.iter().map(Batch::step));
        assert!(by_rank.iter().all(|batches| steps(batches) == steps(&by_rank[0])));

        let mut seen = Vec::new();
        let mut padded = 0.0;
        for batch in by_rank.iter().flatten() {
            let numbers: Vec<_> = batch.rows().map(|row| row.sample.unwrap().number).collect();
            let longest = numbers.iter().map(|&nth| durations[nth as usize]).fold(0.0, f64::max);
            assert!(numbers.len() as f64 * longest <= budget + 1e-9);
            assert_eq!(batch.global_targets(), 2048);
            padded += numbers.len() as f64 * longest;
            seen.extend(numbers);
        }
        seen.sort_unstable();
        assert!(seen.into_iter().eq(0..4096));
        let padding = 1.0 - durations.iter().sum::<f64>() / padded;
        let per_batch = 4096 / (ranks * by_rank[0].len());
        println!(
            "{ranks} ranks, {budget} s: {padding:.4} padding, {per_batch} records a micro-batch"
        );
        assert!(padding <= 0.03 && per_batch as f64 >= (budget / 10.0).min(30.0));
    }
}

#[test]
fn ranks_with_no_record_get_padding() {
    let folder = Folder::new();
    let mut settings = speech(&folder, &[json!(1.5), json!("2"), json!(0)], 10.0);
    settings.no_drop_last = true;
    let by_rank = drain_ranks(5, &settings);
    let records = |batches: &Vec<Batch>| Vec::from_iter(batches.iter().map(Batch::targets));
    assert_eq!(Vec::from_iter(by_rank.iter().map(records)), [[1], [1], [1], [0], [0]]);
}

#[test]
fn a_record_that_fits_no_micro_batch_is_named_on_every_rank() {
    for (duration, cause) in [(json!(31), "lasts 31 s"), (json!(null), "has no \"duration\"")] {
        let folder = Folder::new();
        let mut settings = speech(&folder, &[json!(1), duration], 30.0);
        settings.no_drop_last = true;
        InProcess::run(3, |comm| {
            let mut loader = Loader::new(&settings, comm).unwrap();
            let error = training_batches(&mut loader, comm).unwrap_err();
            assert_mentions(error, &["audio_0.tar", "1.wav", cause, "--batch-duration"]);
        });
    }
}
