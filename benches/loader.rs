//! The loader's two inner costs, and the whole of it: `cargo bench`.
//!
//! The corpus is small, so these compare versions of the code. `compare.py` measures real sizes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use pretrain_loader::comm::Solo;
use pretrain_loader::internals::{Key, Permutation, Purpose, widen};
use pretrain_loader::{Dtype, Loader, Settings};

fn permutation(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("permutation");
    group.throughput(Throughput::Elements(1));
    // One past a power of two is the worst case: half of all values go round again.
    for len in [1 << 20, (1 << 20) + 1, 1_000_000_000_000] {
        let permutation = Permutation::new(len, Key::new(1234, Purpose::TrainingOrder, "0"));
        let mut positions = (0..len).cycle();
        group.bench_function(len.to_string(), |bencher| {
            bencher.iter(|| positions.next().map(|position| permutation.at(position)));
        });
    }
}

/// Scattered rows of 2,049 tokens out of 256 MiB, widened into one buffer.
fn gather(criterion: &mut Criterion) {
    const ROW: usize = 2049;
    let stored = vec![7; 256 << 20];
    let mut group = criterion.benchmark_group("gather");
    group.throughput(Throughput::Elements(ROW as u64));
    for dtype in [Dtype::Uint16, Dtype::Int32] {
        let rows: Vec<_> = stored.chunks_exact(ROW * dtype.width() as usize).collect();
        let (mut row, mut wide) = (0, vec![0i64; ROW]);
        group.bench_function(dtype.to_string(), |bencher| {
            bencher.iter(|| {
                widen(dtype, rows[row], black_box(&mut wide));
                row = (row + 7919) % rows.len();
            });
        });
    }
}

fn whole_loader(criterion: &mut Criterion) {
    let mut settings = Settings::default();
    settings.micro_batch_size = 8;
    settings.train_iters = Some(u64::MAX);
    settings.use_generated_corpus().unwrap();

    let mut group = criterion.benchmark_group("loader");
    group.throughput(Throughput::Elements(settings.global_batch_size * settings.seq_length as u64));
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

criterion_group!(benches, permutation, gather, whole_loader);
criterion_main!(benches);
