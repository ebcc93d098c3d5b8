//! What start-up costs each of thousands of ranks, which are threads here.
//!
//! MPI does an all-reduce or a broadcast in about log2(ranks) messages a rank, each of the size that
//! was given. So if a rank makes the same calls among 4,096 as among 16, and gets as many bytes back,
//! its cost grows as that logarithm.

use std::cell::Cell;
use std::sync::{Barrier, Mutex};
use std::thread;

use pretrain_loader::comm::{Comm, Pending, Reduce, Solo, gather};
use pretrain_loader::session::{Options, RankSpec, Session};
use pretrain_loader::{Checkpoints, Loader, Result};

use crate::support::*;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Cost {
    collectives: usize,
    bytes: usize,
}

/// Unlike `InProcess`, it takes time in proportion to the ranks for a collective.
struct World {
    size: usize,
    barrier: Barrier,
    /// By collective, all that has been brought to it so far, combined.
    results: Mutex<Vec<Vec<i64>>>,
}

struct CountedRank<'a> {
    rank: usize,
    world: &'a World,
    cost: Cell<Cost>,
}

impl CountedRank<'_> {
    /// A sum of `len` bytes, which are zero but for this rank's `bytes` at `offset`.
    fn sum_of_bytes(&self, len: usize, offset: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut words = vec![0_i64; len.div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[offset..][..bytes.len()].copy_from_slice(bytes);
        Ok(bytemuck::cast_slice(&self.all_reduce(words, Reduce::Sum)?)[..len].to_vec())
    }
}

impl Comm for CountedRank<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.world.size
    }

    fn start_all_reduce(&self, values: Vec<i64>, op: Reduce) -> Pending {
        let Cost { collectives, bytes } = self.cost.get();
        self.cost.set(Cost { collectives: collectives + 1, bytes: bytes + 8 * values.len() });
        let combine = if op == Reduce::Sum { i64::wrapping_add } else { i64::max };
        let mut results = self.world.results.lock().unwrap();
        match results.get_mut(collectives) {
            Some(so_far) => so_far.iter_mut().zip(values).for_each(|(a, b)| *a = combine(*a, b)),
            None => results.push(values),
        }
        drop(results);
        self.world.barrier.wait();
        Pending(self.world.results.lock().unwrap()[collectives].clone())
    }

    fn finish_all_reduce(&self, Pending(values): Pending) -> Result<Vec<i64>> {
        Ok(values)
    }

    fn broadcast(&self, root: usize, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.sum_of_bytes(bytes.len(), 0, if self.rank == root { &bytes } else { &[] })
    }

    fn all_gather(&self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        self.sum_of_bytes(bytes.len() * self.size(), bytes.len() * self.rank, &bytes)
    }
}

/// What `job` costs each of `size` ranks.
fn cost_of(size: usize, job: &(impl Fn(&dyn Comm) + Sync)) -> Cost {
    let world = &World { size, barrier: Barrier::new(size), results: Mutex::default() };
    let run = move |rank| {
        let comm = CountedRank { rank, world, cost: Cell::default() };
        // The other ranks would wait for ever.
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| job(&comm))).is_err() {
            std::process::abort();
        }
        comm.cost.get()
    };
    thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).last().unwrap()
    })
}

#[test]
fn the_count_sees_a_cost_that_grows() {
    let job = |comm: &dyn Comm| drop(gather(comm, &"a host's name".to_owned()).unwrap());
    assert!(cost_of(64, &job).bytes > 3 * cost_of(16, &job).bytes);
}

#[test]
fn a_rank_among_4096_starts_and_resumes_with_the_collectives_of_one_among_16() {
    let folder = Folder::with_corpus(50_000);
    let mut settings = folder.settings();
    settings.global_batch_size = 4096;
    settings.micro_batch_size = 1;
    settings.threads = Some(0);
    let saved = folder.path("saved");
    let alone = Loader::new(&settings, &Solo).unwrap();
    Checkpoints::open(&saved, &settings, &Solo).unwrap().save(&alone, &7, &Solo).unwrap();

    settings.tensor_model_parallel_size = 2;
    let start = |comm: &dyn Comm| {
        let mut loader = Loader::new(&settings, comm).unwrap();
        let checkpoints = Checkpoints::open(&saved, &settings, comm).unwrap();
        assert_eq!(checkpoints.resume(&mut loader, comm).unwrap(), Some(7));
        loader.next_step(comm).unwrap().unwrap().next().unwrap().unwrap();

        // As a trainer makes one.
        let mut options = Options::default();
        options.rank =
            Some(RankSpec::DataParallel { rank: comm.rank() / 2, world_size: comm.size() / 2 });
        Session::new(&settings, &options, comm).unwrap();
    };
    let [few, many] = [16, 4096].map(|size| cost_of(size, &start));
    println!("{few:?} among 16 ranks, {many:?} among 4,096");
    assert_eq!(few.collectives, many.collectives);
    // A random number may have a digit more.
    assert!(many.bytes <= few.bytes + 16, "{few:?}, then {many:?}");
}
