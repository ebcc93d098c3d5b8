//! `--size-exponent`, `--max-epochs` and `fraction`.

use std::collections::BTreeSet;

use pretrain_loader::comm::Solo;
use pretrain_loader::{Dtype, Loader, Preview, Settings};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Sources `0`, `1` and so on, with so many samples of 2 targets.
fn sources(folder: &Folder, samples: &[u64], mut keys: Value) -> Settings {
    keys["seq_length"] = 2.into();
    keys["dtype"] = "uint16".into();
    for (number, &samples) in samples.iter().enumerate() {
        let name = format!("{number}.bin");
        folder.raw(&name, Dtype::Uint16, (0..=2 * samples as i64).map(|token| token % 50_000));
        keys["source"][number.to_string()]["path"] = name.into();
    }
    plan(folder, keys)
}

/// What each source gives of so many `draws`, if they flow like water into jars that hold `most`.
fn plainly(weights: &[f64], most: &[f64], mut draws: f64) -> Vec<f64> {
    let mut given = vec![0.0; weights.len()];
    while draws > 1e-6 {
        let open: Vec<_> = (0..given.len()).filter(|&it| given[it] < most[it] - 1e-6).collect();
        let total: f64 = open.iter().map(|&it| weights[it]).sum();
        let until_full = open.iter().map(|&it| (most[it] - given[it]) * total / weights[it]);
        let poured = until_full.fold(draws, f64::min);
        open.iter().for_each(|&it| given[it] += poured * weights[it] / total);
        draws -= poured;
    }
    given
}

/// Checks every step against [`plainly`], and that no source gives more than `passes`.
fn check_against_plain(samples: &[u64], exponent: f64, passes: f64, size: u64, steps: u64) {
    let folder = Folder::new();
    let keys = json!({
        "size_exponent": exponent, "max_epochs": passes, "train_iters": steps,
        "global_batch_size": size, "micro_batch_size": size,
    });
    let settings = sources(&folder, samples, keys);
    let weights: Vec<_> =
        samples.iter().map(|&own| (2.0 * own as f64 + 1.0).powf(exponent)).collect();
    let most: Vec<_> = samples.iter().map(|&own| (own as f64 * passes).round()).collect();

    let mut given = vec![0.0; samples.len()];
    let mut seen = BTreeSet::new();
    let mut retired_from = vec![None; samples.len()];
    for (step, rows) in (1..).zip(whole(&settings).steps) {
        for Seen { id, .. } in rows {
            assert!(seen.insert((id.source, id.pass, id.number)) && (id.pass as f64) < passes);
            given[id.source] += 1.0;
            retired_from[id.source] = (given[id.source] == most[id.source]).then_some(step);
        }
        let changes = retired_from.iter().flatten().count() as f64;
        for (source, expected) in plainly(&weights, &most, (step * size) as f64).iter().enumerate()
        {
            assert!((given[source] - expected).abs() <= 2.0 * (changes + 1.0), "step {step}");
            assert!(given[source] <= most[source]);
        }
    }
    let outline = outline(&settings);
    for (number, source) in outline.sources.values().enumerate() {
        assert_eq!(source.taken.samples as f64, given[number]);
        if retired_from[number] != Some(steps) {
            assert_eq!(source.retired_from_step, retired_from[number]);
        }
    }
}

#[test]
fn three_sources_weighed_by_size_retire_after_two_passes() {
    check_against_plain(&[1_000, 10_000, 100_000], 0.5, 2.0, 1_000, 200);
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn any_caps_hold_and_the_counts_are_those_of_a_plain_walk(
        samples in prop::collection::vec(10..200u64, 2..7),
        exponent in -1.0..1.5f64,
        passes in 0.5..3.0f64,
        size in 1..9u64,
    ) {
        let draws: f64 = samples.iter().map(|&own| (own as f64 * passes).round()).sum();
        check_against_plain(&samples, exponent, passes, size, draws as u64 / size);
    }
}

#[test]
fn a_plan_that_would_retire_every_source_is_refused_with_the_steps_it_has() {
    let folder = Folder::new();
    let keys = json!({"max_epochs": 2, "train_iters": 31, "global_batch_size": 10});
    let settings = sources(&folder, &[50, 100], keys);
    assert_refused(&settings, None, &["--max-epochs", "--train-iters to 30"]);
}

#[test]
fn a_cap_may_change_until_it_has_been_reached() {
    let folder = Folder::new();
    let capped = |passes: f64| {
        let keys = json!({
            "train_iters": 30, "global_batch_size": 6, "source": {"0": {"max_epochs": passes}},
        });
        sources(&folder, &[20, 500], keys)
    };
    let resumed = launch(&capped(2.0), 3, Some(&state_at(5, &capped(1.0)))).unwrap();
    assert_eq!(resumed.steps, whole(&capped(2.0)).steps[5..]);

    let after = state_at(10, &capped(1.0));
    assert_eq!(
        launch(&capped(1.0), 2, Some(&after)).unwrap().steps,
        whole(&capped(1.0)).steps[10..]
    );
    assert_refused(&capped(2.0), Some(&after), &["source 0", "step 6"]);
    assert_refused(&capped(1.0), Some(&state_at(10, &capped(2.0))), &["source 0", "step 6"]);
}

