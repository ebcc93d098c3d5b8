use std::collections::HashSet;
use std::sync::Arc;

use proptest::prelude::*;

use super::*;
use crate::base::Result;
use crate::base::testing::seeded;
use crate::layout::Layout;
use crate::order::{Cut, Order};
use crate::settings::{Settings, Stage};

fn settings(seq_length: usize, global_batch_size: u64) -> Settings {
    Settings { seq_length, global_batch_size, ..Settings::default() }
}

fn sources(tokens: &[u64]) -> Vec<Arc<Source>> {
    let source = |(number, &tokens): (usize, &u64)| {
        let identity = Identity { tokens, shards: 0, fingerprint: String::new() };
        let end = Cut { token: tokens, item: 0 };
        Arc::new(Source::without_files(&number.to_string(), end, identity))
    };
    tokens.iter().enumerate().map(source).collect()
}

fn training(settings: &Settings, seed: u64, tokens: u64) -> Result<Plan> {
    Plan::training(settings, seed, &sources(&[tokens]), None)
}

fn validation(settings: &Settings, seed: u64, tokens: u64) -> Result<Plan> {
    Plan::validation(settings, seed, &sources(&[tokens]))
}

fn samples(plan: &Plan, number: u64) -> Vec<u64> {
    let step = plan.step(number);
    (0..step.len).map(|slot| step.sample(slot).number).collect()
}

fn all_steps(plan: &Plan) -> Vec<Vec<u64>> {
    (0..plan.steps).map(|number| samples(plan, number)).collect()
}

/// As with the permutation's vectors, these must never change.
#[test]
fn fixed_vectors_pin_version_1() {
    let steps = |settings| all_steps(&training(&settings, 1234, 41).unwrap());
    let epochs = Settings { epochs: Some(2), ..settings(4, 4) };
    assert_eq!(steps(epochs.clone()), [[5, 1, 0, 3], [9, 6, 4, 7], [0, 8, 6, 3], [2, 7, 1, 9]]);
    assert_eq!(
        steps(Settings { no_drop_last: true, ..epochs })[2..4],
        [&[2, 8][..], &[0, 8, 6, 3]]
    );
    let stream = Settings { train_iters: Some(4), ..settings(4, 4) };
    assert_eq!(steps(stream)[2..], [[2, 8, 0, 8], [6, 3, 2, 7]]);

    let subset = Settings { eval_samples: Some(3), ..settings(4, 4) };
    assert_eq!(all_steps(&validation(&subset, 1234, 41).unwrap()), [[2, 4, 8]]);
}

#[test]
fn the_farthest_steps_do_not_overflow() {
    let settings = Settings { train_iters: Some(u64::MAX), ..settings(1, 1 << 30) };
    for tokens in [2, 1000, 1 << 62] {
        let plan = training(&settings, 1, tokens).unwrap();
        assert!(plan.step(u64::MAX - 1).sample((1 << 30) - 1).number < tokens - 1);
    }
    let settings = Settings { epochs: Some(u64::MAX), ..self::settings(1, 1) };
    assert!(training(&settings, 1, 1000).unwrap_err().to_string().contains("--epochs"));
}

