use proptest::prelude::*;

use super::*;
use crate::base::testing::seeded;
use crate::settings::{Order, Settings};

#[test]
fn ranks_are_in_megatrons_order() {
    let settings = Settings {
        tensor_model_parallel_size: 2,
        context_parallel_size: 2,
        pipeline_model_parallel_size: 2,
        ..Settings::default()
    };
    let layouts: Vec<_> = (0..16).map(|rank| Layout::new(&settings, rank, 16).unwrap()).collect();
    let replicas: Vec<_> = layouts.iter().map(|layout| layout.replica).collect();
    assert_eq!(replicas, [0, 0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1]);
    let speakers: Vec<_> = (0..16).filter(|&rank| layouts[rank].speaks_for_replica).collect();
    assert_eq!(speakers, [8, 12]);
    assert!(Layout::new(&settings, 0, 12).unwrap_err().to_string().contains("multiple of 8 ranks"));
}

#[test]
fn a_misfit_lists_what_fits() {
    let settings = Settings { global_batch_size: 60, micro_batch_size: 3, ..Settings::default() };
    let message =
        Layout::new(&settings, 0, 6).unwrap().check_fits(60, &settings).unwrap_err().to_string();
    assert!(message.contains("global batch sizes that fit: 54, 72;"), "{message}");
    assert!(message.contains("micro-batch sizes that fit: 1, 2, 5, 10;"), "{message}");
    assert!(message.contains("rank counts that fit: 1, 2, 4, 5, 10, 20;"), "{message}");
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn each_slot_is_dealt_once(
        groups in 1..100u64, per_batch in 1..9usize, group_size in 1..4u64, ranks in 1..12usize,
        short_by in 0..100u64, order in prop::sample::select(&[Order::Shuffle, Order::Torch, Order::Megatron]),
    ) {
        let micro_batch_size = per_batch * group_size as usize;
        let settings = Settings { micro_batch_size, group_size, order, ..Settings::default() };
        let len = (groups - short_by % groups) * group_size;
        let mut dealt = Vec::new();
        for rank in 0..ranks {
            let layout = Layout::new(&settings, rank, ranks).unwrap();
            let rows = layout.loads(groups * group_size) * micro_batch_size as u64;
            dealt.extend((0..rows).filter_map(|row| layout.slot(&layout.assignment(len), row)));
        }
        prop_assert!(order != Order::Shuffle || dealt.is_sorted());
        dealt.sort_unstable();
        prop_assert!(dealt.into_iter().eq(0..len));
    }
}
