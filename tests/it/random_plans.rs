//! Every feature with every other: random plans on random layouts.

use std::collections::{BTreeMap, BTreeSet};

use pretrain_loader::comm::{Comm, InProcess, Solo};
use pretrain_loader::{
    Balance, Batch, Dtype, Loader, Order, Packing, Preview, Row, SampleId, Seed, Settings, Stage,
    State,
};
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

/// Each source's shards, each shard's pairs of documents, and each document's sequence lengths.
type Corpus = Vec<Vec<Vec<[Vec<usize>; 2]>>>;

#[derive(Clone, Debug)]
struct Case {
    corpus: Corpus,
    order: Order,
    packing: Packing,
    seed: u64,
    groups_per_step: [u64; 2],
    weights: [[u8; 3]; 2],
    switches: [bool; 8],
}

#[derive(Clone, Copy, Debug)]
struct Ranks {
    count: usize,
    groups_per_batch: usize,
    threads: usize,
    balance: Option<Balance>,
}

fn case() -> impl Strategy<Value = Case> {
    let shard = |sequences: std::ops::Range<usize>| {
        let document = || prop::collection::vec(0..9usize, sequences.clone());
        prop::collection::vec([document(), document()], 8..24)
    };
    let corpus = prop::collection::vec(
        prop::collection::vec(prop_oneof![shard(1..2), shard(0..3)], 1..4),
        1..4,
    );
    let order =
        select(&[Order::Shuffle, Order::Shuffle, Order::Sequential, Order::Torch, Order::Megatron]);
    let packing = select(&[
        Packing::Windows,
        Packing::ShuffledDocuments,
        Packing::Documents,
        Packing::BestFit,
    ]);
    let weights = || [1..4u8, 0..4u8, 0..4u8];
    (
        corpus,
        order,
        packing,
        0..1000u64,
        [1..6u64, 1..6u64],
        [weights(), weights()],
        any::<[bool; 8]>(),
    )
        .prop_map(|(corpus, order, packing, seed, groups_per_step, weights, switches)| Case {
            corpus,
            order,
            packing,
            seed,
            groups_per_step,
            weights,
            switches,
        })
}

fn ranks() -> impl Strategy<Value = Ranks> {
    let balance = select(&[None, Some(Balance::Tokens), Some(Balance::Attention)]);
    (1..5usize, 1..4usize, 0..3usize, balance).prop_map(
        |(count, groups_per_batch, threads, balance)| Ranks {
            count,
            groups_per_batch,
            threads,
            balance,
        },
    )
}

impl Case {
    /// Writes the corpus, in which no token comes twice. Gives each source's documents.
    fn write(&self, folder: &Folder) -> Vec<Vec<Vec<i64>>> {
        let mut tokens = 1..;
        let mut write_shard = |name: String, pairs: &Vec<[Vec<usize>; 2]>| {
            let mut sequence = |&len: &usize| tokens.by_ref().take(len).collect::<Vec<i64>>();
            let documents: Vec<Vec<_>> = pairs
                .iter()
                .flatten()
                .map(|document| document.iter().map(&mut sequence).collect())
                .collect();
            let sequences: Vec<_> = documents.iter().flatten().map(Vec::as_slice).collect();
            let edges: Vec<_> = (0..=documents.len())
                .map(|count| documents[..count].iter().map(Vec::len).sum::<usize>() as i64)
                .collect();
            folder.sentences(&name, Dtype::Uint16, &sequences, &edges);
            documents.iter().map(|document| document.concat()).collect::<Vec<_>>()
        };
        let source = |(source, shards): (usize, &Vec<_>)| {
            shards
                .iter()
                .enumerate()
                .flat_map(|(shard, pairs)| write_shard(format!("{source}/{shard}"), pairs))
                .collect()
        };
        self.corpus.iter().enumerate().map(source).collect()
    }

    /// Leaves out what the peers' orders and epochs refuse.
    fn settings(&self, folder: &Folder, ranks: Ranks) -> Settings {
        let [has_epochs, pads, has_pairs, splits, resets, masks, skips, has_stage] = self.switches;
        let is_megatron = self.order == Order::Megatron;
        let is_ours = matches!(self.order, Order::Shuffle | Order::Sequential);
        let has_epochs = has_epochs && !is_megatron;
        let sources = if has_epochs || self.order == Order::Torch { 1 } else { self.corpus.len() };
        let mut settings = Settings::default();
        for (source, weight) in self.weights[0].iter().enumerate().take(sources) {
            settings.data_path.push((weight + u8::from(is_megatron)).to_string().into());
            settings.data_path.extend(
                folder.names(&[&format!("{source}{}", if is_megatron { "/0" } else { "" })]),
            );
        }
        (settings.order, settings.seed, settings.seq_length) =
            (self.order, Seed::Fixed(self.seed), 5);
        settings.packing = if is_megatron { Packing::Windows } else { self.packing };
        settings.group_size =
            if has_pairs && settings.packing == Packing::Documents { 2 } else { 1 };
        settings.global_batch_size = self.groups_per_step[0] * settings.group_size;
        (settings.epochs, settings.train_iters) =
            if has_epochs { (Some(3), None) } else { (None, Some(25)) };
        (settings.no_drop_last, settings.reset_position_ids, settings.eod_mask_loss) =
            (pads, resets, masks);
        settings.split = "3,0,1".parse().ok().filter(|_| splits);
        settings.skip_steps = if skips { "1,4-6" } else { "" }.parse().unwrap();
        if has_stage && !has_epochs {
            let mut stage = Stage::default();
            (stage.from_step, stage.global_batch_size) =
                (5, Some(self.groups_per_step[1] * settings.group_size));
            let weights =
                self.weights[1].iter().enumerate().take(if is_ours { sources } else { 0 });
            stage.weights =
                weights.map(|(source, &weight)| (source.to_string(), weight.into())).collect();
            settings.stage.push(stage);
        }
        settings.micro_batch_size = ranks.groups_per_batch * settings.group_size as usize;
        (settings.threads, settings.allow_padding, settings.balance) =
            (Some(ranks.threads), true, ranks.balance.filter(|_| is_ours));
        settings
    }
}