#[test]
fn sixteen_thousand_ranks_share_ten_trillion_tokens_exactly() {
    const RANKS: usize = 16_384;
    let settings = Settings { micro_batch_size: 2, no_drop_last: true, ..settings(4096, 65_536) };
    let plan = training(&settings, 1234, 10u64.pow(13)).unwrap();
    let len = plan.samplers[0].pass_len;
    assert_eq!((len, plan.steps), (2_441_406_249, 37_253));

    let mut seen = HashSet::new();
    for number in [0, 1, plan.steps / 2, plan.steps - 1] {
        let step = plan.step(number);
        let mut dealt = Vec::new();
        for rank in 0..RANKS {
            let layout = Layout::new(&settings, rank, RANKS).unwrap();
            assert_eq!(layout.loads(65_536), 2);
            let slots = (0..4).filter_map(|row| layout.slot(&layout.assignment(step.len), row));
            dealt.extend(slots.map(|slot| step.sample(slot).number));
        }
        assert_eq!(dealt, samples(&plan, number));
        assert!(dealt.into_iter().all(|sample| sample < len && seen.insert(sample)));
    }
    assert_eq!(seen.len() as u64, 3 * 65_536 + len % 65_536);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn an_epoch_accounts_for_every_sample(
        len in 1..200u64, size in 1..20u64, epochs in 1..4u64, no_drop_last: bool, seed: u64,
    ) {
        prop_assume!(no_drop_last || len >= size);
        let settings = Settings { epochs: Some(epochs), no_drop_last, ..settings(3, size) };
        let plan = training(&settings, seed, len * 3 + 2).unwrap();
        let steps = all_steps(&plan);
        for epoch in steps.chunks(plan.steps_per_epoch().unwrap() as usize) {
            let distinct: HashSet<_> = epoch.concat().into_iter().filter(|&sample| sample < len).collect();
            prop_assert_eq!(distinct.len(), epoch.concat().len());
        }
        prop_assert_eq!(steps.concat().len() as u64 + plan.leftover_samples(plan.steps), len * epochs);
    }

    #[test]
    fn a_stream_repeats_nothing_within_a_pass(len in 1..60u64, size in 1..90u64, seed: u64) {
        let settings = Settings { train_iters: Some(5), ..settings(3, size) };
        let stream = all_steps(&training(&settings, seed, len * 3 + 1).unwrap()).concat();
        prop_assert_eq!(stream.len() as u64, 5 * size);
        for pass in stream.chunks(len as usize) {
            prop_assert_eq!(pass.iter().filter(|&&it| it < len).collect::<HashSet<_>>().len(), pass.len());
        }
    }

    #[test]
    fn validation_knows_its_targets(
        tokens in prop::collection::vec(0..100u64, 0..4), last in 2..300u64, size in 1..9u64,
        eval_samples in prop::option::of(1..50u64), seed: u64,
    ) {
        let tokens = [tokens, vec![last]].concat();
        let plan = Plan::validation(&Settings { eval_samples, ..settings(7, size) }, seed, &sources(&tokens));
        let plan = plan.unwrap();
        let mut total = 0;
        for step in (0..plan.steps).map(|number| plan.step(number)) {
            let targets_of = |Sample { source, number, .. }| (tokens[source] - 1 - 7 * number).min(7);
            let targets: u64 = (0..step.len).map(|slot| targets_of(step.sample(slot))).sum();
            prop_assert_eq!(step.window_targets(), targets);
            total += targets;
        }
        prop_assert!(eval_samples.is_some() || total == tokens.iter().map(|len| len.saturating_sub(1)).sum::<u64>());
    }

    #[test]
    fn through_any_stages_sources_carry_on_and_keep_to_their_shares(
        changes in prop::collection::vec((prop::option::of([0..4u8, 0..4u8, 1..4u8]), 1..20u64), 5),
    ) {
        let stage = |(number, (weights, size)): (u64, &(Option<[u8; 3]>, u64))| {
            let weights = (0..3).zip(weights.iter().flatten()).map(|(name, &it)| (name.to_string(), it.into()));
            Stage { from_step: 3 * number, weights: weights.collect(), global_batch_size: Some(*size), seq_length: None }
        };
        let stage = (0..).zip(&changes).map(stage).collect();
        let settings = Settings { stage, train_iters: Some(15), order: Order::Sequential, ..settings(1, 1) };
        let plan = Plan::training(&settings, 1, &sources(&[1000; 3]), None).unwrap();

        let mut drawn = [0; 3];
        let mut since = [0.0; 3];
        let mut shares = [0.0; 3];
        for step in (0..15).map(|number| plan.step(number)) {
            let (weights, size) = changes[step.number as usize / 3];
            let given = weights.map(|weights| weights.map(f64::from)).or((step.number == 0).then_some([1.0; 3]));
            let now = given.map_or(shares, |given| given.map(|weight| weight / given.iter().sum::<f64>()));
            if now != shares {
                (shares, since) = (now, [0.0; 3]);
            }
            prop_assert_eq!((step.len, plan.drawn_before(step.number)), (size, drawn.map(u128::from).into()));
            for slot in 0..size {
                let Sample { source, number, .. } = step.sample(slot);
                prop_assert_eq!((number, plan.step_of(source, number.into())), (drawn[source], Some((step.number, slot))));
                drawn[source] += 1;
                since[source] += 1.0;
                let total: f64 = since.iter().sum();
                prop_assert!(since.iter().zip(shares).all(|(count, share)| (count - share * total).abs() < 2.0));
            }
        }
    }
}

#[test]
fn a_stage_whose_mixture_is_not_kept_draws_as_it_would_alone() {
    let weights_of = |step: u64| {
        (0..300).map(move |source| (source.to_string(), 1.0 + (source * step % 7) as f64))
    };
    let plan_of = |steps: std::ops::Range<u64>| {
        let stage = |step| Stage {
            from_step: step - steps.start,
            weights: weights_of(step).collect(),
            ..Stage::default()
        };
        let stage = steps.clone().map(stage).collect();
        let settings = Settings {
            stage,
            train_iters: Some(steps.end - steps.start),
            order: Order::Sequential,
            ..settings(1, 500)
        };
        Plan::training(&settings, 1, &sources(&[1 << 20; 300]), None).unwrap()
    };
    let whole = plan_of(0..260);
    for number in [259, 230, 258] {
        let alone = plan_of(number..number + 1);
        let before = whole.drawn_before(number);
        for slot in 0..500 {
            let found = whole.step(number).sample(slot);
            let expected = alone.step(0).sample(slot);
            assert_eq!(
                (found.source, found.number),
                (expected.source, expected.number + before[found.source] as u64)
            );
            assert_eq!(whole.step_of(found.source, found.number.into()), Some((number, slot)));
        }
    }
}

#[test]
fn a_tiny_weight_survives_a_batch_ramp() {
    let ramp =
        |step| Stage { from_step: step, global_batch_size: Some(100 + step), ..Stage::default() };
    let mut stage: Vec<_> = (0..2000).map(ramp).collect();
    stage[0].weights = [("0".into(), 0.999998), ("1".into(), 0.000002)].into();
    let settings = Settings { stage, train_iters: Some(2000), ..settings(1, 1) };
    let plan = Plan::training(&settings, 1, &sources(&[1000; 2]), None).unwrap();
    assert_eq!(plan.drawn_before(2000), [2_198_996, 4]);
}
