//! A non-blocking MPI collective that owns its buffers.
//!
//! The `mpi` crate ties a request to a lexical scope, which cannot be left until the request is
//! done. A collective that is read a step later, or given up at a deadline, has to outlive one.

use std::ptr::NonNull;

use mpi::collective::SystemOperation;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

/// A collective that has been started. Dropping it unfinished leaks its buffers.
pub struct InFlight<T: 'static> {
    /// `None` once MPI is done with the buffers.
    request: Option<Request<'static, [T]>>,
    buffers: NonNull<Buffers<T>>,
}

struct Buffers<T> {
    sent: Vec<T>,
    received: Vec<T>,
}

impl<T: Equivalence + Clone> InFlight<T> {
    pub fn all_reduce(group: &SimpleCommunicator, values: Vec<T>, op: SystemOperation) -> Self {
        Self::start(values.clone(), values, |sent, received| {
            group.immediate_all_reduce_into(StaticScope, sent, received, op)
        })
    }

    pub fn all_gather(group: &SimpleCommunicator, values: Vec<T>) -> Self
    where
        T: Copy,
    {
        let room = values.repeat(group.size() as usize);
        Self::start(values, room, |sent, received| {
            group.immediate_all_gather_into(StaticScope, sent, received)
        })
    }

    pub fn broadcast(group: &SimpleCommunicator, root: i32, values: Vec<T>) -> Self {
        Self::start(Vec::new(), values, |_, received| {
            group.process_at_rank(root).immediate_broadcast_into(StaticScope, received)
        })
    }

    /// Private, because `post` must hand the references to the request and keep no copy.
    fn start(
        sent: Vec<T>,
        received: Vec<T>,
        post: impl FnOnce(&'static [T], &'static mut [T]) -> Request<'static, [T]>,
    ) -> Self {
        let mut buffers = NonNull::from(Box::leak(Box::new(Buffers { sent, received })));
        // SAFETY: the allocation is fresh, and nothing else touches it while the request lives.
        let Buffers { sent, received } = unsafe { buffers.as_mut() };
        Self { request: Some(post(sent, received)), buffers }
    }

    /// Lets MPI make progress, and gives what was received once the collective is complete.
    pub fn test(&mut self) -> Option<Vec<T>> {
        self.request = self.request.take().and_then(|request| request.test().err());
        if self.request.is_some() {
            return None;
        }
        // SAFETY: with the request complete and consumed, no reference to the buffers is left.
        let buffers = unsafe { self.buffers.as_mut() };
        Some(std::mem::take(&mut buffers.received))
    }
}

impl<T> Drop for InFlight<T> {
    fn drop(&mut self) {
        match self.request.take() {
            // A collective cannot be cancelled, and MPI may yet write to the buffers: leak both.
            Some(unfinished) => std::mem::forget(unfinished),
            // SAFETY: the pointer came from a `Box`, and no reference to the buffers is left.
            None => drop(unsafe { Box::from_raw(self.buffers.as_ptr()) }),
        }
    }
}