/// By step and slot: the row, its step's targets, and its rank.
type Delivered = BTreeMap<(u64, u64), (Contents, u64, usize)>;
type Contents = (SampleId, Vec<i64>, Vec<i64>, Option<Vec<i64>>);

fn contents(row: Row<'_>) -> Option<Contents> {
    Some((row.sample?, row.tokens.into(), row.labels.into(), row.position_ids.map(Vec::from)))
}

fn deliver(settings: &Settings, ranks: usize, from: Option<&State>) -> (Delivered, State) {
    let ends = InProcess::run(ranks, |comm| {
        let mut loader = Loader::new(settings, comm).unwrap();
        from.into_iter().for_each(|state| loader.resume(state).unwrap());
        let batches = drain(&mut loader, comm);
        let rows_of = |batch: &Batch| -> Vec<_> {
            let place = |row: Contents| {
                ((batch.step(), row.0.slot), (row, batch.global_targets(), comm.rank()))
            };
            batch.rows().filter_map(contents).map(place).collect()
        };
        (batches.iter().flat_map(rows_of).collect::<Vec<_>>(), batches.len(), loader.state())
    });
    assert!(ends.iter().all(|end| (end.1, &end.2) == (ends[0].1, &ends[0].2)));
    let state = serde_json::from_str(&serde_json::to_string(&ends[0].2).unwrap()).unwrap();
    let rows: Vec<_> = ends.into_iter().flat_map(|end| end.0).collect();
    let delivered: Delivered = rows.iter().cloned().collect();
    assert_eq!(delivered.len(), rows.len());
    (delivered, state)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn show_equals_the_run_and_find_inverts_it(case in case(), ranks in ranks()) {
        let folder = Folder::new();
        let documents = case.write(&folder);
        let settings = case.settings(&folder, ranks);
        prop_assume!(Loader::new(&settings, &Solo).is_ok());
        let mut preview = Preview::new(&settings).unwrap();
        let outline = preview.outline().unwrap();

        let mut shown = Delivered::new();
        let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
        let mut counts = BTreeMap::<_, u64>::new();
        for step in 0..outline.total_steps {
            let held = preview.show(step).unwrap();
            let ranks = preview.ranks(step, ranks.count).unwrap();
            for ((row, spans), rank) in held.batch.rows().filter_map(contents).zip(&held.spans).zip(ranks) {
                let SampleId { source, slot, .. } = row.0;
                *counts.entry(source.to_string()).or_default() += 1;
                let mut inputs = row.1.iter();
                for span in spans {
                    let document = span.document.unwrap();
                    let len = span.tokens.clone().count();
                    prop_assert!(inputs.by_ref().take(len).all(|token| documents[source][document as usize].contains(token)));
                    holders.entry((source, document)).or_default().insert((step, slot));
                }
                if !held.is_skipped {
                    shown.insert((step, slot), (row, held.batch.global_targets(), rank.unwrap()));
                }
            }
        }
        prop_assert_eq!(shown, deliver(&settings, ranks.count, None).0);
        prop_assert!(outline.sources.iter().all(|(name, it)| it.taken.samples == *counts.get(name).unwrap_or(&0)));

        for (source, documents) in documents.iter().enumerate().take(outline.sources.len()) {
            let known = if case.order == Order::Megatron { 2 * case.corpus[source][0].len() } else { documents.len() };
            for document in (0..known as u64).filter(|&number| !documents[number as usize].is_empty()) {
                let found = preview.find(Some(&source.to_string()), document, 1000).unwrap();
                let rows: Vec<_> = found.rows.iter().map(|place| (place.step, place.row)).collect();
                prop_assert_eq!(rows, Vec::from_iter(holders.remove(&(source, document)).unwrap_or_default()));
            }
        }
    }

    #[test]
    fn a_resume_on_other_ranks_joins_into_the_unbroken_run(case in case(), layouts in [ranks(), ranks(), ranks()], stop in 0..12u64) {
        let folder = Folder::new();
        case.write(&folder);
        let [unbroken, mut first, second] = layouts.map(|ranks| case.settings(&folder, ranks));
        prop_assume!(Loader::new(&unbroken, &Solo).is_ok());
        first.stop_step = Some(stop);
        let (mut joined, state) = deliver(&first, layouts[1].count, None);
        let (rest, end) = deliver(&second, layouts[2].count, Some(&state));
        prop_assert!(rest.keys().all(|&(step, _)| step >= stop));
        joined.extend(rest);

        let (expected, expected_end) = deliver(&unbroken, layouts[0].count, None);
        let without_ranks = |all: Delivered| -> Vec<_> { all.into_iter().map(|(at, it)| (at, it.0, it.1)).collect() };
        prop_assert_eq!((without_ranks(joined), end), (without_ranks(expected), expected_end));
    }
}
