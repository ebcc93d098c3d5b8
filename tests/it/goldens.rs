//! The peers' orders, against answers from the peers themselves.

use pretrain_loader::comm::{Comm, InProcess, Solo};
use pretrain_loader::internals::{numpy_shuffle, torch_randperm};
use pretrain_loader::{Batch, Dtype, Loader, Order, Row, Seed, Settings, dispatch};
use serde_json::{Value, json};

use crate::support::*;

fn cases(file: &str, key: &str) -> Vec<Value> {
    let cases = fixture_json(&format!("goldens/{file}.json"))[key].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn numbers(batches: &[Batch]) -> Vec<u64> {
    batches.iter().flat_map(Batch::rows).filter_map(|row| Some(row.sample?.number)).collect()
}

#[test]
#[ignore = "needs the fixtures"]
fn the_libraries_shuffles() {
    let numpy = |items: &mut [u32], seed| numpy_shuffle(items, &mut rand_mt::Mt::new(seed as u32));
    for (key, shuffle) in
        [("torch_randperm", torch_randperm as fn(&mut [u32], u64)), ("numpy_shuffle", numpy)]
    {
        for case in cases("permutations", key) {
            let mut items: Vec<_> = (0..number(&case["n"]) as u32).collect();
            shuffle(&mut items, number(&case["seed"]));
            assert_eq!(
                sha256_u32(items.into_iter().map(i64::from)),
                case["sha256_u32le"],
                "{case}"
            );
        }
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn distributed_sampler() {
    for case in cases("distributed_sampler", "cases") {
        let [len, ranks, epoch, per_rank] =
            ["n", "world", "epoch", "per_rank"].map(|key| number(&case[key]));
        if case["shuffle"] == false || per_rank == 0 {
            continue;
        }
        let folder = Folder::new();
        folder.raw("corpus.bin", Dtype::Uint32, 0..=len as i64);
        let mut settings = folder.settings();
        (settings.dtype, settings.order, settings.seed) =
            (Some(Dtype::Uint32), Order::Torch, Seed::Fixed(number(&case["seed"])));
        (settings.seq_length, settings.global_batch_size, settings.threads) = (1, ranks, Some(0));
        (settings.epochs, settings.start_step) = (Some(epoch + 1), epoch * per_rank);
        settings.no_drop_last = case["drop_last"] == false;

        let mut ours: Vec<_> =
            drain_ranks(ranks as usize, &settings).iter().map(|it| numbers(it)).collect();
        // Where we pad, torch starts again from the front of the order.
        let front: Vec<_> = (0..len.min(ranks) as usize).map(|rank| ours[rank][0]).collect();
        let short = ours.iter_mut().filter(|samples| (samples.len() as u64) < per_rank);
        short.zip(front.into_iter().cycle()).for_each(|(samples, again)| samples.push(again));
        assert_eq!(
            sha256_u32(ours.concat().into_iter().map(|it| it as i64)),
            case["sha256_u32le"],
            "{case}"
        );
    }
}

fn megatron_settings(case: &Value) -> Settings {
    let mut settings = Settings::default();
    for (place, dataset) in case["datasets"].as_array().unwrap().iter().enumerate() {
        settings
            .data_path
            .extend(case["weights"].get(place).map(|weight| weight.to_string().into()));
        settings.data_path.push(fixtures().join(dataset.as_str().unwrap()).as_path().into());
    }
    (settings.order, settings.global_batch_size) = (Order::Megatron, 1);
    (settings.seed, settings.train_iters) =
        (Seed::Fixed(number(&case["random_seed"])), case["sizes"][0].as_u64());
    settings.seq_length = number(&case["sequence_length"]) as usize;
    settings.split = case["split"].as_str().unwrap().parse().ok();
    settings.eod_token = Some(number(&case["eod"]) as u32);
    settings.reset_position_ids = case["reset_position_ids"] == true;
    settings.eod_mask_loss = case["eod_mask_loss"] == true;
    settings
}

/// A row's arrays as Megatron has them: it masks with an array of its own, and keeps the labels.
fn as_megatron(row: Row<'_>, unmasked: Row<'_>) -> Value {
    let plain: Vec<_> = (0..row.tokens.len() as i64).collect();
    let mask: Vec<_> = row.labels.iter().map(|&label| i64::from(label != -100)).collect();
    json!({ "tokens": row.tokens, "labels": unmasked.labels, "loss_mask": mask, "position_ids": row.position_ids.unwrap_or(&plain) })
}

#[test]
#[ignore = "needs the fixtures"]
fn megatron_datasets() {
    let all = [cases("megatron_gpt", "cases"), cases("megatron_blended", "cases")].concat();
    for case in all.iter().filter(|case| case["add_extra_token_to_sequence"] == true) {
        let (name, expected, mut settings) =
            (&case["name"], &case["splits"]["train"], megatron_settings(case));
        let masked = drain(&mut Loader::new(&settings, &Solo).unwrap(), &Solo);
        settings.eod_mask_loss = false;
        let unmasked = drain(&mut Loader::new(&settings, &Solo).unwrap(), &Solo);
        let both = masked.iter().flat_map(Batch::rows).zip(unmasked.iter().flat_map(Batch::rows));
        let rows: Vec<_> = both.map(|(row, unmasked)| as_megatron(row, unmasked)).collect();

        assert_eq!(json!(rows[..3]), expected["first_samples"], "{name}");
        if let Some(sources) = expected["dataset_index"].as_array() {
            let ours: Vec<_> =
                masked.iter().flat_map(Batch::rows).map(|row| row.sample.unwrap().source).collect();
            assert_eq!(json!(ours), json!(sources[..ours.len()]), "{name}");
        } else {
            assert_eq!(json!(numbers(&masked)[..16]), expected["shuffle_index"]["first"], "{name}");
        }
        // The hashes cover the whole dataset, which is longer than a run of a set length.
        assert!(settings.train_iters.is_some() || rows.len() == expected["length"], "{name}");
        for key in ["tokens", "labels", "loss_mask", "position_ids"]
            .into_iter()
            .filter(|_| rows.len() == expected["length"])
        {
            let flat = rows
                .iter()
                .flat_map(|row| row[key].as_array().unwrap())
                .map(|it| it.as_i64().unwrap());
            assert_eq!(sha256_u32(flat), expected["sha256_u32le"][key], "{name}: {key}");
        }
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn megatrons_hand_out_to_ranks() {
    let folder = Folder::with_corpus(400);
    for case in cases("megatron_ranks", "cases").iter().filter(|case| case["drop_last"] == true) {
        let [ranks, micro] = ["world", "micro_batch_size"].map(|key| number(&case[key]) as usize);
        let mut settings = folder.settings();
        (settings.order, settings.global_batch_size) = (Order::Megatron, 1);
        settings.train_samples = case["total_samples"].as_u64();
        let order = numbers(&drain_ranks(1, &settings)[0]);

        (settings.micro_batch_size, settings.global_batch_size) = (micro, (micro * ranks) as u64);
        settings.consumed_samples = case["consumed_samples"].as_u64();
        InProcess::run(ranks, |comm| {
            let items = |batch| {
                numbers(&[batch]).iter().map(|it| order.iter().position(|all| all == it)).collect()
            };
            let ours: Vec<Vec<_>> = drain(&mut Loader::new(&settings, comm).unwrap(), comm)
                .into_iter()
                .map(items)
                .collect();
            assert_eq!(json!(ours), case["ranks"][comm.rank()]);
        });
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn areals_dispatch() {
    for case in cases("areal_eval", "dispatch") {
        let costs: Vec<_> = case["weights"].as_array().unwrap().iter().map(number).collect();
        let ours =
            dispatch(&costs, number(&case["world"]) as usize, number(&case["group_size"]) as usize);
        assert_eq!(json!(ours.unwrap()), case["ranks"], "{case}");
    }
}
