//! `--split-by random`, for files that are sorted by topic.

use pretrain_loader::comm::Solo;
use pretrain_loader::{Batch, Loader, Packing, Preview, Seed, Settings, SplitBy};

use crate::support::*;

/// 100 pairs in two shards. Document n is the tokens 2n and 2n + 1.
fn settings(folder: &Folder) -> Settings {
    folder.documents("corpus/0", 0, &[2; 120]);
    folder.documents("corpus/1", 240, &[2; 80]);
    let mut settings = folder.settings();
    settings.packing = Packing::Documents;
    settings.group_size = 2;
    settings.micro_batch_size = 2;
    settings.no_drop_last = true;
    settings.split = "90,8,2".parse().ok();
    settings.split_by = SplitBy::Random;
    settings
}

/// Each is checked to be a stored pair.
fn pairs_in(batches: &[Batch]) -> Vec<i64> {
    let mut pairs = Vec::new();
    for batch in batches.iter().filter(|batch| batch.targets() > 0) {
        let firsts: Vec<_> = batch.rows().map(|row| row.tokens[0]).collect();
        assert_eq!([firsts[0] % 4, firsts[1] - firsts[0]], [0, 2]);
        pairs.push(firsts[0] / 4);
    }
    pairs.sort_unstable();
    pairs
}

#[test]
fn the_same_whole_groups_are_held_out_for_every_seed() {
    let folder = Folder::new();
    let mut settings = settings(&folder);
    for seed in [1, 2] {
        settings.seed = Seed::Fixed(seed);
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        let held_out = pairs_in(&validation_batches(&loader, &Solo).unwrap());
        assert_eq!(held_out, [14, 17, 28, 35, 58, 68, 82, 96], "the choice is pinned");

        let mut all = [pairs_in(&drain(&mut loader, &Solo)), held_out].concat();
        assert_eq!(all.len(), 98);
        all.sort_unstable();
        all.dedup();
        assert_eq!(all.len(), 98);
    }
}

#[test]
fn find_knows_which_documents_are_held_out() {
    let folder = Folder::new();
    let mut preview = Preview::new(&settings(&folder)).unwrap();
    let mut trained_on = 0;
    for document in 0..200 {
        let found = preview.find(None, document, 1).unwrap();
        assert_eq!(found.rows.len(), usize::from(found.is_training_data));
        for place in found.rows {
            let shown = preview.show(place.step).unwrap();
            assert_eq!(shown.spans[place.row as usize][0].document, Some(document));
            trained_on += 1;
        }
    }
    assert_eq!(trained_on, 180);
}

#[test]
fn a_state_fits_only_its_own_split() {
    let folder = Folder::new();
    let mut settings = settings(&folder);
    settings.stop_step = Some(2);
    let mut loader = Loader::new(&settings, &Solo).unwrap();
    drain(&mut loader, &Solo);
    assert_eq!(serde_json::to_value(loader.state()).unwrap()["version"], 2);
    for (split, split_by, is_same) in [
        ("90,10", SplitBy::Random, true),
        ("89,11", SplitBy::Random, false),
        ("90,8,2", SplitBy::Position, false),
    ] {
        settings.split = split.parse().ok();
        settings.split_by = split_by;
        let resumed = Loader::new(&settings, &Solo).unwrap().resume(&loader.state());
        assert_eq!(resumed.is_ok(), is_same, "{split}: {resumed:?}");
    }
}

#[test]
fn records_split_so_too_and_windows_are_refused() {
    let folder = Folder::with_corpus(1000);
    folder.nemo(5);
    let flags = "--data-path audio_{0..4}.tar --manifest all.json --split 3,1 --split-by random \
                 --global-batch-size 5 --trace t";
    folder.alone(flags).json();
    let members = |phase| -> Vec<_> {
        let records = folder.trace("t").records(phase).into_values().flatten();
        records.map(|record| record["member"].to_string()).collect()
    };
    assert_eq!([members("train").len(), members("valid").len()], [15, 5]);
    assert!(members("valid").iter().all(|member| !members("train").contains(member)));

    let refusal = folder.alone("--data-path corpus --split 9,1 --split-by random").finish();
    refusal.fails(2, &["--split-by random", "--packing documents"]);
}
