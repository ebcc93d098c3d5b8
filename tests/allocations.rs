//! A running loader allocates nothing. This is a program of its own, with one test, because the
//! count is the whole process's.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "it/support/folder.rs"]
mod folder;

use std::alloc::System;

use pretrain_loader::comm::Solo;
use pretrain_loader::{Io, Loader, Order, OutputDtype, Packing, Settings};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const STEPS: u64 = 1000;

fn take_steps(loader: &mut Loader) {
    for _ in 0..STEPS {
        loader.next_step(&Solo).unwrap().unwrap().for_each(|batch| drop(batch.unwrap()));
    }
}

#[test]
fn a_running_loader_allocates_nothing() {
    let cases: [fn(&mut Settings); 7] = [
        |_| {},
        |settings| settings.threads = Some(0),
        |settings| settings.io = Io::Read,
        |settings| settings.output_dtype = OutputDtype::Stored,
        |settings| settings.order = Order::Megatron,
        |settings| settings.packing = Packing::Documents,
        |settings| {
            settings.packing = Packing::ShuffledDocuments;
            settings.reset_position_ids = true;
            settings.eod_mask_loss = true;
        },
    ];
    let folder = folder::Folder::with_corpus(50_000);
    for (number, change) in cases.iter().enumerate() {
        let mut settings = folder.settings();
        (settings.seq_length, settings.global_batch_size, settings.micro_batch_size) = (64, 8, 2);
        (settings.train_iters, settings.prefetch) = (Some(2 * STEPS), Some(4));
        change(&mut settings);
        let mut loader = Loader::new(&settings, &Solo).unwrap();
        take_steps(&mut loader);

        let region = Region::new(ALLOCATOR);
        take_steps(&mut loader);
        let calls = region.change().allocations + region.change().reallocations;
        // A buffer still grows whenever a row has more documents than any before it.
        assert!(calls < 50, "case {number} allocated {calls} times in {STEPS} steps");
    }
}
