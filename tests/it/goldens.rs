//! The peers' orders, against answers from the peers themselves. The shuffles under them are
//! checked in `src/order/peers/twister.rs`, at sizes that no corpus here could have.

use pretrain_loader::comm::{Comm, InProcess, Solo};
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
fn distributed_sampler() {
    for case in cases("distributed_sampler", "cases") {
        let len = number(&case["n"]);
        let ranks = number(&case["world"]);
        let epoch = number(&case["epoch"]);
        let per_rank = number(&case["per_rank"]);
        if case["shuffle"] == false || per_rank == 0 {
            continue;
        }
        let folder = Folder::new();
        folder.raw("corpus.bin", Dtype::Uint32, 0..=len as i64);
        let mut settings = folder.settings();
        settings.dtype = Some(Dtype::Uint32);
        settings.order = Order::Torch;
        settings.seed = Seed::Fixed(number(&case["seed"]));
        settings.seq_length = 1;
        settings.global_batch_size = ranks;
        settings.threads = Some(0);
        settings.epochs = Some(epoch + 1);
        settings.start_step = epoch * per_rank;
        settings.no_drop_last = case["drop_last"] == false;

        let mut ours: Vec<_> =
            drain_ranks(ranks as usize, &settings).iter().map(|batches| numbers(batches)).collect();
        // Where we pad, torch starts again from the front of the order.
        let front: Vec<_> = (0..len.min(ranks) as usize).map(|rank| ours[rank][0]).collect();
        let short = ours.iter_mut().filter(|samples| (samples.len() as u64) < per_rank);
        for (samples, again) in short.zip(front.into_iter().cycle()) {
            samples.push(again);
        }
        let hash = sha256_u32(ours.concat().into_iter().map(|sample| sample as i64));
        assert_eq!(hash, case["sha256_u32le"], "{case}");
    }
}

fn megatron_settings(case: &Value) -> Settings {
    let mut settings = Settings::default();
    for (place, dataset) in case["datasets"].as_array().unwrap().iter().enumerate() {
        if let Some(weight) = case["weights"].get(place) {
            settings.data_path.push(weight.to_string().into());
        }
        settings.data_path.push(fixtures().join(dataset.as_str().unwrap()).as_path().into());
    }
    settings.order = Order::Megatron;
    settings.global_batch_size = 1;
    settings.seed = Seed::Fixed(number(&case["random_seed"]));
    settings.train_iters = case["sizes"][0].as_u64();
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
    json!({
        "tokens": row.tokens,
        "labels": unmasked.labels,
        "loss_mask": mask,
        "position_ids": row.position_ids.unwrap_or(&plain),
    })
}

#[test]
#[ignore = "needs the fixtures"]
fn megatron_datasets() {
    let all = [cases("megatron_gpt", "cases"), cases("megatron_blended", "cases")].concat();
    for case in all.iter().filter(|case| case["add_extra_token_to_sequence"] == true) {
        let name = &case["name"];
        let expected = &case["splits"]["train"];
        let mut settings = megatron_settings(case);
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
        if rows.len() != expected["length"] {
            assert!(settings.train_iters.is_some(), "{name}");
            continue;
        }
        for key in ["tokens", "labels", "loss_mask", "position_ids"] {
            let values = rows.iter().flat_map(|row| row[key].as_array().unwrap());
            let hash = sha256_u32(values.map(|value| value.as_i64().unwrap()));
            assert_eq!(hash, expected["sha256_u32le"][key], "{name}: {key}");
        }
    }
}

#[test]
#[ignore = "needs the fixtures"]
fn megatrons_hand_out_to_ranks() {
    let folder = Folder::with_corpus(400);
    for case in cases("megatron_ranks", "cases").iter().filter(|case| case["drop_last"] == true) {
        let ranks = number(&case["world"]) as usize;
        let micro = number(&case["micro_batch_size"]) as usize;
        let mut settings = folder.settings();
        settings.order = Order::Megatron;
        settings.global_batch_size = 1;
        settings.train_samples = case["total_samples"].as_u64();
        let order = numbers(&drain_ranks(1, &settings)[0]);

        settings.micro_batch_size = micro;
        settings.global_batch_size = (micro * ranks) as u64;
        settings.consumed_samples = case["consumed_samples"].as_u64();
        InProcess::run(ranks, |comm| {
            let place_of = |sample: &u64| order.iter().position(|other| other == sample);
            let mut ours = Vec::new();
            for batch in drain(&mut Loader::new(&settings, comm).unwrap(), comm) {
                ours.push(Vec::from_iter(numbers(&[batch]).iter().map(place_of)));
            }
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