#[test]
fn a_source_that_has_retired_need_not_fill_a_longer_row() {
    let folder = Folder::new();
    let keys = json!({
        "train_iters": 12, "global_batch_size": 4, "source": {"0": {"max_epochs": 1}},
        "stage": [{"from_step": 10, "seq_length": 32}],
    });
    let settings = sources(&folder, &[5, 500], keys);
    assert!(whole(&settings).steps[11].iter().all(|row| row.id.source == 1));
    assert_eq!(outline(&settings).sources["0"].taken.samples, 5);
}

#[test]
fn a_far_step_of_many_capped_sources_has_only_those_that_are_left() {
    let folder = Folder::new();
    let keys = json!({
        "train_iters": 1_000_001, "start_step": 1_000_000, "global_batch_size": 64,
        "max_epochs": 2, "source": {"0": {"max_epochs": 1e9}},
    });
    let settings = sources(&folder, &Vec::from_iter(10..310), keys);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    let last = drain(&mut loader, &Solo);
    let others: u64 = (11..310).map(|samples| 2 * samples).sum();
    let first = last[0].rows().next().unwrap().sample.unwrap();
    assert_eq!((first.source, first.pass), (0, (64_000_000 - others) / 10));
}

#[test]
fn a_smaller_fraction_is_part_of_a_larger_one_in_every_pass() {
    let folder = Folder::new();
    folder.documents("corpus", 1, &log_normal_lengths(200, 10.0, 0.7));
    for packing in ["windows", "shuffled-documents", "documents", "best-fit"] {
        let share = |fraction: f64, seed: u64| {
            let keys = json!({
                "source": {"own": {"path": "corpus", "fraction": fraction}}, "packing": packing,
                "seq_length": 16, "global_batch_size": 1, "epochs": 2, "seed": seed,
            });
            plan(&folder, keys)
        };
        let rows_of = |settings: Settings| {
            let all = whole(&settings);
            let pass = |pass| -> BTreeSet<_> {
                all.rows().filter(|row| row.id.pass == pass).map(|row| row.labels.clone()).collect()
            };
            assert_eq!(pass(0), pass(1), "{packing}");
            assert_eq!(2 * pass(0).len(), all.steps.len());
            pass(0)
        };
        let all = outline(&share(1.0, 1)).sources["own"].samples_per_pass as f64;
        let [small, large] = [0.1, 0.5].map(|fraction| rows_of(share(fraction, 1)));
        assert_eq!([small.len(), large.len()], [0.1, 0.5].map(|it| (it * all).round() as usize));
        assert!(small.is_subset(&large));
        assert_ne!(small, rows_of(share(0.1, 2)));

        let mut preview = Preview::new(&share(0.5, 1)).unwrap();
        for place in
            (0..200).flat_map(|it| preview.find(None, it, 2).unwrap().rows).collect::<Vec<_>>()
        {
            assert!(place.step < 2 * large.len() as u64);
        }
        assert_refused(
            &share(0.5, 1),
            Some(&state_at(3, &share(0.1, 1))),
            &["fraction", "0.1", "0.5"],
        );
    }
}

#[test]
fn only_a_plan_that_steers_writes_version_2() {
    let folder = Folder::new();
    folder.write("list", "");
    let version_with = |mut keys: Value| {
        keys["train_iters"] = 2.into();
        keys["global_batch_size"] = 2.into();
        keys["eod_token"] = 0.into();
        serde_json::to_value(state_at(1, &sources(&folder, &[9, 9], keys))).unwrap()["version"]
            .clone()
    };
    assert_eq!(version_with(json!({"size_exponent": 0.0, "mask_repeats": false})), 1);
    for keys in [
        json!({"stage": [{"from_step": 1, "seq_length": 1}]}),
        json!({"size_exponent": 1.0}),
        json!({"max_epochs": 5}),
        json!({"source": {"0": {"max_epochs": 5}}}),
        json!({"source": {"0": {"fraction": 0.5}}}),
        json!({"exclude": "list"}),
        json!({"mask_repeats": true}),
    ] {
        assert_eq!(version_with(keys.clone()), 2, "{keys}");
    }
}

#[test]
fn numbers_that_cannot_be_are_refused_by_name() {
    let folder = Folder::with_corpus(1000);
    for (flags, part) in [
        ("--size-exponent nan", "--size-exponent is NaN"),
        ("--size-exponent 100", "--size-exponent is 100"),
        ("--max-epochs 0", "--max-epochs is 0"),
        ("--max-epochs 1 --epochs 2", "--epochs is 2"),
    ] {
        folder.alone(&format!("plan --data-path corpus {flags}")).finish().fails(2, &[part]);
    }
    let keys = json!({"source": {"own": {"path": "corpus", "fraction": 1.5}}});
    assert_refused(&plan(&folder, keys), None, &["source own", "fraction = 1.5"]);
}
