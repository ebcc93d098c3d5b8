//! The loader's two inner costs, and the whole of it: `cargo bench`.
//!
//! The corpus is small, so these compare versions of the code. `compare.py` measures real sizes.

use std::hint::black_box;

use criterion::{Bencher, Criterion, Throughput, criterion_group, criterion_main};
use pretrain_loader::comm::Solo;
use pretrain_loader::{Dtype, Loader, Order, Settings};
use tempfile::NamedTempFile;

fn raw_corpus(bytes: usize) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".bin").unwrap();
    std::fs::write(&file, vec![0; bytes]).unwrap();
    file
}

/// An endless run over `corpus` on the caller's own thread.
fn settings_for(corpus: &NamedTempFile, dtype: Dtype) -> Settings {
    let mut settings = Settings::default();
    settings.data_path = vec![corpus.path().into()];
    settings.dtype = Some(dtype);
    settings.micro_batch_size = 8;
    settings.train_iters = Some(u64::MAX);
    settings.threads = Some(0);
    settings
}

/// Times one step, whose batches are dropped unread.
fn time_steps(bencher: &mut Bencher, settings: &Settings) {
    let mut loader = Loader::new(settings, &Solo).unwrap();
    bencher.iter(|| {
        for batch in loader.next_step(&Solo).unwrap().unwrap() {
            black_box(batch.unwrap());
        }
    });
}

/// Rows of one token, so that finding a sample is most of the work. The permutation costs what
/// `shuffle` takes more than `sequential`.
fn permutation(criterion: &mut Criterion) {
    const ROWS: usize = 1024;
    let mut group = criterion.benchmark_group("permutation");
    group.throughput(Throughput::Elements(ROWS as u64));
    // One past a power of two is the worst case: half of all values go round again.
    for (name, order, samples) in [
        ("sequential", Order::Sequential, 1 << 20),
        ("shuffle", Order::Shuffle, 1 << 20),
        ("shuffle", Order::Shuffle, (1 << 20) + 1),
    ] {
        let corpus = raw_corpus(2 * (samples + 1));
        let mut settings = settings_for(&corpus, Dtype::Uint16);
        settings.order = order;
        settings.seq_length = 1;
        settings.global_batch_size = ROWS as u64;
        settings.micro_batch_size = ROWS;
        group.bench_function(format!("{name} {samples}"), |bencher| time_steps(bencher, &settings));
    }
}

/// Scattered rows of 2,049 tokens out of 256 MiB, widened to int64.
fn gather(criterion: &mut Criterion) {
    let corpus = raw_corpus(256 << 20);
    let mut group = criterion.benchmark_group("gather");
    for dtype in [Dtype::Uint16, Dtype::Int32] {
        let settings = settings_for(&corpus, dtype);
        group.throughput(tokens_in_a_step(&settings));
        group.bench_function(dtype.to_string(), |bencher| time_steps(bencher, &settings));
    }
}

fn whole_loader(criterion: &mut Criterion) {
    let mut settings = Settings::default();
    settings.micro_batch_size = 8;
    settings.train_iters = Some(u64::MAX);
    settings.use_generated_corpus().unwrap();

    let mut group = criterion.benchmark_group("loader");
    group.throughput(tokens_in_a_step(&settings));
    for threads in [0, 1, 2] {
        settings.threads = Some(threads);
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        group.bench_function(format!("{threads} threads"), |bencher| {
            bencher.iter(|| {
                for batch in loader.next_step(&Solo).unwrap().unwrap() {
                    black_box(batch.unwrap().rows().flat_map(|row| row.tokens).sum::<i64>());
                }
            });
        });
    }
}

fn tokens_in_a_step(settings: &Settings) -> Throughput {
    Throughput::Elements(settings.global_batch_size * settings.seq_length as u64)
}

criterion_group!(benches, permutation, gather, whole_loader);
criterion_main!(benches);
