use std::collections::HashSet;

use proptest::prelude::*;

use super::*;
use crate::layout::Layout;
use crate::testing::seeded;

fn settings(seq_length: usize, global_batch_size: u64) -> Settings {
    Settings { seq_length, global_batch_size, ..Settings::default() }
}

fn samples(plan: &Plan, number: u64) -> Vec<u64> {
    let step = plan.step(number);
    (0..step.len).map(|slot| step.sample(slot)).collect()
}

fn all_steps(plan: &Plan) -> Vec<Vec<u64>> {
    (0..plan.steps).map(|number| samples(plan, number)).collect()
}

/// As with the permutation's vectors, these must never change.
#[test]
fn fixed_vectors_pin_version_1() {
    let steps = |settings| all_steps(&Plan::training(&settings, 1234, 41).unwrap());
    let epochs = Settings { epochs: Some(2), ..settings(4, 4) };
    assert_eq!(steps(epochs.clone()), [[5, 1, 0, 3], [9, 6, 4, 7], [0, 8, 6, 3], [2, 7, 1, 9]]);
    assert_eq!(
        steps(Settings { no_drop_last: true, ..epochs })[2..4],
        [&[2, 8][..], &[0, 8, 6, 3]]
    );
    let stream = Settings { train_iters: Some(4), ..settings(4, 4) };
    assert_eq!(steps(stream)[2..], [[2, 8, 0, 8], [6, 3, 2, 7]]);

    let subset = Settings { eval_samples: Some(3), ..settings(4, 4) };
    assert_eq!(all_steps(&Plan::validation(&subset, 1234, 41).unwrap()), [[2, 4, 8]]);
}

#[test]
fn the_farthest_steps_do_not_overflow() {
    let settings = Settings { train_iters: Some(u64::MAX), ..settings(1, 1 << 30) };
    for tokens in [2, 1000, 1 << 62] {
        let plan = Plan::training(&settings, 1, tokens).unwrap();
        assert!(plan.step(u64::MAX - 1).sample((1 << 30) - 1) < tokens - 1);
    }
    let settings = Settings { epochs: Some(u64::MAX), ..self::settings(1, 1) };
    assert!(Plan::training(&settings, 1, 1000).unwrap_err().to_string().contains("--epochs"));
}

#[test]
fn sixteen_thousand_ranks_share_ten_trillion_tokens_exactly() {
    const RANKS: usize = 16_384;
    let settings = Settings { micro_batch_size: 2, no_drop_last: true, ..settings(4096, 65_536) };
    let plan = Plan::training(&settings, 1234, 10u64.pow(13)).unwrap();
    assert_eq!((plan.samples, plan.steps), (2_441_406_249, 37_253));

    let mut seen = HashSet::new();
    for number in [0, 1, plan.steps / 2, plan.steps - 1] {
        let (step, mut dealt) = (plan.step(number), Vec::new());
        for rank in 0..RANKS {
            let layout = Layout::new(&settings, rank, RANKS).unwrap();
            assert_eq!(layout.micro_batches, 2);
            dealt
                .extend((0..2).flat_map(|at| layout.slots(step.len, at)).map(|at| step.sample(at)));
        }
        assert_eq!(dealt, samples(&plan, number));
        assert!(dealt.into_iter().all(|sample| sample < plan.samples && seen.insert(sample)));
    }
    assert_eq!(seen.len() as u64, 3 * 65_536 + plan.samples % 65_536);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn an_epoch_accounts_for_every_sample(
        len in 1..200u64, size in 1..20u64, epochs in 1..4u64, no_drop_last: bool, seed: u64,
    ) {
        prop_assume!(no_drop_last || len >= size);
        let settings = Settings { epochs: Some(epochs), no_drop_last, ..settings(3, size) };
        let plan = Plan::training(&settings, seed, len * 3 + 2).unwrap();
        let steps = all_steps(&plan);
        for epoch in steps.chunks(plan.steps_per_epoch().unwrap() as usize) {
            let distinct: HashSet<_> = epoch.concat().into_iter().filter(|&it| it < len).collect();
            prop_assert_eq!(distinct.len(), epoch.concat().len());
        }
        prop_assert_eq!(steps.concat().len() as u64 + plan.leftover_samples(), len * epochs);
    }

    #[test]
    fn a_stream_repeats_nothing_within_a_pass(len in 1..60u64, size in 1..90u64, seed: u64) {
        let settings = Settings { train_iters: Some(5), ..settings(3, size) };
        let stream = all_steps(&Plan::training(&settings, seed, len * 3 + 1).unwrap()).concat();
        prop_assert_eq!(stream.len() as u64, 5 * size);
        for pass in stream.chunks(len as usize) {
            prop_assert_eq!(pass.iter().filter(|&&it| it < len).collect::<HashSet<_>>().len(), pass.len());
        }
    }

    #[test]
    fn validation_knows_its_targets(
        tokens in 2..300u64, size in 1..9u64, eval_samples in prop::option::of(1..50u64), seed: u64,
    ) {
        let plan = Plan::validation(&Settings { eval_samples, ..settings(7, size) }, seed, tokens);
        let (plan, mut total) = (plan.unwrap(), 0);
        for number in 0..plan.steps {
            let spans = samples(&plan, number).into_iter().map(|sample| plan.windows.span(sample));
            let targets: u64 = spans.map(|span| span.end - span.start - 1).sum();
            prop_assert_eq!(plan.step(number).targets(), targets);
            total += targets;
        }
        prop_assert_eq!(plan.targets_per_pass(), total);
        prop_assert!(eval_samples.is_some() || total == tokens - 1);
    }
}
