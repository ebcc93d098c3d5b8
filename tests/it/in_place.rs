//! Rows that the workers only bring into memory, for the caller to copy from their maps.

use std::time::Duration;
use std::{fs, thread};

use pretrain_loader::comm::Solo;
use pretrain_loader::{Dtype, Loader};

use crate::support::*;

fn tokens_of_next_step(loader: &mut Loader) -> Vec<Vec<i64>> {
    let step = loader.next_step(&Solo).unwrap().unwrap();
    step.map(|batch| batch.unwrap().rows().flat_map(|row| row.tokens).copied().collect()).collect()
}

fn page_faults_of_this_thread() -> u64 {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    let after_name: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
    [7, 9].iter().map(|&field| after_name[field].parse::<u64>().unwrap()).sum()
}

#[test]
fn the_workers_take_the_page_faults() {
    let folder = Folder::new();
    folder.resize("sparse.bin", 1 << 30);
    let faults_with = |threads| {
        let mut settings = folder.settings();
        settings.data_path = folder.names(&["sparse.bin"]);
        settings.dtype = Some(Dtype::Uint16);
        settings.seq_length = 2048;
        settings.threads = Some(threads);
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        let mut take_steps = |count| {
            for _ in 0..count {
                loader.next_step(&Solo).unwrap().unwrap().for_each(|batch| drop(batch.unwrap()));
            }
            page_faults_of_this_thread()
        };
        let before = take_steps(10);
        take_steps(200) - before
    };
    let [alone, with_workers] = [0, 2].map(faults_with);
    assert!(10 * with_workers < alone, "{with_workers} with workers, {alone} alone");
}

#[test]
fn a_caller_gets_the_same_steps_across_a_pause() {
    let folder = Folder::with_corpus(50_000);
    let mut settings = folder.settings();
    settings.micro_batch_size = 2;
    settings.prefetch = Some(50);
    let [mut alone, mut with_workers] = [0, 3].map(|threads| {
        settings.threads = Some(threads);
        Loader::new(&settings, &Solo).unwrap()
    });
    for step in 0..100 {
        if step == 31 {
            thread::sleep(Duration::from_millis(1200));
        }
        assert_eq!(tokens_of_next_step(&mut with_workers), tokens_of_next_step(&mut alone));
    }
}
